"""What the installer says, in the form of log.sh, and never with a password."""

import os
import re
import sys
from pathlib import Path


class Failure(Exception):
    """Its arguments are the cause and the fix."""


def no_space(folder: Path) -> Failure:
    return Failure(
        f"no space or quota is left in {folder}",
        "free some (`uv cache clean`, `pip cache purge`), or put the venv on another file system: "
        "ezpz_setup_env /path/to/venv",
    )


def _say(text: str) -> None:
    text = re.sub(r"(://)[^/\s]+@", r"\1***@", text)
    print(
        "ezpz:", re.sub(r"(://[^\s?]+\?)[^\s`'\")]+", r"\1***", text), file=sys.stderr, flush=True
    )


def error(cause: str, fix: str) -> None:
    _say(f"{cause}\n  fix: {fix}")


def warn(text: str) -> None:
    _say(f"warning: {text}")


def info(topic: str, text: str) -> None:
    level = os.environ.get("EZPZ_LOG_LEVEL") or os.environ.get("LOG_LEVEL", "")
    if not level.lower().startswith(("wa", "er", "cr", "fa")):
        _say(f"{topic:8} {text}")
