"""Reports from inside a rank: its exception, its exit, its stack and its collectives.

It runs in the user's Python, 3.8 or later, so it imports nothing of ezpz. At the start it imports
only built-in modules, because any other could hide a module of the user's with the same name.

A thread does the watching. A signal would interrupt the main thread's system calls, and torch
gives up on its store when that happens. It imports its functions by name, so that it never calls
what a program puts in their place, such as a mock.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import builtins
import faulthandler
import os
import sys
from os import getpid
from time import monotonic

from . import errors, exits, finalizers, frames, launchers, recorder, trial
from .channel import Channel
from .files import Files
from .sampler import Sampler, watch_loader_worker
from .watcher import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

# The watcher looks at the first sample after this many seconds, so about twice a second.
INTERVAL = 0.4


def install() -> None:
    errors.guarded(launchers.install)
    channel, files = Channel.from_environment(), errors.guarded(Files)
    is_trial = bool(os.environ.get(trial.VARIABLE))
    if files and (is_trial or os.environ.get("WORLD_SIZE") != "1"):
        files.watch_savers()
    if files and is_trial:
        trial.install(channel, files)
    if channel:
        errors.guarded(recorder.switch_on)
        Probe(channel, files).start()


class Probe:
    def __init__(self, channel: Channel, files: Files | None) -> None:
        self.channel = channel
        self.watcher = Watcher(channel, _thread.get_ident(), files)
        self.sampler = Sampler(channel, _thread.get_ident())
        self._previous_hook = sys.excepthook
        self._has_ended = False
        # Each lock is held until the thing that it names has happened.
        self._started, self._told_to_end, self._thread_ended = (_held_lock() for _ in range(3))

    def start(self) -> None:
        sys.excepthook = self._excepthook
        sys.exit = exits.Exit(sys, "exit", self.watcher.main_thread, self._on_exit_call)
        for name in ("exit", "quit"):
            stand_in = exits.Exit(builtins, name, self.watcher.main_thread, self._on_exit_call)
            setattr(builtins, name, stand_in)
        os._exit = exits.ImmediateExit(self._on_immediate_exit)
        atexit.register(self._at_exit)  # the first to register is the last to run
        if sys.version_info >= (3, 12):
            os.register_at_fork(before=_hide_fork_warning)
        os.register_at_fork(after_in_child=self._after_fork)
        # If the module comes back, the program has imported it, and may want it for its children.
        if not faulthandler.is_enabled():
            sys.modules.pop("faulthandler", None)
        faulthandler.enable(2)
        # For a program that never frees the GIL. The agent sends this signal to our thread.
        faulthandler.register(_signal.SIGURG, self.channel.descriptor)
        try:
            finalizers.start_thread(self._watch)
        except RuntimeError:  # a limit on threads must not fail the program
            self._thread_ended.release()
        else:
            self._started.acquire(timeout=5)  # or the program could take the GIL before it has run

    def _watch(self) -> None:
        try:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - {_signal.SIGURG})
            thread = _thread.get_native_id() if sys.platform == "linux" else 0
            self.channel.send("python", pid=getpid(), thread=thread, socket=self.channel.inode)
            self._started.release()
            looked_at = monotonic()
            while not finalizers.wait(self._told_to_end, self.sampler.pause()):
                if monotonic() >= looked_at + INTERVAL:
                    if not self.channel.is_ours():
                        return
                    looked_at = monotonic()
                    errors.guarded(self.watcher.look)
                errors.guarded(self.sampler.sample)
            errors.guarded(self.sampler.send)
        finally:
            self._thread_ended.release()

    def _after_fork(self) -> None:
        finalizers.restore_threshold()  # our thread may have been awake
        if "faulthandler" not in sys.modules:  # the program may expect a worker's crash
            faulthandler.disable()
        errors.guarded(watch_loader_worker, self.channel)

    def _excepthook(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        # A program may call the hook itself, for an error that it survives.
        fatal = error is getattr(sys, "last_value", None) and not frames.is_main(sys._getframe())
        fatal = fatal and _thread.get_ident() == self.watcher.main_thread
        trace = frames.without_our_frames(trace)
        self._previous_hook(kind, error.with_traceback(trace), trace)
        if fatal:
            errors.guarded(self.watcher.report_exception, error)

    def _on_exit_call(self, report: dict[str, object]) -> None:
        if not self._has_ended:
            self.watcher.report_failure(report)

    def _on_immediate_exit(self, report: dict[str, object]) -> None:
        """Report os._exit with no snapshot: programs call it to leave a GPU that hangs."""
        if not self._has_ended:
            self.watcher.report_failure(report, with_snapshot=False)

    def _at_exit(self) -> None:
        """End our thread, as Python would do that less gently while it shuts down."""
        if not self.channel.is_own_process() or self._has_ended:
            return
        self._has_ended = True
        self._told_to_end.release()
        self._thread_ended.acquire(timeout=1)
        errors.guarded(self.watcher.report_exit)


def _held_lock() -> _thread.LockType:
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock


def _hide_fork_warning() -> None:
    """Hide Python's warning of a fork with threads, if our thread is the only reason."""
    import re
    import warnings

    message = re.compile(rf"This process \(pid={getpid()}\) is multi-threaded")
    ours = ("ignore", message, DeprecationWarning, None, 0)
    others = [each for each in warnings.filters if each != ours]
    threading = sys.modules.get("threading")
    is_alone = not threading or threading.active_count() == 1
    # `filterwarnings` would make Python forget which warnings it has shown.
    warnings.filters[:] = [ours, *others] if is_alone else others  # type: ignore[index]
