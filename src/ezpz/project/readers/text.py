"""Reading a file as text or as TOML. A file that is not there is empty."""

import codecs
import sys
from pathlib import Path
from typing import Any, TypeVar

from ezpz.errors import EzpzError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Kind = TypeVar("Kind")


def read_text(file: Path) -> str:
    data = file.read_bytes() if file.is_file() else b""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>`
    return data.decode("utf-16" if utf16 else "utf-8-sig", "replace").replace("\r\n", "\n")


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise EzpzError(f"{file} is not valid TOML: {error}", "correct that line") from None


def lookup(table: object, path: str, kind: type[Kind]) -> Kind:
    """Return the value at a dotted path; empty if none is of that kind, which uv will report."""
    for key in path.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, kind) else kind()


def strings(table: object, path: str) -> list[str]:
    return [entry for entry in lookup(table, path, list) if isinstance(entry, str)]
