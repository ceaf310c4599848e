"""What the probe's thread does twice a second: see whether the rank moves, fails or waits."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
from time import monotonic

from . import errors, frames, propagation, torch_state
from .channel import CONTAINERS, FINAL_SNAPSHOT, SNAPSHOT, Channel
from .containers import Containers
from .errors import guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
# Reading the recorder's entries queries the GPU, which must not happen while the program
# captures a CUDA graph. A rank that has stood still for this long is not doing that.
SAFELY_STILL = 5.0


class _MainThread:
    """What its frames show. To keep a frame while the GIL is free would keep its variables too."""

    def __init__(self, frame: FrameType | None) -> None:
        self.position = [(caller.f_code, caller.f_lasti) for caller in frames.outwards(frame)]
        self.runs_the_program, self.is_debugging = frames.is_main(frame), frames.is_debugging(frame)
        self.joins_threads = any(code.co_name == "_shutdown" for code, _ in self.position)
        self.is_blocked = frame is not None and frames.is_waiting_for_ranks(frame)
        # A loop may be at the same line at each look. A mark on the frame tells one call from
        # the next. Only tracers read this flag.
        self.is_new_call = False
        if frame and self.is_blocked:
            self.is_new_call, frame.f_trace_lines = frame.f_trace_lines, False


class Watcher:
    def __init__(self, channel: Channel, main_thread: int) -> None:
        self.channel = channel
        self.main_thread = main_thread
        self._position: object = None
        self._counters: list[tuple[int, int]] | None = None
        self._unfinished: bool | None = None  # read once, while the rank stands still
        self._moved_at = monotonic()
        self._had_group = self._saw_lightning = False
        self._failure: dict[str, object] | None = None  # reported, so the program is over
        self._failing: dict[str, object] | None = None  # still in a `finally` block
        self._judged: object = None
        self._answering = _thread.allocate_lock()
        self._containers = Containers()

    def look(self) -> None:
        self._had_group = self._had_group or bool(guarded(torch_state.has_group))
        if not self._saw_lightning and any(name in sys.modules for name in _LIGHTNING):
            self._saw_lightning = True
            self.channel.send("lightning")
        main = _MainThread(self._frame())
        waiting = self._track(main)
        still = monotonic() - self._moved_at
        if not main.is_debugging:
            guarded(self._look_for_error, main, still)
            if (self._failure or self._failing) and still >= 1:
                self.channel.send("failing", still=still, blocked=waiting or main.joins_threads)
            elif waiting and still >= 1:
                self.channel.send("waiting", still=still)
        requests = self.channel.requests()
        if SNAPSHOT in requests or FINAL_SNAPSHOT in requests:
            with self._answering:
                if not self._failure:
                    self._send_snapshot(is_running=True, final=FINAL_SNAPSHOT in requests)
        elif CONTAINERS in requests and not main.is_debugging:
            self.channel.offer("containers", growing=self._containers.growing(self._frame()))

    def report_exception(self, error: BaseException) -> None:
        if not self._failure:
            self.report_failure({**errors.describe(error), "sure": errors.is_sure_to_fail()})

    def report_failure(self, report: dict[str, object], with_snapshot: bool = True) -> None:
        if self._failure or sys.flags.inspect or not self.channel.is_ours():
            return
        self._failure, self._failing = report, None
        self.channel.send("failed", error=report)
        # Its last collectives may show which rank it waited for.
        if with_snapshot and self._answering.acquire(timeout=2):  # our thread may be stuck on a GPU
            try:
                self._send_snapshot(is_running=False, final=True)
            finally:
                self._answering.release()

    def report_exit(self) -> None:
        if error := errors.uncaught():
            self.report_exception(error)
        self.channel.send("exiting", entered=guarded(torch_state.entered))

    def _frame(self) -> FrameType | None:
        return frames.current_frame(self.main_thread)

    def _track(self, main: _MainThread) -> bool:
        """Notes when the rank last moved. Returns whether it waits for other ranks."""
        if main.position != self._position or main.is_new_call:
            self._position, self._counters, self._moved_at = main.position, None, monotonic()
            self._unfinished = None
            return main.is_blocked
        # On a GPU a rank waits in any call, such as .item(), so the recorder must tell.
        counters = guarded(torch_state.counters) if guarded(torch_state.has_group) else []
        if self._counters is not None and counters != self._counters:
            self._moved_at, self._unfinished = monotonic(), None
        self._counters = counters
        is_behind = any(enqueued > max(done, 0) for enqueued, done in counters or ())
        return main.is_blocked or (is_behind and self._has_unfinished_collective())

    def _has_unfinished_collective(self) -> bool:
        """gloo finishes collectives out of order, so its count may lag when all are done."""
        if guarded(torch_state.device) != "cpu":
            return True
        if self._unfinished is None and monotonic() - self._moved_at >= 1:
            entries = guarded(torch_state.collectives, False) or ()
            self._unfinished = any(not entry["done"] for entry in entries)
        return bool(self._unfinished)

    def _look_for_error(self, main: _MainThread, still: float) -> None:
        if self._failure:
            return
        if not main.runs_the_program and (error := errors.uncaught()):
            self.report_exception(error)  # another excepthook has replaced ours
        else:
            self._look_for_handled_error(still)

    def _look_for_handled_error(self, still: float) -> None:
        error = errors.handled_by(self.main_thread)
        if error is None:
            self._failing = self._judged = None
        elif still > 0.25 and self._judged != (id(error), self._position):
            self._judged, frame = (id(error), self._position), self._frame()
            is_fatal = frame and propagation.will_end_the_program(error, frame)
            self._failing = (
                errors.describe(error) if is_fatal and errors.exit_status(error) else None
            )
            if self._failing:
                self.channel.send("doomed", error=self._failing)

    def _send_snapshot(self, is_running: bool, final: bool) -> None:
        """The stack goes first, since reading the recorder can block on a GPU that hangs."""
        still = monotonic() - self._moved_at
        if is_running:
            guarded(self._look_for_handled_error, 1)
        handled = errors.handled_by(self.main_thread) if is_running else None
        frame = self._frame() if is_running else None
        stack = frames.stack_of(frame)[-errors.DEEPEST_STACK :]
        may_wait = frame and guarded(frames.may_wait_in_native_code, frame)
        peer = guarded(torch_state.awaited_peer, frame)
        worker = guarded(torch_state.awaited_worker, frame) if final else None
        del frame
        self.channel.send(
            "stack",
            stack=stack,
            still=still,
            device=guarded(torch_state.device) or "",
            left_group=self._had_group and not guarded(torch_state.has_group),
            failing=self._failure or self._failing,
            handling=handled and guarded(errors.describe, handled),
            may_wait=bool(may_wait),
            peer=peer,
            entered=guarded(torch_state.entered),
        )
        if worker:  # it was forked, and so has our handler, which writes its stack to the agent
            guarded(os.kill, worker, _signal.SIGURG)
        entries = None
        if not is_running:
            entries = guarded(torch_state.collectives_at_failure)
        elif final or still >= SAFELY_STILL:
            entries = guarded(torch_state.collectives, final)
        self.channel.send(
            "collectives",
            entries=entries,
            subgroups=guarded(torch_state.subgroups) or {},
            worker=bool(worker),
        )
