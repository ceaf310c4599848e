"""Finding what runs leave behind: run folders, metrics folders and submissions."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import METRICS_INFO, METRICS_LOG, OUTPUTS, refuse_if_denied
from ezpz.errors import EzpzError
from ezpz.store import run_folder
from ezpz.store.launch import Launch, changed_at, was_seen_lately
from ezpz.store.metrics import SavedMetrics, open_metrics
from ezpz.store.submission import JOBS, SubmissionFiles

# A project may hold a data set. The search outside `outputs` ends after this many seconds.
# Any folder is left after this many files.
SEARCH_TIMEOUT, MOST_FILES = 5.0, 5000
NOT_SEARCHED = ("__pycache__", "node_modules", "site-packages")
ENVIRONMENT_SIGNS = {"pyvenv.cfg", "conda-meta"}
MOST_WARNINGS = 5


class Found:
    """It leaves out launches last seen before `since`, and submissions that were made before."""

    def __init__(self, since: float = 0) -> None:
        self.launches: list[Launch] = []
        self.metrics: list[SavedMetrics] = []
        self.submissions: list[SubmissionFiles] = []
        self.skipped: list[EzpzError] = []  # for each record that is damaged or forbidden
        self._since = since
        self._seen: set[tuple[int, int]] = set()

    def search(self, top: Path) -> None:
        """Add all that is below a folder. Hidden folders and Python environments are left out."""
        outputs, others = deque([top / OUTPUTS]), deque([top])
        spent = 0.0
        while outputs or others:
            if outputs:
                outputs.extend(self._visit(outputs.popleft()))
                continue
            if spent > SEARCH_TIMEOUT:
                messages.warn(
                    f"there are too many folders below {top}, so {len(others):,} were not "
                    "searched; to list the runs in one, name it: ezpz runs FOLDER"
                )
                return
            began = time.monotonic()
            for folder in self._visit(others.popleft()):
                (outputs if folder.name == OUTPUTS else others).append(folder)
            spent += time.monotonic() - began

    def add_here(self, below: str = "") -> None:
        """Add this folder's submissions and launches; see `each_launch`."""
        self.submissions += self.each_submission()
        self.launches += self.each_launch(below)

    def each_launch(self, below: str = "", roots: Iterable[str | Path] = ()) -> Iterator[Launch]:
        """Yield what was launched from this folder, or below the one given, the latest first.

        A root inside this folder moves with it. Other projects share any other root.
        """
        here, folders = Path.cwd(), dict[Path, bool]()
        for root in map(Path, roots or run_folder.run_roots()):
            is_shared = root.is_absolute() or os.pardir in root.parts
            folders |= dict.fromkeys(self._list(root)[0], is_shared)
        times = {
            folder: changed_at(folder / run_folder.RUN) or changed_at(folder) for folder in folders
        }
        for folder in sorted(
            times, key=lambda each: (times[each], folder_order(each)), reverse=True
        ):
            if (launch := self._open_launch(folder)) is None:
                continue
            origin = Path(launch.info.directory)
            if not folders[folder] or origin == here or (below and origin.is_relative_to(below)):
                yield launch

    def each_submission(self, folder: Path = Path(JOBS)) -> Iterator[SubmissionFiles]:
        """Yield those that the scheduler accepted, the latest first."""
        names = (name for name in self._list(folder)[1] if name.endswith(".json"))
        times = {folder / name: changed_at(folder / name) for name in names}
        for path in sorted(times, key=lambda each: (times[each], each), reverse=True):
            with self._skipping():
                if times[path] >= self._since:
                    submitted = SubmissionFiles(str(path).removesuffix(".json"))
                    if submitted.record.job:
                        yield submitted

    def add_metrics(self, folder: Path) -> None:
        with self._skipping():
            self.metrics.append(open_metrics(folder))

    def warn_of_skipped(self) -> None:
        for error in self.skipped[:MOST_WARNINGS]:
            messages.warn_once(f"skipping a run: {error.cause}")
        if more := len(self.skipped[MOST_WARNINGS:]):
            messages.warn_once(f"skipping {more:,} more that cannot be read")

    def _open_launch(self, folder: Path) -> Launch | None:
        if self._since and changed_at(folder / run_folder.REQUESTS) < self._since:
            return None
        with self._skipping(), contextlib.suppress(OSError):
            try:
                return Launch(folder) if self._is_new(folder) else None
            except EzpzError:
                if not _is_starting(folder):
                    raise
        return None

    def _visit(self, folder: Path) -> list[Path]:
        """Add what the folder is, and return the folders in it that are to be searched."""
        if folder.match(JOBS):
            self.submissions += self.each_submission(folder)
            return []
        if folder.match(run_folder.RUNS):
            self.launches += self.each_launch(os.sep, [folder])
            return []
        folders, files = self._list(folder)
        # Other tools write a run.json or a run_info.json too.
        if files >= {run_folder.RUN, run_folder.REQUESTS}:
            with self._skipping():
                self.launches.append(Launch(folder))
            return []
        if files >= {METRICS_INFO, METRICS_LOG}:
            self.add_metrics(folder)
        elif METRICS_INFO in files:  # its log is elsewhere
            with contextlib.suppress(EzpzError):
                self.metrics.append(open_metrics(folder))
        is_environment = ENVIRONMENT_SIGNS & {*files, *(each.name for each in folders)}
        return [] if is_environment else folders

    def _list(self, folder: Path) -> tuple[list[Path], set[str]]:
        """Return its folders, and its files' names; nothing if it has been listed before."""
        folders, files = [], set[str]()
        if folder.match(JOBS) or folder.match(run_folder.RUNS):
            with self._skipping():
                refuse_if_denied(folder)
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries if self._is_new(folder) else ():
                if entry.name.startswith(".") or entry.name in NOT_SEARCHED:
                    continue
                # `outputs` is often a link to a scratch file system; other links may lead anywhere.
                is_followed = entry.name == OUTPUTS or entry.path.endswith(run_folder.RUNS)
                if entry.is_dir(follow_symlinks=is_followed):
                    folders.append(folder / entry.name)
                else:
                    files.add(entry.name)
                if len(files) > MOST_FILES and not folder.match(JOBS):
                    break
        return sorted(folders), files

    def _is_new(self, folder: Path) -> bool:
        with contextlib.suppress(OSError):
            about = os.stat(folder)
            if (about.st_dev, about.st_ino) not in self._seen:
                self._seen.add((about.st_dev, about.st_ino))
                return True
        return False

    @contextlib.contextmanager
    def _skipping(self) -> Iterator[None]:
        try:
            yield
        except EzpzError as error:
            if all(error.cause != each.cause for each in self.skipped[-MOST_WARNINGS:]):
                self.skipped.append(error)


