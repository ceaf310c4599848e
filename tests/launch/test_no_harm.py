"""What works under a bare launcher works under ezpz."""

import gzip
import os
import shutil
import signal
import subprocess
import time

import pytest

from launch.local_ranks import local, python, read_until, start
from support import ROOT, run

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
print(1, end=""); os.kill(os.getpid(), signal.SIGKILL)"""
    said = local("-n", "1", *flags, *python(code), cwd=tmp_path).stdout
    assert (said.count("x"), said.count("y"), said[-1]) == (5 * 999_999, 1_000_000, "1")


@FRESH_AND_FORKED
def test_the_users_own_buffering_is_kept(tmp_path, flags):
    code = "import os; print('buffered'); os.write(1, b'direct ')"
    done = local("-n", "1", "-x", "PYTHONUNBUFFERED=", *flags, *python(code), cwd=tmp_path)
    assert done.stdout == "direct buffered\n"


def test_a_python_that_a_rank_starts_loses_no_byte_to_a_signal(tmp_path):
    (tmp_path / "child.py").write_text(
        "import signal; signal.signal(signal.SIGALRM, lambda *_: None)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)\n"
        "for _ in range(5): print('x' * 999_999)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0)"
    )
    code = "import subprocess as s, sys; print(len(s.check_output([sys.executable, 'child.py'])), sys.stdout.buffer.raw.name)"
    assert local("-n", "1", *python(code), cwd=tmp_path).stdout == "5000000 <stdout>\n"


def test_local_ranks_inherit_the_users_descriptors(tmp_path):
    script = "ezpz launch --launcher local -n 1 cat <(echo hi)"
    assert run(["bash", "-c", script], tmp_path).stdout == "hi\n"


@pytest.mark.parametrize(
    ("trap", "words"), [("USR1", "trapped"), ("EXIT", "kept from ranks with no handler")]
)
def test_a_warning_reaches_a_scripts_trap_and_kills_nothing(tmp_path, trap, words):
    code = "import os, time\nprint('ready')\nwhile not os.path.exists('go'): time.sleep(0.02)"
    script = f'trap "echo trapped" {trap}; python -c "{code}" & wait; wait'
    process = start("--quiet", "-n", "1", "bash", "-c", script, cwd=tmp_path)
    read_until(process, "ready")
    process.send_signal(signal.SIGUSR1)
    read_until(process, words)
    (tmp_path / "go").touch()
    assert process.wait(60) == 0


@pytest.mark.parametrize(
    "script",
    [
        "exec > >(sleep 1.3; gzip >log.gz); echo results",
        "(sleep 0.3; echo results | gzip >log.gz) &>/dev/null &",
        "setsid sh -c 'sleep 0.3; echo results | gzip >log.gz' &>/dev/null & sleep 0.1",
    ],
    ids=["holds the output", "silent", "left the group"],
)
def test_a_successful_ranks_children_finish_their_work(tmp_path, script):
    done = local("--quiet", "-n", "1", "bash", "-c", script, cwd=tmp_path)
    assert (done.returncode, "ended processes" in done.stderr) == (0, False)
    assert gzip.decompress((tmp_path / "log.gz").read_bytes()) == b"results\n"


def test_a_ranks_helper_lives_as_long_as_other_ranks_do(tmp_path):
    script = """if [ $RANK = 0 ]; then (sleep 0.6; echo data >served) &>/dev/null &
                else until [ -s served ]; do sleep 0.05; done; cat served; fi"""
    done = local("-n", "2", "--grace", "0.1", "--timeout", "20", "bash", "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "data\n")


@pytest.mark.parametrize("prefix", ["", "setsid"])
def test_a_daemon_gets_sigterm_and_one_warning(tmp_path, prefix):
    daemon = "trap 'touch told$RANK; exit' TERM; touch up$RANK; while :; do sleep 0.05; done"
    script = f'{prefix} sh -c "{daemon}" 2>&- & until [ -e up$RANK ]; do sleep 0.01; done'
    done = local("-n", "2", "--grace", "0.1", "sh", "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("ended processes that the ranks left")) == (0, 1)
    assert len(list(tmp_path.glob("told*"))) == 2


def test_a_failure_does_not_wait_for_a_successful_ranks_daemon(tmp_path):
    script = "if [ $RANK = 0 ]; then sleep 600 & else sleep 0.2; exit 7; fi"
    done = local("-n", "2", "--grace", "600", "sh", "-c", script, cwd=tmp_path)
    assert (done.returncode, "left running" in done.stderr) == (7, False)


def test_a_rank_that_outlasts_its_grace_is_told_of_the_flag(tmp_path):
    script = "trap '' TERM; touch up$RANK; [ $RANK = 0 ] && exec sleep 600; until [ -e up0 ]; do sleep 0.02; done; exit 75"
    done = local("-n", "2", "--grace", "0.2", "sh", "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("if it needs longer, raise --grace")) == (75, 1)


def test_a_process_that_only_shares_a_ranks_environment_is_left_alone(tmp_path):
    script = (
        "env -0 >environ.new; mv environ.new environ; until [ -e started ]; do sleep 0.02; done"
    )
    process = start("--quiet", "-n", "1", "--grace", "0.1", "sh", "-c", script, cwd=tmp_path)
    while process.poll() is None and not (tmp_path / "environ").exists():
        time.sleep(0.02)
    env = dict(each.split("=", 1) for each in (tmp_path / "environ").read_text().split("\0")[:-1])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=env) as stranger:
        (tmp_path / "started").touch()
        assert (process.communicate(timeout=60)[0], stranger.poll()) == ("", None)


def test_the_helper_that_frees_shared_memory_outlives_a_rank_that_is_killed(tmp_path):
    code = """
import os, signal, time
from multiprocessing.shared_memory import SharedMemory
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.environ["RANK"] == "0":
    print(SharedMemory(create=True, size=9).name); open("up", "w").close(); time.sleep(600)
while not os.path.exists("up"): time.sleep(0.02)
raise SystemExit(3)"""
    name = local("-n", "2", "--grace", "0.2", *python(code), cwd=tmp_path).stdout.strip()
    assert name and not os.path.exists(f"/dev/shm/{name}")


@pytest.mark.parametrize(
    ("file", "function"),
    [
        ("agent/meter/meter.py", "RankMeter._usage"),
        ("diagnosis/slow/record.py", "encode_row"),
        ("diagnosis/slow/findings.py", "find"),
    ],
)
def test_a_bug_in_the_figures_costs_one_warning(tmp_path, file, function):
    shutil.copytree(ROOT / "src/ezpz", tmp_path / "copy/src/ezpz")
    shutil.copytree(ROOT / "shell", tmp_path / "copy/shell")
    with open(tmp_path / "copy/src/ezpz" / file, "a") as source:
        source.write(f"{function} = lambda *_, **__: 1 / 0\n")
    env = {"PYTHONPATH": tmp_path / "copy/src"}
    done = local("-n", "2", "echo", "done", cwd=tmp_path, env=env)
    assert (done.returncode, done.stdout) == (0, "done\ndone\n")
    assert done.stderr.count("a bug in ezpz (ZeroDivisionError)") == 1
