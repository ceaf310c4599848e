"""One rank's cause, from its exception or its last words."""

import pytest

from ezpz.diagnosis.failure import Error, describe
from ezpz.diagnosis.known_errors import KNOWN_ERRORS
from ezpz.diagnosis.stack import read_dump, user_place
from ezpz.protocol.messages import Kind, Place
from launch.made_up import C10D, IN_ALL_REDUCE, IN_BACKWARD, raised, stack

TIMED_OUT = Error("RuntimeError", "[gloo/buffer.cc:7] Timed out waiting 10ms", IN_ALL_REDUCE)
NAN = Error("ValueError", "loss is nan", stack(20))


def traceback(error, *files):
    frames = "".join(f'  File "{file}", line 88, in step\n    code\n' for file in files)
    return f"Traceback (most recent call last):\n{frames}{error}\n"


@pytest.mark.parametrize(
    ("text", "where", "kind"),
    [
        ("ConnectionResetError: Connection reset by peer", stack(1), Kind.ERROR),
        ("TimeoutError: timed out", stack(1), Kind.ERROR),
        ("ValueError: unknown key: nccl_timeout = 600", stack(1), Kind.ERROR),
        ("RuntimeError: CUDA error: the launch timed out", IN_BACKWARD, Kind.ERROR),
        ("RuntimeError: HIP error: the launch timed out", IN_BACKWARD, Kind.ERROR),
        ("torch.OutOfMemoryError: CUDA out of memory", IN_ALL_REDUCE, Kind.ERROR),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", stack(1), Kind.HARDWARE),
        ("RuntimeError: NCCL: message truncated : receiving 8 bytes", stack(1), Kind.MISMATCH),
        ("ezpz.distributed.PeerFailed: rank 2", IN_ALL_REDUCE, Kind.LOST),
        ("torch.distributed.DistBackendError: ncclRemoteError", IN_ALL_REDUCE, Kind.NETWORK),
        ("RuntimeError: NCCL communicator was aborted on rank 1.", stack(1), Kind.TIMEOUT),
    ],
)
def test_only_torchs_own_connections_make_a_rank_a_victim(text, where, kind):
    assert raised(0, text, where).kind is kind


@pytest.mark.parametrize(
    ("status", "stderr", "kind", "cause"),
    [
        (1, "[rank1]: " + traceback("[rank1]: KeyError: 'x'", "a.py"), Kind.ERROR, "KeyError: 'x'"),
        (2, traceback("KeyError: 'caught'", "a.py") + "step\n" * 50, Kind.ERROR, "exit code 2"),
        (3, "backend=gloo timeout=1800\n", Kind.ERROR, "exit code 3"),
        (1, "ERROR gloo: Connection closed by peer\n", Kind.LOST, "exit code 1"),
        (1, traceback("RuntimeError: Timed out", C10D), Kind.TIMEOUT, "RuntimeError"),
        (-6, "[E] Watchdog caught collective operation timeout: W(", Kind.TIMEOUT, "Watchdog"),
        (134, "[E] Watchdog caught collective operation timeout: W(", Kind.TIMEOUT, "Watchdog"),
        (
            -6,
            "  what():  [gloo/pair.cc:5] Connection reset by peer\n",
            Kind.LOST,
            "killed by SIGABRT",
        ),
        (
            -6,
            "  what():  [gloo/pair.cc:4] op.preamble.length <= op.nbytes\n",
            Kind.MISMATCH,
            "killed",
        ),
        (-9, "gloo: Connection reset by peer, will retry\n", Kind.ERROR, "killed by SIGKILL"),
        (139, "", Kind.ERROR, "exit code 139 (SIGSEGV)"),
    ],
)
def test_without_the_probe_stderr_tells(status, stderr, kind, cause):
    failed = describe(0, status, [], stderr, probed=False)
    assert (failed.kind, failed.cause[: len(cause)]) == (kind, cause)


def test_with_the_probe_a_printed_traceback_is_no_cause():
    exit_call = Error("SystemExit", "1", stack(30))
    failed = describe(0, 1, [exit_call], traceback("KeyError: 'caught'", "train.py"), probed=True)
    assert "KeyError" not in repr(failed)
    assert (failed.cause, user_place(failed.stack).line) == ("exit code 1", 30)


