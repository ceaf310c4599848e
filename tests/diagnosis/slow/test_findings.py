"""From made-up samples, through the agent's sums, to the findings."""

import json
import re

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
    assert re.search(r"of the time; their workers are at data.py:12 in load; 3\d s lost$", line)
    (line,) = said([with_workers(each, 5) for each in usages])
    assert "of the time, at train.py:3 in main;" in line
    assert said([with_workers(each, 5)._replace(starved=0.5) for each in usages]) == []


def with_gpus(usages, *uses):
    """Gives each node of two ranks its two GPUs."""
    gpus = [Gpu(use, 9000, 10, 10 * use, 9000, 80_000) for use in uses]
    return [
        each._replace(gpus=tuple(gpus[each.rank :][: 2 * (each.rank % 2 == 0)])) for each in usages
    ]


def late_on_a_gpu(phase):
    late = [(phase, 0.3), ("compute", 0.1), ("item", 0.3)]
    return job(lambda _: late, lambda _: [("compute", 0.1), ("item", 0.6)], device="gpu")


def test_on_gpus_a_late_rank_is_named_only_if_something_shows_that_its_gpu_idles():
    usages = late_on_a_gpu("decode")
    assert "at data.py:30 in decode" in said(with_gpus(usages, 99, 57, 99, 99))[0]
    assert said(with_gpus(usages, 99, 98, 99, 99)) == []
    assert said(usages) == []
    spinning = [each._replace(running=0.57 if each.rank == 1 else 1) for each in usages]
    assert "at data.py:30 in decode" in said(spinning)[0]
    assert "rank 1 on node001 holds up" in said(late_on_a_gpu("data"))[0]


def test_on_gpus_a_rank_that_reads_the_loss_or_loads_ahead_of_its_gpu_holds_nobody_up():
    ahead = [("compute", 0.4), ("run-ahead", 0.6)]
    for own in ([("level-item", 0.8), ("item", 0.2)], [("compute", 0.4), ("data-ahead", 0.6)]):
        usages = job(lambda _: own, lambda _: ahead, device="gpu", running=1)  # noqa: B023
        assert said(usages) == said(with_gpus(usages, 100, 100, 100, 100)) == []


def teams(*steps):
    """Ranks 0-1 and 2-3 each have a group beside the world."""
    groups = [("", f"team {rank // 2}") for rank in range(4)]
    return [usage_of(rank, steps[rank], groups=groups[rank]) for rank in range(4)]


def test_only_a_rank_that_is_waited_for_in_a_shared_group_is_named():
    def uneven(rank):
        return lambda n: [("compute", 0.02), ("decode" if n % 2 == rank else "wait-in-team", 0.2)]

    def step(phase):
        return lambda _: [("compute", 0.1), (phase, 0.1)]

    def named(*steps):
        return [finding.ranks for finding in find(record_of(teams(*steps)))]

    assert named(uneven(0), uneven(1), step("decode"), step("decode")) == []
    assert named(step("decode"), step("wait-in-team"), step("compute"), step("compute")) == [(0,)]
    assert named(*[step("wait-in-world")] * 2, step("wait-in-team"), step("decode")) == [(3,)]
    assert named(*[step("wait-in-world")] * 2, *[step("decode")] * 2) == [(2, 3)]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("stall", [1, 8, 31, 300])
def test_a_longer_stall_never_gets_less_help(stall, device):
    odd, usual = delayed("decode", stall, step=stall / 30, every=30)
    options = {"seconds": max(stall * 7, 60), "device": device}
    gpus = (100, 50, 100, 100) if device == "gpu" and stall == 1 else ()
    (line,) = said(with_gpus(job(odd, usual, **options), *gpus))
    assert re.match(r"slow    rank 1 on node001 holds up the others for [45]\d%.*decode", line)
    bursts, _ = delayed("data", stall, step=stall / 30, every=30)
    (line,) = said(with_gpus(job(bursts, bursts, (), **options), *[50] * len(gpus)))
    assert "wait for data" in line
    assert "all ranks" in line or stall == 1


