"""Which trials of a file are done: they ended well, on today's code, and their files are whole."""

import contextlib
import hashlib
import json
import os
from collections import Counter
from pathlib import Path

from ezpz.common import messages
from ezpz.common.text import count, listing
from ezpz.errors import EzpzError
from ezpz.plan.options import Options
from ezpz.probe.ezpz_probe.trial import WRITTEN
from ezpz.store.finding import Found
from ezpz.store.launch import revoke
from ezpz.store.state import verdict_state
from ezpz.sweep.sources import Sources
from ezpz.sweep.trial_process import Result
from ezpz.sweep.trials import Trial

CHOICES = "add --if-changed rerun to run those trials again, or --if-changed keep to keep them"


class Ledger:
    def __init__(self, path: str, trials: list[Trial], options: Options) -> None:
        self.sources = Sources(trials)
        self.results: dict[int, Result] = {}  # by line
        self._trials = list(zip(trials, _trial_ids(path, trials, options), strict=True))
        self._writers: dict[str, set[int]] = {}  # the lines that have written each file
        earlier = _succeeded()
        for trial, key in self._trials:
            if key in earlier:
                self.results[trial.line] = Result("done", earlier[key])
                self._note_files(trial.line)

    def left_to_run(self, if_changed: str) -> list[tuple[Trial, str]]:
        """Return the trials that are not done, each with its id."""
        outdated = {} if if_changed == "keep" else self._outdated()
        if outdated and not if_changed:
            files = listing(sorted({file for files in outdated.values() for file in files}))
            raise EzpzError(
                f"{files} changed after {count(len(outdated), 'trial')} had run", CHOICES
            )
        for line in outdated:
            del self.results[line]
        for lines in self._writers.values():
            lines.difference_update(outdated)
        return [(trial, key) for trial, key in self._trials if trial.line not in self.results]

    def add(self, line: int, result: Result) -> Result:
        """Record a result, and return it as it counts. Another trial's may change too."""
        self.results[line] = result
        for file in self._note_files(line):
            if len(lines := self._writers[file]) > 1 and os.path.isfile(file):
                name = os.path.relpath(file)
                messages.warn_once(f"trials overwrite each other's {name}; give each its own path")
                for each in (each for each in lines if self.results[each].state == "done"):
                    cause = f"line {min(lines - {each})} also wrote {name}"
                    revoke(self.results[each].folder, cause)
                    self.results[each] = self.results[each]._replace(state="failed", cause=cause)
        return self.results[line]

    def conclude(self, if_changed: str) -> dict[int, Result]:
        """Return the results, after a look at whether the code has changed while the sweep ran."""
        for line, files in ({} if if_changed == "keep" else self._outdated()).items():
            cause = f"{listing(files)} changed after it started"
            self.results[line] = self.results[line]._replace(state="outdated", cause=cause)
        return self.results

    def _outdated(self) -> dict[int, list[str]]:
        done = {line: each.folder for line, each in self.results.items() if each.state == "done"}
        changed = {line: self.sources.changed_since(done[line], self._writers) for line in done}
        return {line: files for line, files in changed.items() if files}

    def _note_files(self, line: int) -> list[str]:
        files = []
        if folder := self.results[line].folder:
            with contextlib.suppress(OSError):
                files = os.fsdecode(Path(folder, WRITTEN).read_bytes()).split("\0")[:-1]
        for file in files:
            self._writers.setdefault(file, set()).add(line)
        return files


def _trial_ids(path: str, trials: list[Trial], options: Options) -> list[str]:
    """Name each trial, without its line's number, so that lines may be added, moved and removed."""
    sizes = [options.ranks, options.ranks_per_node, options.nodes]
    image = [options.container] if options.container else []
    seen, ids = Counter[str](), []
    for trial in trials:
        env = sorted((options.env | trial.env).items())
        text = json.dumps([os.path.basename(path), trial.command, env, sizes, *image])
        seen[text] += 1  # a line that is repeated runs as often
        ids.append(hashlib.sha256(f"{text}{seen[text]}".encode()).hexdigest()[:16])
    return ids


def _succeeded() -> dict[str, str]:
    """Return the latest run folder of each trial that was launched from here, and is done."""
    found: dict[str, str] = {}
    for launch in Found().each_launch():
        trial, verdict = launch.info.sweep, launch.verdict
        if trial and verdict and verdict.final and verdict_state(verdict, True).name == "done":
            found.setdefault(trial.trial, str(launch.folder))
    return found
