"""Verdicts from made-up evidence."""

import itertools
import json
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ezpz.diagnosis import stored
from ezpz.diagnosis.decision import decide
from ezpz.diagnosis.evidence import Ending
from ezpz.diagnosis.failure import describe
from ezpz.diagnosis.hang import Hang
from ezpz.protocol.messages import Aborted, AgentKilled, Ended, Kind, Started, TimedOut
from launch.made_up import (
    C10D,
    COMPUTING,
    IN_ALL_REDUCE,
    IN_BACKWARD,
    IN_ITEM,
    IN_LOADER,
    SITE,
    at,
    call,
    evidence_of,
    lost,
    raised,
    stack,
    timed_out,
)

IDLE = Ending(idle_limit=60)
DONE = call(6, done=True)
IN_DESTROY = stack(30, (C10D, "destroy_process_group"))


def blame(*events, ending=IDLE, **sizes):
    """The rank that is blamed with certainty, and the cause."""
    verdict = decide(evidence_of(*events, **sizes), ending)
    assert verdict.certain or verdict.rank is None or verdict.kind != "hang"
    return verdict.rank if verdict.certain else None, verdict.cause


def on_gpu(rank, *collectives, where=IN_ITEM, **fields):
    return at(rank, where, "gpu", collectives=collectives, **fields)


def test_the_culprit_is_named_in_whatever_order_the_news_arrives():
    for order in itertools.permutations(
        [*map(lost, range(3)), raised(3, "ValueError: loss is nan")]
    ):
        assert decide(evidence_of(*order), Ending()).lines() == [
            "ezpz: first failure: rank 3 on n1: ValueError: loss is nan",
            "  at    train.py:88 in step, 41 s after the start",
            "  then  3 ranks were stopped or lost their connection to it",
        ]


def test_under_a_framework_the_innermost_frame_is_shown_too():
    failure = raised(0, "KeyError: 1", stack(7, (f"{SITE}/lightning/loops.py", "advance")))
    assert ("in", "lightning/loops.py:1 in advance") in decide(
        evidence_of(failure), Ending()
    ).details


def test_the_one_rank_with_another_error_leads_when_the_rest_only_pass_the_news_on():
    told = [raised(rank, "RuntimeError: another rank failed") for rank in (0, 1, 3)]
    verdict = decide(evidence_of(*told, raised(2, "ValueError: bad batch")), Ending())
    assert (verdict.rank, verdict.certain) == (2, False)


def test_different_errors_on_different_hosts_leave_the_first_uncertain():
    assert blame(raised(0, "KeyError: 1"), raised(2, "OSError: 2"))[0] is None
    assert blame(raised(0, "KeyError: 1"), raised(1, "OSError: 2"))[0] == 0


@pytest.mark.parametrize(("still", "rank", "certain"), [(62, 2, True), (1, 0, False)])
def test_ranks_that_exit_straight_from_a_wait_may_have_given_up_on_another(still, rank, certain):
    exits = [raised(each, "SystemExit: 1", waited=60) for each in (0, 1, 3)]
    verdict = decide(evidence_of(*exits, at(2, COMPUTING, still=still), nodes=1, per_node=4), IDLE)
    assert (verdict.rank, verdict.certain) == (rank, certain)


def test_a_rank_that_exits_after_a_wait_that_ended_well_is_the_culprit():
    waiting = [at(rank, IN_ALL_REDUCE, still=2) for rank in (0, 1, 3)]
    assert blame(raised(2, "SystemExit: 1", waited=60), *waiting) == (2, "exit code 1")


def test_an_error_that_all_ranks_have_is_the_programs():
    verdict = decide(evidence_of(*(raised(rank, "KeyError: 'lr'") for rank in range(4))), Ending())
    assert (verdict.rank, verdict.certain) == (0, False)
    assert "all 4 ranks failed this way" in dict(verdict.details)["same"]


