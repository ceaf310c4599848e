"""What every benchmark shares: one row for each target, and the way rows are printed."""

import operator
import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple

COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge}
KIB_IN_MB = 1e6 / 1024  # the kernel counts memory in KiB


class Row(NamedTuple):
    what: str
    ours: float
    baseline: float | None  # None where the target is an absolute figure
    unit: str
    target: float | None  # for ours / baseline; None for a row that is only for comparison
    comparison: str = "<="

    def __str__(self) -> str:
        figure = self.ours if self.baseline is None else self.ours / self.baseline
        suffix = f" {self.unit}" if self.baseline is None else "x"
        baseline = "" if self.baseline is None else f"{number(self.baseline)} {self.unit}"
        ratio = "" if self.baseline is None else f"{number(figure)}x"
        target = ""
        if self.target is not None:
            met = COMPARISONS[self.comparison](figure, self.target)
            target = f"{self.comparison} {self.target:g}{suffix}: {'met' if met else 'MISSED'}"
        return (
            f"| {self.what} | {number(self.ours)} {self.unit} | {baseline} | {ratio} | {target} |"
        )


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def interleaved(rounds: int, **contenders: Callable[[], float]) -> dict[str, float]:
    """Each contender's median, taking turns so that all of them meet the same noise."""
    samples = [{name: take() for name, take in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in contenders}


def main(measure: Callable[[], Iterable[Row]]) -> None:
    print("| | ezpz | baseline | ratio | target |\n|---|---|---|---|---|")
    for row in measure():
        print(row, flush=True)
