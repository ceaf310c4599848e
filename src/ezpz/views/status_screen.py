"""Draws a run's status so that it fits one screen: the odd nodes first, and the rest summed up."""

import textwrap

from rich.text import Text

from ezpz.common.text import (
    columns,
    count,
    duration,
    listing,
    name_ranks,
    printable,
    shortened,
    size,
)
from ezpz.metrics.names import LOSS, RESULT
from ezpz.store.readings import short_source
from ezpz.views.status import NodeFigures, Status, middle
from ezpz.views.usage import show_cores

STATE_COLORS = {"running": "green", "done": "green", "failed": "red", "lost": "red"}
FEWEST_LINES = 13  # for a launch below other lines
MOST_METRICS = 4  # from one source
LABEL_WIDTH, FEWEST_ROWS, LONGEST_HOST, ROOM_FOR_NOTES = 8, 3, 24, 28
TIME_COLUMNS = {"compute": "COMPUTE", "data": "DATA", "ranks": "WAIT", "files": "FILES"}
# Where the terminal is too narrow for all columns, these go, in this order.
DISPENSABLE = ("FILES", "RANKS", "COMPUTE", "GPU MEM", "CORES")


def draw(above: list[str], status: Status | None, width: int, height: int) -> Text:
    """Return at most `height` lines of at most `width` cells."""
    lines = [_line(text) for text in above]
    if status and (not above or height - len(above) >= FEWEST_LINES):
        lines += [*([Text()] if above else []), *_heading(status), Text()]
        indent = " " * LABEL_WIDTH
        found = [
            textwrap.wrap(each.line(), width, subsequent_indent=indent) for each in status.findings
        ]
        foot = [_line(text, "yellow") for text in sum(found, [""] if found else [])]
        lines += [
            *_table(status, width, max(height - len(lines) - len(foot) - 2, FEWEST_ROWS)),
            *foot,
        ]
    for line in lines if status else ():  # a job alone has few lines, and they may fold
        line.truncate(width, overflow="ellipsis")
    return Text("\n").join(lines[:height])


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _heading(status: Status) -> list[Text]:
    state = status.state + (f": {status.cause}" if status.cause else "")
    if status.attempt:
        state += f" (attempt {status.attempt})"
    ranks = count(status.ranks, "rank")
    ranks += f" on {count(len(status.nodes), 'node')}" if status.nodes else ""
    used = f"{duration(status.seconds_used)} used"
    if status.seconds_left is not None:
        used += f", {duration(status.seconds_left)} left"
    progress = []
    if status.step is not None:
        progress.append(f"{status.step:,} ({duration(status.step_age or 0)} ago)")
    if status.epoch is not None:
        progress.append(f"epoch {status.epoch:g}" if progress else f"{status.epoch:g}")
    if not progress and (pace := status.collectives_per_second) is not None:
        progress.append(f"{pace:,.{1 if pace < 10 else 0}f} collectives a second")
    output = f"rank {status.line_rank}, {duration(status.line_age or 0)} ago: {status.line}"
    counter = "step" if status.step is not None else "pace" if status.epoch is None else "epoch"
    facts = {
        "run": ", ".join(filter(None, (status.run, status.job))),
        "command": status.command,
        "state": state,
        "time": f"{used}; {ranks}",
        counter: "; ".join(progress),
        "metrics": _metrics(status),
        "output": output if status.line else "",
    }
    color = STATE_COLORS.get(status.state, "yellow")
    return [
        _line(f"{label:{LABEL_WIDTH}}{' '.join(text.split())}", color if label == "state" else "")
        for label, text in facts.items()
        if text
    ]


def _importance(name: str) -> tuple[bool, bool]:
    return not LOSS.fullmatch(name), not RESULT.fullmatch(name.lower())


def _metrics(status: Status) -> str:
    """Return the last values by their source, results first, as the line's end may be cut off."""
    sources: dict[str, list[str]] = {}
    for name in sorted(status.metrics, key=_importance):
        metric = status.metrics[name]
        sources.setdefault(metric.source, []).append(f"{name} {metric.last:.5g}")
    return "; ".join(
        f"{listing(values, MOST_METRICS)} (from {short_source(source)})"
        for source, values in sources.items()
    )


