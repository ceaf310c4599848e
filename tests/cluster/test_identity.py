import sys

import pytest

from ezpz.cluster.hosts import first_host
from ezpz.cluster.identity import candidates
from ezpz.errors import EzpzError
from support import lab, run

STEP = "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_LOCALID=0"


def who(text):
    found = candidates(dict(pair.split("=") for pair in text.split()))
    return found[0][:4] if found else "alone"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        pytest.param(
            "SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=3(x2),2 SLURM_NTASKS=8 SLURM_PROCID=7"
            " SLURM_NODEID=2 SLURM_LOCALID=1",
            (7, 8, 1, 2),
            id="c02",
        ),
        pytest.param(f"{STEP} RANK=3 WORLD_SIZE=8 LOCAL_RANK=3", (3, 8, 3, None), id="c07"),
        pytest.param("SLURM_JOB_ID=9 SLURM_NTASKS=4 SLURM_PROCID=0", "alone", id="c08-batch"),
        pytest.param(f"{STEP} SLURM_JOB_NAME=interactive", (0, 2, 0, None), id="c08-step"),
        ("SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_NTASKS=4", "alone"),
        (f"{STEP} SLURM_PTY_PORT=1", "alone"),
        ("WORLD_SIZE=8 LOCAL_RANK=1", "alone"),
        (f"{STEP} PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", (3, 4, 1, 2)),
        (
            "SLURM_STEP_ID=1 SLURM_PROCID=3 SLURM_NTASKS=4 SLURM_LOCALID=1 PMI_RANK=3 PMI_SIZE=4",
            (3, 4, 1, None),
        ),
        (
            "SLURM_STEP_ID=1 SLURM_PROCID=3 SLURM_NTASKS=4 SLURM_LOCALID=1 RANK=3 WORLD_SIZE=4",
            (3, 4, 1, None),
        ),
        ("PALS_RANKID=5 PMI_RANK=5 PMI_SIZE=8 PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=4", (5, 8, 1, 4)),
        ("FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4 FLUX_TASK_LOCAL_ID=0 PALS_RANKID=9", (2, 4, 0, None)),
        (
            "MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_LOCAL_RANK=1",
            (1, 2, 1, None),
        ),
        ("JSM_NAMESPACE_RANK=5 JSM_NAMESPACE_SIZE=6 JSM_NAMESPACE_LOCAL_RANK=2", (5, 6, 2, None)),
    ],
)
def test_all_numbers_come_from_one_launcher(variables, expected):
    assert who(variables) == expected


@pytest.mark.parametrize("nodes", ["a\n\nb\n", "\ufeffa\r\n# spare: c\r\na:4\r\nb slots=4 # slow"])
def test_pals_without_a_size_is_never_a_world_of_one(tmp_path, nodes):
    (tmp_path / "nodes").write_bytes(nodes.encode())
    pals = "PALS_RANKID=5 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4"
    assert who(f"{pals} PBS_NODEFILE={tmp_path}/nodes") == (5, 8, 1, 4)
    with pytest.raises(EzpzError, match="WORLD_SIZE"):
        who(pals)


@pytest.mark.parametrize("variables", ["RANK=4 WORLD_SIZE=4", "RANK=x WORLD_SIZE=4"])
def test_numbers_that_make_no_sense_are_named(variables):
    with pytest.raises(EzpzError, match="RANK="):
        who(variables)


@pytest.mark.parametrize(
    ("nodelist", "first"),
    [
        ("oak,gpu-a7-[008-010,014],elm", "oak"),
        ("r[1-2]n[08,9]-ib,x", "r1n08-ib"),
        ("n[8-11]", "n8"),
    ],
)
def test_the_first_host(nodelist, first):
    assert first_host(nodelist) == first


@pytest.mark.lab
@pytest.mark.needs("mpiexec.hydra")
def test_the_innermost_launcher_wins_in_any_order_of_nesting(tmp_path):
    (tmp_path / "who.py").write_text(
        "import os\nfrom ezpz.cluster.identity import identity\n"
        "me = identity(); os.write(1, f'{os.environ[\"CASE\"]} {me.rank} {me.world_size}\\n'.encode())"
    )
    done = lab(
        """
        job="salloc -Q -N2 -n4"
        CASE=a $job mpiexec.hydra -launcher fork -hosts localhost -n 1 srun -n2 python who.py
        CASE=b $job srun -N1 -n1 mpiexec.hydra -launcher fork -hosts localhost -n 2 python who.py
        CASE=c RANK=0 WORLD_SIZE=2 $job srun -n2 python who.py
        """,
        tmp_path,
    )
    expected = [f"{case} {rank} 2" for case in "abc" for rank in (0, 1)]
    assert sorted(done.stdout.splitlines()) == expected


@pytest.mark.lab
@pytest.mark.needs("script")
def test_the_shell_of_srun_pty_is_no_rank_and_a_step_started_from_it_is(tmp_path):
    (tmp_path / "who.py").write_text(
        "import sys\nfrom ezpz.cluster.identity import identity\n"
        "open(sys.argv[1], 'a').write(str(identity().world_size))"
    )
    (tmp_path / "typed.sh").write_text(
        "((SLURM_PROCID)) && exit\npython who.py shell\nsetsid -w python who.py detached\n"
        "srun --overlap -n3 python who.py step"
    )
    lab("script -qec 'srun -n4 --pty bash typed.sh' /dev/null", tmp_path, nodes=1)
    sizes = [(tmp_path / name).read_text() for name in ("shell", "detached", "step")]
    assert sizes == ["1", "1", "333"]


def test_the_launch_path_imports_nothing_heavy(tmp_path):
    code = "import sys, ezpz.cli, ezpz.launch.steps; print(*sys.modules)"
    loaded = run([sys.executable, "-c", code], tmp_path).stdout.split()
    assert not {"torch", "typer", "numpy", "yaml", "rich"} & set(loaded)
