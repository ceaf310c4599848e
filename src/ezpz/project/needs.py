"""Requirements, versions and markers, as `packaging` reads them. uv does all the resolving.

The site or the project chooses the venv's `packaging`, so use only what 20.0 has. A sync may
replace it, so import it only here, at the top. What it cannot read limits nothing; uv judges that.
"""

import platform
import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ezpz.installer.interpreter import name_in

# Several releases of `packaging` fail on a kernel's whole name, such as 5.14.0-427.el9.
_HOST = {"extra": "", "platform_release": re.split(r"\.?[^\d.]", platform.release())[0]}


class Need(NamedTuple):
    """A line of a requirements file, or an entry of a list of dependencies."""

    text: str
    name: str  # empty for a flag, a path or a URL
    versions: SpecifierSet
    from_url: bool  # or from a folder

    def __str__(self) -> str:
        return f"{self.name} from a URL" if self.from_url else f"{self.name}{self.versions}"

    @property
    def is_exact(self) -> bool:
        return any(clause.operator.startswith("==") for clause in self.versions)

    def allows(self, version: str) -> bool:
        """Is `version` among the versions? A site's build, such as 1.0+site, counts as 1.0."""
        return self.versions.contains(_version(version), prereleases=True)

    def allows_release(self, version: str) -> bool:
        """As `allows`, by the numbers alone: 2.5.0a0+site meets both >=2.5 and ==2.5.0+cu124."""
        clauses = (
            str(c) if "*" in c.version else c.operator[:2] + _version(c.version).base_version
            for c in self.versions
        )
        return not self.from_url and _version(version).base_version in SpecifierSet(
            ",".join(clauses)
        )


def parse(lines: Iterable[str]) -> list[Need]:
    """Return the requirements whose markers hold here, with no extra."""
    found = []
    for line in lines:
        body, _, marker = line.partition(" --")[0].partition(";")  # hashes follow the marker
        try:
            versions = _versions(str(Requirement(body).specifier))
        except InvalidRequirement:
            versions = SpecifierSet()
        if holds(marker):
            found.append(Need(line, name_in(body), versions, "@" in body))
    return found


def holds(marker: str) -> bool:
    """Does a marker hold on this host, in this Python?"""
    try:
        return not marker or Marker(marker.strip()).evaluate(_HOST)
    except (ValueError, KeyError):
        return True


def allows_this_python(versions: str) -> bool:
    return _versions(versions).contains(platform.python_version().rstrip("+"), prereleases=True)


def _versions(text: str) -> SpecifierSet:
    """Parse a range, clause by clause: before `packaging` 22, a whole set accepts any text."""
    try:
        return SpecifierSet(",".join(str(Specifier(clause)) for clause in text.split(",")))
    except InvalidSpecifier:
        return SpecifierSet()


def _version(text: str) -> Version:
    """Parse a version. One that is unknown or malformed counts as 0."""
    try:
        return Version(text)
    except InvalidVersion:
        return Version("0")
