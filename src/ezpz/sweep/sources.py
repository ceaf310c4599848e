"""The code that a trial runs, so that no result of older code passes for done."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from ezpz.as_submitted.ezpz_snapshot.files import Submitted, stamp
from ezpz.plan import code_files
from ezpz.plan.code_snapshot import current_snapshot
from ezpz.plan.mentions import Mentions
from ezpz.store.run_folder import SOURCES
from ezpz.sweep.trials import Trial


class Sources:
    def __init__(self, trials: list[Trial]) -> None:
        self._trials = trials
        self._mentions: Mentions | None = None
        self._digests: dict[str, tuple[str, str]] = {}

    def of(self, trial: Trial) -> dict[str, str]:
        """Return a digest of each file that the trial may read as code or configuration."""
        if not self._mentions:
            found = code_files.list_code(each.words() for each in self._trials)
            snapshot = current_snapshot()  # it may have files that are gone from the project
            gone = Submitted(snapshot.folder).files if snapshot else {}
            self._mentions = Mentions({*found.files, *gone})
        files = sorted(map(os.path.relpath, self._mentions.reached_by(trial.words())))
        return {file: self._digest(file) for file in files}

    def changed_since(self, folder: str, results: Iterable[str]) -> list[str]:
        """List the changed files of those that this run recorded. Trials wrote the `results`."""
        with contextlib.suppress(OSError, ValueError, KeyError):  # 0.1.0 recorded none
            files = json.loads(Path(folder, SOURCES).read_bytes())["files"]
            changed = [file for file, was in files.items() if self._digest(file) != was]
            return [file for file in changed if os.path.realpath(file) not in results]
        return []

    def _digest(self, file: str) -> str:
        with contextlib.suppress(OSError), open(file, "rb") as source:
            now = stamp(os.fstat(source.fileno()))
            if self._digests.get(file, ("",))[0] != now:
                self._digests[file] = now, hashlib.sha256(source.read()).hexdigest()[:16]
            return self._digests[file][1]
        return ""
