"""Records as JSON files: each has a `format`, and is checked against its type as it is read."""

import contextlib
import enum
import functools
import json
import os
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ezpz.common.files import read_whole, refuse_if_denied
from ezpz.errors import EzpzError

FORMAT = 1
T = TypeVar("T")
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_fields = functools.cache(typing.get_type_hints)


def as_json(record: tuple[Any, ...] | Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **_plain(record)}, indent=2) + "\n"


def _plain(value: Any) -> Any:
    """Turn records into objects. An optional field that is None is left out."""
    if hasattr(value, "_fields"):
        optional = {name for name, default in value._field_defaults.items() if default is None}
        value = {k: v for k, v in value._asdict().items() if v is not None or k not in optional}
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def load(
    path: str | os.PathLike[str],
    make: Callable[[dict[str, Any]], T],
    most_mb: int = 64,
    version: str = "format",
) -> T | None:
    """Return what `make` makes of the file's content, or None if there is no such file."""
    try:
        content = json.loads(read_whole(path, most_mb))
        if content[version] > FORMAT:
            raise EzpzError(f"{path} is from a newer ezpz", "upgrade ezpz to read it")
        return make(content)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, *MALFORMED) as error:
        refuse_if_denied(path)
        raise EzpzError(f"{path} is damaged: {error!r:.200}", "see the job's own output") from None


def read(path: str | os.PathLike[str], kind: type[T], version: str = "format") -> T | None:
    return load(path, lambda content: typed(kind, content), version=version)


def typed(kind: Any, value: Any) -> Any:
    """Convert what JSON holds to an annotation's type. Fields that it does not know are dropped."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        for each in args[1:]:
            with contextlib.suppress(TypeError):
                return typed(each, value)
        return typed(args[0], value)
    if hasattr(kind, "_fields") and isinstance(value, dict):
        return kind(**{k: typed(each, value[k]) for k, each in _fields(kind).items() if k in value})
    if origin in (list, tuple) and isinstance(value, list):
        return origin(typed(args[0], each) for each in value)
    if origin is dict and isinstance(value, dict):
        return {name: typed(args[1], each) for name, each in value.items()}
    if isinstance(kind, enum.EnumMeta) or (kind is float and isinstance(value, int)):
        return kind(value)
    if origin or not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} is not {getattr(kind, '__name__', kind)}")
    return value
