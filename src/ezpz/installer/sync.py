"""`ezpz_sync`: a project's packages and the project itself, on the site's torch.

uv resolves, or reads the lock. This module takes out of its answer what the site provides, and
checks what was installed.
"""

import argparse
import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.installer import (
    behaviour,
    locked_project,
    marker,
    origin,
    other_locks,
    packages,
    pins,
    requirements,
    site_torch,
    sync_flags,
)
from ezpz.installer.conflicts import NAMESAKES
from ezpz.installer.interpreter import Python, inspect_venv, normalise
from ezpz.installer.lock import locked
from ezpz.installer.project import (
    RECORD,
    UNFINISHED,
    Project,
    copy_inputs,
    read_record,
    write_record,
)
from ezpz.installer.requirements import Requirement
from ezpz.installer.site_torch import COMPANIONS, GPU_LIBRARY, SiteTorch
from ezpz.installer.tools import ToolError, Tools

# These would lead uv to another project.
ELSEWHERE = ("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY")
# These steer a choice of versions, which a lock has already made.
STEERING = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "PIP_CONSTRAINT")


def sync(venv: Path, folder: str, files: str, *arguments: str) -> None:
    options, project = sync_flags.parse(list(arguments)), Project(Path(folder), files)
    if "\n" in folder:
        raise EzpzError(f"the project's path, {folder!r}, has a line break", "rename the folder")
    os.chdir(folder)  # uv reads the project's settings, and relative paths, from here
    with locked(venv), Tools(venv, [marker.read(venv).get("base", str(venv))]) as tools:
        for name in ELSEWHERE + (STEERING if project.lock_name else ()):
            os.environ.pop(name, None)
        if project.lock_name:
            tools.settings.pop("constraint", None)
        recorded, last = marker.read(venv), read_record(venv)
        other = _other_project(venv, project, last)
        copies = tools.scratch(venv)
        copy_inputs(project, copies)
        before = inspect_venv(venv)
        had = packages.versions(before)
        _check_python(project, before)
        tools.need_uv(before)
        # Read the lock first, so that a wrong flag or a broken lock changes nothing.
        wanted = _read_lock(tools, project, before, options) if project.is_locked else []
        tools.enter_context(_marked_unfinished(venv, had))
        env, site = _choose_torch(tools, before, recorded, options)
        command = shlex.join(["ezpz_sync", *arguments])
        task = Sync(tools, project, options, command, env, site)
        with origin.listed(env.site):
            held = task.install_locked(wanted) if project.is_locked else task.install_unlocked()
        names = {r.name for r in held} if project.is_locked else set()
        if project.is_locked and not other:
            _remove_unwanted(tools, set(last.get("packages", "").split()) - names)
        after = inspect_venv(venv)
        if site and env.inherits_torch:
            packages.uncover_torch(tools, after, "ezpz_sync --torch=project allows it")
        packages.report_changes(had, after, most=8)
        pinned = pins.as_text(held)
        pins.check(after, project.files, pins.from_text(pinned))
        if site:
            site.check_misfits(after, set() if options.torch else {r.name for r in held}, command)
        if recorded.get("owner") == "ezpz":
            behaviour.send_uv_run_here(venv)
        fields = {"command": command, "torch": "site" if site else "project", "pins": pinned}
        write_record(venv, project, copies, packages=" ".join(sorted(names)), **fields)


def _read_lock(
    tools: Tools, project: Project, env: Python, options: argparse.Namespace
) -> list[Requirement]:
    locked_project.check_platform(project, env)
    wanted = locked_project.export(tools, project, env, sync_flags.export_flags(project, options))
    locked_project.check_current(tools, project, env, sync_flags.required(project, options))
    return wanted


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
    mark = venv / RECORD / UNFINISHED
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
    text = project.lock if project.is_locked else project.pyproject
    found = re.search(r"""^requires-python *= *["'](.+?)["']""", text, re.MULTILINE)
    if found and not requirements.allows(found[1], env.version):
        raise EzpzError(
            f"the project needs Python {found[1]}, and the venv's is {env.version}",
            "load such a Python and make a new venv on it (ezpz_setup_env NEW_FOLDER), or widen "
            f"requires-python in pyproject.toml{' and run uv lock' if project.is_locked else ''}",
        )


