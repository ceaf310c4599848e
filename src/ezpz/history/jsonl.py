"""The log file: one JSON object a line. docs/history.md describes the format."""

import json
import math
from pathlib import Path
from typing import Any

from ezpz.errors import EzpzError
from ezpz.history.merge import STATISTICS, Row
from ezpz.history.table import Table
from ezpz.history.warn import warn

VERSION = 1
NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
MAX_LINE = 64 * 2**20

_strict = json.JSONEncoder(allow_nan=False, separators=(",", ":"), check_circular=False).encode


def encode(run: str, row: Row) -> str:
    line = {
        "version": VERSION,
        "run": run,
        "row": row.number,
        "timestamp": row.timestamp,
        "rank": 0,
        "step": row.step,
        "metrics": row.metrics,
        "aggregated": row.aggregated(),
    }
    try:
        return _strict(line) + "\n"
    except ValueError:
        return _strict(json.loads(json.dumps(line), parse_constant=str)) + "\n"


def load(path: Path) -> list[Table]:
    """The runs in a file, without any line that was cut."""
    tables: dict[str, Table] = {}
    damaged = []
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE), "")):
            try:
                run, row = _decode(path, number, json.loads(text))
                tables.setdefault(run, Table()).write([row])
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                if text.strip() and text.endswith("\n"):
                    damaged.append(number + 1)
            if len(damaged) > 100 and not tables:
                break
    if damaged and not tables:
        raise EzpzError(f"{path} is not a History log", "name a run's folder or its metrics.jsonl")
    if damaged:
        warn(f"{path}: skipped {len(damaged)} damaged line(s), the first being line {damaged[0]}")
    return list(tables.values())


def _decode(path: Path, number: int, line: dict[str, Any]) -> tuple[str, Row]:
    metrics = {name: _revive(value) for name, value in line["metrics"].items()}
    if line.get("version", VERSION) > VERSION:
        raise EzpzError(
            f"{path} has format version {line['version']}, and this ezpz reads up to {VERSION}",
            "upgrade ezpz",
        )
    aggregated = line.get("aggregated") or {}
    names = [key.removesuffix("/mean") for key in aggregated if key.endswith("/mean")]
    statistics = {
        name: tuple(float(aggregated.get(f"{name}/{what}", "NaN")) for what in STATISTICS)
        for name in names
    }
    step = None if line.get("step") is None else int(line["step"])
    row = Row(int(line.get("row", number)), float(line["timestamp"]), step, metrics, statistics)
    return str(line.get("run")), row


def _revive(value: Any) -> Any:
    if isinstance(value, list):
        return [_revive(item) for item in value]
    return NOT_FINITE.get(value, value) if isinstance(value, str) else value
