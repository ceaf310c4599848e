"""From what users pass to `update` to plain values, and what a metric's name tells."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

from ezpz.history.warn import warn
from ezpz.utils.inspection import is_split

MAX_ARRAY = 256
MAX_TEXT = 10_000
MAX_NAME = 500

_READY = (float, bool, type(None))
# Only these prefixes count: `time/step` and `loss/epoch` are measurements, not counters.
_PHASE = r"(?:(?:global|train|eval|val|test)[a-z]*[/_])*"
_STEP = re.compile(_PHASE + "(?:step|iter|iteration)", re.I)
_EPOCH = re.compile(_PHASE + "epoch", re.I)
_BATCH = re.compile(_PHASE + "batch_idx", re.I)
_TIMING = re.compile(
    r"(?:^|[\W_])(?:dt[a-z]?|times?|timeit|duration|latency|elapsed|(?<!per_)(?<!/)seconds)"
    r"(?:$|[\W_])|(?<!_per)_(?:m?s|secs?)$",
    re.I,
)


def is_step(name: str) -> bool:
    return bool(_STEP.fullmatch(name))


def is_epoch(name: str) -> bool:
    return bool(_EPOCH.fullmatch(name))


def is_counter(name: str) -> bool:
    """Tell whether it is a step or an epoch, which is not plotted or used to match updates."""
    return is_step(name) or is_epoch(name) or bool(_BATCH.fullmatch(name))


def is_timing(name: str) -> bool:
    return bool(_TIMING.search(name))


def plain_metrics(metrics: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return a snapshot that holds only numbers, text, None and lists. Dicts become `key.sub`."""
    plain = {}
    for key, value in metrics.items():
        name = f"{prefix}{key}"[:MAX_NAME]
        if type(value) in _READY:
            plain[name] = value
        elif type(value) is not int and isinstance(value, Mapping):
            plain.update(plain_metrics(value, f"{name}."))
        elif type(value) is not int and is_split(value):
            warn(f"{name!r} is left out: it is a rank's part of a DTensor; pass its .full_tensor()")
        else:
            try:
                plain[name] = _plain(value)
            except OverflowError:
                warn(
                    f"{name!r} is left out: it is too large (arrays hold up to {MAX_ARRAY} values)"
                )
    return plain


def _plain(value: Any) -> Any:
    if type(value) is int:
        float(value)  # raises OverflowError now, rather than in the background
        return value
    if type(value) in _READY:
        return value
    if hasattr(value, "tolist"):
        return _from_array(value)
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value[: MAX_ARRAY + 1]]
        if len(flatten({"": items})) > MAX_ARRAY:
            raise OverflowError
        return items
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return int(value) if isinstance(value, int) else float(value)  # type: ignore[arg-type]
    return str(value)[:MAX_TEXT]


def _from_array(array: Any) -> Any:
    """Convert a tensor or a NumPy value. One element is a number, whatever the shape."""
    if hasattr(array, "to_local"):
        array = array.to_local()  # a DTensor; its full value would need a collective
    size = array.numel() if hasattr(array, "numel") else getattr(array, "size", 0)
    if size > MAX_ARRAY:
        raise OverflowError
    value = array.item() if size == 1 else array.tolist()
    return _plain(float(value) if hasattr(value, "tolist") else value)  # item() keeps a long double


def flatten(metrics: dict[str, Any]) -> dict[str, Any]:
    """Give each element of a list its own name, `key[0]`."""
    if list not in map(type, metrics.values()):
        return metrics
    flat = {}
    for name, value in metrics.items():
        if isinstance(value, list):
            flat.update(flatten({f"{name}[{index}]": item for index, item in enumerate(value)}))
        else:
            flat[name] = value
    return flat


def numbers_in(metrics: dict[str, Any]) -> dict[str, float]:
    items = flatten(metrics).items()
    return {name: value for name, value in items if isinstance(value, (float, int))}
