"""Slurm's notation for a count on each node, which ezpz uses under every scheduler."""

from ezpz.errors import EzpzError

MAX_HOSTS = 1_000_000


def expand_counts(text: str) -> list[int]:
    """Turn `2(x3),1` into [2, 2, 2, 1]."""
    counts: list[int] = []
    for item in filter(None, text.split(",")):
        count, _, repeat = item.removesuffix(")").partition("(x")
        repeat = repeat or "1"
        if not (_is_number(count) and _is_number(repeat)) or len(counts) + int(repeat) > MAX_HOSTS:
            raise EzpzError(f"cannot read the counts {text!r}", "write them like 2(x3),1")
        counts += [int(count)] * int(repeat)
    return counts


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19
