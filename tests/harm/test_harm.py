import pytest

from harm.job import Case
from harm.program import line
from harm.scenario import run_trouble, stream_problems

CASES = [
    Case("stopped-node", "srun", preload=True, batch=True),
    Case("network-cut", "openmpi"),
    Case("deleted-run-folder", "hydra", seconds=6),
    Case("moved-venv", "local", preload=True, seconds=6),
    Case("slow-reader", "srun", seconds=3, ends_meanwhile=True),
    Case("broken-connection", "hydra", preload=True, seconds=3, batch=True),
    Case("stranger-rubbish", "local", seconds=1),
    Case("port-refused", "srun", seconds=1),
]


@pytest.mark.lab
@pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra", "nft", "ss")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_healthy_job_ends_well_with_all_of_its_output(tmp_path, case):
    assert not run_trouble(tmp_path, case).problems


@pytest.mark.parametrize(
    "lines",
    [
        [line(0, 0), line(0, 2)],
        [line(0, 0), line(0, 1)],
        [line(0, 0), line(0, 1), line(0, 1), line(0, 2)],
        [line(0, 0), line(0, 2), line(0, 1)],
        [line(0, 0), line(0, 1)[:20], "\n", line(0, 1)[20:], line(0, 2)],
        [line(0, 0), line(0, 1), line(0, 2), "ezpz: a message\n"],
    ],
    ids=["gap", "cut short", "repeated", "out of order", "split", "stray"],
)
def test_the_campaign_notices_damaged_output(lines):
    assert not list(stream_problems("stdout", "".join(line(0, n) for n in range(3)), {0: 3}))
    assert list(stream_problems("stdout", "".join(lines), {0: 3}))