def folder_order(folder: Path) -> tuple[int, str]:
    """Order the run folders of one second, which end in -2, -3, ... -10."""
    return len(folder.name), folder.name


def _is_starting(folder: Path) -> bool:
    """Tell whether a launch has made this folder, and is about to describe itself there."""
    has_record = any(changed_at(folder / name) for name in (run_folder.RUN, run_folder.VERDICT))
    return not has_record and was_seen_lately(changed_at(folder / run_folder.REQUESTS))


def find_below(folders: Iterable[Path]) -> Found:
    """Search these folders. With none, search this one, and add what was launched from it."""
    found = Found()
    for folder in folders or [Path()]:
        refuse_if_denied(folder)
        if not folder.is_dir():
            raise EzpzError(f"{folder} is not a folder", "name a project's folder, or none")
        found.search(folder)
    if not folders:
        found.add_here(below=os.getcwd())
    return found


def find_around(metrics_folders: Iterable[Path]) -> Found:
    """Find these metrics folders, with the launches and submissions that they may belong to."""
    found, outputs = Found(), set[Path]()
    for folder in metrics_folders:
        found.add_metrics(folder)
        outputs.update(parent for parent in folder.absolute().parents if parent.name == OUTPUTS)
    projects = {each.parent for each in outputs}
    projects |= {Path(each.info.directory) for each in found.metrics if each.info.directory}
    roots = {Path(each.info.launch).parent for each in found.metrics if each.info.launch}
    for project in sorted(projects):
        found.submissions += found.each_submission(project / JOBS)
    if roots := roots | {project / run_folder.RUNS for project in projects}:
        found.launches += found.each_launch(os.sep, sorted(roots))
    return found