@pytest.mark.parametrize(
    ("device", "stacks", "culprit", "cause"),
    [
        ("cpu", [IN_ALL_REDUCE, IN_ALL_REDUCE, COMPUTING, IN_ALL_REDUCE], 2, "hangs at train.py:5"),
        ("cpu", [IN_ALL_REDUCE] * 3 + [()], 3, "not answering"),
        ("cpu", [IN_ALL_REDUCE] * 4, None, "all 4 ranks are waiting in all_reduce at train.py:9"),
        ("cpu", [IN_ALL_REDUCE, IN_ALL_REDUCE, COMPUTING, IN_LOADER], None, "the ranks are stuck"),
        ("cpu", [IN_ALL_REDUCE] + [COMPUTING] * 3, None, "the ranks are stuck"),
        ("cpu", [IN_ALL_REDUCE] * 3 + [stack(7, (C10D, "barrier"))], None, "the ranks are stuck"),
        ("gpu", [IN_ITEM] + [IN_BACKWARD] * 3, None, "the ranks are stuck at 2 different places"),
        ("gpu", [IN_ITEM] * 4, None, "all 4 ranks are stuck at train.py:10"),
        ("gpu", [IN_ITEM, IN_BACKWARD, IN_LOADER, IN_BACKWARD], 2, "hangs at train.py:3"),
        ("gpu", [IN_BACKWARD, IN_DESTROY, IN_BACKWARD, IN_BACKWARD], 1, "left early"),
        (
            "gpu",
            [IN_ALL_REDUCE] * 3
            + [stack(4, (f"{SITE}/torch/distributed/checkpoint/filesystem.py", "_write_item"))],
            3,
            "hangs at train.py:4",
        ),
    ],
)
def test_stacks_alone_blame_only_a_rank_that_cannot_be_waiting(device, stacks, culprit, cause):
    blamed, said = blame(*(at(rank, where, device) for rank, where in enumerate(stacks)))
    assert (blamed, said[: len(cause)]) == (culprit, cause)


@pytest.mark.parametrize(("ranks", "certain"), [(2, False), (3, True)])
def test_only_a_majority_proves_that_a_rank_left_early_and_none_called_too_often(ranks, certain):
    waiting = [lost(rank) for rank in range(ranks - 1)]
    evidence = evidence_of(Ended(ranks - 1, 0, False), *waiting, nodes=1, per_node=ranks)
    verdict = decide(evidence, Ending())
    assert (verdict.rank, verdict.certain) == (ranks - 1, certain)
    assert ("rank 0 made a call too many" in dict(verdict.details).get("note", "")) != certain


def test_an_unclear_verdict_accuses_nobody_in_its_first_line():
    verdict = decide(evidence_of(*(at(rank, IN_ITEM, "gpu") for rank in range(4))), IDLE)
    assert verdict.lines()[0] == "ezpz: all 4 ranks are stuck at train.py:10 in step"
    assert (verdict.rank, verdict.status) == (None, 124)


def test_a_silent_job_that_still_moves_has_no_culprit():
    events = [at(0, COMPUTING, still=0), *(at(rank, IN_ALL_REDUCE, still=1) for rank in (1, 2, 3))]
    assert blame(*events) == (None, "the ranks were silent, but not stuck")


def test_ranks_that_timed_out_count_as_waiting():
    events = timed_out(0), lost(1), at(2, IN_ALL_REDUCE), at(3, COMPUTING)
    assert decide(evidence_of(*events), Ending())[:5] == (
        "hang",
        1,
        "hangs at train.py:5 in step",
        3,
        "n1",
    )


def test_a_rank_at_the_same_line_as_one_that_timed_out_waits_too():
    events = (
        TimedOut(0, None),
        *(at(rank, IN_ITEM, "gpu") for rank in (0, 1, 3)),
        at(2, IN_LOADER, "gpu"),
    )
    assert blame(*events)[0] == 2


def test_the_record_names_the_rank_that_never_entered_however_far_the_others_ran_ahead():
    ahead = [on_gpu(rank, DONE, *map(call, range(7, 8 + rank))) for rank in (0, 1, 3)]
    assert blame(*ahead, on_gpu(2, DONE)) == (
        2,
        "hangs at train.py:10 in step, and never entered all_reduce #7",
    )


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (
            call(7, "_all_gather_base", line=88),
            "called all_gather at train.py:88 in step, where 3 ranks called all_reduce at train.py:9",
        ),
        (call(7, size=4), "on 4 float elements at train.py:9 in step, where 3 ranks called"),
        (call(7)._replace(dtype="Half"), "on 8 half elements"),
    ],
)
def test_the_record_names_the_rank_whose_call_differs(odd, words):
    blamed, cause = blame(*(on_gpu(rank, DONE, odd if rank == 1 else call(7)) for rank in range(4)))
    assert blamed == 1
    assert words in cause


