"""What the `ezpz` command and the package say about themselves."""

import re

import pytest

import ezpz
from ezpz.cli import main

COMMANDS = [
    "sweep",
    "submit",
    "doctor",
    "test",
    "runs",
    "report",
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


def test_what_is_left_out_points_to_the_migration_page(capsys):
    status, text = ask(capsys, "tar-env", "--help")
    assert status == 1 and "docs/migrating.md" in text
    with pytest.raises(AttributeError, match=r"leaves it out; see docs/migrating\.md"):
        _ = ezpz.pbs
    with pytest.raises(AttributeError, match=r"'typo'$"):
        _ = ezpz.typo