def test_rare_stalls_of_workers_count_in_full_on_a_busy_node_and_name_their_line():
    stalls, _ = delayed("data", 6, step=0.2, every=40)
    usages = [
        with_workers(each, 45)._replace(starved=0.25) for each in job(stalls, stalls, seconds=100)
    ]
    (line,) = said(usages)
    assert re.search(r"all ranks wait for data for (39|4\d)% .* workers are at data.py:12", line)


def test_a_wait_for_a_dtensor_is_a_wait():
    odd, _ = delayed("decode", 0.1)
    assert "rank 1 on node001 holds up" in said(job(odd, delayed("dtensor", 0.1)[0]))[0]


def test_steps_so_slow_that_there_are_few_still_get_a_finding():
    assert "rank 1 on node001" in said(job(*delayed("decode", 20, step=2), seconds=250))[0]
    step, _ = delayed("data", 20, step=2)
    assert "all ranks wait for data" in said(job(step, step, seconds=250))[0]


def test_more_slow_ranks_never_get_less_help():
    odd, usual = delayed("decode", 0.1)
    assert [each.ranks for each in find(record_of(job(odd, usual, (1, 2, 3))))] == [(1, 2, 3)]
    slow, _ = delayed("data", 0.1)
    (line,) = said(job(slow, usual, (1, 2, 3)))
    assert "ranks 1-3 on node001 and node002 wait for data" in line
    worse, less = (
        [("data", 0.2), ("compute", 0.1)],
        [("data", 0.08), ("compute", 0.1), ("wait", 0.12)],
    )
    assert "all ranks wait for data" in said(job(lambda _: worse, lambda _: less, size=2))[-1]


def test_workers_do_not_hold_up_their_server():
    serves = [("train.py\t20\tserve", 0.02), ("wait", 0.1)]
    assert said(job(lambda _: serves, lambda _: [("compute", 0.12)], (0,))) == []


def test_on_gpus_ranks_that_only_run_ahead_are_not_held_up():
    logs, runs_ahead = [("compute", 0.3), ("item", 0.4)], [("run-ahead", 0.3), ("wait", 0.4)]
    assert said(job(lambda _: logs, lambda _: runs_ahead, device="gpu")) == []


@pytest.mark.parametrize(("uses", "lost"), [((97,) * 4, None), ((), None), ((75,) * 4, "25%")])
def test_on_gpus_only_the_time_that_they_are_known_to_idle_is_lost_to_data(uses, lost):
    step, _ = delayed("data", 0.1)
    found = said(with_gpus(job(step, step, device="gpu"), *uses))
    assert [line.split()[7] for line in found] == ([lost] if lost else [])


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
IDLE_MI300X = Gpu(0, 284, 5, 0, 284, 196_592, first=284)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([BUSY, *[EMPTY] * 3], [BUSY, *[EMPTY] * 3], "3 of the 4 GPUs of each node were"),
        ([BUSY, BUSY], [BUSY, EMPTY], "1 of the 2 GPUs of node002 was"),
        ([EMPTY, EMPTY], [BUSY, EMPTY], "3 of the 4 GPUs of 2 nodes, from node001, were"),
        ([BUSY, EMPTY._replace(peak=900)], [], None),  # a process holds it
        ([BUSY, EMPTY._replace(readings=0)], [], None),  # the tool does not know its use
        (
            [BUSY, EMPTY._replace(readings=0, early_readings=3)],
            [],
            "1 of the 2 GPUs of node001 was",
        ),
        ([BUSY, EMPTY._replace(early_readings=3, early_use=40)], [], None),  # used in start-up
        ([BUSY, IDLE_MI300X], [], "1 of the 2 GPUs of node001 was"),
        ([BUSY, IDLE_MI300X._replace(first=900, peak=900)], [], None),  # held from the start
        ([BUSY, EMPTY._replace(first=520, peak=520)], [], None),
        ([BUSY, EMPTY._replace(first=4, peak=106)], [], None),  # a small process came
    ],
)
def test_gpus_that_were_never_used_are_counted(first, second, expected):
    usages = [Usage(0, gpus=tuple(first)), Usage(1, gpus=tuple(second))]
    assert said(usages, per_node=1) == ([f"idle    {expected} never used"] if expected else [])
    assert said(usages, per_node=1, in_job=False) == []
    assert said([each._replace(loading=True) for each in usages], per_node=1) == []
