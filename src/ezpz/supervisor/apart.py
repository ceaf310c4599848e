"""Notices ranks that never met: they form separate worlds, or have none and all write one file."""

import os
import re
from collections.abc import Callable

from ezpz.common.text import count
from ezpz.diagnosis.evidence import Evidence
from ezpz.protocol.messages import Grouped, Wrote

# Ranks may still meet. A program seldom saves a checkpoint before they have.
SURE_AFTER, PLAIN_FILE_SURE_AFTER = 5.0, 40.0
MOST_FILES = 200
_CHECKPOINT = re.compile(r"\.(pt|pth|ckpt|safetensors|model)\b")
# What Hydra, Lightning and others add to a path to keep it from clashing.
_STAMP = re.compile(r"\d{4}-?\d\d-?\d\d[-_/T]?\d\d[-:_]?\d\d[-:_]?\d\d|version_\d+|-v\d+(?=\.ckpt)")
# Healthy ranks may all write the same settings, and open the same log.
_HARMLESS = re.compile(r"(?i)\.(ya?ml|toml|log|out|err|py|so|pid)$|config|args|params|(^|[\W_])log")


class RanksApart:
    def __init__(self, evidence: Evidence, note: Callable[[str, str, str], None]) -> None:
        """`note` takes a topic, a line for `ezpz runs` or none to withdraw it, and a warning."""
        self._evidence, self._note = evidence, note
        self._firsts: dict[int, float] = {}  # since when each is rank 0 of a world
        self._has_world = False
        self._writers: dict[tuple[str, int], set[int]] = {}
        self._written_by_all: dict[str, float] = {}  # and when that is news

    def add(self, event: Grouped | Wrote, now: float) -> None:
        if isinstance(event, Grouped):
            self._has_world = self._has_world or event.as_rank > 0
            self._firsts.pop(event.rank, None)
            self._firsts |= {} if event.as_rank else {event.rank: now}
            return
        name, file = os.path.basename(event.path), (event.path, event.folder)
        if is_checkpoint := _CHECKPOINT.search(name):
            file = _STAMP.sub("", event.path), 0
        has_room = file in self._writers or len(self._writers) < MOST_FILES
        if has_room and not self._has_world and (is_checkpoint or not _HARMLESS.search(name)):
            self._writers.setdefault(file, set()).add(event.rank)
            if len(self._writers[file]) == self._evidence.world_size > 1:
                wait = SURE_AFTER if is_checkpoint else PLAIN_FILE_SURE_AFTER
                self._written_by_all.setdefault(event.path, now + wait)

    def review(self, now: float) -> None:
        firsts = [rank for rank, since in self._firsts.items() if now >= since + SURE_AFTER]
        files = [path for path, due in self._written_by_all.items() if now >= due]
        if firsts[1:]:
            self._note("apart", *self._of_worlds(len(self._firsts)))
        elif files and not self._has_world:
            self._note("apart", *self._of_file(min(files, key=self._written_by_all.__getitem__)))
        else:
            self._note("apart", "", "")

    def _of_worlds(self, worlds: int) -> tuple[str, str]:
        evidence = self._evidence
        if not evidence.worlds:
            fix = "let init_process_group() take the rank, size and address from the environment"
        elif max(evidence.counts) > 1:
            fix = "every rank starts a launcher of its own; start one on each node, with -ppn 1"
        else:
            fix = (
                "make torchrun, accelerate launch or deepspeed the launch's command; or in a "
                "script, leave out torchrun's --standalone, --nnodes and address"
            )
        fact = f"the ranks form {count(worlds, 'separate world')}"
        return fact, f"{fact}, so each trains alone\n  fix: {fix}"

    def _of_file(self, path: str) -> tuple[str, str]:
        shown = path.removeprefix(f"{self._evidence.directory}/")
        shown = _STAMP.sub("*", shown)
        fact = f"all {self._evidence.world_size} ranks write {shown}, and share no process group"
        fix = (
            "switch on the program's distributed training (for Lightning: strategy=ddp, devices "
            "and num_nodes), launch it with -n 1, or give each rank a file that names it"
        )
        return fact, f"{fact}, so each works alone\n  fix: {fix}"
