"""`ezpz_sync`: a project's packages and the project itself, on the site's torch.

locked.py and unlocked.py install. This module runs the steps in their order, checks what was
installed, and writes the record that project.sh reads and docs/projects.md describes.
"""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import hide_from_git
from ezpz.errors import EzpzError
from ezpz.installer import behaviour, marker, origin, packages
from ezpz.installer.conflicts import NAMESAKES
from ezpz.installer.interpreter import Python, inspect_venv
from ezpz.installer.lock import locked
from ezpz.installer.tools import ToolError, Tools
from ezpz.project import advice, gaps, pins, pythons
from ezpz.project.flags import parse_flags
from ezpz.project.folder import Project
from ezpz.project.installing import Installing, use_required_uv
from ezpz.project.locked import LockedProject
from ezpz.project.needs import Need
from ezpz.project.site_torch import choose_torch
from ezpz.project.unlocked import Unlocked

# These would lead uv to another project.
ELSEWHERE = ("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY")
# These steer a choice of versions, which a lock has already made.
STEERING = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "PIP_CONSTRAINT")


def sync(venv: Path, folder: str, found: str, *arguments: str) -> None:
    flags, command = parse_flags(arguments), shlex.join(["ezpz_sync", *arguments])
    if "\n" in folder:
        raise EzpzError(f"the project's path, {folder!r}, has a line break", "rename the folder")
    os.chdir(folder)  # uv reads the project's settings, and relative paths, from here
    with locked(venv), Tools(venv) as tools:
        project, last = Project(Path(folder), found, flags), marker.read(venv, marker.SYNC)
        before = inspect_venv(venv)
        if not project.files:
            return gaps.explain_no_files(tools, project, before, command)
        other = _other_project(venv, project, last)
        copies = tools.scratch(venv)  # made first, since the inputs may change during the install
        for number, file in enumerate(project.inputs, 1):
            shutil.copy2(file, copies / str(number))
        had = packages.versions(before)
        # Read the lock first, so that a wrong flag or a broken lock changes nothing.
        lock = _prepare(tools, project, before, command)
        tools.enter_context(_marked_unfinished(venv, had))
        tools.callback(_hide_egg_info, project.folder)
        site = choose_torch(tools, before, flags)
        task = Installing(tools, project, site)
        try:
            with origin.listed(before.site):
                held = _install(task, lock, command)
        except ToolError as error:
            raise EzpzError(advice.cause_of(error), advice.fix_for(error, task, command)) from None
        names = {need.name for need in held}
        if lock and not other:
            _remove_unwanted(tools, set(last.get("packages", "").split()) - names)
        after = inspect_venv(venv)
        if site and site.env.inherits_torch:
            packages.uncover_torch(tools, after, "ezpz_sync --torch=project allows it")
        packages.report_changes(had, after, most=8)
        pins.check(after, project.files, held)
        if site:
            site.check_misfits(after, set() if flags.torch or flags.loose else names, command)
        if task.builds.against not in ("", after.torch_version):
            messages.warn(
                f"torch changed from {task.builds.against} to {after.torch_version} after a build; "
                "install again any package that was compiled against it"
            )
        if marker.read(venv).get("owner") == "ezpz":
            behaviour.send_uv_run_here(venv)
        for copy in copies.iterdir():
            copy.replace((venv / marker.SYNC).with_name(copy.name))
        (venv / marker.SYNC).with_name("differs").unlink(missing_ok=True)
        marker.write(
            venv,
            marker.SYNC,
            folder=folder,
            files=project.files,
            found=found,
            packages=" ".join(sorted(names)) if lock else "",
            command=command,
            torch="site" if site else "project",
            pins=pins.as_text(held),
            input=list(map(str, project.inputs)),
        )
        gaps.report_imports(project, after, command)
        gaps.report_failures(tools, project, after, task.failures, command)


def _hide_egg_info(folder: Path) -> None:
    """Keep what setuptools leaves beside the code out of `git status`."""
    for found in (*folder.glob("*.egg-info"), *folder.glob("*/*.egg-info")):
        with contextlib.suppress(OSError):
            hide_from_git(found)


def _prepare(tools: Tools, project: Project, env: Python, command: str) -> LockedProject | None:
    """Check all that can be checked without a change, get uv, and read uv.lock if there is one."""
    flags = project.flags
    if flags.requirements and project.uv_lock:
        raise EzpzError("-r cannot add to a uv.lock", "ezpz_sync, and then ezpz_install -r FILE")
    if flags.loose and not project.can_loosen:
        raise EzpzError(
            "--loose does not work with a uv.lock or with [tool.uv.sources]",
            "leave it out, and change the versions in pyproject.toml",
        )
    if not project.is_dynamic and not project.uv_lock:
        project.check_choices()
    pythons.check(project, command)
    _ignore_settings(tools, project)
    tools.need_uv(env)
    use_required_uv(tools, env, project)
    return LockedProject(tools, project, project.uv_lock) if project.uv_lock else None


def _install(task: Installing, lock: LockedProject | None, command: str) -> list[Need]:
    """Install the project, and return what the venv must now hold."""
    project = task.project
    if project.is_dynamic and not project.is_package:
        messages.warn("left out the dependencies that only a build of the project would name")
    elif project.is_dynamic:
        project.add_built(task.install_itself())
        project.check_choices()
        pythons.check(project, command)
    wanted = lock.wanted if lock else project.stated
    if task.site:
        task.site.settle(wanted, project.files, command, project.flags.torch or project.flags.loose)
    for name in sorted(NAMESAKES.keys() & {need.name for need in wanted}):
        messages.summary("install", f"not {NAMESAKES[name]}, whose import name this ezpz provides")
    return lock.install(task) if lock else Unlocked(task).install()


def _ignore_settings(tools: Tools, project: Project) -> None:
    for name in ELSEWHERE + (STEERING if project.lock_name else ()):
        os.environ.pop(name, None)
    if project.lock_name:
        tools.settings.pop("constraint", None)


def _other_project(venv: Path, project: Project, last: dict[str, str]) -> bool:
    """Did the last sync install another project? Fails if the venv lies in that one's folder."""
    other, here = Path(last.get("folder", project.folder)).resolve(), project.folder.resolve()
    if other == here or not os.path.isdir(other):
        return False
    if venv.resolve().is_relative_to(other) and not venv.resolve().is_relative_to(here):
        raise EzpzError(
            f"the active venv, {venv}, holds the project in {other}, and syncing {here} into it "
            "would change what that one's jobs run",
            "run `deactivate` or open a new shell, and then ezpz_sync makes a venv for this one; "
            "to add packages to the active venv, use ezpz_install",
        )
    return True


@contextlib.contextmanager
def _marked_unfinished(venv: Path, had: dict[str, str]) -> Iterator[None]:
    """Keep the set-up from calling the venv in step, if this sync changes it and then fails."""
    mark = (venv / marker.SYNC).with_name("unfinished")
    was_marked = mark.exists()
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    try:
        yield
    except EzpzError:
        if not was_marked and packages.versions(inspect_venv(venv)) == had:
            mark.unlink()
        raise
    mark.unlink()


def _remove_unwanted(tools: Tools, names: set[str]) -> None:
    """Remove what an earlier lock brought, unless a package that stays needs it."""
    if names := names - {"torch", origin.NAME}:
        env = inspect_venv(tools.venv)
        staying = pins.with_dependencies(env, env.own.keys() - names)
        if names := env.own.keys() - staying:
            tools.uninstall(env, *sorted(names))
