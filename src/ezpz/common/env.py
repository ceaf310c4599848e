"""Reading settings from environment variables."""

import os
from collections.abc import Mapping
from typing import TextIO

_OFF = ("", "0", "false", "no", "off")


def is_switched_on(*names: str, environ: Mapping[str, str] | None = None) -> bool:
    """Tell whether any of these variables is set to other than 0, false, no or off."""
    environ = os.environ if environ is None else environ  # `datasets` replaces that object
    return any(environ.get(name, "").strip().lower() not in _OFF for name in names)


def wants_color(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and (stream.isatty() or is_switched_on("EZPZ_COLOR"))
