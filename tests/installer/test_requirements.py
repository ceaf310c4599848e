"""The installer's reading of versions and markers, against `packaging`."""

import itertools

import pytest
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from ezpz.installer import requirements


def test_versions_are_compared_as_packaging_does():
    numbers = ["2", "2.5", "2.5.0", "2.5.1", "2.10.0", "3.0"]
    clauses = [sign + n for sign in ("==", "!=", "<", "<=", ">", ">=") for n in numbers]
    clauses += ["~=2.5", "~=2.5.0", "==2.5.*", "!=2.*", ">=2.5, <2.10", ""]
    for clause, version in itertools.product(clauses, numbers):
        expected = SpecifierSet(clause).contains(version)
        assert requirements.allows(clause, version) == expected, (clause, version)


def test_a_version_is_ruled_out_only_if_packaging_agrees_and_always_by_another_pin():
    versions = ["1", "1.0", "1.0.1", "1.0rc1", "1.0-RC.1", "1.0rc2", "1.0.post1", "1.0-1", "v1.0"]
    versions += ["1.0.dev0", "1.0b2", "1.0-beta2", "1.0+site", "1.0+cu121", "2024.01", "2024.1"]
    for sign, bound, version in itertools.product(["==", "!=", "<", ">", ">="], versions, versions):
        if sign == "==" or "+" not in bound:
            allowed = SpecifierSet(sign + bound).contains(version, prereleases=True)
            ruled_out = requirements.rules_out(sign + bound, version)
            assert ruled_out != allowed or (sign != "==" and not ruled_out), (sign, bound, version)


@pytest.mark.parametrize("python", ["3.10.4", "3.11.0", "3.14.1"])
def test_markers_are_evaluated_as_packaging_does(python):
    parts = ["python_full_version < '3.11'", "python_full_version == '3.11.*'", "os_name != 'nt'"]
    parts += ["'3.9' < python_version", "sys_platform == 'win32'", "extra == 'dev'"]
    parts += ["'linux' in sys_platform", "platform_machine not in 'sparc mips'"]
    parts += ["python_full_version ~= '3.11.0'"]
    values = {"python_full_version": python, "python_version": python[:4], "extra": ""}
    for a, b, c in itertools.permutations(parts, 3):
        for marker in (f"{a} or {b} and {c}", f"({a} or {b}) and {c}"):
            assert requirements.applies(marker, python) == Marker(marker).evaluate(values), marker


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        (
            "Torch[x] (>=2.5,<3) ; os_name == 'nt' --hash=a",
            ("torch", ">=2.5,<3", " os_name == 'nt'"),
        ),
        ("torch @ https://host.test/t.whl", ("torch", "@ https://host.test/t.whl", "")),
        ("demo-1.0-py3-none-any.whl", ("", "", "")),
        ("-e ./libs/a ; os_name == 'nt'", ("", "", " os_name == 'nt'")),
    ],
)
def test_a_requirement_is_taken_apart(line, parts):
    assert requirements.parse(line)[1:] == parts
