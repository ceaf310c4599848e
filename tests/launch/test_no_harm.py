"""What works under a bare launcher works under ezpz."""

import gzip
import os
import signal
import subprocess

import pytest

from launch.local_ranks import local, python, read_until, start
from support import run

FRESH_AND_FORKED = pytest.mark.parametrize(
    "flags", [(), ("--preload=csv",)], ids=["fresh", "forked"]
)


@pytest.fixture(autouse=True)
def _no_choice_of_buffering(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@FRESH_AND_FORKED
def test_a_signal_cuts_no_write_short_and_a_kill_loses_no_print(tmp_path, flags):
    code = """
import array, os, signal, sys
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
for _ in range(5): print("x" * 999_999)
sys.stdout.buffer.write(array.array("i", b"y" * 1_000_000))
print(os.environ["PYTHONUNBUFFERED"], end=""); os.kill(os.getpid(), signal.SIGKILL)"""
    said = local("-n", "1", *flags, *python(code), cwd=tmp_path).stdout
    assert (said.count("x"), said.count("y"), said[-1]) == (5 * 999_999, 1_000_000, "1")


@FRESH_AND_FORKED
def test_the_users_own_buffering_is_kept(tmp_path, flags):
    code = "import sys; print(type(sys.stdout.buffer).__name__)"
    done = local("-n", "1", "-x", "PYTHONUNBUFFERED=", *flags, *python(code), cwd=tmp_path)
    assert done.stdout == "BufferedWriter\n"


def test_local_ranks_inherit_the_users_descriptors(tmp_path):
    script = "ezpz launch --launcher local -n 1 cat <(echo hi)"
    assert run(["bash", "-c", script], tmp_path).stdout == "hi\n"


@pytest.mark.parametrize(
    ("trap", "words"), [("USR1", "trapped"), ("EXIT", "kept from ranks with no handler")]
)
def test_a_warning_reaches_a_scripts_trap_and_kills_nothing(tmp_path, trap, words):
    code = "import os, time\nprint('ready')\nwhile not os.path.exists('go'): time.sleep(0.02)"
    script = f'trap "echo trapped" {trap}; python -c "{code}" & wait; wait $!'
    process = start("--quiet", "-n", "1", "bash", "-c", script, cwd=tmp_path)
    read_until(process, "ready")
    process.send_signal(signal.SIGUSR1)
    read_until(process, words)
    (tmp_path / "go").touch()
    assert process.wait(60) == 0
