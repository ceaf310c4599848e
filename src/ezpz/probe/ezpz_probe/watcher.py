"""What the probe's thread does twice a second: see if the rank moves, fails, waits or saves."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
from time import monotonic

from . import errors, frames, propagation, recorder, torch_state
from .channel import FINAL_SNAPSHOT, SNAPSHOT, Channel
from .errors import guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .files import Files
    from .frames import Threads

# Reading the recorder's entries queries the GPU, which must not happen while the program
# captures a CUDA graph. A rank that has stood still for this long is not doing that.
SAFELY_STILL = 5.0
# An error that has not ended the process after this long is worth a look at the other ranks.
LINGERING = 3.0


class _Sight:
    """What the threads' frames show. It keeps no frame, as that would keep its variables too."""

    def __init__(self, threads: Threads, main_thread: int, has_failed: bool) -> None:
        frame = threads.get(main_thread)
        self.position = [(id(caller.f_code), caller.f_lasti) for caller in frames.outwards(frame)]
        self.runs_the_program, self.is_debugging = frames.is_main(frame), frames.is_debugging(frame)
        self.is_blocked = frame is not None and frames.is_waiting_for_ranks(frame)
        self.calls_wait = frame is not None and guarded(frames.calls_wait, frame)
        # A loop may be at the same line at each look.
        self.is_new_call = frame is not None and self.is_blocked and frames.is_new_call(frame)
        self.communicating = recorder.communicating(threads)
        self.savers = {thread for thread, each in threads.items() if frames.is_saving(each)}
        self.never_ends = has_failed and guarded(frames.all_wait_for_ever, threads, main_thread)


