"""Will an exception that is being handled go on propagating? The bytecode tells, from Python 3.11.

A `finally` block raises it again, and so does `except: ...; raise`. Wherever some path could
survive it, such as a plain `except` or a `with`, or could end the program in its own way, the
answer is no. A caller in C may still catch it, so a yes is a guess, and never ends a job.
"""

from __future__ import annotations

import sys

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

_RAISES = ("RERAISE", "RAISE_VARARGS")
EXITS = ("exit", "_exit", "quit", "SystemExit")
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
# C code between two frames swallows these: iteration by index, and hasattr.
_SWALLOWED = (LookupError, AttributeError)


def will_end_the_program(threads: frames.Threads, main_thread: int, error: BaseException) -> bool:
    frame = threads.get(main_thread)
    callers, trace = list(frames.outwards(frame)), error.__traceback__
    if not trace or trace.tb_frame not in callers or not frames.is_main(frame):
        return False
    handling, *outer = callers[callers.index(trace.tb_frame) :]
    if isinstance(error, _SWALLOWED) and handling.f_code.co_name.startswith("__"):
        return False
    return _leaves_frame(handling.f_code, handling.f_lasti, raised=False) and all(
        _leaves_frame(caller.f_code, caller.f_lasti, raised=True) for caller in outer
    )


def was_cleaning_up(error: BaseException, context: BaseException) -> bool:
    """Tell whether clean-up code raised `error`, and would else have raised `context` again."""
    trace, first = error.__traceback__, context.__traceback__
    while trace and first:
        if trace.tb_frame is first.tb_frame:
            return _leaves_frame(trace.tb_frame.f_code, trace.tb_lasti, raised=False)
        trace = trace.tb_next
    return False


def _leaves_frame(code: CodeType, offset: int, raised: bool) -> bool:
    """Tell whether all paths from `offset`, or if `raised` from its handler, raise an error."""
    dis = sys.modules.get("dis")  # torch imports it; an import here would run the program's hooks
    if dis is None or sys.version_info < (3, 11):
        return False
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    index_at = {instruction.offset: index for index, instruction in enumerate(instructions)}

    def handlers(at: int) -> list[int]:
        entries = bytecode.exception_entries
        return [index_at[entry.target] for entry in entries if entry.start <= at < entry.end]

    here = max(index for at, index in index_at.items() if at <= offset)
    todo, seen = handlers(offset) if raised else [here], set()
    while todo:
        index = todo.pop()
        if index in seen:
            continue
        seen.add(index)
        instruction = instructions[index]
        name = instruction.opname
        ends_handling = name == "POP_EXCEPT" and instructions[index + 1].opname != "RERAISE"
        if ends_handling or name.startswith(("RETURN_", "YIELD_")) or instruction.argval in EXITS:
            return False
        if name in _RAISES:
            todo += handlers(instruction.offset)
        elif name not in _ALWAYS_JUMPS:
            todo.append(index + 1)
        if instruction.opcode in dis.hasjrel:
            todo.append(index_at[instruction.argval])
    return True
