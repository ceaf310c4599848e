"""What the `ezpz` command and the package say about themselves."""

import re
import sys

import pytest

from ezpz.cli import main
from support import run

COMMANDS = [
    "sweep",
    "submit",
    "doctor",
    "test",
    "runs",
    "report",
    "logs",
    "cancel",
    "rerun",
    "stacks",
    "kill",
    "plot",
    "stage",
    "machines",
]
COMMANDS += [f"machines {name}" for name in ("list", "show", "check", "draft")]


def ask(capsys, *words):
    with pytest.raises(SystemExit) as end:
        main(list(words))
    return end.value.code, "".join(capsys.readouterr())


@pytest.mark.parametrize("flag", ["-h", "--help"])
@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_command_has_help(command, flag, capsys):
    status, text = ask(capsys, *command.split(), flag)
    assert status == 0 and re.search(rf"[Uu]sage: .*{command} \[", text) and "--help" in text


@pytest.mark.parametrize("command", ["", "machines"])
def test_no_summary_is_cut_off_in_a_terminal_of_80_columns(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    summaries = ask(capsys, *command.split(), "--help")[1].partition("Commands:")[2]
    assert summaries and "..." not in summaries


def test_the_launch_module_runs_as_a_program_and_refuses_code_quoted_twice(tmp_path):
    launch = [sys.executable, "-m", "ezpz.launch", "--launcher", "local", "-n", "1", "-c"]
    assert run([*launch, "print('a')"], tmp_path).stdout == "a\n"
    done = run([*launch, "'print(1)'"], tmp_path, check=False)
    assert done.returncode == 1 and "fix: quote it once: -c 'print(1)'" in done.stderr
