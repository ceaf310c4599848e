"""A History's metrics folder, and the writing of rows into it. No earlier run is overwritten."""

import contextlib
import itertools
import json
import re
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ezpz.common.files import METRICS_INFO, OUTPUTS, hide_from_git
from ezpz.history.rows import Row
from ezpz.history.storage import sinks
from ezpz.history.storage.table import Table
from ezpz.history.warn import warn
from ezpz.utils import get_timestamp

REPORT = "report.md"
# These grow during the run, and so must move if `finalize` names another folder.
GROWING_FILES = (sinks.LOG, METRICS_INFO, *(backend.file for backend in sinks.BACKENDS.values()))
# A folder that holds any of these belongs to another run, or to the user.
SIGNS_OF_USE = (sinks.LOG, sinks.CSV, REPORT, "plots/mplot", "plots/tplot")


class MetricsFolder:
    """What rank 0 keeps for one History: its table in memory, its folder and its sinks."""

    def __init__(self, outdir: Path | None, name: str | None, log: Path | None, overwrite: bool):
        self.table = Table()
        script = Path(sys.argv[0])
        self.name = name or (script.stem if script.suffix == ".py" else "run")
        self._outputs = Path(OUTPUTS).absolute()
        self.info: dict[str, Any] = {
            "version": 1,
            "run": uuid.uuid4().hex[:8],
            "started": get_timestamp(),
        }
        log_sink = sinks.KeepUnwritten(sinks.Jsonl(self.info["run"], log, overwrite))
        self.sinks: dict[str, sinks.Sink] = {"the log": log_sink}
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
        """Turn an error in writing `what` into one warning, so that the training goes on."""
        try:
            yield
        except Exception as error:
            self.failures += 1
            # A full disk makes every write fail, and deserves only one warning.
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
        (folder / METRICS_INFO).write_text(text + "\n")

    def redirect(self, outdir: Path | None, name: str | None, label: str | None) -> None:
        """Take `finalize`'s names. If nothing has been written yet, it goes to `outdir`."""
        self.name, self._label = name or self.name, label or self._label
        if not self._folder:
            self._outdir = self._outdir or outdir

    def final_folder(self, outdir: Path | None) -> Path:
        """Claim `finalize`'s folder. Move the files there, or copy them from a chosen place."""
        target, source = self.claim(outdir or self._outdir), self._folder
        if not source:  # nothing has been recorded, or its own folder cannot be made
            self._folder, self._outdir, rows = target, outdir or self._outdir, self._unplaced
            self._unplaced = []
            self._to_sinks(target, rows, final=True)
        elif source != target:
            for path in filter(Path.exists, (source / name for name in GROWING_FILES)):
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
                    (source / ".gitignore").unlink(missing_ok=True)
                    source.rmdir()
                    source.parent.rmdir()
        return target

    def claim(self, outdir: Path | None) -> Path:
        """Return the folder that this run uses for `outdir`; None means the default place."""
        wanted = outdir or self._outputs / file_name(self.name) / self.info["started"]
        if wanted not in self._claimed:
            taken_by = tuple(name for name in SIGNS_OF_USE if wanted / name != self._log_path)
            self._claimed[wanted] = _claim_free(wanted, self._label, taken_by, sibling=not outdir)
            if not outdir:
                hide_from_git(self._claimed[wanted])
        return self._claimed[wanted]


def file_name(text: str) -> str:
    """Turn any text into a file name, with no slash, and no dot or dash in front."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._-")[:60] or "_"


def _claim_free(wanted: Path, label: str, taken_by: tuple[str, ...], sibling: bool) -> Path:
    """Claim `wanted`, or if it is in use a numbered folder in it (or with `sibling`, beside it)."""
    for number in itertools.count(1):
        if number == 1:
            folder = wanted
        elif sibling:
            folder = wanted.with_name(f"{wanted.name}-{number}")
        else:
            folder = wanted / f"{file_name(label)}-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        if not any((folder / name).exists() for name in taken_by):
            with contextlib.suppress(FileExistsError), open(folder / METRICS_INFO, "x"):
                return folder
    raise AssertionError
