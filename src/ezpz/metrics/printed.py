"""Metrics and progress from the lines and the progress bars that ranks print."""

import contextlib
import math
import re

from ezpz.metrics import names
from ezpz.metrics.series import OUTPUT, Metrics, MetricSeries, axis_of
from ezpz.metrics.shapes import MAY_MATTER, NUMBER, Field, Shape, shape_of

LONGEST_LINE, MOST_SHAPES = 10_000, 1000
# With no step beside it, a number must be seen this often before a change makes it a metric.
FEWEST_UNCOUNTED = 3
_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
# tqdm's, with a total or without one.
_BAR = re.compile(
    r"(?: *\d+%\|[^|]*\| *(?P<done>[\d.]+\w?)/(?P<total>[\d.]+\w?)|(?<![\w.])(?P<count>\d+)[a-z]+)"
    r" \[[\d:]+(?:<[\d:?]+)?(?P<rate>(?:, *[\d.?]+[^,\]]*)?)(?P<postfix>(?:\[[^\]]*\]|[^\]])*)\]"
)
_TRAINS = re.compile(r"\W*$|.*(?<![a-z])(?:train(?:ing)?|epochs?|steps?|iter\w*)(?![a-z])")
_DOES_OTHER_WORK = re.compile(
    rf"(?<![a-z])(?:{names.EVALUATION})(?![a-z_/])(?! loss| acc)"
    r"|sanity|predict|load|writ|sav|generat|token|process|prepar|scan|cach|fetch"
)
_RANK_PREFIX = re.compile(r"\[(?:rank|default)(\d+)\]:? ?")


