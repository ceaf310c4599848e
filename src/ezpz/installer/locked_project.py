"""What uv.lock holds for this host, as uv exports it. The lock is never written."""

from ezpz.common import messages
from ezpz.installer import network, pip_settings, requirements
from ezpz.installer.interpreter import Python
from ezpz.installer.project import Project
from ezpz.installer.requirements import Requirement
from ezpz.installer.tools import ToolError, Tools


def export(tools: Tools, env: Python, flags: list[str]) -> list[Requirement]:
    file = tools.scratch() / "locked.txt"
    command = ["export", "--frozen", "--no-cache", "--quiet", f"--output-file={file}"]
    tools.run_uv([*command, *flags], "reading uv.lock")
    lines = requirements.in_file(file.read_text(encoding="utf-8"))
    return [line for line in lines if requirements.applies(line.marker, env.version)]


def warn_if_outdated(tools: Tools, env: Python) -> None:
    try:
        command = ["lock", "--check", "--offline", "--no-cache", "--python", env.executable]
        tools.run_uv(command, "checking uv.lock")
    except ToolError:
        messages.warn(
            "uv.lock may be behind pyproject.toml, as `uv lock --check --offline` fails; it is "
            "installed as it is. To bring it up to date: uv lock"
        )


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
