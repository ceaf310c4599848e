"""Why a rank ended, from its status, its traceback and the last of its stderr."""

import re
import signal

from ezpz.common.secrets import redact
from ezpz.launch.protocol import Event
from ezpz.launch.signals import signal_name
from ezpz.launch.stack import Stack, is_waiting_for_others, read_dump, read_traceback

LONGEST_CAUSE = 400
MEETINGS = ("init_process_group", "setup_torch", "init_distributed")
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SOURCE_LOCATION = re.compile(r"\[\S+\.(?:cc|cpp|h):\d+\] ")
# A download's connection can be reset too; only torch's own point at another rank.
_TORCH = re.compile(r"gloo|c10d|nccl|ccl_|tensorpipe|TCPStore|\bDist\w*Error", re.IGNORECASE)
_TIMEOUT = re.compile(r"timed out|timeout(?:\(ms\))?[ :=]|wait timeout", re.IGNORECASE)
_LOST = re.compile(
    r"Connection (?:closed|reset|refused|was likely closed)|Broken pipe|Failed to recv|Read error"
    r"|remote process exit|ncclRemoteError|EOF: end of file|ECONNRESET|Socket closed"
    r"|Application timeout caused pair closure|No route to host",
    re.IGNORECASE,
)
_WATCHDOG = re.compile(r"Watchdog caught collective operation timeout.*")


def describe(status: int, traceback: str, stderr: str) -> Event:
    """`kind` is error, or lost or timeout for a rank that only suffered from another."""
    stderr = _COLOUR.sub("", _RANK_PREFIX.sub("", stderr))
    hint, stack = "", Stack()
    cause = evidence = ""
    traceback = traceback if status == 1 else ""  # else a wrapper script went on after it
    if status == 1:
        evidence, stack = _last_exception(traceback or stderr, whole=bool(traceback))
        # A loader worker's error is raised again in the rank, with the original as its message.
        original, inner = _last_exception(evidence, whole=False)
        evidence, stack = original or evidence, stack + inner
        first, _, more = evidence.partition("\n")
        first += more.strip().partition("\n")[0] if first.endswith(": ") else ""
        cause = _SOURCE_LOCATION.sub("", first)
    if not cause:
        cause, hint, stack, evidence = _without_exception(status, stderr)
    return {
        "kind": _kind(evidence, stack),
        "cause": redact(cause)[:LONGEST_CAUSE],
        "hint": redact(hint)[:LONGEST_CAUSE],
        "stack": stack,
        "status": status if status > 0 else 128 - status,
    }


def _last_exception(text: str, whole: bool) -> tuple[str, Stack]:
    _, header, body = text.rpartition("Traceback (most recent call last):\n")
    if not header and not whole:
        return "", ()
    lines = (text if whole else body).splitlines()
    for index, line in enumerate(lines):
        line = line.removeprefix("  | ")  # an exception group draws a margin
        if line[:1].strip() and not line.startswith("Traceback (most"):
            # On stderr, a traceback that much other output follows was caught and survived.
            if not whole and len(lines) - index > 20:
                break
            return "\n".join([line, *lines[index + 1 :]]), read_traceback("\n".join(lines[:index]))
    return "", ()


def _without_exception(status: int, stderr: str) -> tuple[str, str, Stack, str]:
    before, fatal, dump = stderr.rpartition("Fatal Python error")
    lines = [line.strip() for line in (before if fatal else stderr).splitlines() if line.strip()]
    stack = read_dump(dump, crashed=True) if fatal else ()
    cause = f"exit code {status}" if status > 0 else f"killed by {signal_name(-status)}"
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return cause, "SIGKILL often means out of memory: ask for more, or use less", (), ""
    if status < 0 and status != -signal.SIGABRT:
        return cause, "", stack, ""
    # C++ code that gives up, as NCCL's watchdog does, explains itself and aborts.
    thrown = [line for line in lines[-60:] if line.startswith("what():")][-1:]
    explained = (_WATCHDOG.findall(stderr)[:1] or thrown) if status < 0 else []
    said = (explained or lines or [""])[-1]
    evidence = f"RuntimeError: {said}" if explained else ""
    return cause, said and f"its last words: {said}", stack, evidence


def _kind(evidence: str, stack: Stack) -> str:
    if re.match(r"[\w.]*\bPeerFailed\b", evidence):
        return "lost"
    if "EADDRINUSE" in evidence and any(place.function in MEETINGS for place in stack):
        return "port"
    from_a_collective = _TORCH.search(evidence) or is_waiting_for_others(stack)
    is_torchs = evidence.startswith(("RuntimeError", "torch.")) and "CUDA error" not in evidence
    if not (from_a_collective and is_torchs):
        return "error"
    if _LOST.search(evidence):
        return "lost"
    return "timeout" if _TIMEOUT.search(evidence) else "error"