@pytest.mark.parametrize(
    ("odd", "culprit"),
    [(call(7, size=16), 1), (call(7)._replace(dtype="Double"), 1), (call(7, size=4), None)],
)
def test_a_rank_that_gloo_aborted_for_too_much_data_was_not_the_one_that_sent_most(odd, culprit):
    aborted = raised(0, "RuntimeError: gloo: op.preamble.length <= op.nbytes. 64 vs 32")
    others = [on_gpu(rank, odd if rank == 1 else call(7)) for rank in (1, 2, 3)]
    assert blame(aborted, *others)[0] == culprit


def test_an_even_split_between_two_calls_blames_neither():
    calls = [call(7), call(7), call(7, "broadcast"), call(7, "broadcast")]
    blamed, cause = blame(*(on_gpu(rank, each) for rank, each in enumerate(calls)))
    assert (blamed, cause[:34]) == (None, "the ranks differ in collective #7:")


@pytest.mark.parametrize("name", ["all_reduce", "all_to_all"])
def test_where_all_entered_alike_no_rank_is_blamed(name):
    sizes = [8] * 4 if name == "all_reduce" else [8, 8, 8, 3]
    where = [IN_ITEM] + [IN_BACKWARD] * 3
    events = [on_gpu(rank, call(7, name, sizes[rank]), where=where[rank]) for rank in range(4)]
    blamed, cause = blame(*events)
    assert blamed is None
    assert cause.endswith("the fault is in a GPU or the network")


@pytest.mark.parametrize(
    ("where", "entered", "culprit"),
    [
        (stack(4, (f"{SITE}/torch/distributed/checkpoint/filesystem.py", "_write")), None, 2),
        (IN_LOADER, 0, 2),
        (IN_LOADER, None, None),  # with no group, nobody needs it
        (COMPUTING, 0, None),
    ],
)
def test_with_no_record_a_rank_at_host_work_holds_up_those_at_one_line(where, entered, culprit):
    events = [at(r, where if r == 2 else IN_ITEM, "gpu", entered=entered) for r in range(4)]
    assert blame(*events)[0] == culprit


def test_a_record_of_gloo_alone_does_not_show_that_a_rank_on_a_gpu_is_busy():
    done = call(6, done=True, group="gloo:0")
    waiting = [on_gpu(rank, done, where=IN_ALL_REDUCE) for rank in (0, 1, 3)]
    assert blame(*waiting, on_gpu(2, done))[0] is None
    assert blame(*waiting, on_gpu(2, done, where=IN_LOADER))[0] == 2


def test_with_subgroups_and_no_record_the_busy_rank_may_be_a_bystander():
    for members, culprit in (((), 0), ((("1", (2, 3)),), None)):
        waiting = [at(rank, IN_ALL_REDUCE, members=members) for rank in (1, 2, 3)]
        verdict = decide(evidence_of(at(0, COMPUTING), *waiting), IDLE)
        assert (verdict.rank, verdict.certain) == (0, culprit == 0)


def test_a_collective_that_is_only_queued_behind_another_does_not_accuse_the_hardware():
    def queued(rank):
        members = (("1", (0, 1)), ("3", (0, 2)), ("4", (1, 3)))
        gather = call(4, "_all_gather_base", group=f"nccl:{3 + rank}")
        return on_gpu(rank, gather, call(4, group="nccl:1"), members=members)

    for elsewhere in (COMPUTING, IN_ALL_REDUCE):
        absent = on_gpu(2, DONE, where=IN_LOADER), on_gpu(3, DONE, where=elsewhere)
        blamed, cause = blame(queued(0), queued(1), *absent)
        assert "GPU" not in cause
        assert blamed == 2 or "all_gather #4" in cause


@pytest.mark.parametrize(
    ("last", "where", "culprit"), [(6, IN_LOADER, 2), (6, COMPUTING, None), (7, IN_LOADER, None)]
)
def test_without_the_ends_of_collectives_only_a_rank_behind_and_at_host_work_is_blamed(
    last, where, culprit
):
    ahead = [on_gpu(rank, call(7, done=None, group="xccl:0")) for rank in (0, 1, 3)]
    blamed, cause = blame(*ahead, on_gpu(2, call(last, done=None, group="xccl:0"), where=where))
    assert blamed == culprit
    assert ("all_reduce #7" in cause) == (last == 6)