@pytest.mark.parametrize(
    ("outer", "relation", "inner", "kind", "cause"),
    [
        (Error("RuntimeError", "step 3 failed"), "cause", TIMED_OUT, Kind.TIMEOUT, "Timed out"),
        (Error("OSError", "cannot save"), "context", TIMED_OUT, Kind.TIMEOUT, "Timed out"),
        (Error("Stop", ""), "suppressed", TIMED_OUT, Kind.TIMEOUT, "Timed out"),
        (TIMED_OUT, "clean-up", NAN, Kind.ERROR, "loss is nan"),
        (TIMED_OUT, "context", NAN, Kind.TIMEOUT, "Timed out"),
        (Error("SystemExit", "1"), "context", NAN, Kind.ERROR, "loss is nan"),
        (Error("ExceptionGroup", "2 errors"), "collected", NAN, Kind.ERROR, "loss is nan"),
    ],
)
def test_the_chain_says_whose_fault_it_was(outer, relation, inner, kind, cause):
    failed = describe(0, 1, [outer._replace(relation=relation), inner], "", probed=True)
    assert failed.kind is kind
    assert cause in failed.cause


def test_a_wrapped_error_shows_its_original_and_that_ones_line():
    wrapper = Error("InstantiationException", "Error in call", stack(2), "cause")
    failed = describe(0, 1, [wrapper, NAN], "", probed=True)
    assert failed.details == (("from", "ValueError: loss is nan"),)
    assert user_place(failed.stack).line == 20


def test_a_loader_workers_error_is_named_by_its_original():
    failed = raised(
        1, "KeyError: Caught in a worker.\nOriginal " + traceback("KeyError: 7", "data.py")
    )
    assert (failed.cause, user_place(failed.stack).file) == ("KeyError: 7", "data.py")


@pytest.mark.parametrize(
    ("text", "cause", "hint"),
    [
        (
            "RuntimeError: Error(s) in loading state_dict for Net:\n\tMissing key(s) in state_dict: a.",
            "RuntimeError: Error(s) in loading state_dict for Net: Missing key(s) in state_dict: a.",
            "module.",
        ),
        (
            "RuntimeError: NCCL error in: /a/b.cpp:3, invalid usage, NCCL version 2.27.5\n"
            "ncclInvalidUsage: This usually reflects invalid usage.\nLast error:\nDuplicate GPU detected",
            "RuntimeError: NCCL error, invalid usage: Duplicate GPU detected",
            "set_device",
        ),
        (*["RuntimeError: Multiple Ranks are using the same GPU/Partition."] * 2, "set_device"),
        (*["RuntimeError: ncclOsSocketPollConnect: connect failed"] * 2, "NCCL_SOCKET_IFNAME"),
        (*["ModuleNotFoundError: No module named 'einops'"] * 2, "ezpz_install"),
        ("bdb.BdbQuit", "bdb.BdbQuit", "launch with --stdin-rank"),
        (
            *[
                "torch.distributed.DistNetworkError: The server socket has failed to listen on any local "
                "network address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE"
            ]
            * 2,
            "-ppn 1",
        ),
        (
            "RuntimeError: Expected to have finished reduction in the prior iteration\nmore",
            "RuntimeError: Expected to have finished reduction in the prior iteration",
            "find_unused_parameters",
        ),
    ],
)
def test_the_cause_holds_the_line_with_the_reason_and_known_errors_get_a_hint(text, cause, hint):
    failed = raised(0, text)
    assert failed.cause == cause
    assert hint in dict(failed.details)["hint"]


@pytest.mark.parametrize(
    ("files", "shown"),
    [(("train.py", "<string>"), "train.py"), (("<string>", "/site-packages/a.py"), "<string>")],
)
def test_code_without_a_file_is_the_users_place_only_if_there_is_no_other(files, shown):
    assert user_place(tuple(Place(file, 1, "f") for file in files)).file == shown


def test_every_known_error_names_its_source_and_fits_a_line():
    assert all(known.source and len(known.hint) < 160 for known in KNOWN_ERRORS)


def test_python_3_14s_c_stack_is_not_the_crashed_thread():
    dump = (
        'Current thread 0x1 [python] (most recent call first):\n  File "a.py", line 2 in f\n\n'
        'Current thread\'s C stack trace (most recent call first):\n  Binary file "x", at y\n'
    )
    assert read_dump(dump, crashed=True) == (("a.py", 2, "f"),)


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("timeout - timeout watchdog detected operation timeout", Kind.TIMEOUT),
        ("error - timeout watchdog detected operation error", Kind.NETWORK),
        ("error - nccl hit async error: remote process exited", Kind.NETWORK),
    ],
)
def test_a_rank_that_nccl2_aborts_is_not_taken_for_the_culprit(reason, kind):
    stderr = f"[E101 12:00:00.0 Work.cpp:1] Aborting process on rank 1 due to {reason}\n"
    assert describe(1, -6, [], stderr, probed=True).kind is kind
