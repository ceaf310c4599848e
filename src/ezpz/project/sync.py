"""`ezpz_sync`: a project's packages and the project itself, on the site's torch.

uv resolves, or reads the lock. This module takes out of its answer what the site provides, checks
what was installed, and writes the record that project.sh reads and docs/projects.md describes.
"""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.installer import behaviour, marker, origin, packages
from ezpz.installer.conflicts import NAMESAKES
from ezpz.installer.interpreter import Python, inspect_venv
from ezpz.installer.lock import locked
from ezpz.installer.tools import ToolError, Tools
from ezpz.project import pins
from ezpz.project.flags import parse_flags
from ezpz.project.folder import Project
from ezpz.project.locked import LockedProject
from ezpz.project.needs import Need, allows_this_python, parse
from ezpz.project.site_torch import COMPANIONS, SiteTorch, choose_torch

# These would lead uv to another project.
ELSEWHERE = ("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY")
# These steer a choice of versions, which a lock has already made.
STEERING = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "PIP_CONSTRAINT")


def sync(venv: Path, folder: str, files: str, *arguments: str) -> None:
    flags, command = parse_flags(arguments), shlex.join(["ezpz_sync", *arguments])
    if "\n" in folder:
        raise EzpzError(f"the project's path, {folder!r}, has a line break", "rename the folder")
    os.chdir(folder)  # uv reads the project's settings, and relative paths, from here
    with locked(venv), Tools(venv) as tools:
        project, last = Project(Path(folder), files, flags), marker.read(venv, marker.SYNC)
        other = _other_project(venv, project, last)
        copies = tools.scratch(venv)  # made first, since the inputs may change during the install
        for number, file in enumerate(project.inputs, 1):
            shutil.copy2(file, copies / str(number))
        _ignore_settings(tools, project)
        before = inspect_venv(venv)
        had = packages.versions(before)
        _check_python(project, before)
        tools.need_uv(before)
        # Read the lock first, so that a wrong flag or a broken lock changes nothing.
        lock = project.uv_lock and LockedProject(tools, project, project.uv_lock)
        wanted = lock.export() if lock else project.stated
        if lock:
            lock.check()
        tools.enter_context(_marked_unfinished(venv, had))
        if site := choose_torch(tools, before, flags):
            site.report(wanted, files, command, bool(flags.torch))
        for name in sorted(NAMESAKES.keys() & {need.name for need in wanted}):
            messages.summary(
                "install", f"not {NAMESAKES[name]}, whose import name this ezpz provides"
            )
        task = Sync(tools, project, site)
        with origin.listed(before.site):
            held = task.install_locked(lock, wanted) if lock else task.install_unlocked()
        names = {need.name for need in held}
        if lock and not other:
            _remove_unwanted(tools, set(last.get("packages", "").split()) - names)
        after = inspect_venv(venv)
        if site and site.env.inherits_torch:
            packages.uncover_torch(tools, after, "ezpz_sync --torch=project allows it")
        packages.report_changes(had, after, most=8)
        pins.check(after, files, held)
        if site:
            site.check_misfits(after, set() if flags.torch else names, command)
        if marker.read(venv).get("owner") == "ezpz":
            behaviour.send_uv_run_here(venv)
        for copy in copies.iterdir():
            copy.replace((venv / marker.SYNC).with_name(copy.name))
        (venv / marker.SYNC).with_name("differs").unlink(missing_ok=True)
        marker.write(
            venv,
            marker.SYNC,
            folder=folder,
            files=files,
            packages=" ".join(sorted(names)) if lock else "",
            command=command,
            torch="site" if site else "project",
            pins=pins.as_text(held),
            input=list(map(str, project.inputs)),
        )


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


def _check_python(project: Project, env: Python) -> None:
    versions = (project.uv_lock or project.pyproject).python
    if not allows_this_python(versions):
        raise EzpzError(
            f"the project needs Python {versions}, and the venv's is {env.version}",
            "load such a Python and make a new venv on it (ezpz_setup_env NEW_FOLDER), or widen "
            f"requires-python in pyproject.toml{' and run uv lock' if project.uv_lock else ''}",
        )


