"""A row: one step of a run, as merging hands it to the log, the backends and the plots."""

from dataclasses import dataclass
from typing import Any

STATISTICS = ("mean", "min", "max", "std", "ranks", "max_rank")


@dataclass(slots=True)
class Row:
    """One step. If a late rank adds to it, it is written again under the same number."""

    number: int
    timestamp: float
    step: int | None
    metrics: dict[str, Any]  # rank 0's own values; empty when the row is written again
    statistics: dict[str, tuple[float, ...]]  # in the order of STATISTICS
    complete: bool = True

    def aggregated(self) -> dict[str, float]:
        return {
            f"{name}/{statistic}": value
            for name, values in self.statistics.items()
            for statistic, value in zip(STATISTICS, values, strict=True)
        }
