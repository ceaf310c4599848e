"""One attempt's metrics: what they say of the run, and their record in the run folder."""

import math
import time
from collections.abc import Callable

from ezpz.common.secrets import redact
from ezpz.metrics.names import LOSS
from ezpz.metrics.printed import Printed
from ezpz.metrics.series import MOST_METRICS, Metrics, MetricSeries
from ezpz.store import readings
from ezpz.store.records import as_json
from ezpz.supervisor.session import Session
from ezpz.supervisor.tables import Tables

SHARE_FOR_WRITING = 0.001  # of a core


class AttemptMetrics:
    def __init__(
        self, session: Session, attempt: int, note: Callable[[str, str, str], None]
    ) -> None:
        self._session, self._attempt, self._note = session, attempt, note
        self._metrics = Metrics()
        self.printed = Printed(self._metrics)
        self.tables = Tables(session.folder.path, self._metrics, self._on_shared)
        self.step: tuple[int, float] | None = None  # the latest, and when it was read
        self._named: dict[str, tuple[str, MetricSeries]] = {}
        self._has_broken = False
        self._written: object = None
        self._next_write = 0.0

    def review(self) -> None:
        self._named, starts = self._metrics.by_name(), self._session.starts
        step = self._latest(2)
        if step is not None and (not self.step or step != self.step[0]):
            self.step = int(step), time.time()
        if not self._has_broken and (line := self._broken_loss()):
            self._has_broken = True
            self._note("nan", line, line)
        if line := starts.review(self._named, self.printed.counted):
            self._note("again", line, starts.advice(line))
        if self._metrics.is_full:
            self._session.warn(f"ezpz keeps at most {MOST_METRICS} metrics, so some are left out")

    def write(self, notes: dict[str, str], has_skipped: bool, is_last: bool) -> None:
        state = [series.count for _, series in self._named.values()], notes, self.step
        is_due = is_last or time.monotonic() >= self._next_write
        if state == self._written or not is_due or not (self._named or notes or self.step):
            return
        self._written, began = state, time.thread_time()
        named = {name: each for name, each in self._named.items() if each[1].count}
        summary = readings.Readings(
            metrics={
                name: _as_metric(self._source(path, has_skipped), each)
                for name, (path, each) in named.items()
            },
            notes=list(filter(None, notes.values())),
            step=self.step[0] if self.step else None,
            epoch=self._latest(1),
        )
        curves = readings.curves_as_json({name: each.points() for name, (_, each) in named.items()})
        text = as_json(summary)
        self._session.folder.write_latest(readings.curves_name(self._attempt), lambda: curves)
        self._session.folder.write_latest(readings.summary_name(self._attempt), lambda: text)
        self._next_write = time.monotonic() + (time.thread_time() - began) / SHARE_FOR_WRITING

    def _latest(self, part: int) -> float | None:
        """Return the epoch or the step, by its place in a point. The output's is the freshest."""
        printed = (each.last[part] for each in (self.printed.measured, self.printed.counted))
        written = (each.last[part] for path, each in self._named.values() if path)
        furthest = max((each for each in written if each is not None), default=None)
        return next((each for each in printed if each is not None), furthest)

    def _broken_loss(self) -> str:
        for name, (_, series) in self._named.items():
            if series.broken and LOSS.fullmatch(name):
                is_nan = math.isnan(series.broken[3])
                # Infinity may stand for a loss that is not known yet.
                if is_nan or series.broken[0]:
                    where = readings.position(series.broken, " at ")
                    return f"{name} became {'NaN' if is_nan else 'infinite'}{where}"
        return ""

    def _on_shared(self, path: str) -> None:
        shared = f"another launch writes {self._shown(path)} too"
        self._session.warn(f"{shared}, so no metrics are read from it")

    def _source(self, path: str, output_has_gaps: bool) -> str:
        has_gaps = self.tables.has_skipped(path) if path else output_has_gaps
        return (self._shown(path) or "output") + (", in part" if has_gaps else "")

    def _shown(self, path: str) -> str:
        return redact(path.removeprefix(f"{self._session.directory}/"))


def _as_metric(source: str, series: MetricSeries) -> readings.Metric:
    lowest, highest = series.lowest[3], series.highest[3]
    extremes = (lowest, highest) if lowest <= highest else (None, None)
    return readings.Metric(source, series.count, series.last[3], *extremes)
