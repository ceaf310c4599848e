"""Stand-ins for the functions that end a program, since no hook of Python's tells why it ends."""

from __future__ import annotations

import _thread
import os
import sys

from . import errors, frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import NoReturn

    Report = dict[str, object]
    OnExit = Callable[[Report], None]


class _StandIn:
    """Looks and pickles like the function that it replaces."""

    def __init__(self, module: ModuleType, name: str, receive: OnExit) -> None:
        self._exit: Callable[[object], NoReturn] = getattr(module, name)
        self._receive = receive
        self.__module__, self.__name__, self.__doc__ = module.__name__, name, self._exit.__doc__
        self.__qualname__ = name

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self._exit)


class Exit(_StandIn):
    """Replaces a function that raises SystemExit, which the program may still catch."""

    def __init__(self, module: ModuleType, name: str, main_thread: int, receive: OnExit) -> None:
        super().__init__(module, name, receive)
        self._main_thread = main_thread

    def __call__(self, code: object = None) -> NoReturn:
        try:
            self._exit(code)
        except SystemExit as error:
            if _thread.get_ident() == self._main_thread:
                errors.guarded(self._mark, error, sys._getframe().f_back)
            raise

    def _mark(self, error: SystemExit, caller: FrameType | None) -> None:
        _ExitMarker.latest += 1
        # In an exit handler, Python ignores the status.
        if errors.exit_status(error) and frames.is_main(caller):
            # An exit that a caller replaces with its own is freed just as late as a real one.
            sure = not any("SystemExit" in f.f_code.co_names for f in frames.outwards(caller))
            report = {**errors.describe(error, caller), "sure": sure}
            vars(error)["_ezpz"] = _ExitMarker(self._receive, report)


class _ExitMarker:
    """Is freed with its SystemExit. If no Python code is running then, nobody has caught it."""

    latest = 0  # counts the calls, since only the last one can end the program

    def __init__(self, receive: OnExit, report: Report) -> None:
        self._receive, self._report, self._number = receive, report, self.latest

    def __reduce__(self) -> tuple[object, ...]:
        return (type(None), ())

    def __del__(self, current_frame=sys._getframe) -> None:  # type: ignore[no-untyped-def]
        if current_frame().f_back is None and errors and self._number == self.latest:
            errors.guarded(self._receive, self._report)


class ImmediateExit(_StandIn):
    """Replaces os._exit. The exception that its caller handles is the cause."""

    def __init__(self, receive: OnExit) -> None:
        super().__init__(os, "_exit", receive)
        self._pid, self._getpid = os.getpid(), os.getpid

    def __call__(self, status: int) -> NoReturn:
        try:
            error = sys.exc_info()[1] or errors.uncaught()  # the second, in an excepthook
            if self._getpid() == self._pid and status % 256 and error:
                self._receive({**errors.describe(error), "status": status % 256})
        finally:
            self._exit(status)
