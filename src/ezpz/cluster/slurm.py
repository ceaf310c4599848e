"""Slurm's compact notations, which a rank must read without asking the scheduler."""

from collections.abc import Iterator

from ezpz.errors import EzpzError

MAX_HOSTS = 1_000_000


def expand_counts(text: str) -> list[int]:
    """`2(x3),1` is [2, 2, 2, 1]."""
    counts: list[int] = []
    for item in filter(None, text.split(",")):
        count, _, repeat = item.removesuffix(")").partition("(x")
        repeat = repeat or "1"
        if not (_is_number(count) and _is_number(repeat)) or len(counts) + int(repeat) > MAX_HOSTS:
            raise EzpzError(f"cannot read the counts {text!r}", "write them like 2(x3),1")
        counts += [int(count)] * int(repeat)
    return counts


def first_host(nodelist: str) -> str:
    """`gpu[008-010],elm` starts with gpu008. Only the shell library expands a whole list."""
    host = "".join(_first_name_parts(nodelist))
    if not host or "]" in host:
        raise EzpzError(f"cannot read the node list {nodelist!r}", "set MASTER_ADDR")
    return host


def _first_name_parts(text: str) -> Iterator[str]:
    while True:
        literal, bracket, text = text.partition("[")
        yield literal.partition(",")[0]
        if "," in literal or not bracket:
            return
        ranges, closed, text = text.partition("]")
        lowest = ranges.partition(",")[0].partition("-")[0]
        yield lowest if closed and _is_number(lowest) else "]"


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19
