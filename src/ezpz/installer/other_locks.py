"""The versions in pylock.toml, poetry.lock and pdm.lock. They limit what uv may choose."""

import re

from ezpz.installer import requirements
from ezpz.installer.requirements import Requirement

NAMES = ("pylock.toml", "poetry.lock", "pdm.lock")  # `_ezpz_project_files` takes the first of these
_ENTRY = re.compile(r"(?ms)^\[\[packages?\]\](.*?)(?=^\[|\Z)")
_FIELD = re.compile(r"""(?m)^([\w-]+) *= *(?:"((?:\\.|[^"\\])*)"|'([^']*)')""")
_SELECTS = re.compile(
    r"""extra *[=!]= *["'][\w.-]+["']|["'][\w.-]+["'] (not )?in (extras|dependency_groups)"""
)


def versions(lock: str, python: str) -> list[Requirement]:
    """One pin for each package that the lock has for this host and this version of Python."""
    found: dict[str, list[str]] = {}
    for entry in _ENTRY.findall(lock):
        fields = {key: a.replace('\\"', '"') or b for key, a, b in _FIELD.findall(entry)}
        # uv decides which extras and groups are installed, so here each of them counts.
        marker = _SELECTS.sub("True", fields.get("marker") or fields.get("markers", ""))
        pythons = fields.get("requires-python") or fields.get("python-versions", "")
        fits = "||" in pythons or requirements.allows(pythons, python)
        if "version" in fields and fits and requirements.applies(marker, python):
            found.setdefault(fields["name"], []).append(fields["version"])
    # Older locks list several versions with no markers, in rising order.
    return [requirements.parse(f"{name}=={listed[-1]}") for name, listed in found.items()]
