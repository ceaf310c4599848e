"""A project: what its files ask for together, with the flags of one sync."""

import argparse
from pathlib import Path

from ezpz.project.readers import other_locks, requirements_txt
from ezpz.project.readers.pyproject import Pyproject
from ezpz.project.readers.uv_lock import UvLock


class Project:
    def __init__(self, folder: Path, files: str, flags: argparse.Namespace) -> None:
        """`files` is as the shell found them: "uv.lock", or "pyproject.toml and poetry.lock"."""
        self.folder, self.files, self.flags = folder, files, flags
        names = files.split(" and ")
        self.uv_lock = UvLock(folder) if "uv.lock" in names else None
        self.lock_name = next((n for n in names if n in ("uv.lock", *other_locks.NAMES)), "")
        other_lock = self.lock_name in other_locks.NAMES
        self.other_lock = other_locks.read(folder / self.lock_name) if other_lock else []
        has_pyproject = bool(self.uv_lock) or "pyproject.toml" in names
        self.pyproject = pyproject = Pyproject(folder, has_pyproject)
        self.requirements = [folder / name for name in names if name == "requirements.txt"]
        with_constraints = requirements_txt.with_included(self.requirements, constraints=True)
        # The files whose change calls for another sync.
        self.inputs = [folder / self.lock_name] if self.lock_name else []
        self.inputs += [folder / "pyproject.toml"] if has_pyproject else []
        self.inputs += with_constraints

        extras = list(pyproject.extras) if flags.all_extras else flags.extra
        groups = flags.group + (["dev"] if "dev" in pyproject.groups and flags.dev else [])
        # The same choice as uv's flags.
        self.selection = ["--all-extras"] if flags.all_extras else []
        self.selection += [f"--extra={name}" for name in flags.extra]
        self.selection += [f"--group={name}" for name in flags.group]
        # All that the files say of packages, constraints and pip's flags included.
        self.stated = pyproject.stated(extras, groups) + pyproject.limits + self.other_lock
        self.stated += [need for file in with_constraints for need in requirements_txt.read(file)]
        # What must be installed.
        self.required = pyproject.required(extras, groups)
        for file in requirements_txt.with_included(self.requirements, constraints=False):
            self.required += [need for need in requirements_txt.read(file) if need.name]
