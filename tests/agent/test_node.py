"""What an agent does for its node, and what it must not need from it."""

import os
import re
import shutil
import signal
import sys
import time

import pytest

from ezpz.common.processes import read_process
from launch.local_ranks import local, python, read_until, start, the_run, verdict_of
from support import ROOT, run


def test_ranks_get_the_hard_limit_of_open_files(tmp_path):
    script = "ulimit -Sn 64; ulimit -Hn 500; ezpz launch --launcher local -n 40 sh -c 'ulimit -Sn'"
    assert run(["bash", "-c", script], tmp_path).stdout.split() == ["500"] * 40


def test_a_tmpdir_that_is_too_long_for_a_socket_is_shortened_but_stays_the_same_folder(tmp_path):
    folder = tmp_path / ("x" * 90)
    folder.mkdir()
    code = (
        "import multiprocessing.connection as c, os, tempfile; c.Listener(family='AF_UNIX')\n"
        "print(tempfile.gettempdir(), os.path.realpath(tempfile.gettempdir()))"
    )
    link, target = local(
        "-n", "1", *python(code), cwd=tmp_path, env={"TMPDIR": folder}
    ).stdout.split()
    assert (target, os.path.lexists(link)) == (str(folder), False)


@pytest.mark.parametrize("flags", [(), ("--preload=csv",)], ids=["fresh", "forked"])
def test_the_secret_is_on_no_command_line_and_in_no_rank_or_file(tmp_path, flags):
    code = """
import glob, os
lineage, pid = [], os.getpid()
while not (secret := [v for v in open(f"/proc/{pid}/environ").read().split("\\0") if v.startswith("EZPZ_AGENT_SECRET=")]):
    pid = int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
value = secret[0].partition("=")[2]
print(pid != os.getpid(), len(value), value in str(os.environ), value in os.popen("ps -eww -o args").read())
open("secret", "w").write(value); 1 / 0"""
    done = local("-n", "1", *flags, *python(code), cwd=tmp_path)
    assert done.stdout == "True 32 False False\n"
    stored = "".join(file.read_text() for file in the_run(tmp_path).iterdir())
    assert (tmp_path / "secret").read_text() not in stored + done.stderr


def test_an_agent_that_is_killed_takes_all_that_descends_from_its_ranks_with_it(tmp_path):
    script = "setsid sleep 600 & a=$!; b=$(setsid sleep 600 >&- & echo $!); sleep 4; echo $PPID $$ $a $b up; wait"
    process = start("--quiet", "-n", "1", "sh", "-c", script, cwd=tmp_path)
    agent, *family = map(int, read_until(process, "up").split()[:4])
    os.kill(agent, signal.SIGKILL)
    assert process.wait(60) == 137
    deadline = time.monotonic() + 30
    while any(each and each.state != "Z" for each in map(read_process, family)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("flags", [(), ("--preload=csv",), ("--preload=csv", "--retries=1")])
def test_a_rank_stays_in_the_jobs_session_and_may_lead_a_group(tmp_path, flags):
    code = "import os; os.setpgrp(); print(os.getsid(0), os.getpgrp() == os.getpid())"
    process = start(
        "--quiet", "-n", "1", *flags, *python(code), cwd=tmp_path, start_new_session=True
    )
    assert process.communicate(timeout=60)[0] == f"{process.pid} True\n"


def test_a_rank_that_asks_the_terminal_is_not_stopped(tmp_path):
    launch = (
        "ezpz launch --quiet --launcher local -n 1 sh -c 'read x </dev/tty || echo no terminal'"
    )
    assert (
        "no terminal" in run(["script", "-qec", launch, "/dev/null"], tmp_path, timeout=60).stdout
    )


def test_a_running_launch_needs_none_of_its_files(tmp_path):
    shutil.copytree(ROOT / "src/ezpz", tmp_path / "copy/src/ezpz")
    shutil.copytree(ROOT / "shell", tmp_path / "copy/shell")
    (tmp_path / "train.py").write_text(
        "import os, time\nprint('ready')\n"
        "while os.path.exists('copy'): time.sleep(0.05)\n"
        "if os.environ['RANK'] == '1': raise OSError('No space left on device')\n"
        "time.sleep(600)"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path / "copy/src")}
    process = start("--quiet", sys.executable, "train.py", cwd=tmp_path, env=env)
    read_until(process, "ready\nready\n")
    shutil.rmtree(tmp_path / "outputs")
    os.rename(tmp_path / "copy", tmp_path / "moved")
    assert re.search("first failure: rank 1 on .*: OSError", process.communicate(timeout=60)[0])


def test_a_script_with_windows_line_ends_is_told_so(tmp_path):
    for index, text in enumerate(["#!/bin/sh\r\necho\r\n", "#!/usr/bin/env bash\r\necho\r\n"]):
        (script := tmp_path / f"fit{index}.sh").write_bytes(text.encode())
        script.chmod(0o755)
        assert "dos2unix" in local("-n", "1", script, cwd=tmp_path).stderr


@pytest.mark.lab
def test_a_full_disk_is_named_and_the_verdict_is_still_kept(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "fill.py").write_text(
        "try: open('big', 'wb', 0).write(bytes(1 << 21)); open('more', 'wb', 0).write(b'x')\n"
        "except OSError: pass\n"
        "raise RuntimeError('file write failed')"
    )
    script = (
        "mount -t tmpfs -o size=1m tmpfs disk && cd disk &&"
        " ! ezpz launch --launcher local -n 1 python ../fill.py && ezpz report"
    )
    report = run(["unshare", "--mount", "sh", "-c", script], tmp_path).stdout
    assert f"  host  the disk of {tmp_path}/disk is full\n" in report


def test_a_sigkill_that_was_not_the_kernels_gets_no_guess_about_memory(tmp_path):
    local("-n", "1", "sh", "-c", "kill -KILL $$", cwd=tmp_path)
    lines = "\n".join(verdict_of(tmp_path)["lines"])
    assert "has killed nothing here for lack of memory" in lines
    assert "often means" not in lines
