"""pyproject.toml: the standard tables, and uv's settings."""

from collections.abc import Iterable
from pathlib import Path

from ezpz.installer.interpreter import name_in, normalise
from ezpz.project import needs
from ezpz.project.readers.text import lookup, read_toml, strings

# The setting by which each tool says whether the project itself can be installed.
_PACKAGE_SWITCHES = {"uv": "package", "poetry": "package-mode", "pdm": "distribution"}


class Pyproject:
    def __init__(self, folder: Path, is_used: bool = True) -> None:
        toml = read_toml(folder / "pyproject.toml") if is_used else {}
        uv = lookup(toml, "tool.uv", dict)
        self.has_project = "project" in toml
        self.name = normalise(lookup(toml, "project.name", str))
        self.python = lookup(toml, "project.requires-python", str)
        self.dependencies = strings(toml, "project.dependencies")
        self.extras = _by_name(toml, "project.optional-dependencies")
        self.groups = _by_name(toml, "dependency-groups")
        self.build_needs = needs.parse(strings(toml, "build-system.requires"))
        self.sources = set(_by_name(uv, "sources"))
        self.limits = needs.parse(_uv_lists([uv], "constraint", "override", "dev"))
        settings = [uv, read_toml(folder / "uv.toml")]
        self.overridden = set(map(name_in, _uv_lists(settings, "override", "exclude")))
        said = (lookup(toml, f"tool.{t}", dict).get(key) for t, key in _PACKAGE_SWITCHES.items())
        can_be_built = "build-system" in toml or (folder / "setup.py").is_file()
        self.is_package = next((each for each in said if isinstance(each, bool)), can_be_built)

    def stated(self, extras: Iterable[str] = (), groups: Iterable[str] = ()) -> list[needs.Need]:
        """Return the dependencies, with those of these extras and groups."""
        lines = [line for name in extras for line in _entries(self.extras, name)]
        groups = list(map(normalise, groups))
        for name in groups:  # the list grows by the groups that these include
            entries = _entries(self.groups, name)
            included = {normalise(lookup(entry, "include-group", str)) for entry in entries}
            groups += included.difference(groups)
            lines += entries
        return needs.parse(self.dependencies + [line for line in lines if isinstance(line, str)])

    def required(self, extras: Iterable[str] = (), groups: Iterable[str] = ()) -> list[needs.Need]:
        """As `stated`, less what the project overrides or takes from a source of its own."""
        skipped = {self.name, *self.overridden, *self.sources}
        return [need for need in self.stated(extras, groups) if need.name not in skipped]


def _by_name(toml: object, path: str) -> dict[str, object]:
    return {normalise(name): value for name, value in lookup(toml, path, dict).items()}


def _entries(lists: dict[str, object], name: str) -> list[object]:
    return lookup(lists, normalise(name), list)


def _uv_lists(tables: Iterable[object], *kinds: str) -> list[str]:
    return [line for uv in tables for kind in kinds for line in strings(uv, f"{kind}-dependencies")]