def _choose_torch(
    tools: Tools, env: Python, recorded: dict[str, str], options: argparse.Namespace
) -> tuple[Python, SiteTorch | None]:
    """None for the project's own torch. Otherwise, whatever covers the site's is removed."""
    base, kept = site_torch.in_base(env), set(map(normalise, options.keep))
    if missing := kept - base.keys():
        raise EzpzError(f"the base has no {min(missing)} to keep", "`pip list` shows what it has")
    over_base = "torch" in base and (env.inherits_torch or recorded.get("owner") == "ezpz")
    was_projects = "torch" in env.own and read_record(tools.venv).get("torch") == "project"
    is_sites = over_base or (site_torch.is_the_sites(env, recorded) and not was_projects)
    if options.torch == "project" or not (is_sites or options.torch):
        if kept:
            raise EzpzError("--keep needs the site's torch", "add --torch=site, or leave it out")
        return env, None
    covering = kept & env.own.keys()
    if over_base:
        kept |= COMPANIONS & base.keys()
        covering |= kept & env.own.keys()
        if "torch" in env.own:
            covering |= {"torch", *COMPANIONS, *filter(GPU_LIBRARY.fullmatch, env.own)}
    if covering := covering & env.own.keys():
        tools.uninstall(env, *sorted(covering))
        env = inspect_venv(tools.venv)
    return env, SiteTorch(env, kept)


