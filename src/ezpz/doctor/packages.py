"""Which Python this is, and which packages hide which, without importing any."""

import importlib.util
import os
import pkgutil
import platform
import re
import shlex
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator

from ezpz.doctor.finding import ERROR, OK, WARNING, Finding, Situation, listing, setup_command

_METADATA = re.compile(r"([^-]+)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")


def check_python(_: Situation) -> Iterator[Finding]:
    what = f"{platform.python_version()} at {sys.executable}"
    yield Finding("python", OK, what, facts={"Python": what})
    folder = os.path.dirname(sys.executable)
    first = shutil.which("python3") or sys.executable
    if not _same(os.path.dirname(first), folder) and (_in_venv(first) or not _is_us(first)):
        message = f"python3 on PATH is {first}, but ezpz runs in {sys.executable}"
        yield Finding("python", WARNING, message, f'export PATH={shlex.quote(folder)}:"$PATH"')
    if venv := os.environ.get("VIRTUAL_ENV"):
        files = [f"{venv}/bin/{name}" for name in ("python", "activate")]
        if broken := [
            file for file in files if not (os.path.exists(file) and os.stat(file).st_size)
        ]:
            message = f"the active venv is unfinished or gone: {broken[0]} is missing or empty"
            yield Finding("python", ERROR, message, f"unset VIRTUAL_ENV; {setup_command()}")


def _same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _in_venv(python: str) -> bool:
    return os.path.exists(os.path.join(os.path.dirname(os.path.dirname(python)), "pyvenv.cfg"))


def _is_us(python: str) -> bool:
    return sys.prefix == sys.base_prefix and _same(python, sys.executable)


def versions_in(folder: str) -> dict[str, str]:
    """By lower-case name, from one listing. A module without metadata has an empty version."""
    try:
        names = os.listdir(folder)
    except OSError:
        return {}
    modules = {module.name.lower(): "" for module in pkgutil.iter_modules([folder])}
    found = filter(None, map(_METADATA.fullmatch, names))
    return modules | {match[1].lower().replace(".", "_"): match[2] for match in found}


def check_packages(situation: Situation) -> Iterator[Finding]:
    # Red Hat's venvs list both lib and lib64, which is a link to it.
    folders = {folder: versions_in(folder) for folder in map(os.path.realpath, sys.path)}
    problems = [*_hidden(folders), *_hidden_by_scripts(situation.folder)]
    yield from problems
    visible = {name: v for found in reversed(folders.values()) for name, v in found.items() if v}
    visible.pop("torch", None)  # it has a line of its own
    yield Finding("packages", OK, "" if problems else "none hides another", facts=visible)


def _hidden(folders: dict[str, dict[str, str]]) -> Iterator[Finding]:
    own = os.path.realpath(sysconfig.get_path("purelib"))
    order = list(folders)
    for position, folder in enumerate(order):
        why, remedy = outranks(folder)
        # A site's module may well cover its own base, and a venv its base's packages but torch.
        is_users = bool(why) and folder.startswith(os.path.realpath(os.path.expanduser("~")) + "/")
        clashes = [
            f"{name} {version}".strip() + f" hides {f'{name} {lost}'.strip()} in {other}"
            for other in order[position + 1 :]
            for name, version in sorted(
                folders[folder].items(), key=lambda item: item[0] != "torch"
            )
            if (lost := folders[other].get(name)) is not None
            and (name == "torch" or (version != lost and (is_users or (why and other == own))))
        ]
        if clashes:
            message = f"in {folder}, {listing(clashes, 3)}" + (f", because {why}" if why else "")
            yield Finding("packages", WARNING, message, remedy or uninstall_torch(folder))


def outranks(folder: str) -> tuple[str, str]:
    """Why a folder outside the environment is on sys.path, and the command that takes it off."""
    entries = os.environ.get("PYTHONPATH", "").split(":")
    rest = [entry for entry in entries if entry and not _same(entry, folder)]
    if len(rest) < len([entry for entry in entries if entry]):
        remedy = f"export PYTHONPATH={shlex.quote(':'.join(rest))}" if rest else "unset PYTHONPATH"
        return "PYTHONPATH outranks the environment", remedy
    if _same(folder, site.getusersitepackages()):
        return "`pip install --user` outranks the base", "export PYTHONNOUSERSITE=1"
    return "", ""


def uninstall_torch(folder: str) -> str:
    """Only from the user's own environment: for a site's torch, find another module."""
    if not (_same(folder, sysconfig.get_path("purelib")) and os.access(folder, os.W_OK)):
        return "module -t avail 2>&1 | grep -i -E 'torch|conda|frameworks'"
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "uninstall", "-y", "torch"])
    return shlex.join(["uv", "pip", "uninstall", "--python", sys.executable, "torch"])


def _hidden_by_scripts(folder: str) -> Iterator[Finding]:
    """A script's folder comes first on sys.path."""
    needed = {*sys.stdlib_module_names, "torch", "numpy"} - set(sys.builtin_module_names)
    for _, name, is_package in pkgutil.iter_modules([folder]):
        if name in needed - {
            "os",
            "io",
            "abc",
            "site",
            "this",
        }:  # loaded before any script, or never
            file = os.path.join(folder, name if is_package else f"{name}.py")
            rename = shlex.join(["mv", "-n", file, f"{folder}/my_{os.path.basename(file)}"])
            message = f"{file} hides the module {name} from every script beside it"
            yield Finding("packages", WARNING, message, rename)
