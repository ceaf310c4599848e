"""Keeps each rank's figures, and makes its `Usage` messages."""

import _thread
import contextlib
import math
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from ezpz.agent.family import RankState
from ezpz.agent.meter import processes
from ezpz.agent.meter.activity import Profile
from ezpz.agent.meter.gpus import GpuMonitor
from ezpz.agent.meter.memory import MemoryLimit, Room, Trend
from ezpz.agent.meter.processes import Budget, RankProcesses, Reading
from ezpz.cluster.identity import Identity
from ezpz.common.text import size
from ezpz.common.watching import FIGURES, Watching
from ezpz.diagnosis.failure import MEMORY_HINT
from ezpz.protocol.config import AgentConfig
from ezpz.protocol.messages import Event, Failed, Notice, Usage, usage_interval

FIRST_PAUSE, SHORTEST_PAUSE, SHARE_FOR_EACH_RANK = 0.25, 1.0, 0.0006
# Before its steps begin, a rank may rightly grow: it loads its model and its data.
LONGEST_LOADING = 600.0
ENDING_SHARE = 0.25  # of a rank's time
STALE_AFTER = 10.0  # without a sample, as when the program keeps the GIL


class RankMeter:
    """One rank's figures. `read` is for the meter's thread, and the rest for the agent's loop."""

    def __init__(self, rank: int, node: "Meter", world_size: int, is_first: bool) -> None:
        self.rank, self._node, self._is_first = rank, node, is_first
        self.profile = Profile(node.directory, is_alone=world_size == 1)
        self.reading: Reading | None = None
        self._is_worker = False
        self._processes, self._trend = RankProcesses(), Trend()
        self._growth = 0.0
        self._at_first_step: Reading | None = None
        self._at_last_message = Reading(node.began, 0, 0, 0, 0, 0)
        self._fullest = (self._at_last_message, 0.0)  # with the growth at that time
        self._cores = self._sampled_at = 0.0

    def add_worker(self, rank: int, size: int, local_rank: int, state: RankState) -> "RankMeter":
        """Return the meter of a rank that this one's launcher has started."""
        meter = RankMeter(rank, self._node, size, self._is_first and not local_rank)
        meter._is_worker = True
        running = [pair for pair in self._node.workers if pair[1].status is None]
        self._node.workers = [*running, (meter, state)]
        return meter

    def on_note(self, note: dict[str, Any]) -> None:
        with self._node.watching, contextlib.suppress(IndexError):
            if note["note"] == "samples":
                self._sampled_at = time.monotonic()
                self.profile.add_samples(
                    note["stacks"], note["samples"], note["device"], note["groups"]
                )
            elif note["note"] == "worker":
                self.profile.add_worker_sample(note["stack"], note["seconds"])

    def read(self, rank: RankState, groups: dict[int, list[int]]) -> None:
        programs, pids = rank.programs(), {rank.pid, *groups.get(rank.pid, ())}
        # A wrapper such as `timeout` makes a group of its own. DeepSpeed's workers share one.
        for program in () if self._is_worker else programs:
            with contextlib.suppress(OSError):
                pids.update(groups.get(os.getpgid(program), ()))
        reading = self._processes.read(programs[-1] if programs else rank.pid, list(pids))
        if not reading:
            return
        if self.profile.is_training != bool(self._at_first_step):
            self._at_first_step = reading if self.profile.is_training else None
            self._trend, self._fullest = Trend(), (reading, 0)
        self._trend.add(reading.at, reading.memory)
        self.reading, self._growth = reading, self._trend.growth()
        if reading.memory >= self._fullest[0].memory:
            self._fullest = (reading, self._growth)

    def usage(self, ended: bool) -> Usage:
        with self._node.watching:
            return self._usage(ended)
        return Usage(self.rank, ended=ended)

    def explain(self, failed: Failed) -> Failed:
        """For SIGKILL, put the last figures in the place of the guess that memory ran out."""
        if failed.status != 128 + signal.SIGKILL or not (reading := self.reading):
            return failed
        with self._node.watching:
            room, age = self._node.room, max(time.monotonic() - reading.at, 1)
            text = f"it held {size(reading.memory)} {age:.0f} s before"
            if self._growth:
                text += f", and grew by {size(self._growth)} a minute"
            if room.limit:
                whose = "the job's" if room.is_jobs else "the node's"
                text += f"; {whose} {size(room.limit)}"
                text += f" was {room.used / room.limit:.0%} full" if room.used else " is the limit"
            details = [line for line in failed.details if line[1] != MEMORY_HINT]
            failed = failed._replace(details=(*details, ("mem", text)))
        return failed

    def _usage(self, ended: bool) -> Usage:
        node, profile = self._node, self.profile
        reading = self.reading or Reading(time.monotonic(), *_ended_children(ended), 0, 0)
        if (elapsed := reading.at - self._at_last_message.at) >= SHORTEST_PAUSE:
            self._cores = (reading.cpu - self._at_last_message.cpu) / elapsed
            self._at_last_message = reading
        memory, growth = reading.memory, self._growth
        # A program frees its memory as it ends, which must not hide that it grew until then.
        if ended and reading.at - self._fullest[0].at < ENDING_SHARE * self._trend.seconds:
            memory, growth = self._fullest[0].memory, self._fullest[1]
        first = self._at_first_step or reading
        trained = max(reading.at - first.at, SHORTEST_PAUSE)
        recent = sum(profile.recent) if time.monotonic() < self._sampled_at + STALE_AFTER else 0
        return Usage(
            rank=self.rank,
            seconds=round(reading.at - node.began, 1),
            ended=ended,
            cpu=round(reading.cpu, 1),
            cores=round(self._cores, 2),
            running=round((reading.running - first.running) / trained, 3),
            starved=round((reading.starved - first.starved) / trained, 3),
            memory=round(memory),
            peak=math.ceil(reading.peak),  # 0 means that it has not been read
            growth=round(growth, 2),
            loading=not self._at_first_step and self._trend.seconds < LONGEST_LOADING,
            limit=node.room.limit,
            is_jobs_limit=node.room.is_jobs,
            node_memory=node.room.used,
            on_gpu=profile.on_gpu,
            entered=max(profile.collectives, 0),
            pace=round(profile.pace, 2) if recent else 0,
            recent=tuple(round(each / recent, 2) for each in profile.recent) if recent else (),
            steps=profile.steps(),
            gpus=node.gpus.gpus if node.gpus and self._is_first else (),
        )