class Printed:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._shapes: dict[tuple[object, ...], Shape | None] = {}
        self.owners: dict[tuple[str, str], int] = {}  # the rank whose output gives each metric
        # How far the training is: by lines that hold metrics, and by bars and other lines.
        self.measured, self.counted = MetricSeries(), MetricSeries()
        self._bar_total: str | None = None
        self._bar_is_over = self._bar_has_metrics = self._bar_saw_metrics = False
        self._has_begun, self._first_variant = False, ""

    def read(self, line: str, rank: int) -> None:
        if len(line) > LONGEST_LINE:
            return
        if "\x1b" in line:
            line = _ESCAPE.sub("", line)
        inner = 0  # behind a project's own launcher, several ranks print as one of ours
        if line[:1] == "[" and (prefix := _RANK_PREFIX.match(line)):
            inner, line = int(prefix[1]), line[prefix.end() :]
        with contextlib.suppress(OverflowError, ValueError):  # a step of `inf` or `nan`
            if " [" in line and (bar := _BAR.search(line)):
                self._read_bar(line[: bar.start()], bar, rank)
                line = line[bar.end() :].lstrip()  # a print may follow it at once
            shape, numbers = self._shape(line)
            if shape:
                self._add(shape, numbers, rank, inner)

    def _shape(self, line: str, is_bar: bool = False) -> tuple[Shape | None, list[str]]:
        parts = NUMBER.split(line)
        key = (is_bar, *parts[::2])
        if key not in self._shapes:
            if not parts[1:] or not (is_bar or MAY_MATTER.search(line.lower())):
                return None, []
            if len(self._shapes) >= MOST_SHAPES:
                self._shapes.clear()
            self._shapes[key] = self._named_apart(shape_of(parts[::2], is_bar))
        return self._shapes[key], parts[1::2]

    def _named_apart(self, shape: Shape | None) -> Shape | None:
        """The first head or task that is printed keeps the plain names."""
        if not shape or not shape.variant or not shape.fields:
            return shape
        self._first_variant = self._first_variant or shape.variant
        prefix = "" if shape.variant == self._first_variant else f"{shape.variant}_"
        return shape._replace(fields=[Field(at, prefix + name) for at, name in shape.fields])

    def _read_bar(self, title: str, bar: re.Match[str], rank: int) -> None:
        """Follow the training's bar. Those that load, save or evaluate count other things."""
        shape, numbers = self._shape(f"{title} {bar['postfix']}", is_bar=True)
        title, done, total = title.lower(), bar["done"] or bar["count"], bar["total"] or ""
        has_metrics = bool(shape and any(names.RESULT.fullmatch(f.name) for f in shape.fields))
        is_other = _DOES_OTHER_WORK.search(title) or re.search("B|example|file", bar["rate"])
        if is_other or not done.isdecimal() or not (has_metrics or _TRAINS.match(title)):
            return
        if total != self._bar_total:
            is_free = self._bar_is_over and not self._bar_saw_metrics
            if not (self._bar_total is None or is_free or has_metrics > self._bar_has_metrics):
                return
            self._bar_total, self._bar_has_metrics, self.counted = (
                total,
                False,
                MetricSeries(rank=rank),
            )
        self._bar_is_over, self._bar_has_metrics = (
            done == total,
            self._bar_has_metrics or has_metrics,
        )
        counts_epochs = (
            re.fullmatch(r"\W*(?:train\w* )?epochs?\W*", title) or "epoch" in bar["rate"]
        )
        epoch, step = (float(done), None) if counts_epochs else (None, int(done))
        self._add(shape or Shape([]), numbers, rank, 0, bar=(epoch, step))

    def _add(
        self,
        shape: Shape,
        numbers: list[str],
        rank: int,
        inner: int,
        bar: tuple[float | None, int | None] | None = None,
    ) -> None:
        epoch, step = bar or (None, None)
        if shape.epoch is not None:
            epoch = _number(numbers[shape.epoch])
        if shape.step is not None and numbers[shape.step].replace(",", "").isdecimal():
            step = int(numbers[shape.step].replace(",", ""))
        order = max(rank, inner, 0 if shape.rank is None else int(_number(numbers[shape.rank])))
        axis = axis_of(epoch, step)
        if axis and not shape.is_evaluation and (shape.fields or bar or not shape.is_indented):
            progress = self.measured if shape.fields and step is not None else self.counted
            if (order <= progress.rank or not progress.count) and (
                step is not None or progress.last[2] is None
            ):
                progress.rank = order
                progress.add(epoch, step, 0)
        if axis and shape.fields:
            self._on_training()
        for index, (at, name) in enumerate(shape.fields):
            value, series = _number(numbers[at]), self._metrics.series.get((OUTPUT, axis, name))
            is_others = series and series.kind_of_line != shape.kind and order == series.rank
            if (
                is_others
                and series
                and series.last[1:3] == (epoch, step)
                and series.last[3] != value
                and not bar
            ):
                # Two kinds of line use this name at one step, so they mean two things.
                name = f"{shape.kind}_{name}"
                shape.fields[index] = Field(at, name)
                series = self._metrics.series.get((OUTPUT, axis, name))
            if not series or order < series.rank:
                series = self._begin(shape, axis, name, value, order)
                self.owners |= {(axis, name): rank} if series else {}
            # A bar is drawn many times for each new value, and may begin with NaN for none.
            is_stale = (
                bar
                and series
                and (value == series.last[3] or (math.isnan(value) and not series.count))
            )
            if series and order == series.rank and not is_stale:
                series.kind_of_line = shape.kind
                series.add(epoch, step, value)

    def _begin(
        self, shape: Shape, axis: str, name: str, value: float, rank: int
    ) -> MetricSeries | None:
        is_sure = names.is_sure(name, value)
        if not axis:  # a list of settings may have any other name, and is often indented
            is_listed = shape.is_indented and not names.HAS_PHASE.search(name)
            is_sure = is_sure and bool(names.PLAIN_RESULT.fullmatch(name)) and not is_listed
        series = MetricSeries(is_sure, rank, 2 if axis else FEWEST_UNCOUNTED)
        return self._metrics.admit((OUTPUT, axis, name), series)

    def _on_training(self) -> None:
        """Drop what was printed once or twice before the first step, as settings are."""
        self._bar_saw_metrics = self._bar_total is not None
        if not self._has_begun:
            self._has_begun, series = True, self._metrics.series
            for key in [key for key in series if key[:2] == (OUTPUT, "")]:
                if series[key].count < FEWEST_UNCOUNTED:
                    del series[key]


def _number(text: str) -> float:
    return float(text.replace(",", ""))
