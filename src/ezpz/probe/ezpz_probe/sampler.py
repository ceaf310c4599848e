"""Samples of where the main thread is, ten times a second. The agent sums them up.

A sample reads frames and counters, and calls none of the program's code. The pauses are uneven, so
that they cannot keep time with the program's steps. A sample needs the GIL, so pure Python that
lasts under 10 ms may be seen at the line that follows it.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys
from os import getpid, pread
from time import monotonic, thread_time

from . import awaited, finalizers, frames, recorder, torch_state
from .channel import Channel
from .errors import guarded

SHORTEST_PAUSE, LONGEST_PAUSE, SEND_EVERY = 0.1, 0.3, 2.0
# Where samples are dear, as in a very deep stack, they are taken less often.
SHARE_OF_A_CORE = 0.0024
IDLE_PAUSE = WORKERS_PAUSE = 0.5  # the first is for a program without torch
# A sample's marks: a collective is unfinished; this fetch of a batch has not been seen before;
# this backward pass has; it is in a native `wait`, such as that of an `irecv`.
IN_FLIGHT, NEW_BATCH, SAME_BACKWARD, CALLS_WAIT = "f", "b", "s", "w"
# Capitals mark the groups that it waits in, in the order of the note's `groups`.
GROUP_MARKS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_AUTOGRAD = "/torch/autograd/__init__.py"
_LOADER, _FETCHER = "/torch/utils/data/dataloader.py", "/torch/utils/data/_utils/fetch.py"


class Sampler:
    def __init__(self, channel: Channel, main_thread: int) -> None:
        """Prepare to sample the main thread, which must be the one that calls this."""
        self._channel, self._main_thread = channel, main_thread
        self._native_id = _thread.get_native_id() if sys.platform == "linux" else 0
        self._state_file: int | None = None
        self._stacks: dict[str, int] = {}
        self._samples: list[str] = []
        self._groups: list[str] = []
        self._on_gpu = False
        self._groups_count = False  # one with several backends may count another's collectives
        self._awaited = awaited.AwaitedGroups()
        self._jitter, self._pause = _Jitter(), SHORTEST_PAUSE
        self._sampled_at = self._sent_at = monotonic()
        self._cpu = 0.0

    def pause(self) -> float:
        return self._jitter.around(self._pause) if "torch" in sys.modules else IDLE_PAUSE

    def sample(self) -> None:
        now = monotonic()
        elapsed, self._sampled_at = now - self._sampled_at, now
        # The frames come first, and at once what they allow, because the last call frees the GIL.
        stack, marks, threads_are = frames.read(_look, self._main_thread)
        entered, more = guarded(self._collectives, threads_are, marks) or (-1, "")
        state = guarded(self._state) if "torch" in sys.modules else None
        index = self._stacks.setdefault(stack, len(self._stacks))
        self._samples.append(f"{elapsed:.3f} {index} {state or '?'} {entered} {marks}{more}")
        if now - self._sent_at >= SEND_EVERY:
            samples = len(self._samples)
            self.send()
            cpu = thread_time()
            cost, self._cpu = (cpu - self._cpu) / samples, cpu
            self._pause = min(max(cost / SHARE_OF_A_CORE, SHORTEST_PAUSE), LONGEST_PAUSE)

    def send(self) -> None:
        stacks, samples = list(self._stacks), ",".join(self._samples)
        self._stacks, self._samples, self._sent_at = {}, [], monotonic()
        groups, self._groups = self._groups, guarded(awaited.labels) or []
        if samples:
            device = guarded(torch_state.device) or ""
            self._on_gpu = device == "gpu"
            self._channel.offer(
                "samples", stacks=stacks, samples=samples, device=device, groups=groups
            )

    def _collectives(self, threads_are: int, seen: str) -> tuple[int, str]:
        """Return how many this rank has entered (-1 with no group), and the marks for them."""
        if not torch_state.has_group():
            return -1, ""
        # On a CPU the stack shows a wait, and the record is needed only to tell in which group.
        is_needed = self._on_gpu or self._groups or not self._groups_count
        counters = recorder.counters(threads_are) if is_needed else []
        marks = IN_FLIGHT if any(recorder.is_in_flight(*pair) for pair in counters) else ""
        is_in_call = bool(threads_are) or CALLS_WAIT in seen
        if self._groups and (marks or is_in_call or not counters):
            found = self._awaited.find(counters, is_in_call)
            marks += "".join(
                GROUP_MARKS[self._groups.index(each)] for each in found & {*self._groups}
            )
        # gloo's record lacks a pipeline's sends, and a GPU's may be off.
        counted = 0 if counters and self._on_gpu else recorder.total(recorder.counts_with_sends())
        self._groups_count = bool(counted)
        return counted or recorder.total(counters), marks

    def _state(self) -> str | None:
        """Return the main thread's state letter. The file stays open: its number may be reused."""
        if self._state_file is None:
            self._state_file = -1
            self._state_file = os.open(f"/proc/self/task/{self._native_id}/stat", os.O_RDONLY)
        text = pread(self._state_file, 64, 0)
        if not text.startswith(b"%d (" % self._native_id):
            self._state_file = -1
            return None
        return chr(text.rpartition(b") ")[2][0])


