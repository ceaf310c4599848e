"""dist/, and the places that ezpz installs itself from."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from installer import dummies
from installer.serving import served
from support import ROOT, run


@pytest.fixture
def user(user):
    user.library = user.download
    return user


@pytest.mark.needs("curl")
def test_a_download_sets_up_and_prints_a_line_that_needs_no_network(user):
    public = user.folder / "public"
    with served(public) as host:
        wheel = dummies.publish(public, "--url", f"http://{host}/")
        user.library = "/dev/null"
        line = f"source <(curl -fsSL http://{host}/ezpz.sh) && ezpz_setup_env"
        original = wheel.read_bytes()
        wheel.write_bytes(original + b"\0")
        assert "checksum" in user.fails(line)
        assert not user.venv.exists()
        wheel.write_bytes(original)
        said = user.run(line).stderr
    offline = re.search(r"^  (source .*)", said, re.MULTILINE)[1]
    user.fake("uv", "exit 99")
    done = user.run(f'cd /; {offline}; echo "$VIRTUAL_ENV $NHOSTS"')
    assert done.stdout == f"{user.venv} 1\n"


@pytest.mark.parametrize("shell", ["bash", pytest.param("zsh", marks=pytest.mark.needs("zsh"))])
def test_a_cut_off_download_runs_nothing(world, tmp_path, shell):
    text = (world / "dist" / "ezpz.sh").read_bytes()
    cuts = [*range(0, len(text) - 2, len(text) // 60), len(text) - 2, len(text)]
    for cut in cuts:
        (tmp_path / f"{cut}.sh").write_bytes(text[:cut])
    script = """for cut; do (
      source ./$cut.sh 2>/dev/null
      if [[ -n ${_EZPZ_WHEEL_URL-} ]] || typeset -f ezpz_setup_env >/dev/null; then echo $cut; fi
    ); done; true"""
    assert run([shell, "-c", script, "_", *cuts], tmp_path).stdout.split() == [str(len(text))]


@pytest.mark.parametrize("url", ["example.test/ezpz", "https://me:pw@example.test/ezpz"])
def test_dist_refuses_an_address_that_cannot_be_published(tmp_path, url):
    command = [sys.executable, ROOT / "scripts/dist.py", "--out", tmp_path, "--url", url]
    done = run(command, tmp_path, check=False)
    assert done.returncode == 2 and "--url" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_an_installed_library_installs_its_own_package_elsewhere(user):
    user.run()
    user.library = dummies.site(user.venv) / "ezpz/bin/utils.sh"
    user.run("ezpz_setup_python second; test -x second/bin/ezpz-env")
    assert user.version("torch", user.project / "second") == "2.5.0a0+site"


def test_a_new_release_replaces_a_download_but_not_the_users_choice(user):
    user.run()
    newer = user.folder / "newer"
    newer.mkdir()
    wheel = Path(shutil.copy(user.wheel, newer))
    old, new = dummies.add_to_wheel(wheel, "ezpz/news.py")
    text = user.library.read_text().replace(old, new).replace(user.wheel.as_uri(), wheel.as_uri())
    user.library = newer / "ezpz.sh"
    user.library.write_text(text)
    user.run()
    assert user.in_venv("ezpz/news.py")
    user.run(EZPZ_SOURCE=user.wheel)
    user.run()
    assert not user.in_venv("ezpz/news.py")
    assert "EZPZ_SOURCE is 'ezpz'" in user.fails(EZPZ_SOURCE="ezpz")
    assert user.version("typer") == "99.0"


def test_a_password_in_the_source_is_neither_shown_nor_stored(user):
    with served(user.wheel.parent, login="me:hunter2") as host:
        user.env["EZPZ_SOURCE"] = f"http://me:hunter2@{host}/{user.wheel.name}"
        said = user.run().stderr
    said += user.run().stderr
    assert "hunter2" not in said + (user.venv / ".ezpz-venv").read_text()
    assert "hunter2" not in user.fails("ezpz_setup_python second", PIP_RETRIES=0)


def test_torch_dist_utils_must_go_and_what_it_takes_along_is_put_back(user):
    user.run()
    site = dummies.site(user.venv)
    dummies.installed(site, "torch_dist_utils", "0.1.0")
    os.utime(user.venv / ".ezpz-venv", (1, 1))
    said = user.fails()
    assert "holds torch-dist-utils 0.1.0" in said
    user.run(said.partition("fix: ")[2])
    assert not user.in_venv("torch_dist_utils/__init__.py")
    own_copy = f"source '{site}/ezpz/bin/utils.sh'; ezpz_setup_python"
    assert "has lost torch_dist_utils/__init__.py" in user.fails(own_copy)
    user.run()
    assert "init_distributed" in (site / "torch_dist_utils/__init__.py").read_text()


def test_the_index_is_blamed_only_for_a_package_that_it_lacks(user):
    user.set_up()
    assert "pip config list" in user.fails("ezpz_install absent")
    assert "pip config list" not in user.fails("ezpz_install ./nothing-here")
