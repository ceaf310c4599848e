"""Reading the main thread's frames."""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType, TracebackType

    Place = tuple[str, int, str]

# Under --preload the program is called by the agent's code, whose frames are not the user's.
_AGENT_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_MAIN_FUNCTIONS = ("<module>", "_run_module_as_main")
_DEBUGGERS = ("/bdb.py", "/pdb.py", "/cmd.py", "/code.py")
# Where a rank blocks for other ranks. A checkpoint's reader and writer only do their own work.
_WAITING_FILES = (
    "/torch/distributed/distributed_c10d.py",
    "/torch/distributed/rendezvous.py",
    "/ezpz/distributed/rendezvous.py",
)


def current_frame(thread: int) -> FrameType | None:
    # Before 3.11.8, a collection inside this call can deadlock (CPython issue 106883).
    pause = (3, 11) <= sys.version_info < (3, 11, 8) and gc.isenabled()
    if pause:
        gc.disable()
    try:
        return sys._current_frames().get(thread)
    finally:
        if pause:
            gc.enable()


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_main(frame: FrameType | None) -> bool:
    """Was this frame called, however indirectly, by the program's main module?"""
    callers = list(outwards(frame))
    return bool(callers) and callers[-1].f_code.co_name in _MAIN_FUNCTIONS


def is_installed(file: str) -> bool:
    """Is it Python's, a package's or the agent's, and so not the user's own?"""
    folders = ("-packages/", "/lib/python3", "/lib64/python3", "<frozen ", _AGENT_FOLDER)
    return any(folder in file for folder in folders)


def is_debugging(frame: FrameType | None) -> bool:
    return any(caller.f_code.co_filename.endswith(_DEBUGGERS) for caller in outwards(frame))


def is_waiting_for_ranks(frame: FrameType) -> bool:
    return frame.f_code.co_filename.endswith(_WAITING_FILES)


def may_wait_in_native_code(frame: FrameType) -> bool:
    """Its line calls a `wait` or a store's `get`, which are torch's if they show no frame."""
    names = {name for each in lines_of(frame.f_code).get(frame.f_lineno, ()) for name in each}
    return "wait" in names or ("get" in names and any("store" in name for name in names))


def lines_of(code: CodeType) -> dict[int, list[list[str]]]:
    """Each line's instructions, as their operation and then their names or their operator."""
    dis = sys.modules.get("dis")  # torch imports it; the probe imports nothing
    lines: dict[int, list[list[str]]] = {}
    if dis:
        starts, line = dict(dis.findlinestarts(code)), 0
        for each in dis.get_instructions(code):
            line = starts.get(each.offset) or line
            lines.setdefault(line, []).append([each.opname, *each.argrepr.replace(",", "").split()])
    return lines


def stack_of(frame: FrameType | None) -> list[Place]:
    """Outermost first."""
    return [_place(caller, caller.f_lineno) for caller in outwards(frame)][::-1]


def stack_of_traceback(trace: TracebackType | None) -> list[Place]:
    """With the callers of the frame that caught the error, if it was caught."""
    places = stack_of(trace.tb_frame.f_back) if trace else []
    while trace:
        places.append(_place(trace.tb_frame, trace.tb_lineno))
        trace = trace.tb_next
    return places


def without_our_frames(trace: TracebackType | None) -> TracebackType | None:
    while trace and trace.tb_frame.f_code.co_filename.startswith(_AGENT_FOLDER):
        trace = trace.tb_next
    return trace


def _place(frame: FrameType, line: int | None) -> Place:
    return frame.f_code.co_filename, line or 0, frame.f_code.co_name
