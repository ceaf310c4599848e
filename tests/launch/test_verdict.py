"""Verdicts from made-up evidence: orders of arrival and sizes that the lab cannot produce."""

import itertools
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ezpz.launch import protocol
from ezpz.launch.agent.cause import describe
from ezpz.launch.control import Control
from ezpz.launch.evidence import Evidence
from ezpz.launch.heartbeats import Heartbeats
from ezpz.launch.options import parse_options
from ezpz.launch.retry import Retries
from ezpz.launch.verdict import Ending, Verdict, decide

TORCH = "/v/site-packages/torch/distributed/distributed_c10d.py"
WAITING = [["train.py", 9, "step"], [TORCH, 1, "all_reduce"]]
COMPUTING = [["train.py", 5, "step"]]


def traceback(error, *files):
    frames = "".join(f'  File "{file}", line 88, in step\n    code\n' for file in files)
    return f"Traceback (most recent call last):\n{frames}{error}\n"


def failed(error, *files, late=False):
    event = describe(1, traceback(error, "train.py", *files), "")
    return {"event": "failed", "late": late, **event}


LOST = failed("RuntimeError: [/x/gloo/pair.cc:5] Connection closed by peer [10.0.0.2]:1", TORCH)
TIMED_OUT = failed("RuntimeError: [/x/gloo/buffer.cc:7] Timed out waiting 10ms for recv", TORCH)


def evidence_of(*events, nodes=2, per_node=2):
    evidence = Evidence([f"n{node}" for node in range(nodes)], [per_node] * nodes)
    for node in range(nodes):
        evidence.add(
            node * per_node, {"event": "started", "host": f"n{node}", "ranks": per_node}, 0
        )
    for rank, event in events:
        evidence.add(rank, event, 41)
    return evidence


def at(stack):
    return {"event": "stack", "stack": stack, "python": True}


def test_the_culprit_is_named_in_whatever_order_the_news_arrives():
    events = [(0, LOST), (1, LOST), (2, LOST), (3, failed("ValueError: loss is nan"))]
    for order in itertools.permutations(events):
        assert decide(evidence_of(*order), Ending()).lines() == [
            "ezpz: first failure: rank 3 on n1: ValueError: loss is nan",
            "  at    train.py:88 in step, 41 s after the start",
            "  then  3 ranks were stopped or lost their connection to it",
        ]


@pytest.mark.parametrize(
    ("status", "raised", "stderr", "kind", "cause"),
    [
        (
            1,
            traceback("ConnectionResetError: Connection reset by peer", "get.py"),
            "",
            "error",
            "Conn",
        ),
        (1, traceback("TimeoutError: timed out", "get.py"), "", "error", "TimeoutError"),
        (1, traceback("ezpz.distributed.PeerFailed: rank 2", TORCH), "", "lost", "ezpz"),
        (
            1,
            traceback("torch.distributed.DistBackendError: ncclRemoteError", TORCH),
            "",
            "lost",
            "",
        ),
        (
            1,
            traceback("torch.OutOfMemoryError: CUDA out of memory", TORCH),
            "",
            "error",
            "torch.Out",
        ),
        (
            1,
            "",
            "[rank1]: " + traceback("[rank1]: KeyError: 'x'", "a.py"),
            "error",
            "KeyError: 'x'",
        ),
        (2, "", traceback("KeyError: 'caught'", "a.py") + "step\n" * 50, "error", "exit code 2"),
        (1, '  File "a.py", line 1\n    (\n    ^\nSyntaxError: oops\n', "", "error", "SyntaxError"),
        (
            -6,
            "",
            "[E] Watchdog caught collective operation timeout: WorkNCCL(",
            "timeout",
            "killed",
        ),
        (
            -6,
            "",
            "  what():  [gloo/pair.cc:5] Connection reset by peer\n",
            "lost",
            "killed by SIGABRT",
        ),
        (-9, "", "gloo: Connection reset by peer, will retry\n", "error", "killed by SIGKILL"),
    ],
)
def test_only_torchs_own_connections_make_a_rank_a_victim(status, raised, stderr, kind, cause):
    described = describe(status, raised, stderr)
    assert described["kind"] == kind
    assert described["cause"].startswith(cause)


@pytest.mark.parametrize(
    ("stacks", "first_line"),
    [
        ([WAITING, WAITING, COMPUTING, WAITING], "rank 2 on n1: hangs at train.py:5 in step"),
        ([WAITING, WAITING, WAITING, []], "rank 3 on n1: not answering"),
        (
            [WAITING, [["train.py", 7, "f"], [TORCH, 2, "barrier"]], WAITING, WAITING],
            "rank 1 on n0",
        ),
        ([WAITING] * 4, "rank 0 on n0: the evidence is unclear"),
        (
            [WAITING, WAITING, COMPUTING, [["io.py", 1, "read"]]],
            "rank 2 on n1: the evidence is unclear",
        ),
    ],
)
def test_a_hang_names_the_rank_that_is_elsewhere_or_admits_doubt(stacks, first_line):
    verdict = decide(evidence_of(*enumerate(map(at, stacks))), Ending(idle_limit=5))
    assert verdict.lines()[0].startswith(f"ezpz: first failure: {first_line}")
    assert (verdict.status, verdict.certain) == (124, "unclear" not in first_line)