def test_a_rank_that_is_absent_because_it_waits_in_a_subgroup_is_not_the_culprit():
    pair = {"members": (("1", (2, 3)),)}
    events = [
        on_gpu(0, call(7)),
        on_gpu(1, call(7)),
        on_gpu(2, DONE, call(3, group="nccl:1"), **pair),
    ]
    assert blame(*events, on_gpu(3, DONE, where=COMPUTING))[0] == 3
    assert blame(*events, on_gpu(3, call(7)))[0] is None  # each waits for the other


def test_ranks_outside_the_group_that_hangs_are_no_suspects():
    waits = on_gpu(2, DONE, call(3, group="nccl:1"), members=(("1", (2, 3)),))
    others = [on_gpu(rank, DONE, where=COMPUTING) for rank in (0, 1, 3)]
    assert blame(waits, *others) == (
        3,
        "hangs at train.py:5 in step, and never entered all_reduce #3 of group 1",
    )


def test_in_a_pipeline_the_stage_that_neither_sends_nor_receives_is_named():
    events = [on_gpu(rank, DONE, call(2, "recv", p2p=True)) for rank in (0, 2, 3)]
    assert blame(*events, on_gpu(1, DONE, where=COMPUTING))[0] == 1


def test_an_old_mismatch_that_did_no_harm_is_not_blamed_for_a_later_hang():
    old = {rank: call(5, "broadcast", 9 if rank == 0 else 8, done=True) for rank in range(4)}
    events = [on_gpu(rank, old[rank], DONE, call(7)) for rank in (0, 1, 2)]
    assert blame(*events, on_gpu(3, old[3], DONE))[0] == 3


@given(
    st.lists(
        st.sampled_from([IN_ITEM, IN_BACKWARD, IN_ALL_REDUCE, COMPUTING]), min_size=4, max_size=4
    )
)
def test_on_gpus_no_stack_that_could_be_a_wait_is_ever_blamed(stacks):
    assert blame(*(at(rank, where, "gpu") for rank, where in enumerate(stacks)))[0] is None


def test_an_error_in_flight_is_the_cause_but_not_one_that_the_rank_may_survive():
    error, others = raised(2, "KeyError: 'x'"), [at(rank, IN_ALL_REDUCE) for rank in (0, 1, 3)]
    assert blame(*others, at(2, COMPUTING, failing=error)) == (2, "KeyError: 'x'")
    assert blame(*others, at(2, IN_DESTROY, handling=error)) == (2, "KeyError: 'x'")
    assert blame(*others, at(2, COMPUTING, handling=error)) == (2, "hangs at train.py:5 in step")


def test_a_connection_that_breaks_while_all_ranks_live_is_the_networks_fault():
    error = (
        "RuntimeError: ncclRemoteError\nLast error:\nNET/IB: Got completion from peer 10.0.0.7<1>"
    )
    events = [
        raised(3, error),
        at(0, COMPUTING, addresses=("10.0.0.7",)),
        at(1, IN_ITEM),
        at(2, IN_ITEM),
    ]
    verdict = decide(evidence_of(*events), Ending())
    assert (verdict.kind, verdict.rank, verdict.certain) == ("network", 3, False)
    assert "NET/IB: Got completion" in verdict.cause
    assert "on n1, on n0 (10.0.0.7), or between them" in dict(verdict.details)["note"]


def test_a_rank_that_the_schedulers_sigterm_reached_first_is_not_blamed():
    event = describe(1, -signal.SIGTERM, [], "", probed=False)
    assert decide(evidence_of(event), Ending(signal=signal.SIGTERM)).kind == "stopped"


def test_a_crash_at_shutdown_fails_the_launch_but_gives_way_to_a_real_failure():
    crash = describe(1, -signal.SIGABRT, [], "", probed=True)._replace(kind=Kind.SHUTDOWN)
    ended = [Ended(rank, -6 if rank == 1 else 0, False) for rank in range(4)]
    assert decide(evidence_of(crash, *ended), Ending())[:2] == ("error", 134)
    assert decide(evidence_of(crash, raised(0, "OSError: no")), Ending()).rank == 0


