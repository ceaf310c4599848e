"""Requirements, versions and markers."""

import importlib
import platform

import pytest

from ezpz.project import needs, pins

THIS = platform.python_version()


def need(line):
    (found,) = needs.parse([line])
    return found


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("Torch[x] (>=2.5,<3) ; os_name != 'nt' --hash=a", ("torch", ">=2.5,<3", False)),
        ("torch @ https://host.test/t.whl", ("torch", "", True)),
        ("demo-1.0-py3-none-any.whl", ("", "", False)),
        ("-e ./libs/a ; os_name != 'nt'", ("", "", False)),
        ("demo==${VERSION}", ("demo", "", False)),
    ],
)
def test_a_requirement_is_taken_apart(line, parts):
    assert need(line)[1:] == parts


@pytest.mark.parametrize(
    ("marker", "holds"),
    [
        (f'python_full_version ~= "{THIS}"', True),
        ('python_version ~= "2.7"', False),
        ('sys_platform == "win32" and python_version ~= "3.9"', False),
        ("extra == 'dev'", False),
        ("'3.9' < python_version", True),
        ("no marker at all", True),
    ],
)
def test_a_requirement_counts_only_where_its_marker_holds(marker, holds):
    assert bool(needs.parse([f"demo; {marker}"])) == holds


@pytest.mark.parametrize("kernel", ["5.14.0-427.el9.x86_64", "5.14.21.cray_shasta", "5.14.0+"])
def test_a_kernels_name_is_compared_by_its_numbers(kernel, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(platform, "release", lambda: kernel)
        importlib.reload(needs)
        found = [needs.holds(f"platform_release >= '{least}'") for least in ("5.2", "20")]
    importlib.reload(needs)
    assert found == [True, False]


@pytest.mark.parametrize(
    ("versions", "version", "exactly", "by_numbers"),
    [
        ("==1.0", "1.0+site", True, True),
        ("==1.0", "1.0.1", False, False),
        ("==1.0rc1", "1.0-RC.1", True, True),
        ("==2.5.0+cu124", "2.5.0+rocm", False, True),
        (">=2.5", "2.5.0a0+site", False, True),
        ("~=2.5.0", "2.5.0a0+site", False, True),
        ("==2.4.*", "2.5.0a0+site", False, False),
        (">=2.5", "2.10.0", True, True),
        (">=2.5", "unknown", False, False),
        ("", "unknown", True, True),
    ],
)
def test_a_pin_is_exact_and_the_sites_torch_counts_by_its_numbers(
    versions, version, exactly, by_numbers
):
    wanted = need(f"demo{versions}")
    assert (wanted.allows(version), wanted.allows_release(version)) == (exactly, by_numbers)


def test_the_record_keeps_each_pin_but_no_url():
    wanted = needs.parse(["A_b >= 1, < 2", "c @ https://me:hunter2@host.test/c.whl", "d"])
    text = pins.as_text(wanted)
    assert "hunter2" not in text
    assert [pin[1:] for pin in needs.parse(text.split())] == [pin[1:] for pin in wanted]
