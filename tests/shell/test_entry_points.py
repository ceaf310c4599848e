"""The whole set-up from outside bash: through the checkout's command, and from zsh."""

import re
import sys
from collections import Counter

import pytest

from support import ROOT, run


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run([sys.executable, ROOT / "scripts/dist.py", "--out", folder], folder)
    return folder


def offline(home):
    return {"VIRTUAL_ENV": None, "CONDA_PREFIX": None, "HOME": home, "PIP_NO_INDEX": 1}


def test_the_checkouts_command_runs_through_a_link_without_building_a_venv(tmp_path):
    (tmp_path / "link").symlink_to(ROOT / "bin/ezpz-env")
    (tmp_path / "bad.yaml").write_text("machines: [")
    env = {"EZPZ_MACHINES": "bad.yaml", "VIRTUAL_ENV": None}
    done = run(["./link", "machines", "check"], tmp_path, env=env, check=False)
    assert "bad.yaml, line 1" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.yaml", "link"]


@pytest.mark.needs("make")
def test_the_checkouts_command_sets_up_and_launches_from_a_makefile(dist, tmp_path):
    program = "python -c 'import sys; print(sys.prefix)'"
    (tmp_path / "Makefile").write_text(
        f"run:\n\t@'{ROOT}/bin/ezpz-env' launch --launcher local -n 2 {program}\n"
    )
    env = offline(tmp_path) | {"EZPZ_SOURCE": next(dist.glob("*.whl"))}
    assert run(["make", "-s"], tmp_path, env=env).stdout.split() == [str(tmp_path / ".venv")] * 2


@pytest.mark.needs("zsh", "/usr/share/lmod/lmod/libexec/lmod")
def test_a_strict_zsh_sources_a_pipe_and_loads_two_modules(dist, tmp_path):
    (tmp_path / "modules").mkdir()
    for name in ("a", "b"):
        (tmp_path / "modules" / f"{name}.lua").write_text(f'setenv("HAS_{name}", "yes")')
    (tmp_path / "table.yaml").write_text(
        "machines: {m: {module_paths: [$HOME/modules], modules: [a, b]}}"
    )
    script = """
    set -eo pipefail; unset LD_PRELOAD; setopt >before
    source <(cat "$LIB"); ezpz_setup_env
    setopt | diff before -; echo $HAS_a $HAS_b $NHOSTS ${VIRTUAL_ENV:h:t}
    """
    env = {"LIB": dist / "ezpz.sh", "EZPZ_MACHINES": "table.yaml", "EZPZ_MACHINE": "m"}
    done = run(["zsh", "-f", "-u", "-c", script], tmp_path, env=offline(tmp_path) | env)
    assert done.stdout == "yes yes 1 m\n"


def test_no_two_files_of_the_library_define_the_same_function():
    text = "".join(file.read_text() for file in ROOT.glob("shell/**/*.sh"))
    names = Counter(re.findall(r"(?m)^(\w+)\(\) ", text))
    assert names["ezpz_launch"] == 1
    assert not [name for name, count in names.items() if count > 1]