@pytest.mark.parametrize("ways", [1, 100_000])
def test_the_verdict_on_100000_failing_ranks_is_at_most_20_lines(ways):
    spell, error = str.maketrans("0123456789", "abcdefghij"), raised(0, "ValueError")
    events = (
        error._replace(rank=rank, cause=f"bad {str(rank % ways).translate(spell)} on rank {rank}")
        for rank in range(1, 100_000)
    )
    lines = decide(evidence_of(*events, nodes=12_500, per_node=8), Ending()).lines()
    assert len(lines) <= 19  # the supervisor adds one
    assert max(map(len, lines)) < 200
    assert ways > 1 or "  same  ranks 2-99999 on 12,500 hosts from n0" in lines


@pytest.mark.parametrize(("seconds", "kind"), [(42, "error"), (3600, "lost")])
def test_only_fresh_words_of_an_abort_explain_the_end(seconds, kind):
    evidence = evidence_of(Aborted(1))
    evidence.vanished.update([2, 3])
    assert decide(evidence, Ending(seconds)).kind == kind


@pytest.mark.parametrize(
    ("line", "rank", "cause"),
    [
        (
            "MPICH ERROR [Rank 1] [job id 7.0] [Mon] [n0] - Abort(5) (rank 1 in comm 0): application called",
            1,
            "it aborted MPI",
        ),
        ("[1] Abort(5) on node 1 (rank 1 in comm 0): application called", 1, "it aborted MPI"),
        (" 1: Abort(5) on node 1 (rank 1 in comm 0): application called", 1, "it aborted MPI"),
        ("srun: error: n1: task 2: Out Of Memory", 2, "out of memory, says Slurm"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", None, "out of memory"),
        ("slurmstepd: error: mpi/pmix_v5: _errhandler: n1 [1]: ERROR: -25", None, "Slurm killed"),
        ("srun: error: task 2 launch failed: Unspecified error", None, "the launcher ended"),
        (
            "srun: error: Task launch for StepId=7.0 failed on node n1: Communication failure",
            None,
            "the launcher ended",
        ),
    ],
)
def test_a_step_that_slurm_kills_for_a_ranks_sake_has_failed(line, rank, cause):
    evidence = evidence_of()
    evidence.add_launcher_line(line, 1)
    verdict = decide(evidence, Ending(seconds=2, launcher_status=137, cancelled=True))
    assert (verdict.rank, verdict.cause[: len(cause)], verdict.status) == (rank, cause, 137)


@pytest.mark.parametrize(
    ("pmix", "warning", "line", "kind"),
    [
        (True, 0, "srun: Job step aborted", "launcher"),
        (False, 0, "srun: Job step aborted", "stopped"),
        (True, 15, "srun: Job step aborted", "stopped"),
        (True, 0, "salloc: Job allocation 7 has been revoked.", "stopped"),
    ],
)
def test_a_sudden_kill_of_a_step_under_pmix_is_a_failure(pmix, warning, line, kind):
    evidence = evidence_of(Started(0, 2, "n0", pmix=pmix))
    evidence.add_launcher_line(line, 1)
    ending = Ending(launcher_status=137, cancelled=True, agents_signal=warning)
    assert decide(evidence, ending).kind == kind


KILLED = "srun: error: n1: task 1: Killed"
PRTERUN = "prterun noticed that process rank 1 with PID 9 on node n1 exited on\nsignal 9 (Killed)."


@pytest.mark.parametrize(
    ("text", "rank"),
    [
        (f"{KILLED}\nsrun: Force Terminated StepId=7.0", 2),
        (PRTERUN, 2),
        (f"*** STEP 7.0 ON n0 CANCELLED AT noon ***\n{KILLED}", None),
        (f"{KILLED}\nsrun: error: n0: task 0: Killed", None),
    ],
)
def test_a_launcher_that_stops_all_agents_for_one_that_was_killed_is_no_stop(text, rank):
    evidence = evidence_of()
    for line in text.splitlines():
        evidence.add_launcher_line(line, 1)
    verdict = decide(evidence, Ending(launcher_status=137, agents_signal=signal.SIGTERM))
    assert (verdict.kind, verdict.rank) == ("lost" if rank else "stopped", rank)


def test_when_the_launcher_kills_all_agents_the_node_whose_guards_are_silent_is_lost():
    ending = Ending(launcher_status=255)
    assert decide(evidence_of(AgentKilled(0, "")), ending)[:5:3] == ("lost", 2)
    assert decide(evidence_of(AgentKilled(0, ""), AgentKilled(2, "")), ending).kind == "launcher"


@pytest.mark.parametrize(
    "events",
    [
        [lost(0), raised(3, "KeyError: 1"), raised(2, "OSError: 2"), Ended(1, 0, False)],
        [on_gpu(0, call(7, size=1)), *(on_gpu(rank, call(7)) for rank in (1, 2, 3))],
        [TimedOut(0, call(7)), at(0, IN_ITEM), at(1, COMPUTING, failing=raised(1, "KeyError: 1"))],
    ],
)
def test_stored_evidence_gives_the_same_verdict(events):
    evidence = evidence_of(*events)
    replayed = stored.from_json(json.loads(json.dumps(stored.to_json(evidence, IDLE))))
    assert decide(*replayed) == decide(evidence, IDLE)


def verdict_on(*events):
    return decide(evidence_of(*events), Ending())


ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
PEER = "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
NO_DRIVER = "RuntimeError: CUDA driver initialization failed, you might not have a CUDA gpu."


def test_a_hardware_error_is_certain_only_where_it_is_proven_and_on_one_host():
    verdict = verdict_on(raised(0, PEER), raised(2, ECC))
    assert (verdict.rank, verdict.certain) == (2, True)
    assert verdict_on(raised(2, NO_DRIVER), raised(3, NO_DRIVER)).certain
    assert not verdict_on(raised(0, ECC), raised(2, ECC)).certain
    assert not verdict_on(*(raised(rank, NO_DRIVER) for rank in range(4))).certain


def test_an_error_after_the_ranks_watchdog_is_not_certain():
    for seconds, certain in ((60, False), (3600, True)):  # so late, the words were an old log's
        evidence = evidence_of(TimedOut(0, call(7)))
        evidence.add(raised(0, "ValueError: loss is nan"), seconds)
        verdict = decide(evidence, Ending())
        assert (verdict.rank, verdict.certain) == (0, certain)


@pytest.mark.parametrize(
    ("theirs", "waited", "expected"),
    [(6, 0, (0, True)), (6, 9, (0, True)), (5, 0, (0, False)), (5, 9, (3, True))],
)
def test_an_error_in_the_ranks_own_words_gives_way_if_its_last_collective_failed(
    theirs, waited, expected
):
    def record(number, done=True):
        return (call(number, done=done, group="gloo:0"),)

    others = [at(rank, IN_ALL_REDUCE, collectives=record(6, False), still=0) for rank in (1, 2)]
    verdict = verdict_on(
        raised(0, "RuntimeError: the step failed", waited=waited),
        at(0, (), collectives=record(6)),
        *others,
        at(3, COMPUTING, collectives=record(theirs), still=0),
    )
    assert (verdict.rank, verdict.certain) == expected


def test_a_rank_that_is_killed_as_it_waits_stays_the_first_failure_without_certainty():
    killed = describe(0, -signal.SIGKILL, [], "", probed=True)._replace(waited=9)
    waiting = [at(rank, IN_ALL_REDUCE) for rank in (1, 2)]
    verdict = verdict_on(killed, *waiting, at(3, COMPUTING))
    assert (verdict.rank, verdict.certain) == (0, False)


def test_a_failed_infiniband_connection_is_a_network_error():
    text = (
        "RuntimeError: ncclSystemError\nCall to ibv_modify_qp failed with 110 Connection timed out"
    )
    assert raised(2, text).kind is Kind.NETWORK


@pytest.mark.parametrize(("name", "has_a_root"), [("broadcast", True), ("all_reduce", False)])
def test_a_collective_with_a_root_may_hang_for_different_roots(name, has_a_root):
    _, cause = blame(*(on_gpu(rank, call(7, name)) for rank in range(4)))
    assert ("different `src`" in cause) == has_a_root


@pytest.mark.parametrize(("waited", "is_marked"), [(1, False), (60, True)])
def test_the_stacks_point_at_a_rank_only_once_the_others_have_waited_for_it(waited, is_marked):
    waiting = (at(rank, IN_ALL_REDUCE, still=waited) for rank in range(3))
    lines = Hang(evidence_of(*waiting, at(3, COMPUTING))).stacks_report()
    assert lines[0].startswith("  rank 3") and lines[0].endswith("look here") == is_marked
