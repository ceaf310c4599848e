"""Whether a launch has been started before, and whether it begins again from its first step."""

import contextlib
import json
import os
import re
import zlib
from typing import TYPE_CHECKING

from ezpz.common.files import read_text, write_atomically
from ezpz.diagnosis.verdict import Verdict
from ezpz.errors import EzpzError
from ezpz.plan.plan import Plan
from ezpz.probe.ezpz_probe.trial import WRITTEN
from ezpz.store import records
from ezpz.store.readings import Point, position
from ezpz.store.starts import Reach, StartRecord, record_path
from ezpz.supervisor.recorder import FolderWriter

if TYPE_CHECKING:
    from ezpz.metrics.series import MetricSeries

# Two starts of the same length differ by this share of their steps, as nodes differ in speed.
SLACK = 0.1
_NO_CHECKPOINT = r"\.(?:log|out|err|csv|tsv|jsonl|ya?ml)$|tfevents"


def name_of_work(plan: Plan) -> str:
    """Return a name that is the same in each job of a run."""
    work = plan.trial.trial if plan.trial else [plan.asked.command, plan.asked.env]
    return f"{zlib.crc32(json.dumps(work).encode()):08x}"


class Starts:
    """`review` is for the thread that reads metrics."""

    def __init__(self, plan: Plan, folder: FolderWriter) -> None:
        self._plan, stem = plan, plan.links.until_done
        self._path = stem and record_path(stem, name_of_work(plan))
        self._earlier: Reach | None = None
        self._record = StartRecord(plan.job.id)
        self.began_again: bool | None = None
        self.is_later = plan.env.get("SLURM_RESTART_COUNT", "0") != "0"
        with contextlib.suppress(EzpzError):
            if self._path and (before := records.read(self._path, StartRecord)):
                self.is_later = True
                self._earlier = before.reach
                self._record = self._record._replace(folders=before.folders)
        folders = (*self._record.folders, folder.path)
        self._save(self._record._replace(reach=self._earlier, folders=folders), force=True)

    def lacks_checkpoint(self, verdict: Verdict) -> bool:
        """Tell whether a trial could not resume because it never saved. If so, it is to begin anew.

        A missing file alone may be a slip in --resume-with, and a new start would lose its work.
        """
        is_resumed = self.is_later and self._plan.trial and self._plan.asked.resume_with
        if not is_resumed or not verdict.cause.startswith(FileNotFoundError.__name__):
            return False
        folders = self._record.folders
        files = "".join(read_text(os.path.join(each, WRITTEN)) for each in folders).split("\0")
        is_unsaved = all(re.search(_NO_CHECKPOINT, os.path.basename(file)) for file in files[:-1])
        if not is_unsaved or not all(map(os.path.isdir, folders)):
            return False
        self.is_later, self._earlier = False, None
        return True

    def on_retry(self) -> None:
        self.is_later, self.began_again, self._earlier = True, None, self._record.reach

    def on_success(self) -> None:
        """A script may rightly repeat in each job a launch that runs to its end."""
        self._save(StartRecord(self._plan.job.id))

    def review(self, named: "dict[str, tuple[str, MetricSeries]]", counted: "MetricSeries") -> str:
        """Note how far this start has come. Return a line if it has begun again."""
        from ezpz.metrics.names import LOSS

        # A table may be written anew with the rows of earlier starts, so the output comes first.
        losses = [name for name, (_, each) in named.items() if LOSS.fullmatch(name) and each.second]
        losses.sort(key=lambda name: (bool(named[name][0]), -named[name][1].count, len(name)))
        earlier = self._earlier
        name = earlier.metric if earlier else "".join(losses[:1])
        source, series = named.get(name, ("", None)) if name else ("", counted)
        if not series or not series.second:
            return ""
        first, second, last = map(_place, (series.first, series.second, series.last))
        now = Reach(name, first, second, last, series.first[3], series.last[3])
        if not earlier:
            self._save(self._record._replace(reach=now))
            return ""
        if self.began_again is None:
            self.began_again = _begins_again(now, earlier, is_table=bool(source))
        is_repeat = self.began_again and last <= _with_slack(earlier.last, earlier)
        further = (
            earlier._replace(last=last, last_value=now.last_value)
            if last > earlier.last
            else earlier
        )
        is_repeat = is_repeat and not self._plan.trial  # the sweep's others may be getting on
        self._save(self._record._replace(reach=further, is_repeat=is_repeat))
        return f"began again from {position(series.first)}" if self.began_again else ""

    def advice(self, line: str) -> str:
        assert self._earlier
        epoch, step = self._earlier.last
        reached = position((0, epoch or None, int(step) if step or not epoch else None, 0))
        fix = "if the program needs arguments to resume, give them with --resume-with ARGS"
        if self._plan.asked.resume_with:
            fix = "check that --resume-with makes it load its checkpoint"
        return (
            f"the program {line}, though it had reached {reached}, and may overwrite its checkpoint"
            f"\n  fix: {fix}; it must also save one before its time is up"
        )

    def _save(self, record: StartRecord, force: bool = False) -> None:
        if self._path and (force or record != self._record):
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
                write_atomically(self._path, records.as_json(record))
        self._record = record


def _place(point: Point) -> list[float]:
    return [point[1] or 0, point[2] or 0]


def _with_slack(place: list[float], earlier: Reach) -> list[float]:
    """Move it on by a share of the earlier progress."""
    epochs, steps = (last - first for first, last in zip(earlier.first, earlier.last, strict=True))
    return [place[0] + SLACK * epochs, place[1] + SLACK * max(steps, 0)]


def _begins_again(now: Reach, earlier: Reach, is_table: bool) -> bool:
    # A program that resumes may still report step 0 first, so its second step must be early too.
    is_early = now.first <= earlier.first and now.second <= _with_slack(earlier.second, earlier)
    # One that loads its weights may count from 0 again, and its loss shows that.
    change = earlier.last_value - earlier.first_value
    has_changed = abs(change) > SLACK * abs(earlier.first_value)
    goes_on = has_changed and (now.first_value - earlier.first_value) / change > 1 / 2
    has_history = is_table and now.first_value == earlier.first_value and now.last >= earlier.last
    return is_early and not goes_on and not has_history
