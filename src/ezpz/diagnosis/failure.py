"""Why a rank failed, from its status, the probe's report and the last of its stderr.

The agent calls this, so that only the result travels, and so that it can print the cause itself.
"""

import itertools
import re
import signal
from typing import Any, NamedTuple

from ezpz.common.processes import signal_name
from ezpz.common.secrets import redact
from ezpz.diagnosis import stack as stacks
from ezpz.diagnosis.known_errors import find_known_error
from ezpz.diagnosis.patterns import Meaning, find
from ezpz.protocol.messages import Collective, Failed, Kind, Reason, Stack, as_stack

LONGEST_CAUSE = 400
MEMORY_HINT = "SIGKILL often means out of memory: ask for more, or use less"
# On stderr, a traceback that more lines than this follow was caught and survived.
MOST_LINES_AFTER = 20
_TRACEBACK = "Traceback (most recent call last):\n"
_DECORATION = r"(?m)^\[rank\d+\]: ?|\x1b\[[\d;]*m"
_BOILERPLATE = (
    r"\[(?:enforce fail at )?\S+\.(?:cc|cpp|h):\d+\] (?:\. )?|\[(?:PG ID [^]]*)?Rank \d+\] "
    r"|(?<=NCCL error) in: \S+(?=,)|, NCCL version [\d.]+| \(run with NCCL_DEBUG=\w+ for details\)"
    r"|Process group watchdog thread terminated with exception: "
)
# A download's connection can be reset too; only torch's own errors point at another rank.
_COMMUNICATION = r"(?i)gloo|c10d|nccl|ccl_|tensorpipe|TCPStore|\bDist\w*Error|monitoredBarrier"
_CRASHES = {
    "segmentation": signal.SIGSEGV,
    "aborted": signal.SIGABRT,
    "bus": signal.SIGBUS,
    "floating": signal.SIGFPE,
    "illegal": signal.SIGILL,
}
_SUFFERED = (
    (Meaning.MISMATCH, Kind.MISMATCH),
    (Meaning.NETWORK, Kind.NETWORK),
    (Meaning.LOST, Kind.LOST),
    (Meaning.TIMEOUT, Kind.TIMEOUT),
)


class Error(NamedTuple):
    name: str
    message: str
    stack: Stack = ()
    # To the next, earlier one: cause, context, suppressed, clean-up, collected or other-rank.
    relation: str = ""

    def text(self) -> str:
        return ": ".join(filter(None, (self.name, self.message)))


def read_chain(report: dict[str, Any]) -> list[Error]:
    """Read the probe's form of an error. The last exception to be raised comes first."""
    return [
        Error(**{**link, "stack": stacks.trimmed(as_stack(link["stack"]))})
        for link in report["chain"]
    ]


def as_traceback(chain: list[Error]) -> str:
    parts = []
    for error in reversed(chain):
        frames = (f'  File "{file}", line {line}, in {name}\n' for file, line, name in error.stack)
        parts.append(f"{_TRACEBACK}{''.join(frames)}{error.text()}\n")
    return "\n".join(parts)


def describe(rank: int, status: int, chain: list[Error], stderr: str, probed: bool) -> Failed:
    """Explain a status, negative for a signal. If `probed`, the probe saw any fatal error."""
    stderr = re.sub(_DECORATION, "", stderr)
    exit_call = chain[0] if chain and chain[0].name == "SystemExit" else None
    errors = [error for error in chain if not _is_only_an_exit(error)]
    printed = None if signal_of(status) else _last_traceback(stderr)
    if exit_call and not exit_call.message.lstrip("-").isdecimal():
        failed = _from_message(rank, status, exit_call, errors)
    elif errors:
        failed = _from_errors(rank, status, errors)
    elif printed and _explains_the_exit(printed, status, exit_call, probed):
        failed = _from_errors(rank, status, [printed])
    else:
        failed = _from_status(rank, status, "" if printed else stderr)
        failed = failed._replace(stack=exit_call.stack) if exit_call else failed
    return failed._replace(
        status=status if status >= 0 else 128 - status,
        cause=redact(failed.cause)[:LONGEST_CAUSE],
        details=tuple((label, redact(text)[:LONGEST_CAUSE]) for label, text in failed.details),
    )


def describe_crash(rank: int, stderr: str) -> Failed | None:
    """Explain a crash from faulthandler's text alone, where a script hides the status."""
    named = stderr.rpartition("Fatal Python error: ")[2].lower()
    numbers = [number for words, number in _CRASHES.items() if named.startswith(words)]
    return describe(rank, -numbers[0], [], stderr, probed=True) if numbers else None


def _with_hint(failed: Failed, hint: str) -> Failed:
    return failed._replace(details=(*failed.details, ("hint", hint)))


def after_python(status: int, earlier: Failed, last_words: str) -> Failed:
    """Explain a script that went on after its Python's failure, and then failed by itself."""
    failed = describe(earlier.rank, status, [], last_words, probed=True)
    if is_plain_exit(earlier) and not earlier.details:
        return failed
    return _with_hint(failed, f"a Python in it had failed: {earlier.cause}")


