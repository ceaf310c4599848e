"""The versions in pylock.toml, poetry.lock and pdm.lock. They limit what uv may choose."""

import re
from pathlib import Path

from ezpz.project import needs
from ezpz.project.readers.text import lookup, read_toml

NAMES = ("pylock.toml", "poetry.lock", "pdm.lock")  # `_ezpz_project_files` takes the first of these
_SELECTS = re.compile(
    r"""extra *[=!]= *["'][\w.-]+["']|["'][\w.-]+["'] (not )?in (extras|dependency_groups)"""
)


def read(file: Path) -> list[needs.Need]:
    """Return one pin for each package that the lock has for this host and this Python."""
    toml, found = read_toml(file), {}
    for entry in lookup(toml, "package", list) + lookup(toml, "packages", list):
        marker = lookup(entry, "marker", str) or lookup(entry, "markers", str)
        # uv decides which extras and groups are installed, so here each of them counts.
        marker = _SELECTS.sub("os_name != ''", marker)
        python = lookup(entry, "requires-python", str) or lookup(entry, "python-versions", str)
        version = lookup(entry, "version", str)
        if version and needs.allows_this_python(python) and needs.holds(marker):
            # Older locks list several versions with no markers, in rising order.
            found[lookup(entry, "name", str)] = version
    return needs.parse(f"{name}=={version}" for name, version in found.items())
