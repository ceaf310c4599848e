"""When an agent's ranks get SIGTERM and SIGKILL. No timer of ours ends what is being saved.

A save on any node holds all nodes back, as its last step may need every rank.
"""

import signal
import time
from collections.abc import Callable, Sequence

from ezpz.agent.family import Family
from ezpz.agent.link import NEVER
from ezpz.agent.rank import Rank
from ezpz.agent.writers import LOOK_EVERY, Saver, Writers
from ezpz.protocol.messages import Event, Failed, Kind, Notice, Writing

POLL = 0.02
# Another node's news of a save takes this long to come, and a program this long to end after one.
NEWS_TAKES, AFTER_A_SAVE = 0.08, 1.0


class Stopper:
    def __init__(
        self,
        ranks: Sequence[Rank],
        family: Family,
        save_limit: float,
        send: Callable[[Event], None],
    ) -> None:
        self._ranks, self._family, self._send = ranks, family, send
        self._save_limit = save_limit
        self.writers = Writers(family, ranks)
        self.is_stopping = False
        self.is_saved_elsewhere = False
        self._writer: Saver | None = None  # that the supervisor knows of
        self._saves_end_at = NEVER
        self._unsent: tuple[int | None, float] | None = None  # a signal, with its grace
        self._kill_at, self._grace = NEVER, 0.0

    @property
    def due(self) -> float:
        if self.writers.watched_since == NEVER:
            return self._kill_at
        is_soon = (self._unsent or self.writers.is_unknown) and not self._writer
        return min(self._kill_at, time.monotonic() + (POLL if is_soon else LOOK_EVERY))

    @property
    def is_held(self) -> bool:
        now = time.monotonic()
        is_early = now < self.writers.watched_since + NEWS_TAKES < NEVER
        may_save = is_early or self.writers.is_unknown or self.is_saved_elsewhere
        return bool(self._writer) or (may_save and now < self._saves_end_at)

    def prepare(self) -> None:
        """Begin to look for saves, as the ranks or their children are about to be ended."""
        if self._save_limit:
            self.writers.watch()

    def stop(self, number: int | None, grace: float, after_saves: bool) -> None:
        """Signal the ranks, and kill them after `grace`. With no `number`, they have the signal."""
        self.is_stopping = True
        if number == signal.SIGKILL:
            self._tend_writer()
            self.kill()
            self._save_limit, self._saves_end_at = 0, -NEVER
            return
        self.prepare()
        self._start_the_clock()
        if after_saves:
            self._unsent = self._unsent or (number, grace)
            return
        for rank in self._ranks:
            for reporter in rank.reporters:
                reporter.on_told_to_end(number)
        self._signal(number, grace, spares_failing=False)

    def tend(self) -> None:
        now = time.monotonic()
        self._tend_writer()
        if self.is_held:
            self._kill_at = max(self._kill_at, now + AFTER_A_SAVE)
        elif self._unsent:
            self._signal(*self._unsent, spares_failing=True)
        elif now >= self._kill_at:
            self._kill_at = NEVER
            for rank in self._ranks:
                if rank.is_running and self._grace and not self.writers.current():
                    text = (
                        f"was killed, as it had not ended {self._grace:g} s after the job was "
                        "stopped; if it needs longer, raise --grace S"
                    )
                    self._send(Notice(rank.number, text, names_rank=True))
            self.kill()

    def kill(self) -> None:
        self._unsent = None
        self.report_cut_save()
        for rank in self._ranks:
            rank.on_kill()
        self._family.signal(signal.SIGKILL)

    def report_cut_save(self) -> None:
        """Report a save, if any, that the coming signal will cut short."""
        if writer := self._writing():
            text = "was ended in the middle of a save, so its files may be incomplete"
            self._send(Notice(writer.rank, text, names_rank=True))
            cause, status = f"a process that {writer.what} had to be ended", 128 + signal.SIGKILL
            self._send(Failed(writer.rank, Kind.ERROR, status, cause, late=self.is_stopping))

    def _signal(self, number: int | None, grace: float, spares_failing: bool) -> None:
        self._unsent = None
        if spares_failing:
            self.report_cut_save()
        for rank in self._ranks:
            # It is left to end by itself, and to print its error.
            rank.stop(None if spares_failing and rank.reporter.is_failing else number)
        if (deadline := time.monotonic() + grace) < self._kill_at:
            self._kill_at, self._grace = deadline, grace

    def _start_the_clock(self) -> None:
        self._saves_end_at = min(self._saves_end_at, time.monotonic() + self._save_limit)

    def _writing(self) -> Saver | None:
        if not self._save_limit or self.writers.watched_since == NEVER:
            return None
        savers = (
            rank
            for rank in self._ranks
            if any(each.is_saving for each in rank.reporters)
            and (rank.programs() or rank.workers.programs())
        )
        in_torch = (Saver(rank.number, "saves with torch") for rank in savers)
        return self.writers.current() or next(in_torch, None)

    def _tend_writer(self) -> None:
        now, writer = time.monotonic(), self._writing()
        if writer:
            self._start_the_clock()
        if now >= self._saves_end_at:
            writer = None
        for rank in self._ranks if self.is_stopping and not writer else ():
            for reporter in rank.reporters:
                if now < reporter.saves_until and rank.is_running:
                    writer = Saver(rank.number, f"may need {reporter.margin:g} s to save")
        if writer != self._writer:
            self._writer = writer
            first = min(rank.number for rank in self._ranks)
            self._send(Writing(first, *(writer or ())))