@pytest.mark.parametrize(
    ("status", "raised", "stderr"),
    [
        (3, "", "backend=gloo timeout=1800\n"),
        (1, traceback("ValueError: unknown key: nccl_timeout = 600", "a.py"), ""),
        (
            1,
            traceback("RuntimeError: CUDA error: the launch timed out", "/torch/cuda/__init__.py"),
            "",
        ),
    ],
)
def test_the_word_timeout_does_not_make_a_rank_a_victim(status, raised, stderr):
    assert describe(status, raised, stderr)["kind"] == "error"


def test_a_loader_workers_error_is_named_by_its_original():
    message = "KeyError: Caught in a worker.\nOriginal " + traceback("KeyError: 7", "data.py")
    verdict = decide(evidence_of((1, failed(message))), Ending())
    assert (verdict.cause, verdict.details[0][1][:10]) == ("KeyError: 7", "data.py:88")


def test_ranks_that_timed_out_count_as_waiting():
    evidence = evidence_of((0, TIMED_OUT), (1, LOST), (2, at(WAITING)), (3, at(COMPUTING)))
    assert decide(evidence, Ending())[:5] == ("hang", 1, "hangs at train.py:5 in step", 3, "n1")


def test_a_rank_that_the_schedulers_sigterm_reached_first_is_not_blamed():
    event = {"event": "failed", **describe(-signal.SIGTERM, "", "")}
    assert decide(evidence_of((1, event)), Ending(signal=signal.SIGTERM)).kind == "stopped"


@pytest.mark.parametrize("ways", [1, 100_000])
def test_the_verdict_on_100000_failing_ranks_is_at_most_20_lines(ways):
    spell = str.maketrans("0123456789", "abcdefghij")
    error = failed("ValueError")
    events = (
        (rank, error | {"cause": f"bad {str(rank % ways).translate(spell)} on rank {rank}"})
        for rank in range(100_000)
    )
    lines = decide(evidence_of(*events, nodes=12_500, per_node=8), Ending()).lines()
    assert len(lines) <= 19  # the supervisor adds one
    assert max(map(len, lines)) < 200
    assert ways > 1 or "  same  ranks 1-99999 on 12,500 hosts from n0" in lines


def test_retries_pause_5_10_20_up_to_60_seconds():
    retries = Retries(parse_options(["--retries", "6", "true"]), ["a"], ["a"])
    steps = [retries.after(Verdict("error", 1)) for _ in range(7)]
    assert [step.pause for step in steps if step.go_on] == [5, 10, 20, 40, 60, 60]


def test_only_a_host_that_the_verdict_names_is_swapped():
    options = parse_options(["--auto-retry", "--max-failover-retries", "1", "true"])
    retries = Retries(options, ["a.net", "b.net"], ["a.net", "b.net", "c.net", "d.net"])
    assert not retries.after(Verdict("hang", 124, host="a", certain=False)).go_on
    assert retries.after(Verdict("lost", 137, host="a")).swapped
    assert retries.hosts == ["b.net", "c.net"]
    assert "used up" in retries.after(Verdict("lost", 137, host="b")).why


def test_lost_nodes_are_swapped_all_or_none():
    retries = Retries(parse_options(["--auto-retry", "true"]), list("abc"), list("abcde"))
    assert (
        "more than there are spares" in retries.after(Verdict("lost", 1, lost_hosts=(*"abc",))).why
    )
    assert retries.after(Verdict("lost", 1, lost_hosts=("a", "c"))).swapped
    assert retries.hosts == list("bde")


@pytest.mark.parametrize(("seconds", "kind"), [(2, "error"), (3600, "lost")])
def test_only_fresh_words_of_an_abort_explain_the_end(seconds, kind):
    evidence = evidence_of()
    evidence.add_output(b"Abort(5) on node 1 (rank 1 in comm 0)\n", 1)
    evidence.vanished.update([2, 3])
    assert decide(evidence, Ending(seconds)).kind == kind


def test_an_agent_is_silent_until_its_ranks_have_ended_or_it_speaks():
    heartbeats = Heartbeats(interval=1)
    for first in (0, 2, 4):
        heartbeats.add(first, {"event": "started", "ranks": 2}, now=0)
    heartbeats.add(0, {"event": "alive"}, now=9)
    assert heartbeats.silent_ranks(10, 0, ended={2, 3, 4}) == {5}
    heartbeats.add(4, {"event": "alive"}, now=10)
    assert heartbeats.silent_ranks(12.5, 0, ended={2, 3, 4}) == {0, 1}


def test_a_controller_that_refuses_now_and_then_does_not_make_the_ranks_unreachable(
    tmp_path, monkeypatch
):
    scancel = tmp_path / "scancel"
    scancel.write_text('#!/bin/sh\necho >>"$0.calls"; exit $(($(wc -l <"$0.calls") % 2))')
    scancel.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    control, clock = Control(str(tmp_path / "control"), "srun"), itertools.count()
    calls = tmp_path / "scancel.calls"
    calls.touch()
    while len(calls.read_text()) < 20:
        control.post("stacks")
        control.ring(0, next(clock))
        assert not control.failed
    control.close()


@given(st.binary(max_size=3000), st.integers(0, 10**6))
def test_frames_carry_any_bytes_in_lines_that_slurm_keeps_whole(data, rank):
    lines = list(protocol.frames(rank, protocol.STDOUT, data))
    assert all(len(line) < 1024 and line.count(b"\n") == 1 for line in lines)
    assert b"".join(protocol.read_frame(line[:-1]).data for line in lines) == data