def watch_loader_worker(channel: Channel) -> None:
    """In a forked child, start a sampling thread if it is the first worker of a DataLoader."""
    main = _thread.get_ident()
    for caller in frames.outwards(sys._getframe()):
        if caller.f_code.co_filename.endswith(_LOADER):
            if caller.f_code.co_name == "__init__" and not caller.f_locals.get("i"):
                finalizers.start_thread(lambda: guarded(_sample_worker, channel.for_child(), main))
            return
        if "/torch/utils/data/" in caller.f_code.co_filename:  # the child of a worker
            return


def _sample_worker(channel: Channel, thread: int) -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    jitter, never_released = _Jitter(), _thread.allocate_lock()
    never_released.acquire()
    while channel.is_ours():
        began = monotonic()
        finalizers.wait(never_released, jitter.around(WORKERS_PAUSE))
        stack, _ = frames.read(_outline, thread)
        if _FETCHER in stack:  # else it is idle
            inside = stack[stack.index(_FETCHER) :].partition("\n")[2]
            channel.offer("worker", stack=inside, seconds=monotonic() - began)


def _look(threads: frames.Threads, thread: int) -> tuple[str, str, int]:
    return (*_outline(threads, thread), recorder.communicating(threads))


def _outline(threads: frames.Threads, thread: int) -> tuple[str, str]:
    """Return each file's innermost frame, outermost first, and the sample's marks."""
    # One frame for each file is short however deep the stack is, and still has the user's line.
    lines: dict[str, str] = {}
    frame = threads.get(thread)
    marks = CALLS_WAIT if frame and guarded(frames.calls_wait, frame) else ""
    while frame:
        code = frame.f_code
        if code.co_filename not in lines:
            lines[code.co_filename] = f"{code.co_filename}\t{frame.f_lineno or 0}\t{code.co_name}"
        if code.co_name == "__next__" and code.co_filename.endswith(_LOADER):
            marks += NEW_BATCH if frames.is_new_call(frame) else ""
        elif code.co_name == "backward" and code.co_filename.endswith(_AUTOGRAD):
            marks += "" if frames.is_new_call(frame) else SAME_BACKWARD
        frame = frame.f_back
    return "\n".join(reversed(lines.values())), marks


class _Jitter:
    """Stands in for `random`, whose state is the program's."""

    def __init__(self) -> None:
        self._number = getpid()

    def around(self, seconds: float) -> float:
        self._number = (self._number * 1664525 + 1013904223) % 2**32
        return seconds * (0.5 + self._number / 2**32)
