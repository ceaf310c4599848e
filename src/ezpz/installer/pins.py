"""Whether the packages that Python would import are the ones that a project asks for.

A pin is a requirement with only a name and versions. Its versions are "@" if the package comes
from a URL or a folder: the URL may hold a password, so it is not kept.
"""

from collections.abc import Iterable

from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.installer import requirements, shadows
from ezpz.installer.interpreter import Python
from ezpz.installer.requirements import Requirement

ORIGIN = "direct_url.json"  # only a package from a URL or a folder has this metadata


def as_text(wanted: Iterable[Requirement]) -> str:
    """The pins as the sync's record holds them."""
    words = (r.name + ("@" if "@" in r.versions else r.versions.replace(" ", "")) for r in wanted)
    return " ".join(sorted(set(words)))


def from_text(text: str) -> list[Requirement]:
    return [requirements.parse(word) for word in text.split()]


def unmet(env: Python, pins: list[Requirement]) -> dict[str, str]:
    """For each package that is not as pinned, a sentence that says how it differs."""
    visible, ahead, found = env.visible, _python_path(env), {}
    for pin in pins:
        name, hiding = pin.name, _hiding_folder(pin.name, ahead)
        if pin.versions == "@":
            origin = (env.own[name].read_text(ORIGIN) if name in env.own else "") or ""
            if not origin:
                found[name] = f"{name} is not from the project's URL or folder"
            elif hiding and "dir_info" not in origin:  # PYTHONPATH may well name that same folder
                found[name] = f"{name} is hidden by PYTHONPATH's, in {hiding}"
        elif name not in visible:
            found[name] = f"{name} is missing"
        elif hiding and name not in env.folders.get(hiding, {}) and pin.versions:
            found[name] = f"{name} is hidden by PYTHONPATH's, in {hiding}"
        elif requirements.rules_out(pin.versions, version := visible[name].version):
            place = f" in PYTHONPATH's {hiding}" if hiding else ""
            found[name] = f"{name} is {version}{place}, not {pin.versions.removeprefix('==')}"
    return found


def check(env: Python, files: str, pins: list[Requirement]) -> None:
    """Fail unless Python would import what the project asks for, whatever uv has said."""
    found = unmet(env, pins)
    if not found:
        return
    fix = "look for an override, an exclusion or a target in uv.toml and the UV_* variables"
    if hidden := [name for name in found if _hiding_folder(name, _python_path(env))]:
        flags = " ".join(f"--keep {name}" for name in hidden)
        fix = f"take that folder off PYTHONPATH; or, to use a site's builds from there, add {flags}"
    raise EzpzError(f"the venv does not match {files}: {listing(list(found.values()))}", fix)


def _python_path(env: Python) -> dict[str, dict[str, str]]:
    return shadows.packages_on([path for path in shadows.python_path() if path != env.site])


def _hiding_folder(name: str, ahead: dict[str, dict[str, str]]) -> str:
    return next((folder for folder in ahead if name.replace("-", "_") in ahead[folder]), "")


def needed_by(env: Python, names: Iterable[str]) -> set[str]:
    """These packages and all that they need, less torch and what only torch needs."""
    visible, found = env.visible, [name for name in set(names) if name != "torch"]
    for name in found:
        needs = requirements.of_package(visible[name], env.version) if name in visible else []
        found += {r.name for r in needs}.difference(found, ["torch"])
    return set(found)
