"""Telling the user what a project's scripts import that its files have not brought."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from ezpz.common import messages
from ezpz.common.files import read_text
from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.installer import marker
from ezpz.installer.builds import NO_MODULE
from ezpz.installer.interpreter import Python, name_in
from ezpz.installer.tools import ToolError, Tools
from ezpz.project import names, trial
from ezpz.project.flags import parse_flags
from ezpz.project.folder import Project
from ezpz.project.imports import Code
from ezpz.project.releases import Releases
from ezpz.project.trial import FailedImport

MOST_SCRIPTS = 3
_LISTS = ("*requirements*.txt", "requirements/*.txt", "*env*.y*ml", "*conda*.y*ml", "pylock.*.toml")


def report_imports(project: Project, env: Python, command: str) -> None:
    """Warn of the training scripts that import something which the venv lacks."""
    code = Code(project.folder)
    lacking, others = code.lacking(code.scripts(), env.executable), _other_lists(project)
    said: list[set[str]] = []
    for script, modules in lacking.items():
        if len(said) < MOST_SCRIPTS and not any(each >= set(modules) for each in said):
            said.append(set(modules))
            cause = f"{script.relative_to(project.folder)} imports {listing(modules, 12)}"
            if others and not project.stated:
                fix = f"{command} -r {shlex.quote(others[0])}"
                return messages.warn(f"{cause}, and {project.files} lists nothing; fix: {fix}")
            messages.warn(f"{cause}, which the venv lacks; fix: {_fix(project, modules, command)}")


def report_failures(
    tools: Tools, project: Project, env: Python, failures: list[FailedImport], command: str
) -> None:
    """Warn of imports that fail, once for each package."""
    first = {each.package or each.name.partition(".")[0]: each for each in reversed(failures)}
    for name, failure in sorted(first.items()):
        messages.warn(f"{failure}; fix: {_fix_for(tools, project, env, name, failure, command)}")


def _fix_for(
    tools: Tools, project: Project, env: Python, name: str, failure: FailedImport, command: str
) -> str:
    capped = {need.name for need in project.stated if need.is_capped}
    if name == "torch":
        theirs = f"; or, for the project's own torch: {command} --torch=project"
        can = name in capped and project.flags.torch != "project"
        fix = f"the code is for another torch than {env.torch_version}, so change that import"
        return fix + theirs if can else fix
    if name in capped and not failure.is_gone and project.can_loosen and not project.flags.loose:
        return f"for a later {name}: {command} --loose"
    if name not in capped and failure.is_gone and (day := _last_commit(project.folder)):
        with contextlib.suppress(ToolError, KeyError):  # the sync has succeeded all the same
            then = Releases(tools, []).find(name, f"--exclude-newer={day}").version
            if then not in ("", env.visible[name].version):
                return f"for the {name} of the last commit's day: ezpz_install {name}=={then}"
    if (lacking := NO_MODULE.search(failure.error)) and (package := names.package_of(lacking[1])):
        return f"ezpz_install {shlex.quote(package)}"
    if "undefined symbol" in failure.error:
        return f"{name} was compiled for another torch: build it from its source, or do without it"
    return f"find a release of {name} that works, and add it with ezpz_install"


def _last_commit(folder: Path) -> str:
    with contextlib.suppress(OSError):
        command = ["git", "-C", str(folder), "log", "-1", "--format=%cI"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return ""


def explain_no_files(tools: Tools, project: Project, env: Python, command: str) -> None:
    """Say what can be done in a folder that has code, but none of the usual files."""
    cause = f"{project.folder} has none of the usual files that list dependencies"
    if others := _other_lists(project):
        also = f", but it has {listing(others)}"
        raise EzpzError(cause + also, f"{command} -r {shlex.quote(others[0])}")
    code = Code(project.folder)
    scripts = code.scripts() or code.files[:MOST_SCRIPTS]
    if lacking := code.lacking(scripts, env.executable):
        modules = sorted({module for found in lacking.values() for module in found})
        shown = listing([str(script.relative_to(project.folder)) for script in lacking], 3)
        cause += f", and the venv lacks {listing(modules, 12)}, imported by {shown}"
        raise EzpzError(cause, _fix(project, modules, command))
    shown = listing([str(script.relative_to(project.folder)) for script in scripts], 3)
    found = f"; the venv has the packages that {shown} import at the top" if scripts else ""
    messages.summary("project", f"{cause}, so nothing was installed{found}")
    if failures := trial.failures(env, code.imported(), code.optional):
        tools.need_uv(env)
        report_failures(tools, project, env, failures, command)


def _fix(project: Project, modules: list[str], command: str) -> str:
    """Return the commands that bring these modules. A package's name is never guessed."""
    packages = {names.package_of(module) or module for module in modules}
    steps = []
    for extra in project.pyproject.extras:
        provided = {need.name for need in project.pyproject.stated([extra])}
        # An extra knows the versions. What it does not list may come with what it does.
        if extra not in project.extras and len(packages - provided) <= len(packages) // 2:
            steps.append((len(packages - provided), len(provided), f"{command} --extra {extra}"))
    if steps:
        return min(steps)[-1]
    known = sorted(set(filter(None, map(names.package_of, modules))))
    install = shlex.join(["ezpz_install", *known]) if known else ""
    if unknown := [module for module in modules if not names.package_of(module)]:
        ask = f"look up which package has {listing(unknown, 12)}, and add it with ezpz_install"
        return f"{install}; and {ask}" if install else ask
    return install