class Meter:
    """The node's figures. A thread reads them, since /proc can wait for a process's disk."""

    def __init__(self, config: AgentConfig, first: Identity, send: Callable[[Event], None]) -> None:
        self._config, self._first = config, first
        self.watching = Watching(FIGURES, lambda text: send(Notice(first.rank, text)))
        self.began, self.world_size = time.monotonic(), first.world_size
        self.gpus: GpuMonitor | None = None
        self.directory = ""
        with contextlib.suppress(OSError):
            self.directory = os.getcwd()
        self.ranks: list[RankMeter] = []
        self.workers: list[tuple[RankMeter, RankState]] = []
        self.room = Room()
        self._limit = MemoryLimit()
        self._groups: dict[int, list[int]] = {}
        self._next_message = 0.0

    def add_rank(self, rank: int) -> RankMeter:
        self.ranks.append(RankMeter(rank, self, self.world_size, is_first=not self.ranks))
        return self.ranks[-1]

    def start(self, states: Sequence[RankState], rank_env: dict[str, str]) -> None:
        """Start reading, after the ranks' forks. `states` are in the order of `add_rank`."""
        config, first = self._config, self._first
        if config.gpus and first.local_rank == 0:
            # A launch that shares its job has only the GPUs of its own mask.
            is_shared = config.only_devices and config.devices
            count = len(config.devices[first.node_index or 0]) if is_shared else config.gpus
            with contextlib.suppress(OSError):  # a limit on processes
                self.gpus = GpuMonitor(count, first.local_size or 1, {**os.environ, **rank_env})
        # A wide job's agents all start at once, and must not all send at once.
        turn = 1 - self.ranks[0].rank / self.world_size
        self._next_message = self.began + max(turn * usage_interval(self.world_size, 0), 1)
        self.room = self._limit.room()
        with contextlib.suppress(RuntimeError):  # a limit on threads
            _thread.start_new_thread(self._run, (states,))

    def is_due(self, now: float) -> bool:
        """Tell whether to send the figures now, once in each interval."""
        if now < self._next_message:
            return False
        self._next_message = now + usage_interval(self.world_size, now - self.began)
        return True

    def _run(self, states: Sequence[RankState]) -> None:
        pause, cost = FIRST_PAUSE, 0.0
        search = Budget(processes.SHARE_FOR_SEARCHES * len(states))
        while True:
            time.sleep(pause)
            began = time.thread_time()
            with contextlib.suppress(Exception):  # a failure here costs only figures
                self._read(states, search)
            # The cheaper of two rounds, since the dear tasks have budgets of their own.
            previous, cost = cost, time.thread_time() - began
            affordable = min(previous, cost) / (
                SHARE_FOR_EACH_RANK * (len(states) + len(self.workers))
            )
            pause = max(min(2 * pause, SHORTEST_PAUSE), affordable)

    def _read(self, states: Sequence[RankState], search: Budget) -> None:
        self.room = self._limit.room()
        pairs = [*zip(self.ranks, states, strict=True), *self.workers]
        running = [state for _, state in pairs if state.pid and state.status is None]
        if search.is_due or any(
            each in running and each.pid not in self._groups for each in states
        ):
            with search:
                self._groups = processes.processes_by_group()
        for meter, state in pairs:
            if state in running:
                meter.read(state, self._groups)
        if self.gpus:
            self.gpus.poll(any(each._is_first and each.profile.is_training for each, _ in pairs))


def _ended_children(ended: bool) -> tuple[float, float, float]:
    """Return CPU, memory and peak for a rank that ended at once, or where there is no /proc."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = children.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return 0, 0, peak if ended else 0