def signal_of(status: int) -> int:
    """Return the signal in a status, or 0. A shell or a container reports N as 128 + N."""
    return -status if status < 0 else status - 128 if 128 < status < 160 else 0


def thread_error(stderr: str) -> str:
    _, found, rest = re.sub(_DECORATION, "", stderr).rpartition("Exception in thread ")
    lines = rest.partition(_TRACEBACK)[2].splitlines() if found else []
    return redact(next((line for line in lines if line[:1].strip()), ""))[:LONGEST_CAUSE]


def is_plain_exit(failed: Failed) -> bool:
    return failed.reason in (Reason.STATUS, Reason.MESSAGE)


def with_last_traceback(failed: Failed, stderr: str) -> Failed:
    """Add the last printed error to a bare exit code, as a hint: it may have been survived."""
    printed = _last_traceback(re.sub(_DECORATION, "", stderr))
    is_bare = failed.reason is Reason.STATUS and not signal_of(failed.status)
    if not is_bare or not printed or printed.message.count("\n") > 2:
        return failed
    text = f"just before, it printed {redact(_reason(printed.text()))}"[:LONGEST_CAUSE]
    return _with_hint(failed, text)


def timed_out_collective(stderr: str) -> Collective | None:
    work = find(Meaning.TIMED_OUT_WORK, stderr)
    if not work:
        return None
    group = re.search(r"PG GUID (\w+)", stderr[work.start() :])
    return Collective(
        group=f"nccl:{group[1] if group else ''}",
        number=int(work["number"]),
        name=work["name"],
        size=int(work["size"] or -1),
        p2p=work["name"] in ("SEND", "RECV", "COALESCED"),
    )


def _is_only_an_exit(error: Error) -> bool:
    """Tell whether it only ends the program, as do Click's and Typer's own exceptions."""
    return error.name == "SystemExit" or error.name.endswith((".Exit", ".Abort"))


def _explains_the_exit(printed: Error, status: int, exit_call: Error | None, probed: bool) -> bool:
    """Tell whether a printed error is the cause. With the probe, it was caught or a child's."""
    if _kind(printed) is not Kind.ERROR:
        return True
    if not probed:
        return status == 1
    if "\n" in printed.message.strip():  # later words follow it
        return False
    roots = [error.stack[0] for error in (printed, exit_call) if error and error.stack]
    return len(roots) == 2 and stacks.is_main(roots[0]) and roots[0].file != roots[1].file


def _from_message(rank: int, status: int, exit_call: Error, errors: list[Error]) -> Failed:
    """Explain sys.exit("words"). An error that another function caught may be long survived."""
    words = _reason(exit_call.message)
    handled = _from_errors(rank, status, errors) if errors else None
    functions = {(place.file, place.function) for place in errors[0].stack} if errors else set()
    is_near = all((place.file, place.function) in functions for place in exit_call.stack[-1:])
    if handled and (is_near or handled.kind is not Kind.ERROR):
        return _with_hint(handled, f"its last words: {words}")
    cause, details = f"exit code {status}: {words}", (("from", handled.cause),) if handled else ()
    failed = Failed(rank, Kind.ERROR, status, cause, exit_call.stack, details)
    return _with_known_error(failed._replace(reason=Reason.MESSAGE), cause)


def _from_errors(rank: int, status: int, chain: list[Error]) -> Failed:
    # An error that only carries or interrupts the real one gives way to it.
    while chain[1:] and (
        chain[0].relation == "collected"
        or (chain[0].relation == "clean-up" and _kind(chain[0]) is not Kind.ERROR)
    ):
        chain = [chain[1]._replace(stack=chain[1].stack or chain[0].stack), *chain[2:]]
    error = _original_error(chain[0])
    for each in (error, *chain[1:]):
        if (kind := _kind(each)) is not Kind.ERROR:  # however the program wrapped it
            failed = Failed(rank, kind, status, _reason(each.text()), stack=each.stack)
            if _kind(error) is Kind.ERROR and chain[0].relation == "context":
                failed = _with_hint(failed, f"then it raised {_reason(error.text())}")
            return _with_known_error(failed, each.text())
    shown = [error]
    for later, earlier in itertools.pairwise(chain):
        if later.relation == "suppressed":
            break
        shown.append(_original_error(earlier))
    details = (("from", _reason(shown[-1].text())),) if shown[1:] else ()
    # Where a framework wraps an error, the user's line is in the original's stack.
    is_wrapped = shown[1:] and chain[0].relation == "cause" and shown[-1].stack
    stack = shown[-1].stack if is_wrapped else error.stack
    failed = Failed(rank, Kind.ERROR, status, _reason(error.text()), stack=stack, details=details)
    if error.name.startswith("KeyboardInterrupt"):
        failed = failed._replace(reason=Reason.INTERRUPT)
    return _with_known_error(failed, "\n".join(each.text() for each in shown))


