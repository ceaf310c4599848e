"""Values as text."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TextIO

from ezpz.extras import require


def format_pair(k: str, v: Any, precision: int = 6) -> str:
    """Return `k=v`, with fixed decimals for a float. A container gives a line for each leaf."""
    if isinstance(v, float):
        return f"{k}={v:.{precision}f}"
    if isinstance(v, int):
        return f"{k}={v}"
    if isinstance(v, Mapping):
        return "\n".join(format_pair(f"{k}.{key}", each, precision) for key, each in v.items())
    if isinstance(v, set | frozenset):
        v = sorted(v, key=repr)
    if isinstance(v, list | tuple):
        return "\n".join(format_pair(f"{k}[{i}]", each, precision) for i, each in enumerate(v))
    if getattr(v, "ndim", None) == 0:  # a numpy scalar, or a tensor of no dimension
        v = v.item()
    return format_pair(k, v, precision) if isinstance(v, float) else f"{k}={v}"


def summarize_dict(
    d: Mapping[str, Any], precision: int = 6, keys_to_skip: Iterable[str] | None = None
) -> str:
    """Return `format_pair` of each item, joined by spaces."""
    skipped = {keys_to_skip} if isinstance(keys_to_skip, str) else set(keys_to_skip or ())
    return " ".join(format_pair(k, v, precision) for k, v in d.items() if k not in skipped)


def get_timestamp(fstr: str | None = None) -> str:
    """Return the local time, by default like 2026-12-25-101500."""
    return datetime.now().strftime("%Y-%m-%d-%H%M%S" if fstr is None else fstr)


class DummyTqdmFile:
    """A file whose text appears above tqdm's progress bars instead of breaking them."""

    def __init__(self, file: TextIO) -> None:
        self.file = file

    def write(self, text: str) -> None:
        if text.strip():
            require("tqdm", "tqdm").tqdm.write(text, file=self.file)

    def flush(self) -> None:
        if hasattr(self.file, "flush"):
            self.file.flush()
