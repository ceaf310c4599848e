"""Reading the program's frames."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

from . import finalizers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType, TracebackType
    from typing import TypeVar

    Place = tuple[str, int, str]
    Threads = dict[int, FrameType]  # the innermost frame of each
    Result = TypeVar("Result")

# Under --preload the program is called by our code, whose frames are not the user's.
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OUR_FILES = tuple(f"{_PACKAGE}/{name}" for name in ("launch/entry", "preload/", "probe/"))
_MAIN_FUNCTIONS = ("<module>", "_run_module_as_main")
_DEBUGGERS = ("/bdb.py", "/pdb.py", "/cmd.py", "/code.py")
# Where a rank blocks for other ranks. A checkpoint's reader and writer only do their own work.
_WAITING_FILES = (
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/rendezvous.py",
    "/ezpz/distributed/rendezvous.py",
)

_waits: dict[object, bool] = {}


def read(function: Callable[..., Result], *args: object) -> Result:
    """Return `function(threads, *args)`. It must keep no frame, and do nothing that waits."""
    threads = sys._current_frames()
    del threads[get_ident()]
    try:
        return function(threads, *args)
    finally:
        borrowed = list(threads.values())
        threads.clear()
        finalizers.let_go(borrowed)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_main(frame: FrameType | None) -> bool:
    """Tell whether the program's main module called this frame, however indirectly."""
    callers = list(outwards(frame))
    return bool(callers) and callers[-1].f_code.co_name in _MAIN_FUNCTIONS


def is_debugging(frame: FrameType | None) -> bool:
    return any(caller.f_code.co_filename.endswith(_DEBUGGERS) for caller in outwards(frame))


def is_waiting_for_ranks(frame: FrameType) -> bool:
    return frame.f_code.co_filename.endswith(_WAITING_FILES)


def is_new_call(frame: FrameType) -> bool:
    """Tell whether this call of one of torch's functions is seen for the first time."""
    # The mark is a flag that only a tracer reads, so a traced frame is always new.
    if frame.f_trace:
        return True
    is_new, frame.f_trace_lines = frame.f_trace_lines, False
    return is_new


def is_saving(frame: FrameType) -> bool:
    """Tell whether the thread is in one of torch's functions that save, and waits for no rank."""
    if "torch" not in sys.modules or is_waiting_for_ranks(frame):
        return False
    for caller in outwards(frame):
        if "save" in caller.f_code.co_name:
            file = caller.f_code.co_filename
            if file.endswith("/torch/serialization.py") or "/distributed/checkpoint/" in file:
                return True
    return False


def all_wait_for_ever(threads: Threads, main_thread: int) -> bool:
    """Tell whether Python waits for threads at its exit, while each of those waits for another."""
    main = threads.get(main_thread)
    if not any(caller.f_code.co_name == "_shutdown" for caller in outwards(main)):
        return False
    known = vars(sys.modules["threading"])["_active"]
    for thread, frame in threads.items():
        code = frame.f_code
        if not code.co_filename.endswith("/threading.py") or code.co_name == "run":
            return False
        # A daemon that wakes now and then, such as tqdm's, frees nobody.
        if frame.f_locals.get("timeout") not in (None, -1) and not vars(known[thread])["_daemonic"]:
            return False
    return len(threads) > 1


def calls_wait(frame: FrameType) -> bool:
    """Tell whether the call that the frame is in is a native `.wait()`, as of torch's requests."""
    dis = sys.modules.get("dis")
    if not dis or "wait" not in frame.f_code.co_names:
        return False
    offset = frame.f_lasti
    place = (frame.f_code.co_filename, frame.f_code.co_firstlineno, offset)
    if place not in _waits:
        done = [each for each in dis.get_instructions(frame.f_code) if each.offset <= offset]
        calls = 0
        while done and "CALL" in done[-1].opname and not done[-1].arg:
            calls += bool(done.pop())
        _waits[place] = bool(calls and done and done[-1].argval == "wait")
    return _waits[place]


def may_wait_in_native_code(frame: FrameType) -> bool:
    """Tell whether its line calls a `wait` or a store's `get`. Torch's own show no frame."""
    dis = sys.modules.get("dis")  # torch imports it; the probe imports nothing
    if not dis:
        return False
    starts, line, names = dict(dis.findlinestarts(frame.f_code)), 0, set()
    for each in dis.get_instructions(frame.f_code):
        line = starts.get(each.offset) or line
        if line == frame.f_lineno:
            names.update(each.argrepr.replace(",", "").split())
    return "wait" in names or ("get" in names and any("store" in name for name in names))


def stack_of(frame: FrameType | None) -> list[Place]:
    """Return the frame and its callers, outermost first."""
    return [_place(caller, caller.f_lineno) for caller in outwards(frame)][::-1]


def stack_of_traceback(trace: TracebackType | None) -> list[Place]:
    """Return the error's stack, with the callers of the frame that caught it, if one did."""
    places = stack_of(trace.tb_frame.f_back) if trace else []
    while trace:
        places.append(_place(trace.tb_frame, trace.tb_lineno))
        trace = trace.tb_next
    return places


def without_our_frames(trace: TracebackType | None) -> TracebackType | None:
    while trace and trace.tb_frame.f_code.co_filename.startswith(_OUR_FILES):
        trace = trace.tb_next
    return trace


def _place(frame: FrameType, line: int | None) -> Place:
    return frame.f_code.co_filename, line or 0, frame.f_code.co_name
