"""Sites configure only pip, so uv must follow pip's settings."""

import shutil
import socket

import pytest

from installer import dummies
from installer.serving import served


@pytest.fixture
def index(user):
    folder = user.folder / "index"
    for wheel in (user.world / "wheels").iterdir():
        project = folder / wheel.name.partition("-")[0]
        project.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, project)
    user.env |= {"PIP_NO_INDEX": None, "PIP_FIND_LINKS": None}
    return folder


def configure(user, text):
    # Named outright, so that it outranks whatever this machine has in /etc.
    file = user.env["PIP_CONFIG_FILE"] = user.home / "pip.conf"
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))


def test_index_and_constraints_reach_uv_and_the_password_goes_nowhere_else(user, index):
    dummies.wheel(index / "typer", "typer", "98.0")
    (user.home / "pins.txt").write_text("typer<99\ntorch==2.5.0a0+site\n")
    user.fake("uv", f'echo "$@" >>~/commands; exec {shutil.which("uv")} "$@"')
    with served(index, login="me:hunter2") as host:
        configure(
            user,
            f"[global]\nindex_url = http://me:hunter2@{host}\nconstraint = ~/missing.txt\n"
            "[install]\nconstraint = ~/pins.txt\n",
        )
        said = user.run().stderr + user.fails("ezpz_install absent")
    assert user.version("typer") == "98.0"
    assert "absent" in said and "hunter2" not in said
    assert "hunter2" not in (user.home / "commands").read_text()
    files = [file for file in user.venv.rglob("*") if file.is_file() and not file.is_symlink()]
    assert not [file for file in files if b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize("tools", [["uv"], []], ids=str)
def test_a_password_in_an_argument_reaches_no_command_line(user, index, tools):
    user.has_only(*tools)
    user.set_up()
    # Every Python of the venv notes the command lines of itself and of what started it.
    note = "import os; os.system('ps -o args= -ww -s $(ps -o sid= -p $$) >>~/commands')\n"
    (dummies.site(user.venv) / "note.pth").write_text(note)
    with served(index, login="me:hunter2") as host:
        script = 'ezpz_install -i "$URL" demo; ezpz_install --no-deps "$URL"/app/app-1.0-py3-none-any.whl'
        script += '; ezpz_install --index-url="$URL" numpy==99.0'
        said = user.run(script, URL=f"http://me:hunter2@{host}").stderr
        said += user.fails('ezpz_install --index "$URL" demo', URL=f"http://me:hunter2@{host}")
    assert [user.version(name) for name in ("demo", "app", "numpy")] == ["2.0", "1.0", "99.0"]
    commands = (user.home / "commands").read_text()
    assert "pip install" in commands and "hunter2" not in commands + said


def test_the_users_file_is_found_and_a_variable_outranks_it(user):
    user.set_up()
    (user.home / ".config/pip").mkdir(parents=True)
    extra = user.folder / "extra"
    dummies.wheel(extra, "demo", "3.0")
    text = f"[global]\nno-index = yes\nfind-links =\n  {user.world}/wheels\n  {extra}\n"
    (user.home / ".config/pip/pip.conf").write_text(text)
    user.env |= {"PIP_CONFIG_FILE": None, "PIP_NO_INDEX": None}
    user.run("ezpz_install demo")
    assert user.version("demo") == "2.0"
    user.run("ezpz_install --upgrade demo", PIP_FIND_LINKS=None)
    assert user.version("demo") == "3.0"


def test_pips_certificates_reach_uv(user):
    user.fake(
        "uv", '[[ $1 == venv ]] || echo "trusts $SSL_CERT_FILE"; $REAL "$@"; [[ $1 == venv ]]'
    )
    configure(user, "[global]\ncert = ~/site.pem\n")
    said = user.fails(REAL=shutil.which("uv"), EZPZ_SOURCE=user.wheel)
    assert f"trusts {user.home}/site.pem" in said


def test_a_broken_pip_conf_is_named_but_not_quoted(user):
    configure(user, "index-url = https://me:hunter2@mirror.test\n")
    said = user.fails()
    assert "pip.conf cannot be read" in said and "hunter2" not in said


@pytest.mark.parametrize("tools", [["uv"], []], ids=str)
def test_no_network_is_a_clear_failure_unless_the_wheels_are_at_hand(user, tools):
    user.has_only(*tools)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/simple"
        user.env |= {"PIP_NO_INDEX": None, "PIP_INDEX_URL": url}
        user.run()
        said = user.fails("ezpz_install absent")
    assert f"no network: {url} does not answer" in said and "login node" in said
    assert user.version("typer") == "99.0"
