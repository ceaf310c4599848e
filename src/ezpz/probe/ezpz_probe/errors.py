"""Turning an exception, with its chain of causes, into plain data."""

from __future__ import annotations

import os
import sys

from . import finalizers, frames, propagation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, TypeVar

    Result = TypeVar("Result")

LONGEST_CHAIN, LONGEST_MESSAGE, DEEPEST_STACK = 8, 16_000, 200


def guarded(function: Callable[..., Result], *args: object) -> Result | None:
    """Call it, or return None if it fails. The probe's own failure costs only its evidence."""
    try:
        return function(*args)
    except Exception:
        return None


def exit_status(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    return 130 if isinstance(error, KeyboardInterrupt) else 1


def uncaught() -> BaseException | None:
    """Return the exception that ended the main module. pytest and others set `last_value` too."""
    trace = getattr(sys, "last_traceback", None)
    if trace and trace.tb_frame.f_back is None and frames.is_main(trace.tb_frame):
        return getattr(sys, "last_value", None)
    return None


def is_sure_to_fail() -> bool:
    """Tell whether an uncaught error must fail. A hook or an embedding program may mend it."""
    hook = getattr(sys.excepthook, "func", sys.excepthook)  # of a functools.partial
    names = getattr(getattr(hook, "__code__", None), "co_names", ())
    is_embedded = not getattr(sys, "orig_argv", True)
    return not is_embedded and not set(names).intersection(propagation.EXITS)


def read_handled(thread: int, function: Callable[..., Result], *args: object) -> Result:
    """Return `function(error, *args)`, for the error whose `except` or `finally` the thread runs.

    That is None if there is none, and before Python 3.10. The function must not keep it.
    """
    found = sys._current_exceptions().get(thread) if hasattr(sys, "_current_exceptions") else None
    borrowed = [found[1] if type(found) is tuple else found]  # a tuple before 3.12
    del found
    try:
        return function(borrowed[0] if _is_error(borrowed[0]) else None, *args)
    finally:
        finalizers.let_go(borrowed)


def _is_error(raised: Any) -> bool:
    """Tell an error from control flow: an iterator's end, a generator's close, a cancellation."""
    if issubclass(type(raised), (SystemExit, KeyboardInterrupt)):
        return bool(exit_status(raised))
    is_iterators = issubclass(type(raised), (StopIteration, StopAsyncIteration))
    return issubclass(type(raised), Exception) and not is_iterators


def describe(
    error: BaseException, raised_in: FrameType | None = None, may_run_code: bool = True
) -> dict[str, object]:
    """Return the error and its causes as plain data. Each link says how it follows the next.

    Unless it is `sure`, only the process's status can tell whether the program has failed.
    `may_run_code` allows calling the error's own `__str__`.
    """
    chain: list[dict[str, Any]] = []
    link: BaseException | None = error
    while link is not None and len(chain) < LONGEST_CHAIN:
        stack = frames.stack_of_traceback(link.__traceback__)
        if isinstance(link, SyntaxError) and link.filename:
            stack.append((link.filename, link.lineno or 0, ""))
        stack[DEEPEST_STACK // 2 : -DEEPEST_STACK // 2] = []
        relation, earlier = _earlier_error(link)
        name, message = _name(link), _message(link, may_run_code)
        chain.append({"name": name, "message": message, "stack": stack, "relation": relation})
        link = earlier
    if raised_in:
        chain[0]["stack"] = frames.stack_of(raised_in)[-DEEPEST_STACK:]
    return {"status": exit_status(error), "chain": chain, "sure": True}


def _earlier_error(error: BaseException) -> tuple[str, BaseException | None]:
    failures = getattr(error, "failures", None) if _name(error).startswith("torch.") else None
    if isinstance(failures, dict) and failures and all(isinstance(rank, int) for rank in failures):
        # torch.distributed.checkpoint raises every rank's error on all ranks.
        own = failures.get(_rank_in_group(error))
        return ("collected", own[0]) if own else ("other-rank", None)
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return "collected", error.exceptions[0]  # type: ignore[attr-defined]
    if error.__cause__ is not None:
        return "cause", error.__cause__
    context = error.__context__ if _is_error(error.__context__) else None
    if context is not None and guarded(propagation.was_cleaning_up, error, context):
        return "clean-up", context
    return ("suppressed" if error.__suppress_context__ else "context"), context


def _rank_in_group(error: BaseException) -> int:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    raiser = trace.tb_frame.f_locals.get("self") if trace else None
    return int(getattr(raiser, "rank", os.environ.get("RANK", 0)))


def _name(error: BaseException) -> str:
    kind = type(error)
    if kind.__module__ in ("builtins", "__main__"):
        return kind.__qualname__
    return f"{kind.__module__}.{kind.__qualname__}"


def _message(error: BaseException, may_run_code: bool) -> str:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return str(int(error.code))  # a bool or an IntEnum is a status too, not a message
    plain = [each for each in error.args if type(each) in (str, int, float, type(None))]
    is_built_in = type(type(error).__str__) is type(object.__str__)
    is_safe = may_run_code or (is_built_in and len(plain) == len(error.args))
    text = (guarded(str, error) or "") if is_safe else " ".join(map(str, plain))
    if len(text) > LONGEST_MESSAGE:
        return f"{text[: LONGEST_MESSAGE // 2]}\n...\n{text[-LONGEST_MESSAGE // 2 :]}"
    return text
