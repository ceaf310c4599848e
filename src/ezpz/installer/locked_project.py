"""What uv.lock holds for this host, as uv exports it. The lock is never written."""

import os
import platform
import sys
import urllib.parse

from ezpz.common import messages
from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.installer import network, pip_settings, requirements
from ezpz.installer.interpreter import Python
from ezpz.installer.project import Project
from ezpz.installer.requirements import Requirement
from ezpz.installer.tools import ToolError, Tools


def check_platform(project: Project, env: Python) -> None:
    """Fail if the lock leaves out this host. uv's export would only be empty."""
    markers = project.platforms
    if markers and not any(requirements.applies(marker, env.version) for marker in markers):
        raise EzpzError(
            f"uv.lock is only for {listing(markers)}, and this host is {sys.platform} on "
            f"{platform.machine()}, with Python {env.version}",
            "add this host to `environments` under [tool.uv] in pyproject.toml, and run uv lock",
        )


def export(tools: Tools, project: Project, env: Python, flags: list[str]) -> list[Requirement]:
    file = tools.scratch() / "locked.txt"
    command = ["export", "--frozen", "--no-cache", "--quiet", f"--output-file={file}"]
    tools.run_uv([*command, *flags], "reading uv.lock")
    lines = requirements.in_file(file.read_text(encoding="utf-8"))
    lines = (line for line in lines if requirements.applies(line.marker, env.version))
    # The export gives a local package by its path alone.
    names = {os.path.normpath(package.place): package.name for package in project.locked_packages}
    return [line if line.name else _named(line, names) for line in lines]


def _named(line: Requirement, names: dict[str, str]) -> Requirement:
    path = line.text.removeprefix("-e ").partition(" --")[0].partition(" ; ")[0].strip()
    path = os.path.normpath(urllib.parse.unquote(path.removeprefix("file://")))
    return line._replace(name=names.get(path, ""), versions="@")


def check_current(tools: Tools, project: Project, env: Python, required: list[Requirement]) -> None:
    """Fail if the lock lacks what the project requires now, and warn if it may.

    uv's own check is not enough, as it also fails for want of a network or with another index.
    """
    try:
        command = ["lock", "--check", "--offline", "--no-cache", "--python", env.executable]
        tools.run_uv(command, "checking uv.lock")
    except ToolError:
        if lacking := _lacking(project, env, required):
            raise EzpzError(
                f"uv.lock is behind pyproject.toml: it has no {listing(lacking)}",
                "run uv lock, and then ezpz_sync again",
            ) from None
        messages.warn(
            "uv.lock may be behind pyproject.toml, as `uv lock --check --offline` fails; it is "
            "installed as it is. To bring it up to date: uv lock"
        )


def _lacking(project: Project, env: Python, required: list[Requirement]) -> list[str]:
    packages = project.locked_packages
    for package in packages:
        if package.name in project.members:
            required = (
                required + Project(project.folder / package.place, "pyproject.toml").required()
            )
    lacking = []
    for r in required:
        versions = "" if "@" in r.versions else r.versions
        locked = [p.version if p.kind == "registry" else "" for p in packages if p.name == r.name]
        is_unmet = all(version and requirements.rules_out(versions, version) for version in locked)
        if (
            is_unmet
            and r.name not in project.overridden
            and requirements.applies(r.marker, env.version)
        ):
            lacking.append(r.name + versions)
    return sorted(set(lacking))


def places(project: Project, names: set[str], settings: dict[str, str]) -> dict[str, str]:
    """pip's settings, with the lock's own indexes and folders added.

    PyPI is left to the usual index, which may be the site's mirror of it. Whichever place a file
    comes from, it must have the lock's hash.
    """
    found: dict[str, str] = {}
    for place in project.registries(names):
        if "://" not in place:
            key, place = "find-links", (project.folder / place).resolve().as_uri()
        elif place.rstrip("/") != pip_settings.PYPI and network.answers(place):
            key = "extra-index-url"
        else:
            continue
        found[key] = f"{found.get(key) or settings.get(key, '')} {place}".strip()
    return found
