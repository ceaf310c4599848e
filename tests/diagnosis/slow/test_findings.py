"""From made-up samples, through the agent's sums, to the findings."""

import json

import pytest

from ezpz.diagnosis.slow import record
from ezpz.diagnosis.slow.findings import find
from ezpz.protocol.messages import Gpu, Usage
from slow.simulated import record_of, usage_of, wide_job


def said(usages, **about):
    """By way of the stored form."""
    made = record_of(usages, **about)
    text = record.to_text(made.about, map(record.encode_row, made.rows.values()))
    return [finding.line() for finding in find(record.from_json(json.loads(text)))]


def job(odd, usual, ranks=(1,), size=4, **options):
    return [usage_of(rank, odd if rank in ranks else usual, **options) for rank in range(size)]


def delayed(phase, seconds, step=0.1, every=1):
    """The steps of a rank that spends `seconds` in `phase` now and then, and those of the rest."""

    def steps(phase):
        return lambda n: [(phase, 0 if n % every else seconds), ("compute", step), ("wait", 0.005)]

    return steps(phase), steps("wait")


@pytest.mark.parametrize("step", [0.02, 0.1, 0.5, 2])
@pytest.mark.parametrize("ranks", [(0,), (3,), (2, 3)])
def test_a_slow_rank_is_named_with_its_line_and_the_time_lost(step, ranks):
    (finding,) = find(record_of(job(*delayed("decode", step / 3, step), ranks, seconds=120)))
    assert (finding.ranks, finding.place) == (ranks, "data.py:30 in decode")
    assert 19 <= int(finding.text.split("%")[0].split()[-1]) <= 30


@pytest.mark.parametrize("phase", ["decode", "save", "data"])
@pytest.mark.parametrize(("step", "every"), [(0.05, 40), (0.5, 10), (0.03, 15)])
def test_what_rank_0_does_now_and_then_is_no_finding(phase, step, every):
    usages = job(*delayed(phase, step * every / 2, step, every), (0,), seconds=200)
    if phase == "data":  # an evaluation fetches many batches without a collective
        passing = [("data", step * every / 20)] * 10
        usages[0] = usage_of(
            0, lambda n: [*([] if n % every else passing), ("compute", step)], seconds=200
        )
    assert said(usages) == []


def test_a_checkpoint_that_is_short_beside_the_steps_is_no_finding():
    assert said(job(*delayed("decode", 0.7, step=0.5, every=6), (0,), seconds=200)) == []
    brief = delayed("train.py\t7\tsave_state", 0.08, step=0.02, every=10)
    assert said(job(*brief, (0,))) == []


def test_another_rank_that_keeps_pausing_is_named_but_not_for_saving_or_for_one_pause():
    assert "rank 1 on node001 holds up" in said(job(*delayed("decode", 1, every=15)))[0]
    assert said(job(*delayed("save", 1, every=15))) == []
    for first in (0, 100):  # at the start, and later
        odd, usual = delayed("decode", 30, every=10_000)
        assert said(job(lambda n: odd(n - first), lambda n: usual(n - first))) == []  # noqa: B023


def test_a_rank_that_only_lacks_a_free_cpu_is_no_finding():
    usages = [each._replace(running=0.5) for each in job(*delayed("compute", 0.05))]
    assert said(usages)
    usages[1] = usages[1]._replace(starved=0.33)
    assert said(usages) == []


def test_chance_names_none_of_many_equal_ranks():
    def step(_):
        return [("compute", 0.05), ("wait", 0.05)]

    assert said([usage_of(rank, step, seconds=8) for rank in range(1000)]) == []


def with_workers(usage, busy):
    return usage._replace(steps=usage.steps._replace(worker="data.py:12 in load", worker_busy=busy))


def test_waiting_for_data_names_the_workers_line_only_if_they_are_busy():
    bursts, _ = delayed("data", 1.2, every=8)
    usages = job(bursts, bursts)
    (line,) = said([with_workers(each, 55) for each in usages])
    assert line.startswith("slow    all ranks wait for data for 5")
    assert line.endswith("of the time; their workers are at data.py:12 in load")
    (line,) = said([with_workers(each, 5) for each in usages])
    assert line.endswith("of the time, at train.py:3 in main")
    assert said([with_workers(each, 5)._replace(starved=0.5) for each in usages]) == []


def test_on_gpus_a_rank_that_enters_collectives_late_is_named():
    usages = job(
        lambda _: [("decode", 0.3), ("compute", 0.1), ("item", 0.3)],
        lambda _: [("compute", 0.1), ("item", 0.6)],
        device="gpu",
    )
    assert said(usages)[0].endswith("at data.py:30 in decode")


def test_on_gpus_ranks_that_only_run_ahead_are_not_held_up():
    logs, runs_ahead = [("compute", 0.3), ("item", 0.4)], [("run-ahead", 0.3), ("wait", 0.4)]
    assert said(job(lambda _: logs, lambda _: runs_ahead, device="gpu")) == []


@pytest.mark.parametrize(("use", "findings"), [(97, 0), (50, 1)])
def test_waiting_for_data_is_no_loss_while_the_gpu_is_busy(use, findings):
    step, _ = delayed("data", 0.1)
    gpus = (Gpu(use, 9000, 10, 10 * use, 9000, 80_000),)
    assert len(said(job(step, step, device="gpu", gpus=gpus))) == findings


def test_one_slow_rank_is_found_among_thousands():
    (line,) = said(list(wide_job(250, 8, 600, slow_rank=1234)), per_node=8)
    assert line.startswith("slow    rank 1234 on node155 holds up the others for 3")


def leaking(growth, memory=2000, **fields):
    fields |= {"memory": memory, "limit": 64 << 10, "is_jobs_limit": True}
    return [Usage(rank, growth=growth if rank == 3 else 0, **fields) for rank in range(4)]


def test_a_leak_is_named_with_its_pace_and_its_end():
    assert said(leaking(240, 11_000)) == [
        "memory  rank 3 on node002 grows by 240 MiB a minute, "
        "and will reach the job's 64 GiB in about 3 h"
    ]
    assert "would reach" in said(leaking(240), job_end=3600)[0]


def test_growth_is_no_finding_if_its_end_is_far_away_or_the_rank_still_loads():
    assert said(leaking(10)) == []
    assert said(leaking(10), job_end=7 * 86400)
    assert said(leaking(5000, loading=True)) == []
    assert said(leaking(5000, memory=20_000, loading=True))


BUSY, EMPTY = Gpu(90, 9000, 5, 400, 9000, 80_000), Gpu(0, 4, 5, 0, 4, 80_000)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([BUSY, *[EMPTY] * 3], [BUSY, *[EMPTY] * 3], "3 of the 4 GPUs of each node were"),
        ([BUSY, BUSY], [BUSY, EMPTY], "1 of the 2 GPUs of node002 was"),
        ([EMPTY, EMPTY], [BUSY, EMPTY], "3 of the 4 GPUs of 2 nodes, from node001, were"),
        ([BUSY, EMPTY._replace(peak=900)], [], None),  # a process holds it
        ([BUSY, EMPTY._replace(readings=0)], [], None),  # the tool does not know its use
    ],
)
def test_gpus_that_were_never_used_are_counted(first, second, expected):
    usages = [Usage(0, gpus=tuple(first)), Usage(1, gpus=tuple(second))]
    assert said(usages, per_node=1) == ([f"idle    {expected} never used"] if expected else [])
    assert said(usages, per_node=1, in_job=False) == []
    assert said([each._replace(loading=True) for each in usages], per_node=1) == []
