"""The supervisor's decisions, on a made-up clock: two nodes, with an agent for each of four ranks."""

import itertools
import signal

import pytest

from ezpz.diagnosis.decision import decide
from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.stored import from_json, to_json
from ezpz.plan.limits import Limits, read_limits
from ezpz.plan.options import parse_options
from ezpz.protocol import messages, plain
from ezpz.supervisor.actions import RecordVerdict, Say, SignalLauncher, Warn
from ezpz.supervisor.phases import Phase, Supervision
from launch.made_up import C10D, COMPUTING, IN_ALL_REDUCE, at, call, lost, raised, stack, timed_out

ALL, FIRST_NODE = range(4), (0, 1)


class Job(Supervision):
    def __init__(self, connected=ALL, **limits):
        super().__init__(Evidence(["n0", "n1"], [2, 2]), Limits(**limits), heartbeat=2)
        for rank in connected:
            self.on_heard(rank)
            self.on_event(messages.Started(rank, 1, f"n{rank // 2}"))

    def wait(self, seconds, beating=ALL, printing=True, blocked=False):
        for _ in range(round(seconds * 5)):
            for rank in beating:
                self.on_heard(rank)
            if printing:
                self.on_output()
            self.tick(0.2, self.seconds + 0.2, blocked)

    def end(self, *ranks, status=0, stopped=False):
        for rank in ranks:
            self.on_event(messages.Ended(rank, status, stopped))
            self.on_event(messages.Finished(rank))

    def done(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    def said(self):
        return [action.text for action in self.done((Say, Warn))]

    def verdict(self):
        return decide(self.evidence, self.ending)


def test_a_healthy_job_is_left_alone():
    job = Job()
    job.wait(3600)
    job.end(*ALL)
    job.on_launcher_ended(0)
    assert (job.actions, job.phase, job.verdict().kind) == ([], Phase.DONE, "success")


@pytest.mark.parametrize("connection_closes", [False, True])
def test_a_silent_node_is_named_once_and_again_when_it_is_back(connection_closes):
    job = Job()
    if connection_closes:
        job.on_disconnected(2)
    job.wait(59, beating=FIRST_NODE)
    assert not job.actions
    job.wait(3600, beating=FIRST_NODE)
    job.wait(1)
    assert job.said() == ["warning: n1 has been silent for 60 s; the job goes on", "n1 is back"]
    assert job.phase is Phase.RUNNING


def test_a_node_that_comes_back_only_to_finish_is_said_to_be_back():
    job = Job()
    job.wait(70, beating=FIRST_NODE)
    job.end(*ALL)
    job.on_launcher_ended(0)
    assert job.said()[1:] == ["n1 is back"]


def test_the_others_may_finish_while_a_node_is_silent():
    job = Job()
    job.end(*FIRST_NODE)
    job.wait(600, beating=())
    assert job.phase is Phase.RUNNING


@pytest.mark.parametrize(
    ("flags", "variable", "limit"),
    [([], "", 0), (["--auto-retry"], "", 60), (["--timeout", "900"], "", 900), ([], "15", 15)],
)
def test_only_the_user_can_make_silence_end_a_job(monkeypatch, flags, variable, limit):
    monkeypatch.setenv("EZPZ_NODE_TIMEOUT", variable)
    assert read_limits(parse_options([*flags, "true"])).node == limit


def test_when_asked_it_gives_a_silent_node_up_but_not_a_job_that_is_all_silent():
    job = Job(node=60)
    job.wait(600, beating=())
    job.wait(1)
    job.wait(59, beating=FIRST_NODE)
    assert job.phase is Phase.RUNNING
    job.wait(2, beating=FIRST_NODE)
    assert (job.phase, job.verdict().lost_hosts) == (Phase.STOPPING, ("n1",))


@pytest.mark.parametrize(
    "witness",
    [
        lost(0),
        "srun: error: Node failure on n1",
        "ping failed on n0: No reply from n1.hsn.site after 108s",
        "launch failed on n0: Couldn't forward RPC launch(1) to child n1.hsn.site: Resource temporarily",
        "n1.hsn.site: shepherd died from signal 9",
    ],
)
def test_a_second_witness_turns_silence_into_a_lost_node(witness):
    job = Job()
    job.wait(20, beating=FIRST_NODE)
    (job.on_launcher_line if isinstance(witness, str) else job.on_event)(witness)
    job.on_event(at(1, IN_ALL_REDUCE))
    job.wait(10, beating=FIRST_NODE)
    assert (job.phase, job.verdict().lost_hosts) == (Phase.STOPPING, ("n1",))
    job.end(*FIRST_NODE, status=-15, stopped=True)
    job.wait(1.4, beating=())
    assert job.phase is Phase.DONE  # the launcher would wait for ever


NODE_FAILURE, STEP_KILLED = "srun: error: Node failure on n0", "srun: Force Terminated StepId=7.0"


@pytest.mark.parametrize("rank_is_heard_first", [False, True])
@pytest.mark.parametrize(
    ("lines", "agent_lives_on", "verdict"),
    [
        ([NODE_FAILURE, STEP_KILLED], False, ("lost", "n0")),
        ([NODE_FAILURE, STEP_KILLED], True, ("lost", "n0")),
        ([NODE_FAILURE], True, ("lost", "n0")),
        ([STEP_KILLED], False, ("stopped", "")),
        ([STEP_KILLED], True, ("error", "n1")),
        ([], False, ("error", "n1")),
    ],
)
def test_a_rank_that_slurm_kills_just_before_its_agent_is_not_blamed(
    lines, agent_lives_on, verdict, rank_is_heard_first
):
    job = Job()
    news = [messages.Failed(2, messages.Kind.ERROR, 137, "killed by SIGKILL")]
    news += [messages.Ended(2, -9, False)] * agent_lives_on
    for each in news + lines if rank_is_heard_first else lines + news:
        (job.on_launcher_line if isinstance(each, str) else job.on_event)(each)
    job.on_launcher_ended(137)
    assert (job.verdict().kind, job.verdict().host) == verdict


@pytest.mark.parametrize("reporting", [(0,), (0, 1), (2, 0, 1), (3, 2, 1, 0)])
def test_a_failed_node_is_lost_whenever_the_deaths_of_its_ranks_are_heard(reporting):
    news = [
        message
        for rank in reporting
        for message in (
            messages.Failed(rank, messages.Kind.ERROR, 137, "killed by SIGKILL"),
            messages.Ended(rank, -9, False),
        )
    ]
    for before, lines in itertools.product(range(len(news) + 1), (1, 2)):
        job = Job()
        for each in [*news[:before], *[NODE_FAILURE, STEP_KILLED][:lines], *news[before:]]:
            (job.on_launcher_line if isinstance(each, str) else job.on_event)(each)
        job.on_launcher_ended(137)
        assert (job.verdict().kind, job.verdict().lost_hosts) == ("lost", ("n0",)), before


def test_a_ranks_own_error_still_comes_before_the_failure_of_its_node():
    job = Job()
    job.on_event(messages.Failed(1, messages.Kind.ERROR, 1, "ValueError: loss is nan"))
    job.on_launcher_line(NODE_FAILURE)
    job.on_launcher_ended(137)
    assert (job.verdict().rank, job.verdict().cause) == (1, "ValueError: loss is nan")


def test_an_agent_that_is_killed_alone_has_vanished():
    job = Job()
    job.on_event(messages.AgentKilled(3, ""))
    job.wait(3, beating=(0, 1, 2))
    assert job.verdict()[:4:3] == ("lost", 3)


def test_the_others_get_a_moment_to_fail_the_same_way():
    job = Job()
    for rank in (0, 1, 2):
        job.on_event(raised(rank, "KeyError: 'lr'"))
        job.wait(1.8)
        assert job.phase is Phase.SETTLING
    job.wait(0.4)
    stop = [messages.Stop(signal.SIGTERM, 10, after_saves=True), RecordVerdict()]
    assert job.actions == [messages.Hold(False), messages.TakeSnapshot(final=True), *stop]


def test_a_save_on_any_node_holds_the_stop_for_as_long_as_it_takes():
    job = Job(save=float("inf"))
    job.on_event(raised(0, "KeyError: 1"))
    job.on_event(messages.Writing(3, 3, "writes model.pt"))
    job.wait(7200)
    assert (job.phase, job.done(messages.Hold)) == (Phase.STOPPING, [(False,), (True,)])
    assert set(job.said()) == {"waiting for rank 3 on n1, which writes model.pt"}
    job.on_event(messages.Writing(3))
    job.wait(12)
    assert (job.phase, job.done(messages.Hold)[-1]) == (Phase.STOPPING, (False,))
    job.wait(5)
    assert job.phase is Phase.DONE


def test_a_node_that_dies_in_its_save_holds_nothing_up():
    job = Job()
    job.on_event(raised(0, "KeyError: 1"))
    job.on_event(messages.Writing(3, 3, "writes model.pt"))
    job.wait(80, beating=FIRST_NODE)
    assert job.phase is Phase.DONE


NAN = raised(0, "ValueError: loss is nan")
WAITS = {"where": IN_ALL_REDUCE, "collectives": (call(7),)}
BEHIND = {"collectives": (call(6, done=True),), "failing": NAN}
DESTROYS = stack(20, (C10D, "destroy_process_group"))


@pytest.mark.parametrize(
    ("own", "last", "is_wrapped", "is_stopped"),
    [
        (None, WAITS, False, True),
        (None, WAITS | {"still": 1}, False, False),
        (None, {"where": COMPUTING, "collectives": (call(6, done=True),)}, False, False),
        (BEHIND | {"where": DESTROYS}, WAITS, False, True),
        (BEHIND | {"where": DESTROYS}, WAITS, True, False),
        (
            BEHIND | {"where": IN_ALL_REDUCE, "collectives": (call(7, "barrier"),)},
            WAITS,
            False,
            True,
        ),
        (BEHIND | WAITS, WAITS, False, False),
        (BEHIND | {"where": COMPUTING}, WAITS, False, False),
        (BEHIND | {"where": DESTROYS, "failing": None}, WAITS, False, False),
    ],
    ids=[
        *("uncaught", "one has only begun to wait", "one still works", "deadlocked", "wrapped"),
        *("in another collective", "in the same one", "it cleans up", "it has survived"),
    ],
)
def test_an_error_that_has_not_ended_its_rank_stops_the_job_only_if_all_wait_in_vain(
    own, last, is_wrapped, is_stopped
):
    job = Job()
    if not own:
        job.on_event(NAN._replace(pending=True))
    job.on_event(messages.Lingering(0, is_wrapped))
    for _ in range(100):
        job.wait(1)
        for rank, fields in enumerate([own or BEHIND | {"where": ()}, WAITS, WAITS, last]):
            job.on_event(at(rank, **fields))
    assert bool(job.done(messages.Stop)) == is_stopped
    assert not any(each.final for each in job.done(messages.TakeSnapshot))
    if is_stopped:
        assert job.verdict()[:4] == ("error", 1, "ValueError: loss is nan", 0)


def test_a_wide_job_is_told_to_stop_within_a_second():
    job = Supervision(Evidence(["n0", "n1"], [500, 500]), Limits(), heartbeat=2)
    job.on_event(raised(7, "KeyError: 'lr'"))
    job.tick(1, 1)
    assert job.phase is Phase.STOPPING


def test_a_lost_connection_waits_for_its_cause_and_then_for_snapshots():
    job = Job()
    job.on_event(lost(0))
    job.wait(1.8)
    assert job.phase is Phase.RUNNING
    job.wait(0.4)
    assert (job.phase, job.done(messages.TakeSnapshot)) == (Phase.COLLECTING, [(True,)])
    for rank in ALL:
        job.on_event(at(rank, IN_ALL_REDUCE))
    job.wait(0.2)
    assert job.phase is Phase.STOPPING


def test_what_a_hung_rank_calls_on_our_sigterm_is_no_evidence():
    job = Job()
    for rank in (0, 1, 2):
        job.on_event(timed_out(rank))
        job.on_event(at(rank, IN_ALL_REDUCE, collectives=(call(7),)))
    job.wait(0.2)
    job.on_event(at(3, COMPUTING, collectives=(call(6, done=True),)))
    job.wait(0.2)
    assert job.phase is Phase.STOPPING
    job.on_event(lost(3)._replace(late=True))
    job.on_event(at(3, (), collectives=(call(7, "broadcast"),)))
    assert job.verdict().cause == "hangs at train.py:5 in step, and never entered all_reduce #7"


def test_a_crash_at_shutdown_stops_nobody():
    job = Job()
    job.on_event(raised(1, "killed by SIGABRT", kind=messages.Kind.SHUTDOWN, status=134))
    job.end(1, status=-6)
    job.wait(600, beating=(0, 2, 3))
    assert not job.done(messages.Stop)


def test_a_slow_reader_is_no_silence_and_does_not_use_up_the_grace():
    job = Job(idle=5)
    job.wait(100, printing=False, blocked=True)
    assert job.phase is Phase.RUNNING
    job.on_event(raised(0, "KeyError: 1"))
    job.wait(100, blocked=True)
    assert job.phase is Phase.STOPPING
    job.wait(14)
    assert job.phase is Phase.DONE


def test_sigterm_is_said_and_recorded_at_once_and_a_second_ctrl_c_does_not_wait():
    job = Job()
    job.on_signal(signal.SIGTERM)
    assert job.actions == [Say("stopping on SIGTERM"), messages.Stop(15, 30), RecordVerdict()]
    assert job.verdict().kind == "stopped"
    job.on_signal(signal.SIGINT)
    assert job.done(messages.Stop)[-1] == (signal.SIGKILL, 0, False)


def test_ranks_that_the_scheduler_signals_have_all_the_time_that_it_gives():
    job = Job()
    for rank in ALL:
        job.on_event(messages.Signalled(rank, signal.SIGTERM))
    assert job.actions == [Say("stopping on SIGTERM"), RecordVerdict()]
    job.wait(300)
    job.end(*ALL, stopped=True)
    job.on_launcher_ended(0)
    assert not job.done(messages.Stop)
    assert job.verdict()[:2] == ("stopped", 0)


def test_when_only_one_agent_is_signalled_the_others_are_stopped():
    job = Job()
    job.on_event(messages.Signalled(2, signal.SIGTERM))
    job.wait(3)
    assert job.done(messages.Stop) == [(signal.SIGTERM, 30, False)]


def signal_the_second_node(job):
    for rank in (2, 3):
        job.on_event(messages.Signalled(rank, signal.SIGTERM))


def test_a_signal_to_one_node_alone_names_that_node():
    job = Job()
    signal_the_second_node(job)
    job.end(2, 3, status=143, stopped=True)
    job.wait(3, beating=FIRST_NODE)
    job.end(0, 1, status=143, stopped=True)
    job.on_launcher_ended(143)
    assert job.verdict().lines() == [
        "ezpz: stopped by SIGTERM",
        "  note  only ranks 2-3 on n1 got it, as when a node shuts down",
    ]
    assert decide(*from_json(to_json(job.evidence, job.ending))) == job.verdict()


@pytest.mark.parametrize("others_lose_it", [False, True])
def test_a_node_that_dies_just_after_its_signal_is_lost(others_lose_it):
    job = Job(node=60)
    signal_the_second_node(job)
    job.on_disconnected(2)
    job.on_disconnected(3)
    job.wait(1 if others_lose_it else 3, beating=FIRST_NODE)
    for rank in FIRST_NODE if others_lose_it else ():
        job.on_event(lost(rank))
    job.end(*FIRST_NODE, status=1, stopped=not others_lose_it)
    job.wait(65, beating=())
    assert (job.phase, job.verdict().kind, job.verdict().host) == (Phase.DONE, "lost", "n1")


@pytest.mark.parametrize("before", ["ended well", "failed", "went silent", "was signalled"])
def test_a_signalled_node_is_not_named_for_what_befell_the_other(before):
    job = Job()
    for rank in FIRST_NODE:
        if before == "failed":
            job.on_event(lost(rank))
        elif before == "was signalled":
            job.on_event(messages.Signalled(rank, signal.SIGTERM))
        if before != "went silent":
            job.end(rank, status=int(before != "ended well"))
    job.wait(0.2, beating=(2, 3))
    signal_the_second_node(job)
    job.wait(60, beating=())
    job.on_launcher_ended(143)
    assert job.verdict().lines() == ["ezpz: stopped by SIGTERM"]


def test_a_long_wait_is_told_once_and_ends_the_job_only_at_the_stall_timeout():
    job = Job(stall=300)
    for _ in range(2):
        job.on_event(messages.Waiting(0, 60))
        job.wait(0.4)
        for rank in ALL:
            job.on_event(at(rank, COMPUTING if rank == 3 else IN_ALL_REDUCE))
        job.wait(0.4)
    (notice,) = job.said()
    assert notice.splitlines()[:2] == [
        "ranks have waited 60 s in one collective; the job goes on",
        "  for   rank 3 on n1",
    ]
    job.on_event(messages.Waiting(0, 300))
    assert job.phase is Phase.COLLECTING


@pytest.mark.parametrize(("still", "finals"), [(0, [False] * 3), (600, [False, True])])
def test_the_watchdogs_words_end_nothing_and_disturb_only_ranks_that_are_stuck(still, finals):
    job = Job()
    job.on_event(messages.TimedOut(0, None))
    for rank in ALL:
        job.on_event(at(rank, IN_ALL_REDUCE)._replace(still=still if rank else 600))
    job.wait(600)
    assert [each.final for each in job.done(messages.TakeSnapshot)] == finals
    assert job.phase is Phase.RUNNING


def test_after_a_watchdogs_error_the_ranks_are_looked_at_again_once_they_have_come_to_a_stop():
    job = Job()
    job.on_event(messages.TimedOut(0, None))
    for still, pause in ((0, 6.6), (6, 0.4), (7, 600)):
        assert not job.said()
        for rank in ALL:
            job.on_event(at(rank, COMPUTING if rank == 3 else IN_ALL_REDUCE, still=still))
        job.wait(pause)
    assert [each.final for each in job.done(messages.TakeSnapshot)] == [False, False, True]
    assert [text.splitlines()[1] for text in job.said()] == ["  for   rank 3 on n1"]


@pytest.mark.parametrize(("last", "phase"), [(7, Phase.RUNNING), (6, Phase.COLLECTING)])
def test_ranks_that_only_stand_still_have_stalled_if_one_is_a_collective_behind(last, phase):
    job = Job(stall=300)
    job.on_event(messages.Waiting(0, 60, sure=False))
    job.wait(10)
    assert not job.actions
    job.on_event(messages.Waiting(0, 300, sure=False))
    job.wait(0.4)
    for rank in ALL:
        entry = call(last if rank == 3 else 7, done=None, group="xccl:0")
        job.on_event(at(rank, COMPUTING, "gpu", still=300, collectives=(entry,)))
    job.wait(0.4)
    assert job.phase is phase


def test_a_bug_in_a_notice_costs_one_warning(monkeypatch):
    monkeypatch.setattr(Evidence, "hosts_of", None)
    job = Job()
    job.wait(5)
    assert job.said() == ["a bug in ezpz (TypeError) may cost warnings and stacks; the job goes on"]


@pytest.mark.parametrize(("record", "waits"), [(None, True), ((call(7),), False)])
def test_without_a_flight_recorder_the_other_watchdogs_get_time_to_log(record, waits):
    job = Job()
    job.on_event(messages.TimedOut(0, call(7)))
    job.on_event(timed_out(0))
    job.wait(0.2)
    for rank in ALL:
        job.on_event(at(rank, COMPUTING, "gpu", collectives=record))
    job.wait(3)
    assert (job.phase is Phase.COLLECTING) == waits
    for rank in ALL:
        job.on_event(messages.TimedOut(rank, call(7)))
    job.wait(0.2)
    assert job.phase is Phase.STOPPING


def unreachable_job():
    job = Job(connected=())
    for rank in ALL:
        agent = plain.Unreachable(rank, 1, f"n{rank // 2}", "refused")
        job.on_launcher_line(plain.unreachable_line(agent))
    return job


@pytest.mark.parametrize(("status", "kind"), [(0, "success"), (9, "launcher")])
def test_of_agents_that_cannot_connect_the_launchers_status_tells(status, kind):
    job = unreachable_job()
    job.wait(100, beating=())
    job.on_launcher_ended(status)
    assert job.verdict()[:2] == (kind, status)


def test_agents_that_cannot_connect_are_signalled_through_the_launcher():
    job = unreachable_job()
    job.on_signal(signal.SIGUSR1)
    job.on_launcher_line("3: " + plain.failure_line(raised(3, "exit code 7", status=7), "n1"))
    job.wait(3, beating=())
    assert job.done(SignalLauncher) == [(signal.SIGUSR1,), (signal.SIGTERM,)]
    assert job.verdict()[:4] == ("error", 7, "exit code 7", 3)


def test_a_launcher_that_ends_with_0_while_ranks_run_is_no_success():
    job = Job()
    job.on_launcher_ended(0)
    job.wait(5, beating=())
    assert (job.phase, job.verdict()[:2]) == (Phase.DONE, ("launcher", 1))
