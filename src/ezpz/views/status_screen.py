"""Draws a run's status so that it fits one screen: the odd nodes first, and the rest summed up."""

import textwrap
from typing import NamedTuple

from ezpz.common.text import count, duration, name_ranks, printable, size
from ezpz.views.status import Node, Status, middle
from ezpz.views.usage import show_cores

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "31", "32", "33"
STATE_COLORS = {"running": GREEN, "done": GREEN, "failed": RED, "lost": RED, "stopped": YELLOW}
LABEL_WIDTH, FEWEST_ROWS, LONGEST_HOST, ROOM_FOR_NOTES = 8, 3, 24, 28
TIME_COLUMNS = {"compute": "COMPUTE", "data": "DATA", "ranks": "WAIT", "files": "FILES"}
# Where the terminal is too narrow for all columns, these go, in this order.
DISPENSABLE = ("FILES", "RANKS", "COMPUTE", "GPU MEM", "CORES")


class Line(NamedTuple):
    text: str
    style: str = ""


def draw(status: Status, width: int, height: int, color: bool) -> str:
    """At most `height` lines of at most `width` characters."""
    head = _heading(status, width)
    foot = [
        Line(text, YELLOW)
        for finding in status.findings
        for text in textwrap.wrap(finding.line(), width, subsequent_indent=" " * LABEL_WIDTH)
    ]
    foot = [Line(""), *foot] if foot else []
    table = _table(status, width, rows=max(height - len(head) - len(foot) - 3, FEWEST_ROWS))
    lines = [*head, Line(""), *table, *foot][:height]
    cut = (Line(_shorten(printable(text.rstrip()), width), style) for text, style in lines)
    return "\n".join(
        f"\x1b[{style}m{text}\x1b[0m" if color and style else text for text, style in cut
    )


def _shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 0)] + "..."


def _heading(status: Status, width: int) -> list[Line]:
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
    if (pace := status.collectives_per_second) is not None:
        progress.append(f"{pace:,.{1 if pace < 10 else 0}f} collectives a second")
    output = f"rank {status.line_rank}, {duration(status.line_age or 0)} ago: {status.line}"
    facts = {
        "run": Line(", ".join(filter(None, (status.run, status.job)))),
        "command": Line(status.command),
        "state": Line(state, STATE_COLORS.get(status.state, "")),
        "time": Line(f"{used}; {ranks}"),
        "pace" if status.step is None else "step": Line("; ".join(progress)),
        "output": Line(output if status.line else ""),
    }
    return [
        Line(f"{label:{LABEL_WIDTH}}{' '.join(text.split())}", style)
        for label, (text, style) in facts.items()
        if text
    ]


def _table(status: Status, width: int, rows: int) -> list[Line]:
    if all(node.age is None and not node.is_stale for node in status.nodes):
        if status.state == "running":
            return [Line("There are no figures: it has just begun, or its probe is off.", DIM)]
        return [Line("This run kept no figures.", DIM)]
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

    def line(row: dict[str, str]) -> str:
        aligned = (
            row[name].ljust(room) if name in ("NODE", "RANKS") else row[name].rjust(room)
            for name, room in widths.items()
        )
        return "  ".join([*aligned, row[""]])

    styles = [RED if node.is_stale else YELLOW if node.notes else "" for node in shown]
    return [
        Line(line({name: name for name in cells[0]}), BOLD),
        *map(Line, map(line, cells), [*styles, DIM]),
        Line(_caption(status), DIM),
    ]


def _choose(nodes: tuple[Node, ...], rows: int) -> tuple[list[Node], list[Node]]:
    if len(nodes) <= rows:
        return list(nodes), []
    ordered = sorted(nodes, key=lambda node: (not node.notes, not node.is_stale))
    return ordered[: rows - 1], ordered[rows - 1 :]


def _middle_node(nodes: list[Node]) -> Node:
    times = [node.time for node in nodes if node.time]
    return Node(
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


def _of_the_rest(nodes: list[Node]) -> str:
    counts = {
        "odd": sum(bool(node.notes) for node in nodes),
        "silent": sum(node.is_stale for node in nodes),
    }
    parts = [f"{number:,} {word}" for word, number in counts.items() if number]
    has_figures = any(node.cores is not None for node in nodes)
    return ", ".join(["medians", *parts] if has_figures else parts)


def _cells(node: Node, status: Status) -> dict[str, str]:
    """The column without a name holds the notes."""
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
        "NODE": _shorten(node.host, LONGEST_HOST),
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
