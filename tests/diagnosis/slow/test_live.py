"""Real ranks, measured."""

import json
import re
import sys
import time
from collections import deque

import pytest

from cluster.gpu_tables import NVIDIA
from ezpz.diagnosis.slow.record import About
from ezpz.metrics.printed import Printed
from ezpz.metrics.series import Metrics
from ezpz.store.launch import Launch
from ezpz.supervisor.usage import with_latest_output
from launch.local_ranks import local, python, read_until, start, the_run
from support import ezpz, lab

LEAK = """
import os, time
kept = []
print("step 7 token=abcdefgh12345678")
while not os.path.exists("kill"):
    if os.environ["RANK"] == "1" and len(kept) < 270:
        kept.append(b"x" * 2**20)
    time.sleep(0.08)
os.kill(os.getpid(), 9) if os.environ["RANK"] == "1" else time.sleep(60)
"""


def test_a_leak_is_warned_of_once_shows_in_the_status_and_explains_the_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "380")
    with start("-n", "2", *python(LEAK), cwd=tmp_path) as launch:
        try:
            printed = read_until(launch, "memory may run out")
            status = json.loads(ezpz("status", "--json", cwd=tmp_path).stdout)
        finally:
            (tmp_path / "kill").touch()
        printed += launch.stdout.read()
    assert re.search(
        r"run out: rank 1 on \S+ grows by \d+ MiB a minute, and will reach the job's 380", printed
    )
    assert re.search(r"ezpz: memory  rank 1 on \S+ grows by \d+ MiB a minute", printed)
    assert printed.count("memory may run out") == 1
    assert re.search(r"\n  mem   it held \d{3} MiB \d+ s before", printed)
    assert "often means" not in printed
    assert (status["state"], status["step"], status["is_current"]) == ("running", 7, True)
    assert status["line"].startswith("step 7") and "abcdefgh" not in status["line"]
    assert status["nodes"][0]["memory_mib"] > 50
    assert "state   failed: rank 1 on " in ezpz("status", "--watch", cwd=tmp_path).stdout


WORKERS = """
import glob, json, os, time
shared = b"x" * (200 << 20)
if not (worker := os.fork()):
    own = b"y" * (100 << 20)
    while time.process_time() < 1:
        pass
    time.sleep(100)
def figures():
    for path in glob.glob("outputs/runs/*/usage.json"):
        record = json.load(open(path))
        yield from (dict(zip(record["fields"], row[2])) for row in record["ranks"])
while not any(rank["memory"] > 290 and rank["cpu"] >= 1 for rank in figures()):
    time.sleep(0.2)
os.kill(worker, 9)
"""


def test_a_ranks_figures_hold_its_workers_but_count_shared_pages_once(tmp_path):
    local("-n", "1", *python(WORKERS), cwd=tmp_path, check=True)
    (rank,) = Launch(the_run(tmp_path)).usage().ranks
    assert 290 < rank.peak < 350


@pytest.mark.parametrize("switch", ["0", "1"])
def test_the_briefest_run_has_a_memory_line_unless_the_probe_is_off(tmp_path, switch):
    local("-n", "1", "true", cwd=tmp_path, env={"EZPZ_NO_PROBE": switch}, check=True)
    report = ezpz("report", cwd=tmp_path).stdout
    assert bool(re.search(r"(?m)^memory +peak [1-9]", report)) == (switch == "0")


@pytest.mark.lab
def test_one_agent_of_each_node_asks_for_the_figures_of_the_jobs_gpus(tmp_path):
    tool = tmp_path / "bin/nvidia-smi"
    tool.parent.mkdir()
    tool.write_text(
        f'#!/bin/sh\n[ "$1" != -L ] || exit\necho $(hostname) $PPID >>asked\necho "{NVIDIA}"\n'
    )
    tool.chmod(0o755)
    wait = "until ezpz status --json | grep -Eq '(gpu_percent.: 48.*){2}'; do sleep 1; done"
    rank = "until [ -e end ]; do sleep 0.2; done"
    script = f"""
        PATH=$PWD/bin:$PATH
        salloc -Q -N2 --gres=gpu:2 --exclusive {sys.executable} -m ezpz launch sh -c '{rank}' &
        {wait}; touch end; wait $!; ezpz report"""
    report = lab(script, tmp_path, gpus=2).stdout
    assert "gpu       2 GPUs a node, 48% busy (from 0% to 97%), peak memory 60 GiB of 80" in report
    assert len(set((tmp_path / "asked").read_text().splitlines())) == 2


@pytest.mark.parametrize(
    ("output", "line", "step"),
    [
        (b"step 10 loss 1\nstep=20 loss 0.5\n\n", "step=20 loss 0.5", 20),
        (b"{'loss': 2.1, 'global_step': 300}\n", "{'loss': 2.1, 'global_step': 300}", 300),
        (
            b"\r 4%|#  | 4/100 [00:01]\r\x1b[32m 5%|#  | 5/100 [00:02]\x1b[0m",
            "5%|#  | 5/100 [00:02]",
            5,
        ),
        (
            b"timestep 9, 12 ms/step 14, step: 0.31 s \xff\x07\n",
            "timestep 9, 12 ms/step 14, step: 0.31 s \ufffd",
            None,
        ),
    ],
)
def test_the_latest_line_and_step_are_taken_from_the_output(output, line, step):
    about = with_latest_output(About(0, 0, [], []), deque([(time.time(), 3, output)]))
    printed = Printed(Metrics())
    for each in output.decode(errors="replace").splitlines():
        printed.read(each, 3)
    steps = [each.last[2] for each in (printed.measured, printed.counted) if each.count]
    assert (about.line, about.line_rank, steps) == (line, 3, [step] if step else [])