def _original_error(error: Error) -> Error:
    """Return the worker's error, if this one only carries its traceback as the message."""
    original = _last_traceback(error.message) if error.relation != "other-rank" else None
    return original._replace(stack=error.stack + original.stack) if original else error


def _last_traceback(text: str) -> Error | None:
    _, header, body = text.rpartition(_TRACEBACK)
    lines = [line.removeprefix("  | ") for line in body.splitlines()] if header else []
    for index, line in enumerate(lines):
        if line[:1].strip():
            if len(lines) - index > MOST_LINES_AFTER:
                return None
            name, _, message = "\n".join(lines[index:]).partition(": ")
            return Error(name, message, stacks.read_traceback("\n".join(lines[:index])))
    return None


def _from_status(rank: int, status: int, stderr: str) -> Failed:
    before, fatal, dump = stderr.rpartition("Fatal Python error")
    said = before if fatal else stderr
    number = signal_of(status)
    cause = f"killed by {signal_name(number)}" if status < 0 else f"exit code {status}"
    if number and status > 0:
        cause += f" ({signal_name(number)})"
    stack = stacks.read_dump(dump, crashed=True) if fatal and number else ()
    reason = Reason.ERROR if status < 0 else Reason.STATUS
    failed = Failed(rank, Kind.ERROR, status, cause, stack=stack, reason=reason)
    if number == signal.SIGKILL:
        return failed._replace(details=(("hint", MEMORY_HINT),))
    if number == signal.SIGABRT and (explained := _from_abort(failed, said)):
        return explained
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    if not lines or number not in (0, signal.SIGABRT):
        return _with_known_error(failed, cause)
    last_words = Error("RuntimeError", lines[-1])
    # A program may log torch's error and exit. Its settings, such as timeout=600, are no error.
    is_error = re.search(r"(?i)error|timed out|by peer", lines[-1])
    kind = _kind(last_words) if is_error else Kind.ERROR
    failed = failed._replace(kind=kind, details=(("hint", f"its last words: {lines[-1]}"),))
    return _with_known_error(failed, "\n".join(said.split("\n")[-4:]))


def _from_abort(failed: Failed, stderr: str) -> Failed | None:
    """Read what C++ code, such as NCCL's watchdog, said before it aborted."""
    thrown = re.findall(r"(?s)what\(\): +(.*?)(?:\nException raised from|\nframe #|\Z)", stderr)
    if gave_up := find(Meaning.GAVE_UP, stderr):
        thrown.append(f"NCCL error: {gave_up['error']}")
    watchdog = find(Meaning.WATCHDOG, stderr)
    if thrown:
        error = Error("", thrown[-1], failed.stack)
        kind = _kind(Error("RuntimeError", error.message))
    elif watchdog:
        error = Error("", stderr[watchdog.start() :].partition("\n")[0])
        kind = Kind.TIMEOUT
    else:
        return None
    cause = _reason(error.message)
    if watchdog or "watchdog" in error.message:
        failed = failed._replace(reason=Reason.ERROR)
    else:
        cause = f"{failed.cause}: {cause}"
    collective = timed_out_collective(stderr) if kind is Kind.TIMEOUT else None
    failed = failed._replace(kind=kind, cause=cause, collective=collective)
    return _with_known_error(failed, error.message)


def _reason(text: str) -> str:
    """Return the first line, and the later one that holds the reason, if there is one."""
    first, *rest = [line.strip() for line in text.strip().splitlines() if line.strip()] or [""]
    known = find_known_error(text)
    reasons = [line for line in rest if known and re.search(known.pattern, line)]
    if "Last error:" in rest[:-1]:
        reasons = [rest[rest.index("Last error:") + 1]]
    elif first.endswith(":"):
        reasons = reasons or rest
    elif known and re.search(known.pattern, first):
        reasons = []
    first = re.sub(_BOILERPLATE, "", re.sub(_DECORATION, "", first))
    if not reasons:
        return first
    return f"{redact(first)[: LONGEST_CAUSE // 2].rstrip('.:')}: {reasons[0]}"


def _with_known_error(failed: Failed, text: str) -> Failed:
    known = find_known_error(text)
    if not known:
        return failed
    kind = Kind.HARDWARE if known.hardware else failed.kind
    return _with_hint(failed, known.hint)._replace(kind=kind, ambiguous=known.ambiguous)


def _kind(error: Error) -> Kind:
    """Return ERROR, unless torch says that another rank or the network let this one down."""
    text = error.text()
    if error.relation == "other-rank" or error.name.endswith("PeerFailed"):
        return Kind.LOST
    if "EADDRINUSE" in text and stacks.is_at_rendezvous(error.stack):
        return Kind.PORT
    is_torchs = error.name.startswith(("RuntimeError", "torch."))
    from_the_device = re.search(r"(?:CUDA|HIP) error", text)
    from_a_collective = re.search(_COMMUNICATION, text) or stacks.is_waiting(error.stack)
    if is_torchs and from_a_collective and not from_the_device:
        return next((kind for meaning, kind in _SUFFERED if find(meaning, text)), Kind.ERROR)
    return Kind.ERROR
