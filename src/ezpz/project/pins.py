"""Whether the packages that Python would import are the ones that a project asks for."""

from collections.abc import Iterable
from pathlib import Path

from ezpz.common.files import write_atomically
from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.installer import marker, shadows
from ezpz.installer.interpreter import Python, inspect_venv
from ezpz.project import needs

ORIGIN = "direct_url.json"  # only a package from a URL or a folder has this metadata


def as_text(pins: Iterable[needs.Need]) -> str:
    """Return the pins as the sync's record holds them: without URLs, which may hold a password."""
    return " ".join(sorted({f"{pin.name}@" if pin.from_url else str(pin) for pin in pins}))


def compare(venv: Path) -> None:
    """Record how the venv has come to differ from the last sync, for the set-up to report."""
    pins = needs.parse(marker.read(venv, marker.SYNC).get("pins", "").split())
    differs = (venv / marker.SYNC).with_name("differs")
    if found := unmet(inspect_venv(venv), pins):
        write_atomically(differs, listing(list(found.values()), 3) + "\n", mode=0o666)
    else:
        differs.unlink(missing_ok=True)
    differs.with_name("unchecked").unlink(missing_ok=True)


def unmet(env: Python, pins: list[needs.Need]) -> dict[str, str]:
    """Return a sentence for each package that is not as pinned, which says how it differs."""
    visible, ahead, found = env.visible, _on_python_path(env), {}
    for pin in pins:
        name, hiding = pin.name, ahead.get(pin.name, "")
        if pin.from_url:
            origin = (env.own[name].read_text(ORIGIN) if name in env.own else "") or ""
            if not origin:
                found[name] = f"{name} is not from the project's URL or folder"
            elif hiding and "dir_info" not in origin:  # PYTHONPATH may well name that same folder
                found[name] = f"{name} is hidden by PYTHONPATH's, in {hiding}"
        elif name not in visible:
            found[name] = f"{name} is missing"
        elif hiding and name not in env.folders.get(hiding, {}) and pin.versions:
            found[name] = f"{name} is hidden by PYTHONPATH's, in {hiding}"
        elif not pin.allows(version := visible[name].version):
            place = f" in PYTHONPATH's {hiding}" if hiding else ""
            found[name] = f"{name} is {version}{place}, not {str(pin.versions).removeprefix('==')}"
    return found


def check(env: Python, files: str, pins: list[needs.Need]) -> None:
    """Fail unless Python would import what the project asks for, whatever uv has said."""
    if found := unmet(env, pins):
        fix = "look for an override, an exclusion or a target in uv.toml and the UV_* variables"
        if hidden := sorted(found.keys() & _on_python_path(env)):
            keep = " ".join(f"--keep {name}" for name in hidden)
            fix = f"take that folder off PYTHONPATH; or, to use a site's builds there, add {keep}"
        raise EzpzError(f"the venv does not match {files}: {listing(list(found.values()))}", fix)


def _on_python_path(env: Python) -> dict[str, str]:
    """Return the first folder of PYTHONPATH that holds each package."""
    ahead = shadows.packages_on([path for path in shadows.python_path() if path != env.site])
    return {name.replace("_", "-"): folder for folder in reversed(ahead) for name in ahead[folder]}


def with_dependencies(env: Python, names: Iterable[str], less: Iterable[str] = ()) -> set[str]:
    """Return these packages and all that they need, but not `less` and what only those need."""
    visible, found = env.visible, list(set(names).difference(less))
    for name in found:
        requires = needs.parse(visible[name].requires or []) if name in visible else []
        found += {need.name for need in requires}.difference(found, less)
    return set(found)
