"""Data sets and loaders for many ranks. Each module is imported on first use."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["distributed", "hf", "llama", "text", "vision"]

if TYPE_CHECKING:
    from ezpz.data import distributed, hf, llama, text, vision
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