def source_of(module: str, folder: Path, found: str, other_python: str | None) -> tuple[str, str]:
    """Say where a missing module is to be had, and give the command if one is known.

    `found` is the shell's list of the project's files. `other_python` is not the venv's.
    """
    package = names.package_of(module)
    homes = (file.parent for file in Code(folder).files if file.stem in (module, "__init__"))
    if not package and (home := next(filter(None, (_root_of(module, h) for h in homes)), None)):
        path = shlex.quote(os.path.relpath(home))
        return (
            "it is the project's, but not on the path",
            f"export PYTHONPATH={path}${{PYTHONPATH:+:$PYTHONPATH}}",
        )
    if other_python:
        return "", shlex.join([other_python, "-m", "pip", "install", package]) if package else ""
    with contextlib.suppress(EzpzError, OSError):  # a broken file is for ezpz_sync to report
        last = marker.read(Path(sys.prefix), marker.SYNC)
        command = last["command"] if last.get("folder") == str(folder) else "ezpz_sync"
        project = Project(folder, found, parse_flags(()))
        if lister := _lister(project, name_in(package or module), command):
            return f"{lister[0]} lists it", lister[1]
    if package or "." in module:
        return "", shlex.join(["ezpz_install", package]) if package else ""
    return "if it is a package, look up its name, and add it with ezpz_install", ""


def _root_of(module: str, folder: Path) -> Path | None:
    if (folder / f"{module}.py").is_file():
        return folder
    return folder.parent if folder.name == module else None


def _lister(project: Project, name: str, command: str) -> tuple[str, str] | None:
    """Return the part of the project that lists a package, and the command that installs that."""
    pyproject = project.pyproject
    lists = " or ".join(file.name for file in project.listed.files) or project.files
    parts = [("pyproject.toml", project.own, command), (lists, project.listed.wanted, command)]
    parts += sorted(
        [
            (f"the extra {e}", pyproject.stated([e]), f"{command} --extra {e}")
            for e in pyproject.extras
        ]
        + [
            (f"the group {g}", pyproject.stated([], [g]), f"{command} --group {g}")
            for g in pyproject.groups
        ],
        key=lambda part: len(part[1]),
    )
    for part, needs, install in parts:
        if any(need.name == name for need in needs):
            return part, install
    # setup.py and the other lists are only searched: the first would have to run.
    spelled = re.compile(rf"(?im)(^[\s-]*|['\"]){name.replace('-', '[-_.]')}\s*($|[][<>=!~;#'\"])")
    for file in [*_other_lists(project), "setup.cfg", "setup.py"]:
        if (path := project.folder / file).is_file() and spelled.search(read_text(path)):
            is_list = file.endswith(".txt")
            return file, shlex.join(
                ["ezpz_install", *(["-r", os.path.relpath(path)] if is_list else [name])]
            )
    return None


def _other_lists(project: Project) -> list[str]:
    found = (file for pattern in _LISTS for file in sorted(project.folder.glob(pattern)))
    unread = [file for file in found if file not in project.inputs and _is_list(file)]
    # A name with no suffix such as -dev or _macos is the likeliest.
    relative = {str(file.relative_to(project.folder)) for file in unread}
    return sorted(relative, key=lambda name: (len(name), name))


def _is_list(file: Path) -> bool:
    is_yaml = file.suffix in (".yml", ".yaml")
    return os.access(file, os.R_OK) and (not is_yaml or b"dependencies:" in file.read_bytes())
