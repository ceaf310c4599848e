import os
import sys

import pytest

from ezpz.common import files, processes, text
from ezpz.common.env import is_switched_on
from ezpz.common.messages import Printer
from support import run


def test_wording():
    assert [text.count(number, "node") for number in (0, 1, 1024)] == [
        "0 nodes",
        "1 node",
        "1,024 nodes",
    ]
    assert [text.listing("abc", most) for most in (2, 3)] == ["a, b and 1 more", "a, b, c"]
    assert text.name_ranks([3]) == "rank 3"
    assert text.name_ranks([5, 0, 1, 2, 7, 8], most_ranges=2) == "ranks 0-2, 5 and 2 more"


def test_a_high_log_level_hides_only_information_and_secrets_are_always_hidden(monkeypatch):
    lines = []
    printer = Printer(lines.append)
    printer.info("shown")
    monkeypatch.setenv("EZPZ_LOG_LEVEL", "40")
    printer.info("hidden")
    printer.warn_once("token=abc")
    printer.warn_once("token=abc")
    printer.error("cause", "cure")
    assert lines == ["ezpz: shown", "ezpz: warning: token=***", "ezpz: cause\n  fix: cure"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    files.write_atomically(path, "old")
    with pytest.raises(KeyError), files.replacing(path) as temporary, open(temporary, "w") as file:
        file.write({}["missing"])
    assert list(tmp_path.iterdir()) == [path]
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("old", 0o600)


def test_a_process_knows_its_parent_and_its_command():
    me, parent, *_ = processes.lineage(os.getpid())
    assert (me.pid, parent.pid) == (os.getpid(), os.getppid())
    assert processes.command_of(me.pid) == sys.orig_argv
    assert processes.read_process(2**30) is None


def test_the_shared_helpers_import_nothing_slow(tmp_path):
    code = """
import sys
sys.path.append(sys.argv[1])
from ezpz.common import env, files, messages, processes, secrets, text
print(*sys.modules)
"""
    source = os.path.join(files.__file__, *[os.pardir] * 3)
    loaded = run([sys.executable, "-I", "-S", "-c", code, os.path.abspath(source)], tmp_path)
    assert not {"pathlib", "subprocess", "logging", "dataclasses"} & set(loaded.stdout.split())


def test_a_switch_is_read_from_an_environ_that_a_library_has_replaced(monkeypatch):
    monkeypatch.setattr(os, "environ", {"EZPZ_ANY": "1"})
    assert is_switched_on("EZPZ_ANY")
