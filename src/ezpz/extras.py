"""Importing the packages of ezpz's extras, which may not be installed."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the package behind `extra`."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ModuleNotFoundError(
            f"this needs {package}, from ezpz's '{extra}' extra\n"
            f"  fix: ezpz_install {package}    (or: python -m pip install {package})",
            name=package,
        ) from None
