"""The log file: one JSON object a line. docs/history.md describes the format."""

import functools
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ezpz.errors import EzpzError
from ezpz.history.rows import STATISTICS, Row
from ezpz.history.storage.table import Table
from ezpz.history.warn import warn

VERSION = 1
NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
MAX_LINE = 64 * 2**20
FIX = "name a metrics folder or its metrics.jsonl"

_dumps = json.JSONEncoder(separators=(",", ":")).encode


def encode(run: str, row: Row) -> str:
    """Return a row as a line. Names are encoded once, as most of an update's cost is here."""
    values = (*row.metrics.values(), *itertools.chain(*row.statistics.values()))
    try:
        plain = math.isfinite(sum(values)) and bool not in map(type, row.metrics.values())
    except (TypeError, OverflowError):
        plain = False
    step = "null" if row.step is None else row.step
    template = _template(run, tuple(row.metrics), tuple(row.statistics))
    return template % (row.number, row.timestamp, step, *(values if plain else map(_json, values)))


@functools.lru_cache(maxsize=256)
def _template(run: str, metrics: tuple[str, ...], statistics: tuple[str, ...]) -> str:
    def fields(names: Iterable[str]) -> str:
        return ",".join(f"{_dumps(name).replace('%', '%%')}:%s" for name in names)

    aggregated = (f"{name}/{what}" for name in statistics for what in STATISTICS)
    return (
        f'{{"version":{VERSION},"run":"{run}","row":%d,"timestamp":%.6f,"rank":0,"step":%s,'
        f'"metrics":{{{fields(metrics)}}},"aggregated":{{{fields(aggregated)}}}}}\n'
    )


def _json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    text = _dumps(value)
    return f'"{text}"' if text in NOT_FINITE else text


def load(path: Path) -> list[Table]:
    """Return the runs in a file, without any line that was cut."""
    tables: dict[str, Table] = defaultdict(Table)
    damaged = []
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE), "")):
            try:
                run, row = _decode(path, number, json.loads(text))
                tables[run].write([row])
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                if len(text) == MAX_LINE and not tables:
                    raise EzpzError(
                        f"{path} is not a History log: a line is past {MAX_LINE:,} characters", FIX
                    ) from None
                if text.strip() and text.endswith("\n"):
                    damaged.append(number + 1)
            if len(damaged) > 100 and not tables:
                break
    if damaged and not tables:
        raise EzpzError(f"{path} is not a History log", FIX)
    if damaged:
        warn(f"{path}: skipped {len(damaged)} damaged line(s), the first being line {damaged[0]}")
    return list(tables.values())


def _decode(path: Path, number: int, line: dict[str, Any]) -> tuple[str, Row]:
    if line.get("version", VERSION) > VERSION:
        raise EzpzError(
            f"{path} has format version {line['version']}, and this ezpz reads up to {VERSION}",
            "upgrade ezpz",
        )
    metrics = {name: _from_json(value) for name, value in line["metrics"].items()}
    aggregated = line.get("aggregated") or {}
    names = [key.removesuffix("/mean") for key in aggregated if key.endswith("/mean")]
    statistics = {
        name: tuple(float(aggregated.get(f"{name}/{what}", "NaN")) for what in STATISTICS)
        for name in names
    }
    step = None if line.get("step") is None else int(line["step"])
    row = Row(
        number=int(line.get("row", number)),
        timestamp=float(line["timestamp"]),
        step=step,
        metrics=metrics,
        statistics=statistics,
    )
    return str(line.get("run")), row


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    return NOT_FINITE.get(value, value) if isinstance(value, str) else value
