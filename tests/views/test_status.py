import json
import random
import re
import time

import pytest

from ezpz.diagnosis.slow.findings import NodeMemory
from ezpz.diagnosis.slow.record import UsageRecord
from ezpz.protocol.messages import Activity, Gpu, Spot, Steps, Usage
from ezpz.store.launch import Launch
from ezpz.views.status import describe
from ezpz.views.status_screen import draw
from ezpz.views.usage import report_lines
from slow.simulated import record_of, wide_job, write_run
from support import ezpz


def run_of(folder, usages, per_node, silent=(), **about):
    now = time.time()
    usage = record_of(usages, per_node, now, began=now - 7200, written=now, **about)
    for rank in silent:
        usage.rows[rank] = usage.rows[rank]._replace(heard=now - 3000)
    return Launch(write_run(folder / "outputs/runs/one", usage))


def status_of(run, later=0):
    return describe(run, run.usage(), time.time() + later)


def test_a_thousand_nodes_fit_one_screen_with_the_odd_ones_first(tmp_path):
    usages = list(wide_job(1000, 4, 600, slow_rank=2001))
    usages[3000] = usages[3000]._replace(memory=40 << 10)
    status = status_of(run_of(tmp_path, usages, 4, silent=range(3600, 3604), step=1200))
    for width, height in ((79, 23), (200, 60), (40, 10)):
        lines = draw([], status, width, height).plain.splitlines()
        assert len(lines) <= height and max(map(len, lines)) <= width
    text = draw([], status, 79, 23).plain
    slow, large, silent = [line for line in text.splitlines() if line.startswith("node")][:3]
    assert slow.startswith("node501") and slow.endswith("rank 2001: slow")
    assert large.startswith("node751") and large.endswith("rank 3000: 40 GiB")
    assert (
        silent.startswith("node901") and silent.endswith("silent for 50 min") and "%" not in silent
    )
    assert "slow    rank 2001 on node501 holds up the others" in text
    assert len(status.to_json()["nodes"]) == 1000


def test_old_figures_are_never_shown_as_current(tmp_path):
    run = run_of(tmp_path, list(wide_job(2, 2, 60)), 2)
    assert all(node.cores for node in status_of(run).nodes)
    stalled = status_of(run, later=300)  # as when the supervisor's disk stalls
    assert [(node.is_stale, node.cores) for node in stalled.nodes] == [(True, None)] * 2
    assert stalled.collectives_per_second is None
    assert "No node has current figures." in draw([], stalled, 79, 23).plain

    ended = [usage._replace(ended=True) for usage in wide_job(1, 2, 60)]
    mixed = status_of(run_of(tmp_path / "other", [ended[0], Usage(1, peak=9, memory=9)], 2))
    assert (mixed.collectives_per_second, mixed.nodes[0].memory_mib) == (None, 9)

    (run.folder / "requests").unlink()  # the supervisor's sign of life
    killed = status_of(run, later=300)
    assert (killed.state, killed.is_current) == ("lost", False)
    assert "Figures are of the whole run, until 5 min ago." in draw([], killed, 79, 23).plain


def test_the_report_compares_use_with_what_the_job_asked_for(tmp_path):
    usages = list(wide_job(2, 4, 60))
    usages[5] = usages[5]._replace(peak=20 << 10)
    memory, cpu, gpu, spent = report_lines(run_of(tmp_path, usages, 4, cpus=64, gpus=4))
    assert memory.startswith(
        "memory    peak 20 GiB (rank 5); 49 GiB on node002, of the job's 480 GiB"
    )
    assert memory.endswith("next time ask for 62 GiB a node")
    assert re.search(r"of the job's 64; next time ask for 1\d cores a node$", cpu)
    assert (
        gpu.startswith("gpu       4 GPUs a node, 89% busy")
        and "peak memory 62 GiB of 80 GiB" in gpu
    )
    assert "% with a collective in flight" in spent


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is damaged"),
        (b'{"format": 1, "ranks": [', "is damaged"),
        (b"[]", "is damaged"),
        (b'{"format": 2}', "from a newer ezpz"),
    ],
    ids=["empty", "cut", "other", "newer"],
)
def test_a_record_that_cannot_be_read_is_said_so(tmp_path, content, words):
    run = run_of(tmp_path, [Usage(0)], 1)
    (run.folder / "usage.json").write_bytes(content)
    assert words in report_lines(run)[-1]


def test_a_run_without_a_record_still_has_a_status(tmp_path):
    run = run_of(tmp_path, [Usage(0)], 1)
    (run.folder / "usage.json").unlink()
    assert json.loads(ezpz("status", "--json", cwd=tmp_path).stdout)["state"] == "running"
    assert "There are no figures" in draw([], status_of(run), 79, 23).plain


def test_any_figures_can_be_judged_and_drawn(tmp_path):
    """Zeros and gaps among them must not break the end of a launch."""
    chance = random.Random(0)

    def some():
        return chance.choice((0, 0, 0.1, 1, 60, 5000))

    def usage(rank):
        spots = [Spot(chance.choice(list(Activity)), "a.py:1", some() > 0, some(), some(), some())]
        spent = (some(), some(), some(), some())
        steps = chance.choice((None, Steps(some(), some(), spent, spent, tuple(spots), "", some())))
        numbers = {name: some() for name in Usage._fields[1 : Usage._fields.index("recent")]}
        gpus = (Gpu(*(chance.choice((-1, 0, 5)) for _ in Gpu._fields)),) * chance.randrange(2)
        return Usage(rank, **numbers, steps=steps, gpus=gpus)

    run = run_of(tmp_path, [Usage(0)], 1)
    for _ in range(500):
        made = record_of([usage(rank) for rank in range(4)], heard=some(), job_end=some())
        made = UsageRecord(made.about, chance.sample(list(made.rows.values()), chance.randrange(5)))
        status = describe(run, made, some())
        assert sum(len(node.ranks) for node in status.nodes) == 4
        assert len(draw([], status, 60, 20).plain.splitlines()) <= 20


@pytest.mark.parametrize(("used", "said"), [(950, "95% full"), (1730, "exceeded by 730 MiB")])
def test_memory_is_never_more_than_full(used, said):
    assert NodeMemory(used, 1000, 0, True).show_use() == said
