"""Notes the files that the program writes: tables that may hold metrics, and what it overwrites."""

from __future__ import annotations

import os
import sys
from os import stat
from os.path import abspath, realpath

from . import audit
from .errors import guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .channel import Channel

    Wrap = Callable[[Any], Any]

MOST_FILES, MOST_TOLD, MOST_TABLES, MOST_ALIKE = 1000, 40, 200, 10
_MAY_HOLD_METRICS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".txt", ".log")
# One of these that is read and then written is being added to.
_MAY_BE_ADDED_TO = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".yaml", ".md")
# Programs may well share these: downloads, compiled kernels and the books of a tracker.
_SHARED_FOLDERS = ("data", "dataset", "datasets", "wandb", "mlruns")


class Files:
    def __init__(self) -> None:
        self.on_overwrite: list[Callable[[str], None]] = []
        self._here, self._run_folder = os.getcwd(), os.environ.get("EZPZ_RUN_DIR", "")
        self._is_first = os.environ.get("RANK") == "0"
        self._tables: dict[str, str] = {}
        self._overwritten: set[str] = set()
        self._read: set[str] = set()
        self._untold: list[tuple[str, dict[str, object]]] = []
        kinds = ("CACHE", "TMP", "TEMP", "_HOME")
        named = [text for name, text in os.environ.items() if any(kind in name for kind in kinds)]
        folders = [f"{text.rstrip('/')}/" for text in (*named, "/tmp", "/dev") if text[:1] == "/"]
        self._scratch = tuple(each for each in folders if not f"{self._here}/".startswith(each))
        self._unwrapped: list[tuple[str, str, Wrap]] = []
        audit.listen("open", self._on_open)
        audit.listen("os.rename", lambda _, path, *rest: self._on_write(path, overwrites=True))

    def watch_savers(self) -> None:
        """Also note what torch and safetensors save. They open their files outside Python."""
        self.wrap_once_loaded("torch.serialization", "_open_zipfile_writer", self._noting)
        for module in ("safetensors", "safetensors.torch"):
            self.wrap_once_loaded(module, "serialize_file", self._noting)

    def wrap_once_loaded(self, module: str, name: str, wrap: Wrap) -> None:
        self._unwrapped.append((module, name, wrap))
        self._wrap_what_is_loaded()

    def tell(self, channel: Channel) -> None:
        """Send the news. The hook cannot, as it may run in a signal's handler."""
        while self._untold:
            note, fields = self._untold.pop(0)
            channel.send(note, **fields)

    def note_overwritten(self, given: Any) -> None:
        path = abspath(os.fsdecode(given))
        is_known = path in self._overwritten or path in self._read
        if is_known or len(self._overwritten) >= MOST_FILES or self._is_shared(path):
            return
        self._overwritten.add(path)
        for listener in self.on_overwrite:
            listener(realpath(path))
        if len(self._overwritten) <= MOST_TOLD:
            self._untold.append(("overwrote", _place(path)))

    def _on_open(self, path: Any, _mode: object, flags: int) -> None:
        if isinstance(path, int):
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._on_write(path, overwrites=bool(flags & os.O_TRUNC))
        elif os.fsdecode(path).endswith(_MAY_BE_ADDED_TO) and len(self._read) < MOST_FILES:
            self._read.update([abspath(os.fsdecode(path))] if os.path.exists(path) else [])
        self._wrap_what_is_loaded()  # each import opens a file, and so does Hydra before it runs

    def _on_write(self, given: Any, overwrites: bool) -> None:
        path = abspath(os.fsdecode(given))
        is_events = "tfevents" in os.path.basename(path)
        if (is_events or path.endswith(_MAY_HOLD_METRICS)) and path not in self._tables:
            # Many files of one kind in a folder are data, and must not crowd out the metrics.
            kind = os.path.dirname(path) + os.path.splitext(path)[1]
            if (
                len(self._tables) < MOST_TABLES
                and [*self._tables.values()].count(kind) < MOST_ALIKE
            ):
                self._tables[path] = kind
                guarded(self._note_table, path, overwrites, is_events)
        if overwrites and not is_events:
            self.note_overwritten(path)

    def _note_table(self, path: str, overwrites: bool, has_own_name: bool) -> None:
        if "ezpz.history.api" in sys.modules:  # which has the metrics at first hand
            return
        if "cache" in path.rpartition(f"{self._here}/")[2] or "/wandb/" in path:
            return
        before = None if overwrites else guarded(stat, path)
        place = _place(path)
        self._untold.append(("table", {**place, "start": before.st_size if before else 0}))
        if self._is_first and self._run_folder and not has_own_name:
            claim(self._run_folder, str(place["path"]))

    def _wrap_what_is_loaded(self) -> None:
        for entry in list(self._unwrapped):
            module, name, wrap = entry
            if name in (names := getattr(sys.modules.get(module), "__dict__", {})):
                self._unwrapped.remove(entry)
                names[name] = wrap(names[name])

    def _is_shared(self, path: str) -> bool:
        parts = [part for part in os.path.relpath(path, self._here).split("/") if part != ".."]
        return (
            path.startswith(self._scratch)
            or path.endswith(".lock")
            or any(part[0] == "." or part in _SHARED_FOLDERS or "cache" in part for part in parts)
        )

    def _noting(self, open_writer: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **named: Any) -> Any:
            for path in (each for each in args if isinstance(each, (str, os.PathLike))):
                guarded(self.note_overwritten, path)
            return open_writer(*args, **named)

        return noted


def claim(run_folder: str, path: str) -> None:
    """Record that this launch is about to write a table; or with no `path`, that it has ended."""
    file = claims_file(run_folder)
    if not os.path.exists(file):
        os.makedirs(os.path.dirname(file), exist_ok=True)
        with open(os.path.join(os.path.dirname(file), ".gitignore"), "a") as ignored:
            ignored.write("*\n")
    append(file, f"{os.path.basename(run_folder)}/{path}")


def claims_file(run_folder: str) -> str:
    """Return the list of which launch writes which table, so that none reads another's rows."""
    root = os.path.dirname(run_folder)
    # Scripts take all that is in outputs/runs for a run.
    return f"{os.path.dirname(root) if root.endswith('/outputs/runs') else root}/.ezpz/tables"


def append(file: str, entry: str) -> None:
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        os.write(descriptor, os.fsencode(entry) + b"\0")
    finally:
        os.close(descriptor)


def _place(path: str) -> dict[str, object]:
    """Name the file. Its folder's inode tells it from one with that path on another node's disk."""
    path = realpath(path)
    return {"path": path, "folder": stat(os.path.dirname(path)).st_ino}
