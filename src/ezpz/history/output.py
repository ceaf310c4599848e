"""Everything that rank 0 keeps for one History: its table, its folder and its sinks."""

import contextlib
import json
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ezpz.history import sinks
from ezpz.history.folder import INFO, REPORT, claim, file_name
from ezpz.history.merge import Row
from ezpz.history.table import Table
from ezpz.history.warn import warn
from ezpz.utils import get_timestamp

FILES = (sinks.LOG, sinks.CSV, sinks.TENSORBOARD, INFO)


class Output:
    def __init__(self, outdir: Path | None, name: str | None, log: Path | None, overwrite: bool):
        self.table = Table()
        script = Path(sys.argv[0])
        self.name = name or (script.stem if script.suffix == ".py" else "run")
        self._outputs = Path("outputs").absolute()
        self.info: dict[str, Any] = {
            "version": 1,
            "run": uuid.uuid4().hex[:8],
            "started": get_timestamp(),
        }
        self.log = sinks.Jsonl(self.info["run"], log, overwrite)
        self.sinks: dict[str, sinks.Sink] = {"the log": self.log}
        self._label = "run"
        self._outdir = outdir
        self._log_path = log
        self._folder: Path | None = None
        self._claimed: dict[Path, Path] = {}
        self._unplaced: list[Row] = []
        self._failed: set[str] = set()
        self.failures = 0

    @contextlib.contextmanager
    def guard(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures += 1
            # A full disk fails everything that is written, and is one piece of news.
            kind = f"errno {error.errno}" if isinstance(error, OSError) else what
            if kind not in self._failed:
                self._failed.add(kind)
                warn(f"could not write {what}; the run goes on: {type(error).__name__}: {error}")

    def write(self, rows: Sequence[Row], final: bool) -> None:
        self.table.write(rows)
        if not self._folder:
            rows = self._unplaced = [*self._unplaced[-sinks.MAX_UNWRITTEN :], *rows]
            if rows:
                with self.guard("its folder"):
                    self._folder = self.claim(self._outdir)
                    self._unplaced = []
                    self.write_info(self._folder)
        if self._folder:
            self._to_sinks(self._folder, rows, final)

    def _to_sinks(self, folder: Path, rows: Sequence[Row], final: bool) -> None:
        for what, sink in self.sinks.items():
            with self.guard(what):
                sink.write(folder, rows, final)

    def write_info(self, folder: Path) -> None:
        text = json.dumps({"name": self.name, **self.info}, indent=2)
        (folder / INFO).write_text(text + "\n")

    def aim(self, outdir: Path | None, name: str | None, label: str | None) -> None:
        """What `finalize` asks for: if nothing has been written yet, it goes straight there."""
        self.name, self._label = name or self.name, label or self._label
        if not self._folder:
            self._outdir = self._outdir or outdir

    def place(self, outdir: Path | None) -> Path:
        """The folder for `finalize`. The run's files are moved there, or copied if their
        present place was the user's choice."""
        target, source = self.claim(outdir or self._outdir), self._folder
        if not source:  # nothing has been recorded, or its own folder cannot be made
            self._folder, self._outdir, rows = target, outdir or self._outdir, self._unplaced
            self._unplaced = []
            self._to_sinks(target, rows, final=True)
        elif source != target:
            for path in filter(Path.exists, (source / name for name in FILES)):
                if not self._outdir:
                    shutil.move(path, target / path.name)
                elif path.is_dir():
                    shutil.copytree(path, target / path.name, dirs_exist_ok=True)
                else:
                    shutil.copyfile(path, target / path.name)
            if not self._outdir:
                self._folder, self._outdir = target, outdir
                self._claimed = {key: own for key, own in self._claimed.items() if own != source}
                with contextlib.suppress(OSError):
                    source.rmdir()
                    source.parent.rmdir()
        return target

    def claim(self, outdir: Path | None) -> Path:
        wanted = outdir or self._outputs / file_name(self.name) / self.info["started"]
        if wanted not in self._claimed:
            taken_by = tuple(
                name
                for name in (*FILES[:2], REPORT, "plots/mplot", "plots/tplot")
                if wanted / name != self._log_path
            )
            self._claimed[wanted] = claim(wanted, self._label, taken_by, sibling=not outdir)
        return self._claimed[wanted]
