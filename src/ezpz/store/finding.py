"""Finding what runs leave behind: run folders, metrics folders and submissions."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import METRICS_INFO, METRICS_LOG, OUTPUTS, refuse_if_denied
from ezpz.errors import EzpzError
from ezpz.store import run_folder
from ezpz.store.jobs import Submitted, logs_in, open_submitted
from ezpz.store.metrics import SavedMetrics, open_metrics
from ezpz.store.reading import Run, open_run
from ezpz.store.state import was_seen_lately
from ezpz.store.submission import JOBS

# A project may hold a data set. The search outside `outputs` ends after this many seconds.
# Any folder is left after this many files.
SEARCH_TIMEOUT, MOST_FILES = 5.0, 5000
NOT_SEARCHED = ("__pycache__", "node_modules", "site-packages")
ENVIRONMENT_SIGNS = {"pyvenv.cfg", "conda-meta"}


class Found:
    """A damaged folder is skipped, and `warn` is told."""

    def __init__(self, warn: Callable[[str], object] = lambda _: None) -> None:
        self.launches: list[Run] = []
        self.metrics: list[SavedMetrics] = []
        self.submissions: list[Submitted] = []
        self._warn = warn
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

    def add_project(self) -> None:
        """Add the launches and submissions of this folder, wherever their files went."""
        self.add_submissions(Path(JOBS))
        for root in run_folder.run_roots():
            # Other projects share a root that is not below this folder.
            self.add_launches(Path(root), below=os.getcwd() if os.path.isabs(root) else "")

    def add_launches(self, root: Path, below: str = "") -> None:
        for folder in self._list(root)[0]:
            if self._is_new(folder):
                self._add_launch(folder, below)

    def add_submissions(self, folder: Path) -> None:
        names = sorted(name for name in self._list(folder)[1] if name.endswith(".json"))
        logs = logs_in(folder.parent.parent) if names else {}
        for name in names:
            with self._skipping():
                submitted = open_submitted(folder / name.removesuffix(".json"), logs)
                if submitted.submission.job:  # else the scheduler refused it
                    self.submissions.append(submitted)

    def add_metrics(self, folder: Path) -> None:
        with self._skipping():
            self.metrics.append(open_metrics(folder))

    def _add_launch(self, folder: Path, below: str = "") -> None:
        with self._skipping(), contextlib.suppress(OSError):
            refuse_if_denied(folder)
            if not os.path.exists(folder / run_folder.RUN) and _is_starting(folder):
                return
            run = open_run(folder)
            if not below or Path(run.about["directory"]).is_relative_to(below):
                self.launches.append(run)

    def _visit(self, folder: Path) -> list[Path]:
        """Add what the folder is, and return the folders in it that are to be searched."""
        if folder.match(JOBS):
            self.add_submissions(folder)
            return []
        if folder.match(run_folder.RUNS):
            self.add_launches(folder)
            return []
        folders, files = self._list(folder)
        # Other tools write a run.json or a run_info.json too.
        if files >= {run_folder.RUN, run_folder.REQUESTS}:
            self._add_launch(folder)
            return []
        if files >= {METRICS_INFO, METRICS_LOG}:
            self.add_metrics(folder)
        elif METRICS_INFO in files:  # its log is elsewhere
            with contextlib.suppress(EzpzError):
                self.metrics.append(open_metrics(folder))
        is_environment = ENVIRONMENT_SIGNS & {*files, *(each.name for each in folders)}
        return [] if is_environment else folders

    def _list(self, folder: Path) -> tuple[list[Path], set[str]]:
        """Its folders, and its files' names; nothing if it has been listed before."""
        folders, files = [], set[str]()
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
            self._warn(f"skipping a run: {error.cause}")


def _is_starting(folder: Path) -> bool:
    """A launch makes its folder a moment before it describes itself there."""
    names = set(os.listdir(folder))
    is_early = run_folder.REQUESTS in names and run_folder.VERDICT not in names
    return is_early and was_seen_lately(os.path.getmtime(folder))


def find_below(folders: Iterable[Path]) -> Found:
    """With no folders: below this one, and what was launched from it."""
    found = Found(messages.warn)
    for folder in folders or [Path()]:
        for place in (folder, folder / run_folder.RUNS):
            refuse_if_denied(place)
        if not folder.is_dir():
            raise EzpzError(f"{folder} is not a folder", "name a project's folder, or none")
        found.search(folder)
    if not folders:
        found.add_project()
    return found


def find_around(metrics_folders: Iterable[Path]) -> Found:
    """These metrics folders, with the launches and submissions that they may belong to."""
    found, outputs = Found(), set[Path]()
    for folder in metrics_folders:
        found.add_metrics(folder)
        outputs.update(parent for parent in folder.absolute().parents if parent.name == OUTPUTS)
    projects = {each.parent for each in outputs}
    projects |= {Path(each.info["directory"]) for each in found.metrics if "directory" in each.info}
    for project in sorted(projects):
        found.add_launches(project / run_folder.RUNS)
        found.add_submissions(project / JOBS)
    for root in {
        Path(each.info["launch"]).parent for each in found.metrics if "launch" in each.info
    }:
        found.add_launches(root)
    return found
