"""Numbers and lists, worded for messages."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence

_CONTROLS = (*range(9), *range(11, 32), *range(127, 160), *range(0x202A, 0x202F))
_STEERING = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}


def plural(number: int, noun: str) -> str:
    return noun if number == 1 else f"{noun}s"


def count(number: int, noun: str) -> str:
    """Return `1 node`, or `1,024 nodes`."""
    return f"{number:,} {plural(number, noun)}"


def listing(names: Sequence[str], most: int = 5) -> str:
    """Return `a, b`, or after `most` names `a, b and 3 more`."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def name_ranks(ranks: Iterable[int], most_ranges: int = 20) -> str:
    """Return `rank 3`, `ranks 0-2, 5`, or past `most_ranges` `ranks 0-2, 5 and 9 more`."""
    ordered = sorted(ranks)
    # Within a range of consecutive ranks, a rank minus its position is constant.
    groups = itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ranges = [[rank for _, rank in group] for _, group in itertools.islice(groups, most_ranges)]
    text = ", ".join(f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in ranges)
    if left_out := len(ordered) - sum(map(len, ranges)):
        text += f" and {left_out:,} more"
    return f"{plural(len(ordered), 'rank')} {text}"


def name_ranks_on(ranks: Iterable[int], hosts: Sequence[str]) -> str:
    """Return `rank 3 on node002`, or `ranks 0-2, 5 on node001 and node003`: one short line."""
    where = " and ".join(hosts) if len(hosts) < 3 else f"{len(hosts):,} hosts from {hosts[0]}"
    return f"{name_ranks(ranks, most_ranges=6)} on {where}"


def duration(seconds: float) -> str:
    """Format a measured time: `41 s`, `12 min` or `3 h 05 min`."""
    minutes = int(seconds // 60)
    if minutes < 2:
        return f"{int(seconds)} s"
    return f"{minutes // 60:,} h {minutes % 60:02} min" if minutes >= 60 else f"{minutes} min"


def rough_duration(seconds: float) -> str:
    """Format an estimate: `40 s`, `12 min`, `3 h` or `5 days`."""
    for unit, length, most in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if seconds < most * length:
            return f"{max(seconds, 0) / length:.0f} {unit}"
    return f"{seconds / 86400:,.0f} days"


def after_start(seconds: float) -> str:
    """Format the time of an event, in seconds for the first ten minutes."""
    minutes = int(seconds // 60)
    span = f"{seconds:.0f} s" if minutes < 10 else f"{minutes // 60} h {minutes % 60} min"
    return f"{span.removeprefix('0 h ')} after the start"


def size(mib: float) -> str:
    """Format an amount of memory: `240 MiB`, `3.9 GiB` or `64 GiB`."""
    number, unit = (mib, "MiB") if round(mib) < 1024 else (mib / 1024, "GiB")
    return f"{number:,.{1 if number < 10 else 0}f}".removesuffix(".0") + f" {unit}"


def show_size(size: int) -> str:
    """Format the bytes of files: `3 kB`, `240 MB` or `3.9 GB`."""
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{math.ceil(size / 1e3)} kB"


def printable(text: str) -> str:
    """Return the text on one line, with control characters escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_escapes(text: str) -> str:
    """Spell out the characters that steer a terminal, and keep the line ends."""
    return text.translate(_STEERING)


def shortened(text: str, length: int) -> str:
    """Cut the middle out of a long text, since paths and messages differ at both ends."""
    if len(text) <= length:
        return text
    tail = (length - 3) // 3
    return f"{text[: length - 3 - tail]}...{text[len(text) - tail :]}"


def columns(rows: Sequence[Sequence[str]], to_the_right: Collection[int] = ()) -> list[str]:
    """Return a line for each row, with its cells lined up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if at in to_the_right else str.ljust for at in range(len(widths))]
    padded = (zip(pads, row, widths, strict=True) for row in rows)
    return ["  ".join(pad(cell, width) for pad, cell, width in row).rstrip() for row in padded]