def _table(status: Status, width: int, rows: int) -> list[Text]:
    if all(node.age is None and not node.is_stale for node in status.nodes):
        if status.state == "running":
            return [_line("There are no figures: it has just begun, or its probe is off.", "dim")]
        return [_line("This run kept no figures.", "dim")]
    shown, rest = _choose(status.nodes, rows)
    cells = [_cells(node, status) for node in shown]
    if rest:
        cells.append(_cells(_middle_node(rest), status) | {"RANKS": "", "": _of_the_rest(rest)})
    names = [name for name in cells[0] if name and any(row[name] for row in cells)]
    widths = {name: max(len(name), *(len(row[name]) for row in cells)) for name in names}
    note = min(max(len(row[""]) for row in cells), ROOM_FOR_NOTES)
    for name in DISPENSABLE:
        if sum(widths.values()) + 2 * len(widths) + note > width:
            widths.pop(name, None)
    kept = [*widths, ""]
    numbers = {at for at, name in enumerate(kept) if name not in ("NODE", "RANKS", "")}
    lines = columns([kept, *([row[name] for name in kept] for row in cells)], numbers)
    styles = ["red" if node.is_stale else "yellow" if node.notes else "" for node in shown]
    return [*map(_line, lines, ["bold", *styles, "dim"]), _line(_caption(status), "dim")]


def _choose(
    nodes: tuple[NodeFigures, ...], rows: int
) -> tuple[list[NodeFigures], list[NodeFigures]]:
    if len(nodes) <= rows:
        return list(nodes), []
    ordered = sorted(nodes, key=lambda node: (not node.notes, not node.is_stale))
    return ordered[: rows - 1], ordered[rows - 1 :]


def _middle_node(nodes: list[NodeFigures]) -> NodeFigures:
    times = [node.time for node in nodes if node.time]
    return NodeFigures(
        host=f"{len(nodes):,} more",
        ranks=[],
        age=0,
        cores=middle(node.cores for node in nodes),
        memory_mib=middle(node.memory_mib for node in nodes),
        memory_limit_mib=middle(node.memory_limit_mib for node in nodes),
        gpu_percent=middle(node.gpu_percent for node in nodes),
        gpu_memory_mib=middle(node.gpu_memory_mib for node in nodes),
        time={name: middle(each[name] for each in times) or 0 for name in TIME_COLUMNS}
        if times
        else None,
    )


def _of_the_rest(nodes: list[NodeFigures]) -> str:
    counts = {
        "odd": sum(bool(node.notes) for node in nodes),
        "silent": sum(node.is_stale for node in nodes),
    }
    parts = [f"{number:,} {word}" for word, number in counts.items() if number]
    has_figures = any(node.cores is not None for node in nodes)
    return ", ".join(["medians", *parts] if has_figures else parts)


def _cells(node: NodeFigures, status: Status) -> dict[str, str]:
    """Return a node's cells by their column. The one without a name holds the notes."""
    notes = list(node.notes)
    if node.is_stale:
        notes.insert(0, "no figures" if node.age is None else f"silent for {duration(node.age)}")
    elif node.cores is None and not notes:
        notes = ["no figures yet" if status.is_current else "no figures"]
    memory = "" if node.memory_mib is None else size(node.memory_mib)
    if node.memory_mib is not None and node.memory_limit_mib:
        memory += f" {node.memory_mib / node.memory_limit_mib:4.0%}"
    shares = {
        title: f"{node.time[name]:.0%}" if node.time else "" for name, title in TIME_COLUMNS.items()
    }
    return {
        "NODE": shortened(node.host, LONGEST_HOST),
        "RANKS": name_ranks(node.ranks, 1).partition(" ")[2],
        "CORES": "" if node.cores is None else show_cores(node.cores),
        "MEMORY" if status.is_current else "PEAK MEMORY": memory,
        "GPU": "" if node.gpu_percent is None else f"{node.gpu_percent:.0f}%",
        "GPU MEM": "" if node.gpu_memory_mib is None else size(node.gpu_memory_mib),
        **shares,
        "": "; ".join(notes),
    }


def _caption(status: Status) -> str:
    ages = [node.age for node in status.nodes if node.cores is not None and node.age is not None]
    if not ages:
        return "No node has current figures." if status.is_current else "It kept no figures."
    if status.is_current:
        when = f"Figures are at most {duration(max(*ages, 1))} old."
    else:
        when = f"Figures are of the whole run, until {duration(min(ages))} ago."
    if not any(node.time for node in status.nodes):
        return when
    return f"{when} WAIT: {'a collective is in flight' if status.on_gpu else 'for other ranks'}."
