"""What the probe's thread does twice a second: see whether the rank moves, fails or waits."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
import time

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


class Watcher:
    def __init__(self, channel: Channel, main_thread: int) -> None:
        self.channel = channel
        self.main_thread = main_thread
        self._position: object = None
        self._counters: list[tuple[int, int]] | None = None
        self._unfinished: bool | None = None  # read once, while the rank stands still
        self._moved_at = time.monotonic()
        self._had_group = self._saw_lightning = False
        self._failure: dict[str, object] | None = None  # reported, so the program is over
        self._failing: dict[str, object] | None = None  # still in a `finally` block
        self._judged: object = None
        self._answering = _thread.allocate_lock()
        self._containers = Containers()

    def look(self) -> None:
        frame = frames.current_frame(self.main_thread)
        self._had_group = self._had_group or bool(guarded(torch_state.has_group))
        if not self._saw_lightning and any(name in sys.modules for name in _LIGHTNING):
            self._saw_lightning = True
            self.channel.send("lightning")
        waiting = self._track(frame)
        still = time.monotonic() - self._moved_at
        if not frames.is_debugging(frame):
            guarded(self._look_for_error, frame, still)
            if (self._failure or self._failing) and still >= 1:
                joins_threads = any(f.f_code.co_name == "_shutdown" for f in frames.outwards(frame))
                self.channel.send("failing", still=still, blocked=waiting or joins_threads)
            elif waiting and still >= 1:
                self.channel.send("waiting", still=still)
        requests = self.channel.requests()
        if SNAPSHOT in requests or FINAL_SNAPSHOT in requests:
            with self._answering:
                if not self._failure:
                    self._send_snapshot(frame, final=FINAL_SNAPSHOT in requests)
        elif CONTAINERS in requests and not frames.is_debugging(frame):
            self.channel.offer("containers", growing=self._containers.growing(frame))

    def report_exception(self, error: BaseException) -> None:
        if not self._failure:
            self.report_failure(errors.describe(error))

    def report_failure(self, report: dict[str, object], with_snapshot: bool = True) -> None:
        if self._failure or sys.flags.inspect or not self.channel.is_ours():
            return
        self._failure, self._failing = report, None
        self.channel.send("failed", error=report)
        # Its last collectives may show which rank it waited for.
        if with_snapshot and self._answering.acquire(timeout=2):  # our thread may be stuck on a GPU
            try:
                self._send_snapshot(None, final=True)
            finally:
                self._answering.release()

    def report_exit(self) -> None:
        if error := errors.uncaught():
            self.report_exception(error)
        self.channel.send("exiting")

    def _track(self, frame: FrameType | None) -> bool:
        """Notes when the rank last moved. Returns whether it waits for other ranks."""
        position = [(caller.f_code, caller.f_lasti) for caller in frames.outwards(frame)]
        blocked = frame is not None and frames.is_waiting_for_ranks(frame)
        # A loop may be at the same line at each look. A mark on the frame tells one call from
        # the next, without keeping the frame's tensors alive. Only tracers read this flag.
        is_new_call = False
        if frame and blocked:
            is_new_call, frame.f_trace_lines = frame.f_trace_lines, False
        if position != self._position or is_new_call:
            self._position, self._counters, self._moved_at = position, None, time.monotonic()
            self._unfinished = None
            return blocked
        # On a GPU a rank waits in any call, such as .item(), so the recorder must tell.
        counters = guarded(torch_state.counters) if guarded(torch_state.has_group) else []
        if self._counters is not None and counters != self._counters:
            self._moved_at, self._unfinished = time.monotonic(), None
        self._counters = counters
        is_behind = any(enqueued > max(done, 0) for enqueued, done in counters or ())
        return blocked or (is_behind and self._has_unfinished_collective())

    def _has_unfinished_collective(self) -> bool:
        """gloo finishes collectives out of order, so its count may lag when all are done."""
        if guarded(torch_state.device) != "cpu":
            return True
        if self._unfinished is None and time.monotonic() - self._moved_at >= 1:
            entries = guarded(torch_state.collectives, False) or ()
            self._unfinished = any(not entry["done"] for entry in entries)
        return bool(self._unfinished)

    def _look_for_error(self, frame: FrameType | None, still: float) -> None:
        if self._failure:
            return
        if not frames.is_main(frame) and (error := errors.uncaught()):
            self.report_exception(error)  # another excepthook has replaced ours
        else:
            self._look_for_handled_error(frame, still)

    def _look_for_handled_error(self, frame: FrameType | None, still: float) -> None:
        error = errors.handled_by(self.main_thread)
        if error is None:
            self._failing = self._judged = None
        elif frame and still > 0.25 and self._judged != (id(error), self._position):
            self._judged = (id(error), self._position)
            is_fatal = errors.exit_status(error) and propagation.will_end_the_program(error, frame)
            self._failing = errors.describe(error) if is_fatal else None
            if self._failing:
                self.channel.send("doomed", error=self._failing)

    def _send_snapshot(self, frame: FrameType | None, final: bool) -> None:
        """The stack goes first, since reading the recorder can block on a GPU that hangs."""
        still = time.monotonic() - self._moved_at
        if frame:
            guarded(self._look_for_handled_error, frame, 1)
        handled = errors.handled_by(self.main_thread) if frame else None
        self.channel.send(
            "stack",
            stack=frames.stack_of(frame)[-errors.DEEPEST_STACK :],
            still=still,
            device=guarded(torch_state.device) or "",
            left_group=self._had_group and not guarded(torch_state.has_group),
            failing=self._failure or self._failing,
            handling=handled and guarded(errors.describe, handled),
        )
        worker = guarded(torch_state.awaited_worker, frame) if final else None
        if worker:  # it was forked, and so has our handler, which writes its stack to the agent
            guarded(os.kill, worker, _signal.SIGURG)
        may_read = final or still >= SAFELY_STILL
        self.channel.send(
            "collectives",
            entries=guarded(torch_state.collectives, final) if may_read else None,
            subgroups=guarded(torch_state.subgroups) or {},
            worker=bool(worker),
        )