def _remove_unwanted(tools: Tools, names: set[str]) -> None:
    """Remove what an earlier lock brought, unless a package that stays needs it."""
    if names := names - {"torch", origin.NAME}:
        env = inspect_venv(tools.venv)
        staying = pins.with_dependencies(env, env.own.keys() - names)
        if names := env.own.keys() - staying:
            tools.uninstall(env, *sorted(names))


@dataclass
class Sync:
    tools: Tools
    project: Project
    site: SiteTorch | None  # None where the project's own torch is installed

    def install_locked(self, lock: LockedProject, wanted: list[Need]) -> list[Need]:
        """Install the packages of uv.lock, and return what the venv must now hold."""
        site = self.site
        refit = site.companions(wanted) if site and site.unmet(wanted, "torch") else set()
        pruned = [need.name for need in wanted if need.name in NAMESAKES]
        pruned += ["torch"] if site else []
        wanted = self._ours(lock.export(*pruned) if pruned else wanted, refit)
        lock.add_places(wanted)
        # pip wants hashes for all or none. What has to be built comes last, as it may import torch.
        if hashed := [need for need in wanted if "--hash" in need.text]:
            self._install_exactly(hashed, self._isolation())
        self._refit(refit)
        if others := [need for need in wanted if "--hash" not in need.text]:
            self._install_exactly(others, self._prepare_build())
        self._put_back([need for need in hashed if need.is_exact])
        return [need for need in wanted if need.name] + parse(refit)

    def install_unlocked(self) -> list[Need]:
        """Install a project that has no uv.lock, and return what the venv must now hold."""
        project, site, wanted = self.project, self.site, self.project.stated
        arguments = self._unlocked_inputs()
        if any(need.text.startswith("--extra-index-url") for need in wanted):
            self.tools.settings.setdefault("extra-index-url", "")  # so uv looks where pip would
        left_out, refit = set(NAMESAKES), set()
        if site:
            left_out |= {need.name for need in wanted if site.provides(need.name)} - {"torch"}
            left_out |= site.kept
            # While torch is in the resolution, uv picks the releases that suit the site's.
            has_source = "torch" in project.pyproject.sources
            if site.unmet(wanted, "torch") or project.flags.torch or has_source:
                refit = site.companions(wanted)
                left_out |= {"torch", *refit}
            elif "torch" in site.env.own:
                arguments.append(f"torch=={site.env.torch_version}")
        excludes = self.tools.file("excludes.txt", sorted(left_out))
        held = self._ours(project.required, left_out)
        lock = self._ours(project.other_lock, left_out)
        # An override replaces a requirement, and never a constraint.
        arguments += self.tools.constraints([str(need) for need in held + lock if need.is_exact])
        self._install([*arguments, f"--excludes={excludes}", *self._prepare_build()])
        if "torch" in left_out:  # then a companion that a dependency brought is for any torch
            refit |= COMPANIONS & inspect_venv(self.tools.venv).own.keys()
        self._refit(refit)
        if lock:  # uv has not looked at what the base's packages need
            env = inspect_venv(self.tools.venv)
            roots = [*env.own, *(need.name for need in held)]
            needed = pins.with_dependencies(env, roots, less=["torch"])
            lock = [need for need in lock if need.name in needed & env.visible.keys()]
        self._put_back(self._ours(lock, refit))
        return self._ours(held + lock, refit)

    def _unlocked_inputs(self) -> list[str]:
        """Return the arguments that give uv the project's files, with the extras and groups."""
        pyproject, words = self.project.pyproject, list(self.project.selection)
        if words and not pyproject.has_project:
            raise EzpzError(f"{words[0]} needs a pyproject.toml with [project]", "leave it out")
        words += ["--group=dev"] if "dev" in pyproject.groups and self.project.flags.dev else []
        words += ["-r", "pyproject.toml"] if pyproject.has_project else []
        words += ["-r", "requirements.txt"] if self.project.requirements else []
        words += ["-e", "."] if pyproject.is_package else []
        if not words:
            raise EzpzError(
                "pyproject.toml has no [project] table, and describes no package to build",
                "list the dependencies under [project], or in a requirements.txt",
            )
        return words

    def _ours(self, wanted: list[Need], left_out: set[str]) -> list[Need]:
        """Return the requirements whose version is for this sync to choose."""
        found = [need for need in wanted if need.name not in left_out]
        return [need for need in found if not (self.site and self.site.provides(need.name))]

    def _install_exactly(self, wanted: list[Need], flags: list[str]) -> None:
        """Install these and no others, whatever the project's overrides say.

        uv would put an override such as `a>=1` in the place of `a==1.2`. Several overrides of one
        package must all hold, so the pins are given as overrides too.
        """
        file = self.tools.file("requirements.txt", [need.text for need in wanted])
        env = inspect_venv(self.tools.venv)
        for name in {need.name for need in wanted if need.is_exact} & env.own.keys():
            if env.own[name].read_text(pins.ORIGIN):  # a fork may have the release's version
                flags = [*flags, f"--reinstall-package={name}"]
        self._install(["--no-deps", "-r", file, f"--overrides={file}", *flags], env)

    def _put_back(self, wanted: list[Need]) -> None:
        """Install again those of the locked versions that another package has displaced."""
        unmet = pins.unmet(inspect_venv(self.tools.venv), wanted) if wanted else {}
        if again := [need for need in wanted if need.name in unmet]:
            self._install_exactly(again, self._isolation())

    def _refit(self, companions: set[str]) -> None:
        """Install the releases of these companions that go with the site's torch."""
        if names := sorted(companions):
            env = inspect_venv(self.tools.venv)
            what = f"{' and '.join(names)} for the site's torch {env.torch_version}"
            messages.summary("install", what)
            self.tools.install(env, what, packages.user_arguments(self.tools, env, names))

    def _isolation(self) -> list[str]:
        return ["--no-build-isolation"] if self.project.flags.no_build_isolation else []

    def _prepare_build(self) -> list[str]:
        """Return the flags for the project's build; if it needs torch, install its tools first.

        An isolated build would fetch a second torch, and compile against that.
        """
        needs = self.project.pyproject.build_needs
        if not self.site or not any(need.name == "torch" for need in needs):
            return self._isolation()
        if others := self._ours(needs, set()):
            self._install([need.text for need in others])
        return ["--no-build-isolation"]

    def _install(self, arguments: list[str], env: Python | None = None) -> None:
        # A torch of the project's own needs its own libraries, so the base is not shown to uv.
        env = env or inspect_venv(self.tools.venv)
        alone = self.site is None and "torch" in env.in_base
        try:
            self.tools.install(env, self.project.files, arguments, use_base=not alone)
        except ToolError as error:
            raise EzpzError(error.cause, self._fix(error.output) or error.fix) from None

    def _fix(self, output: str) -> str:
        """Return advice for the failures that uv's or setuptools' output is known to show."""
        if "Multiple top-level packages" in output:
            return (
                "setuptools takes venvs/ or outputs/ for a package: name yours in pyproject.toml, "
                'as [tool.setuptools.packages.find] include = ["NAME*"]'
            )
        if self.project.lock_name and re.search(r"require\s+(\S+)==\S+\s+and\s+\1[<>=!~]", output):
            return (
                f"bring {self.project.lock_name} up to date, or take out the override or "
                "constraint that contradicts it; look in your own uv.toml too"
            )
        if self.site and re.search(r"No solution.*\btorch[<>=~]", output, re.DOTALL):
            return (
                f"ask for releases that suit the site's torch {self.site.env.torch_version}; or "
                "add --torch=site to install these beside it anyway, or --torch=project for another"
            )
        return ""