@dataclass
class Sync:
    tools: Tools
    project: Project
    options: argparse.Namespace
    command: str
    env: Python
    site: SiteTorch | None  # None where the project's own torch is installed

    def install_locked(self, wanted: list[Requirement]) -> list[Requirement]:
        """Returns what the venv must now hold."""
        refit = self._report_torch(wanted) if self.site else []
        pruned = _report_namesakes(wanted) + (["torch"] if self.site else [])
        if pruned:  # with whatever only they need
            flags = sync_flags.export_flags(self.project, self.options)
            flags += [f"--prune={name}" for name in pruned]
            wanted = locked_project.export(self.tools, self.project, self.env, flags)
        if self.site:
            wanted = [r for r in wanted if not self.site.provides(r.name) and r.name not in refit]
        names = {r.name for r in wanted if r.name}
        self.tools.settings |= locked_project.places(self.project, names, self.tools.settings)
        # pip wants hashes for all or none. What has to be built comes last, as it may import torch.
        if hashed := [r for r in wanted if "--hash" in r.text]:
            self._install_exactly(hashed, self._isolation())
        self._refit(refit)
        if others := [r for r in wanted if "--hash" not in r.text]:
            self._install_exactly(others, self._prepare_build())
        self._put_back([r for r in hashed if r.versions.startswith("==")])
        return [r for r in wanted if r.name] + [requirements.parse(name) for name in refit]

    def install_unlocked(self) -> list[Requirement]:
        """Install a project that has no uv.lock. Returns what the venv must now hold."""
        project, options = self.project, self.options
        flags = sync_flags.selection(options)
        if flags and "[project]" not in project.pyproject:
            raise EzpzError(f"{flags[0]} needs a pyproject.toml with [project]", "leave it out")
        groups = ["dev"] if project.has_dev_group and not options.no_dev else []
        flags += [f"--group={name}" for name in groups]
        if "[project]" in project.pyproject:
            flags += ["-r", "pyproject.toml"]
        flags += ["-r", "requirements.txt"] if project.requirements_files else []
        flags += ["-e", "."] if project.is_package else []
        lists = [*map(re.escape, options.extra + options.group), *groups]
        wanted = list(project.stated([r"[\w-]+"] if options.all_extras else lists))
        wanted = [r for r in wanted if requirements.applies(r.marker, self.env.version)]
        if any(r.text.startswith("--extra-index-url") for r in wanted):
            self.tools.settings.setdefault("extra-index-url", "")  # so uv looks where pip would
        lock = other_locks.versions(project.lock, self.env.version)
        wanted += lock
        refit = self._report_torch(wanted) if self.site else []
        _report_namesakes(wanted)
        left_out = {*NAMESAKES, *refit}
        if self.site:
            left_out |= {r.name for r in wanted if self.site.provides(r.name)} - {"torch"}
            left_out |= self.site.kept
            # While torch is in the resolution, uv picks the releases that suit the site's.
            unmet = self.site.differs(r for r in wanted if r.name == "torch")
            if unmet or options.torch or project.has_source_for("torch"):
                refit = sorted({r.name for r in wanted} & COMPANIONS - self.site.kept)
                left_out |= {"torch", *refit}
            elif "torch" in self.env.own:
                flags.append(f"torch=={self.env.torch_version}")
        excludes = self.tools.scratch() / "excludes.txt"
        excludes.write_text("\n".join(sorted(left_out)))
        held = [
            r
            for r in sync_flags.required(project, options)
            if requirements.applies(r.marker, self.env.version)
        ]
        held, lock = ([r for r in each if self._is_ours(r.name, left_out)] for each in (held, lock))
        # An override replaces a requirement, and never a constraint.
        exact = [f"{r.name}{r.versions}" for r in held + lock if r.versions.startswith("==")]
        flags += self.tools.constraints(exact)
        self._install([*flags, f"--excludes={excludes}", *self._prepare_build()])
        if "torch" in left_out:  # then a companion that a dependency brought is for any torch
            refit = sorted({*refit, *COMPANIONS & inspect_venv(self.tools.venv).own.keys()})
        self._refit(refit)
        if lock:  # uv has not looked at what the base's packages need
            env = inspect_venv(self.tools.venv)
            needed = pins.needed_by(env, [*env.own, *(r.name for r in held)])
            lock = [
                r for r in lock if r.name in needed & env.visible.keys() and r.name not in refit
            ]
            self._put_back(lock)
        return [r for r in held if r.name not in refit] + lock

    def _is_ours(self, name: str, left_out: set[str]) -> bool:
        """Is it for this sync to choose the package's version?"""
        return name not in left_out and not (self.site and self.site.provides(name))

    def _install_exactly(self, wanted: list[Requirement], flags: list[str]) -> None:
        """Install these and no others, whatever the project's overrides say.

        uv would put an override such as `a>=1` in the place of `a==1.2`. Several overrides of one
        package must all hold, so the pins are given as overrides too.
        """
        _, file = self._as_file(wanted)
        for name in {r.name for r in wanted if r.versions.startswith("==")} & self.env.own.keys():
            if self.env.own[name].read_text(pins.ORIGIN):  # a fork may have the release's version
                flags = [*flags, f"--reinstall-package={name}"]
        self._install(["--no-deps", "-r", file, f"--overrides={file}", *flags])

    def _put_back(self, wanted: list[Requirement]) -> None:
        """Install again those of the locked versions that another package has displaced."""
        unmet = pins.unmet(inspect_venv(self.tools.venv), wanted) if wanted else {}
        if again := [r for r in wanted if r.name in unmet]:
            self._install_exactly(again, self._isolation())

    def _report_torch(self, wanted: list[Requirement]) -> list[str]:
        """Returns the companions that were pinned for another torch than the site's."""
        assert self.site
        self.site.report(wanted, self.project.files, self.command, bool(self.options.torch))
        if not self.site.differs(r for r in wanted if r.name == "torch"):
            return []
        return sorted({r.name for r in wanted} & COMPANIONS - self.site.kept)

    def _refit(self, companions: list[str]) -> None:
        if companions:
            env = inspect_venv(self.tools.venv)
            what = f"{' and '.join(companions)} for the site's torch {env.torch_version}"
            messages.summary("install", what)
            self.tools.install(env, what, packages.user_arguments(self.tools, env, companions))

    def _isolation(self) -> list[str]:
        return ["--no-build-isolation"] if self.options.no_build_isolation else []

    def _prepare_build(self) -> list[str]:
        """An isolated build that needs torch would fetch a second one, and compile against it."""
        needs = list(self.project.listed("requires"))
        if not self.site or not any(r.name == "torch" for r in needs):
            return self._isolation()
        if others := [r.text for r in needs if not self.site.provides(r.name)]:
            self._install(others)
        return ["--no-build-isolation"]

    def _as_file(self, wanted: list[Requirement]) -> list[str]:
        return packages.as_requirements_file(self.tools, "\n".join(r.text for r in wanted))

    def _install(self, arguments: list[str]) -> None:
        # A torch of the project's own needs its own libraries, so the base is not shown to uv.
        env = inspect_venv(self.tools.venv)
        alone = self.site is None and "torch" in site_torch.in_base(env)
        try:
            self.tools.install(env, self.project.files, arguments, use_base=not alone)
        except ToolError as error:
            raise ToolError(error.cause, self._fix(error)) from None

    def _fix(self, error: ToolError) -> str:
        if "Multiple top-level packages" in error.cause:
            return (
                "setuptools takes venvs/ or outputs/ for a package: name yours in pyproject.toml, "
                'as [tool.setuptools.packages.find] include = ["NAME*"]'
            )
        if self.project.lock_name and re.search(
            r"require\s+(\S+)==\S+\s+and\s+\1[<>=!~]", error.cause
        ):
            return (
                f"bring {self.project.lock_name} up to date, or take out the override or "
                "constraint that contradicts it; look in your own uv.toml too"
            )
        if self.site and re.search(r"No solution.*\btorch[<>=~]", error.cause, re.DOTALL):
            return (
                f"ask for releases that suit the site's torch {self.env.torch_version}; or add "
                "--torch=site to install these beside it anyway, or --torch=project for another"
            )
        return error.fix


def _report_namesakes(wanted: list[Requirement]) -> list[str]:
    found = sorted(NAMESAKES.keys() & {r.name for r in wanted})
    for name in found:
        messages.summary("install", f"not {NAMESAKES[name]}, whose import name this ezpz provides")
    return found


def _remove_unwanted(tools: Tools, names: set[str]) -> None:
    """Remove what an earlier lock brought, unless a package that stays needs it."""
    env = inspect_venv(tools.venv)
    names = (names & env.own.keys()) - {"torch", origin.NAME}
    staying = [name for name in env.own if name not in names]
    for name in staying:
        needed = names & {r.name for r in requirements.of_package(env.own[name], env.version)}
        names -= needed
        staying += needed
    if names:
        tools.uninstall(env, *sorted(names))
