"""Which Python this is, and which packages hide which, without importing any."""

import importlib.util
import os
import pkgutil
import platform
import shlex
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator
from os.path import getsize

from ezpz.doctor.finding import ERROR, OK, WARNING, CheckContext, Finding, setup_command
from ezpz.installer import shadows

# Python loads these before any script, or never, so a file of such a name does no harm.
NEVER_HIDDEN = {"os", "io", "abc", "site", "this", *sys.builtin_module_names}


def check_python(_: CheckContext) -> Iterator[Finding]:
    what = f"{platform.python_version()} at {sys.executable}"
    yield Finding("python", OK, what, facts={"Python": what})
    folder = os.path.dirname(sys.executable)
    first = shutil.which("python3") or sys.executable
    if not _same(os.path.dirname(first), folder) and not _is_us(first):
        message = f"python3 on PATH is {first}, but ezpz runs in {sys.executable}"
        yield Finding("python", WARNING, message, f'export PATH={shlex.quote(folder)}:"$PATH"')
    if venv := os.environ.get("VIRTUAL_ENV"):
        files = [f"{venv}/bin/{name}" for name in ("python", "activate")]
        if broken := [file for file in files if not os.path.exists(file) or not getsize(file)]:
            message = f"the active venv is unfinished or gone: {broken[0]} is missing or empty"
            yield Finding("python", ERROR, message, f"unset VIRTUAL_ENV; {setup_command()}")


def _same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _is_us(python: str) -> bool:
    """Tell whether it is another name for this Python. A venv's link to its base is not."""
    in_venv = os.path.exists(os.path.join(os.path.dirname(os.path.dirname(python)), "pyvenv.cfg"))
    return not in_venv and sys.prefix == sys.base_prefix and _same(python, sys.executable)


def check_packages(context: CheckContext) -> Iterator[Finding]:
    packages = shadows.packages_on(sys.path)
    problems = [*_hidden(packages), *_hidden_by_scripts(context.folder)]
    yield from problems
    visible = {name: v for found in reversed(packages.values()) for name, v in found.items() if v}
    visible.pop("torch", None)  # it has a line of its own
    yield Finding("packages", OK, "" if problems else "none hides another", facts=visible)


def _hidden(packages: dict[str, dict[str, str]]) -> Iterator[Finding]:
    own_site, user_site = sysconfig.get_path("purelib"), site.getusersitepackages()
    for shadow in shadows.find_shadows(packages, own_site, user_site, always=["torch"]):
        message = shadow.description + (f", because {shadow.reason}" if shadow.reason else "")
        remedy = take_off_path(shadow.folder) or uninstall_torch(shadow.folder)
        yield Finding("packages", WARNING, message, remedy)


def take_off_path(folder: str) -> str:
    """Return the command that takes a folder off sys.path; nothing for the environment's own."""
    reason = shadows.why_on_path(folder, site.getusersitepackages())
    if reason == shadows.FROM_PYTHONPATH:
        entries = os.environ["PYTHONPATH"].split(":")
        rest = ":".join(entry for entry in entries if entry and not _same(entry, folder))
        return f"export PYTHONPATH={shlex.quote(rest)}" if rest else "unset PYTHONPATH"
    return "export PYTHONNOUSERSITE=1" if reason else ""


def uninstall_torch(folder: str, then: str = "") -> str:
    """Return the command that removes the user's torch, with `then`; or finds a site's other."""
    if not (_same(folder, sysconfig.get_path("purelib")) and os.access(folder, os.W_OK)):
        return "module -t avail 2>&1 | grep -i -E 'torch|conda|frameworks'"
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "uninstall", "-y", "torch"]) + then
    return shlex.join(["uv", "pip", "uninstall", "--python", sys.executable, "torch"]) + then


def _hidden_by_scripts(folder: str) -> Iterator[Finding]:
    """Find the project's files that hide a module, as a script's folder leads sys.path."""
    needed = {*sys.stdlib_module_names, "torch", "numpy"} - NEVER_HIDDEN
    for _, name, is_package in pkgutil.iter_modules([folder]):
        if name in needed:
            file = os.path.join(folder, name if is_package else f"{name}.py")
            rename = shlex.join(["mv", "-n", file, f"{folder}/my_{os.path.basename(file)}"])
            message = f"{file} hides the module {name} from every script beside it"
            yield Finding("packages", WARNING, message, rename)
