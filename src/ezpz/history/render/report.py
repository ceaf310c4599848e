"""report.md, and its summary for the terminal."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ezpz.common.text import columns, printable
from ezpz.history.render.curves import coverage
from ezpz.history.storage.table import Series
from ezpz.history.values import is_timing

Cells = list[list[str]]

# Some rank is always the slowest. Name it only if its delay is far above the others', and matters.
TIMES_USUAL, SHARE_OF_TIME = 3, 0.02

SUMMARY_KEY = (
    "*last* and *mean* are of the mean across ranks. *min* and *max* are of any rank at any step.\n"
    "*spread* is the standard deviation across ranks, averaged over the steps."
)


def summary(run: Iterable[Series]) -> Cells:
    cells = [["metric", "steps", "ranks", "last", "mean", "min", "max", "spread", "not finite"]]
    for series in run:
        finite = np.isfinite(series.mean)
        figures = [series.mean[-1], *[np.nan] * 4]
        if finite.any():
            mean, low, high, std = (
                part[finite] for part in (series.mean, series.min, series.max, series.std)
            )
            figures[1:] = (mean / len(mean)).sum(), low.min(), high.max(), std.mean()
        counts = f"{len(finite):,}", coverage(series)
        cells.append([series.name, *counts, *map(_number, figures), f"{(~finite).sum():,}"])
    return cells if any(line[-1] != "0" for line in cells[1:]) else [line[:-1] for line in cells]


def slowest(run: Iterable[Series], hosts: Mapping[int, str]) -> Cells:
    """Name for each timing the rank with the most time above the mean, if it stands out."""
    cells = [["metric", "slowest rank", "slowest in", "its time then", "mean time then"]]
    for series in run:
        compared = (series.ranks > 1) & np.isfinite(series.mean) & (series.max > series.min)
        if not is_timing(series.name) or not compared.any():
            continue
        ranks, index = np.unique(series.max_rank[compared], return_inverse=True)
        leads = np.bincount(index, (series.max - series.mean)[compared])
        rank, lead = int(ranks[leads.argmax()]), leads.max()
        others = max(min(series.ranks[compared].max(), compared.sum()) - 1, 1)
        usual = (leads.sum() - lead) / others
        if lead < max(TIMES_USUAL * usual, SHARE_OF_TIME * series.mean[compared].sum()):
            continue
        then = compared & (series.max_rank == rank)
        who = f"{rank} on {hosts[rank]}" if rank in hosts else str(rank)
        share = f"{then.sum():,} of {(series.ranks > 1).sum():,} steps"
        times = series.max[then].mean(), series.mean[then].mean()
        cells.append([series.name, who, share, *map(_number, times)])
    return cells


def as_text(cells: Cells) -> str:
    rows = [list(map(printable, line)) for line in cells]
    return "\n".join(columns(rows, to_the_right=range(1, len(rows[0])))) + "\n"


def write(
    path: Path,
    title: str,
    notes: Sequence[str],
    run: Sequence[Series],
    hosts: Mapping[int, str],
    info: Mapping[str, Any],
    pictures: Mapping[str, Path],
) -> None:
    parts = [f"# {_escaped(title)}", *(f"> **Note:** {_escaped(note)}." for note in notes)]
    parts += ["## Summary", _table(summary(run)), SUMMARY_KEY]
    if (timings := slowest(run, hosts))[1:]:
        parts += ["## Slowest ranks", _table(timings)]
    facts = {name: fact for name, fact in info.items() if name not in ("version", "config", "pid")}
    parts += ["## Job", _facts(facts)]
    if config := info.get("config"):
        parts += ["## Configuration", _facts(config if isinstance(config, dict) else {"": config})]
    groups: dict[str, list[str]] = {}
    for name, picture in pictures.items():
        link = quote(os.path.relpath(picture, path.parent))
        group = name.partition("/")[0] if "/" in name else ""
        groups.setdefault(group, []).append(f"![{_escaped(name)}]({link})")
    for group, images in groups.items():
        parts += [f"## Plots: {_escaped(group)}" if group else "## Plots", *images]
    path.write_text("\n\n".join(parts) + "\n", "utf-8")


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _escaped(text: str) -> str:
    """Escape text for Markdown. An underscore inside a word needs nothing."""
    return re.sub(r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _table(cells: Cells, left: int = 1) -> str:
    cells = [list(map(_escaped, line)) for line in cells]
    widths = [min(max(3, *map(len, column)), 60) for column in zip(*cells, strict=True)]
    head, *body = (
        [(cell.ljust if at < left else cell.rjust)(widths[at]) for at, cell in enumerate(line)]
        for line in cells
    )
    rule = ["-" * (len(cell) - 1) + ("-" if at < left else ":") for at, cell in enumerate(head)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, rule, *body])


def _facts(facts: Mapping[str, Any]) -> str:
    return _table([["name", "value"], *_leaves(facts)], left=2)


def _leaves(facts: Mapping[str, Any], prefix: str = "") -> Iterable[list[str]]:
    for name, fact in facts.items():
        if isinstance(fact, dict):
            yield from _leaves(fact, f"{prefix}{name}.")
        else:
            yield [prefix + name, str(fact)]
