"""Which package hides which on sys.path, found without importing any. The doctor asks too."""

import os
import pkgutil
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ezpz.common.text import listing

FROM_PYTHONPATH = "PYTHONPATH outranks the environment"
FROM_USER_SITE = "`pip install --user` outranks the base"
_METADATA = re.compile(r"([^-]+)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")


class Shadow(NamedTuple):
    folder: str
    reason: str  # FROM_PYTHONPATH or FROM_USER_SITE; empty for a folder of the environment
    description: str  # in FOLDER, numpy 1.0 hides numpy 2.0 in OTHER


def python_path() -> list[str]:
    return [os.path.realpath(part) for part in os.environ.get("PYTHONPATH", "").split(":") if part]


def packages_on(path: list[str]) -> dict[str, dict[str, str]]:
    """Return the versions of the packages in each folder of `path`, by lower-case name.

    A module without metadata has an empty version. Links are followed, because Red Hat's venvs
    list both lib and lib64, which is a link to it.
    """
    return {folder: _packages_in(folder) for folder in map(os.path.realpath, path)}


def _packages_in(folder: str) -> dict[str, str]:
    try:
        names = os.listdir(folder)
    except OSError:
        return {}
    modules = {module.name.lower(): "" for module in pkgutil.iter_modules([folder])}
    found = filter(None, map(_METADATA.fullmatch, names))
    return modules | {match[1].lower().replace(".", "_"): match[2] for match in found}


def why_on_path(folder: str, user_site: str) -> str:
    """Return why a folder from outside the environment is on sys.path; empty for any other."""
    if os.path.realpath(folder) in python_path():
        return FROM_PYTHONPATH
    return FROM_USER_SITE if os.path.realpath(folder) == os.path.realpath(user_site) else ""


def find_shadows(
    packages: dict[str, dict[str, str]], own_site: str, user_site: str, always: Collection[str] = ()
) -> Iterator[Shadow]:
    """Yield each folder that, by surprise, hides another version of a package.

    It is no surprise that a venv hides its base's packages, or that a site's module does. For the
    packages in `always`, any second copy counts.
    """
    folders, home = list(packages), os.path.realpath(os.path.expanduser("~"))
    for position, folder in enumerate(folders):
        reason = why_on_path(folder, user_site)
        is_users = reason == FROM_USER_SITE or (bool(reason) and folder.startswith(home + "/"))
        names = sorted(packages[folder], key=lambda name: (name not in always, name))
        clashes = []
        for other in folders[position + 1 :]:
            is_surprise = is_users or (bool(reason) and other == os.path.realpath(own_site))
            for name in filter(packages[other].__contains__, names):
                winner, loser = (f"{name} {packages[at][name]}".strip() for at in (folder, other))
                if name in always or (is_surprise and winner != loser):
                    clashes.append(f"{winner} hides {loser} in {other}")
        if clashes:
            yield Shadow(folder, reason, f"in {folder}, {listing(clashes, 3)}")
