"""What was read of one attempt's output and tables: metrics-N.json and curves-N.json."""

import json
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from ezpz.store import records

# Its number in the series; the epoch and the step that came with it, if any; the value.
Point = tuple[int, float | None, int | None, float]


class Metric(NamedTuple):
    source: str  # `output`, or a file
    values: int
    last: float
    lowest: float | None = None  # of the finite ones
    highest: float | None = None


class Readings(NamedTuple):
    metrics: dict[str, Metric]
    notes: list[str]  # on what is wrong with a run, though it may end well
    step: int | None = None
    epoch: float | None = None


def summary_name(attempt: int) -> str:
    return f"metrics-{attempt}.json"


def curves_name(attempt: int) -> str:
    return f"curves-{attempt}.json"


def curves_as_json(curves: dict[str, list[Point]]) -> str:
    return json.dumps({"format": records.FORMAT, "curves": curves}, separators=(",", ":")) + "\n"


def attempts_in(folder: Path) -> list[int]:
    found = (re.fullmatch(r"metrics-(\d+)\.json", name) for name in os.listdir(folder))
    return sorted(int(each[1]) for each in found if each)


def read_summary(folder: Path, attempt: int) -> Readings | None:
    return records.read(folder / summary_name(attempt), Readings)


def read_curves(folder: Path, attempt: int) -> dict[str, list[list[float]]]:
    """Return each metric's points, with NaN for a missing epoch or step."""

    def as_floats(point: Point) -> list[float]:
        number, epoch, step, value = (math.nan if part is None else float(part) for part in point)
        return [number, epoch, step, value]

    return (
        records.load(
            folder / curves_name(attempt),
            lambda content: {
                name: [*map(as_floats, each)] for name, each in content["curves"].items()
            },
        )
        or {}
    )


def position(point: Point, before: str = "") -> str:
    """Return `epoch 2, step 100` after `before`; or nothing for a point that has neither."""
    _, epoch, step, _ = point
    parts = [] if epoch is None else [f"epoch {epoch:g}"]
    parts += [] if step is None else [f"step {step:,}"]
    return before + ", ".join(parts) if parts else ""


def for_json(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so scripts get them as text, as in History's log."""
    return value if value is None or math.isfinite(value) else json.dumps(value)


def short_source(source: str) -> str:
    return re.sub(r"[^,]*tfevents[^,]*", "TensorBoard", os.path.basename(source))


def same_name(one: str, other: str) -> bool:
    """Tell whether two spellings, such as `Val Loss` and `val/loss`, name one metric."""
    return re.sub(r"[\W_]+", "", one.lower()) == re.sub(r"[\W_]+", "", other.lower())