class Watcher:
    def __init__(self, channel: Channel, main_thread: int, files: Files | None) -> None:
        self.channel, self._files = channel, files
        self.main_thread = main_thread
        self._position: object = None
        self._counters: list[tuple[int, int]] | None = None
        self._unfinished: bool | None = None  # read once, while the rank stands still
        self._moved_at = monotonic()
        self._is_saving = False
        self._failure: dict[str, object] | None = None  # uncaught, so the program is over
        self._failing: dict[str, object] | None = None  # still in a `finally` block
        self._error_at: float | None = None  # of either, until the agent is told that it lingers
        self._stuck_since: float | None = None
        self._judged: object = None
        self._has_told_build = False
        self._told_rank: int | None = None
        self._answering = _thread.allocate_lock()

    def look(self) -> None:
        sight = frames.read(_Sight, self.main_thread, bool(self._failure))
        waiting = self._track(sight)
        guarded(self._tell_news)
        still = monotonic() - self._moved_at
        # Behind a collective that hangs on a GPU, a save gets nowhere.
        is_saving = bool(sight.savers - {self.main_thread} if waiting else sight.savers)
        if is_saving != self._is_saving:
            self._is_saving = is_saving
            self.channel.send("saving", on=is_saving)
        if not sight.is_debugging:
            guarded(self._look_for_error, sight, still)
            self._tell_of_lingering(sight)
            if waiting is not False and still >= 1 and not self._failure:
                self.channel.send("waiting", still=still, sure=bool(waiting))
        requests = self.channel.requests()
        if SNAPSHOT in requests or FINAL_SNAPSHOT in requests:
            with self._answering:
                if not self._failure:
                    self._send_snapshot(is_running=True, final=FINAL_SNAPSHOT in requests)

    def report_exception(self, error: BaseException) -> None:
        if not self._failure:
            report = errors.describe(error, may_run_code=_thread.get_ident() == self.main_thread)
            self.report_failure({**report, "sure": errors.is_sure_to_fail()})

    def report_failure(self, report: dict[str, object], with_snapshot: bool = True) -> None:
        if self._failure or sys.flags.inspect or not self.channel.is_ours():
            return
        self._failure, self._failing, self._error_at = report, None, monotonic()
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
        guarded(self._tell_news)
        self.channel.send("exiting", entered=guarded(recorder.entered))

    def _tell_news(self) -> None:
        rank = guarded(torch_state.rank_in_world)
        if rank not in (None, self._told_rank):
            self._told_rank = rank
            self.channel.send("grouped", rank=rank)
        if self._files:
            self._files.tell(self.channel)
        if not self._has_told_build and (build := torch_state.build()) is not None:
            self._has_told_build = True
            self.channel.send("torch", build=build)

    def _track(self, sight: _Sight) -> bool | None:
        """Note when the rank last moved. Return whether it waits for others; None if unknown."""
        if sight.position != self._position or sight.is_new_call:
            self._position, self._counters, self._moved_at = sight.position, None, monotonic()
            self._unfinished = None
            return sight.is_blocked
        # On a GPU a rank waits in any call, such as .item(), so the recorder must tell.
        # gloo records no sends. It waits for one in the `wait` of its request.
        is_on_cpu = guarded(torch_state.device) == "cpu"
        in_wait = sight.calls_wait and is_on_cpu and guarded(torch_state.has_group)
        if in_wait:
            counters = guarded(recorder.counts_with_sends)
        else:
            counters = guarded(recorder.counters, sight.communicating)
        if self._counters is not None and counters != self._counters:
            self._moved_at, self._unfinished = monotonic(), None
        self._counters = counters
        if sight.is_blocked or in_wait or not counters:
            return sight.is_blocked or any(number for number, _ in counters or ())
        is_behind = any(recorder.is_in_flight(*pair) for pair in counters)
        still = monotonic() - self._moved_at
        if is_on_cpu:
            return is_behind and still >= 1 and self._has_unfinished_collective()
        if still < SAFELY_STILL:
            return is_behind
        # Equal counters may be those of a send and of a collective, so the entries decide.
        return self._has_unfinished_collective() if recorder.can_tell_waits() else None

    def _has_unfinished_collective(self) -> bool:
        if self._unfinished is None:
            entries = guarded(recorder.collectives, False) or ()
            self._unfinished = any(entry["done"] is False for entry in entries)
        return self._unfinished

    def _tell_of_lingering(self, sight: _Sight) -> None:
        now = monotonic()
        if self._error_at and now >= self._error_at + LINGERING:
            self._error_at = None
            self.channel.send("lingering")
        self._stuck_since = (self._stuck_since or now) if sight.never_ends else None
        if self._stuck_since and now >= self._stuck_since + LINGERING:
            self._stuck_since = None
            self.channel.send("deadlocked")

    def _look_for_error(self, sight: _Sight, still: float) -> None:
        if not sight.runs_the_program and (error := errors.uncaught()):
            self.report_exception(error)  # another excepthook has replaced ours
        elif not self._failure:
            self._look_for_handled_error(still)

    def _look_for_handled_error(self, still: float) -> None:
        before = self._failing
        errors.read_handled(self.main_thread, self._judge, still)
        if self._failing != before:
            self._error_at = monotonic() if self._failing else None
            self.channel.send("doomed", error=self._failing)

    def _judge(self, error: BaseException | None, still: float) -> None:
        if error is None:
            self._failing = self._judged = None
        elif still > 0.25 and self._judged != (id(error), self._position):
            self._judged = (id(error), self._position)
            is_fatal = frames.read(propagation.will_end_the_program, self.main_thread, error)
            self._failing = errors.describe(error, may_run_code=False) if is_fatal else None

    def _send_snapshot(self, is_running: bool, final: bool) -> None:
        """Send the stack, and then the recorder, whose reading can block on a GPU that hangs."""
        still, handling = monotonic() - self._moved_at, None
        if is_running:
            guarded(self._look_for_handled_error, 1)
            handling = guarded(errors.read_handled, self.main_thread, _describe_handled)
        place, worker = _read_place({}, self.main_thread, final)
        if is_running:
            place, worker = frames.read(_read_place, self.main_thread, final)
        self.channel.send(
            "stack",
            **place,
            still=still,
            device=guarded(torch_state.device) or "",
            left_group=bool(guarded(torch_state.has_left_group)),
            failing=self._failure or self._failing,
            handling=handling,
            entered=guarded(recorder.entered),
        )
        if worker:  # it was forked, and so has our handler, which writes its stack to the agent
            guarded(os.kill, worker, _signal.SIGURG)
        entries = None
        if not is_running:
            entries = guarded(recorder.collectives_at_failure)
        elif final or still >= SAFELY_STILL:
            entries = guarded(recorder.collectives, final)
        subgroups = guarded(torch_state.subgroups) or {}
        self.channel.send("collectives", entries=entries, subgroups=subgroups, worker=bool(worker))


def _describe_handled(error: BaseException | None) -> dict[str, object] | None:
    return None if error is None else errors.describe(error, may_run_code=False)


def _read_place(
    threads: Threads, main_thread: int, final: bool
) -> tuple[dict[str, object], int | None]:
    """Return where the main thread is, and the process id of the loader worker that it awaits."""
    frame = threads.get(main_thread)
    place: dict[str, object] = {
        "stack": frames.stack_of(frame)[-errors.DEEPEST_STACK :],
        "may_wait": bool(frame and guarded(frames.may_wait_in_native_code, frame)),
        "peer": guarded(torch_state.awaited_peer, frame),
    }
    return place, guarded(torch_state.awaited_worker, frame) if final else None
