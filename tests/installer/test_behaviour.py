"""A venv that ezpz made, as pip and the base's commands see it."""

import pytest

from installer import dummies

OLD_EZPZ = {
    "ezpz/__init__.py": "",
    "ezpz_env-0.1.0.dist-info/entry_points.txt": "[console_scripts]\nezpz-env = ezpz:main\n",
}


@pytest.mark.parametrize("freeze", ["pip freeze", "uv pip freeze"])
def test_a_colleague_can_install_what_freeze_prints(user, freeze):
    user.set_up()
    user.run(f"ezpz_install app demo; PIP_CONFIG_FILE= {freeze} >frozen.txt; rm -r .venv")
    user.set_up()
    frozen = (user.project / "frozen.txt").read_text().split()
    assert "demo==2.0" in frozen and not [line for line in frozen if "ezpz" in line or "+" in line]
    user.run("ezpz_install -r frozen.txt")
    assert user.version("demo") == "2.0"


def test_an_ezpz_from_before_0_2_keeps_the_metadata_that_it_looks_for(user):
    user.env["EZPZ_SOURCE"] = dummies.wheel(user.folder, "ezpz-env", "0.1.0", code=OLD_EZPZ)
    user.run()
    assert user.in_venv("ezpz_env-*") == ["ezpz_env-0.1.0.dist-info"]
    # The last builds of 0.1.0 hid theirs, and it stays hidden.
    (info,) = dummies.site(user.venv).glob("ezpz_env-*")
    info.rename(info.with_suffix(".ezpz-info"))
    user.run("ezpz_install demo")
    assert user.in_venv("ezpz_env-*") == ["ezpz_env-0.1.0.ezpz-info"]


def add_command(base, name, listed_in):
    """A command of the base's that imports a package which only the venv will have."""
    dummies.installed(dummies.site(base), name, "1.0")
    with (dummies.site(base) / f"{name}-1.0.dist-info" / listed_in).open("a") as file:
        entry_point = f"[console_scripts]\n{name} = {name}:main\n"
        file.write(f"../../../bin/{name},,\n" if listed_in == "RECORD" else entry_point)
    script = base / "bin" / name
    script.write_text(f"#!{base}/bin/python3\nimport sys, demo\nprint(sys.prefix, sys.argv[1:])\n")
    script.chmod(0o755)


def test_the_bases_commands_run_in_the_venv_and_follow_the_base(user):
    user.base = dummies.base_python(user.folder / "site", torch="2.9.0")
    add_command(user.base, "accelerate", "entry_points.txt")
    add_command(user.base, "conda", "entry_points.txt")
    user.run("ezpz_install demo")
    assert user.run("ezpz_setup_python; accelerate 'a b'").stdout == f"{user.venv} ['a b']\n"
    assert not (user.venv / "bin/conda").exists()

    add_command(user.base, "deepspeed", "RECORD")
    (user.base / "bin/accelerate").unlink()
    assert user.run("ezpz_setup_python; deepspeed").stdout == f"{user.venv} []\n"
    assert not (user.venv / "bin/accelerate").exists()


def test_a_command_of_the_venvs_own_is_never_replaced(user):
    user.base = dummies.base_python(user.folder / "site", torch="2.9.0")
    add_command(user.base, "accelerate", "RECORD")
    user.run()
    (user.venv / "bin/accelerate").write_text("#!/bin/sh\necho own\n")
    assert user.run("ezpz_install demo; accelerate").stdout == "own\n"
