"""The monitor of the GPUs, with scripts in the tools' place."""

import os
import time
from types import SimpleNamespace

import pytest

from cluster import gpu_tables as tables
from ezpz.agent.meter import gpus
from ezpz.protocol.messages import Gpu, from_json


@pytest.fixture
def monitor_with(tmp_path, monkeypatch):
    """monitor_with(ANSWER, TOOL=SCRIPT, ...) makes the tools, and the file `answer` for them."""
    monkeypatch.setattr(gpus, "SHORTEST_PAUSE", 0)
    monkeypatch.chdir(tmp_path)

    def make(answer, environ=(), **tools):
        (tmp_path / "answer").write_text(answer)
        for name, script in tools.items():
            (tmp_path / f"{name}-smi").write_text(f"#!/bin/sh\necho {name} >>asked\n{script}\n")
            (tmp_path / f"{name}-smi").chmod(0o755)
        return gpus.GpuMonitor(8, 10**6, {"PATH": str(tmp_path), **dict(environ)})

    return make


def poll_until(monitor, condition, is_training=False):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
        monitor.poll(is_training)


def readings(monitor, count):
    return lambda: monitor.gpus and monitor.gpus[0].readings == count


ANSWER = "/bin/cat answer"
XPU_1 = f'[ "$1 $4" = "dump -m" ] && [ -z "$ZE_AFFINITY_MASK" ] && {ANSWER}'
XPU_2 = f'case $1 in --query-gpu=*) [ -z "$ZE_AFFINITY_MASK" ] && {ANSWER};; esac'
ON_INTEL = {"GPU_TYPE": "INTEL", "ZE_AFFINITY_MASK": "2,3"}


@pytest.mark.parametrize(
    ("answer", "environ", "tools", "asked", "use"),
    [
        (tables.NVIDIA, {}, {"nvidia": ANSWER}, "nvidia nvidia", 97),
        (tables.AMD_SMI_7, {}, {"amd": ANSWER, "rocm": ANSWER}, "amd amd", 70),
        (tables.ROCM_SMI, {}, {"amd": "echo no module", "rocm": ANSWER}, "amd rocm rocm", 73),
        (tables.ROCM_SMI, {"GPU_TYPE": "AMD"}, {"nvidia": "", "rocm": ANSWER}, "rocm rocm", 73),
        (tables.XPU_SMI_2, ON_INTEL, {"xpu": XPU_2}, "xpu xpu", 55),
        (tables.XPU_SMI_1_2, ON_INTEL, {"xpu": XPU_1}, "xpu xpu xpu", 88),
    ],
    ids=["nvidia", "both of amd's", "broken amd-smi", "other vendor's", "xpu-smi 2", "xpu-smi 1"],
)
def test_the_first_tool_that_answers_is_kept(
    monitor_with, tmp_path, answer, environ, tools, asked, use
):
    monitor = monitor_with(answer, environ, **tools)
    poll_until(monitor, readings(monitor, 2))
    assert (monitor.gpus[0].use, (tmp_path / "asked").read_text().split()) == (use, asked.split())


def test_a_tool_that_stops_answering_leaves_no_current_figures(monitor_with, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")  # the second call waits until the test opens it
    monitor = monitor_with(tables.NVIDIA, nvidia=f"{ANSWER} && /bin/mv pipe answer")
    poll_until(monitor, readings(monitor, 1))
    monkeypatch.setattr(gpus, "STALE_AFTER", 0.1)
    poll_until(monitor, lambda: monitor.gpus[0].use == -1)
    assert (monitor.gpus[0].readings, monitor.gpus[0].summed_use) == (1, 97)
    (tmp_path / "answer").write_text(tables.NVIDIA)
    poll_until(monitor, readings(monitor, 2))


def test_a_tool_that_waits_without_using_the_cpu_is_asked_less_often(
    monitor_with, tmp_path, monkeypatch
):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(gpus, "time", SimpleNamespace(monotonic=lambda: clock.now))
    os.mkfifo(tmp_path / "pipe")
    monitor = monitor_with(tables.NVIDIA, nvidia="/bin/cat pipe && /bin/mv answer pipe")
    for clock.now in (0, 5):
        monitor.poll(False)
    (tmp_path / "pipe").write_text(tables.NVIDIA)
    poll_until(monitor, readings(monitor, 1))
    for clock.now in range(6, 50):
        monitor.poll(False)
        time.sleep(0.01)
    assert (tmp_path / "asked").read_text() == "nvidia\n"
    clock.now = 50
    poll_until(monitor, readings(monitor, 2))


def test_the_mean_use_begins_again_with_the_steps(monitor_with, tmp_path):
    monitor = monitor_with(tables.NVIDIA.replace("97 %, 61440", "5 %, 4"), nvidia=ANSWER)
    poll_until(monitor, readings(monitor, 3))
    (tmp_path / "answer").write_text(tables.NVIDIA)
    poll_until(monitor, readings(monitor, 2), is_training=True)
    early = {"first": 4, "early_readings": 3, "early_use": 15}
    assert monitor.gpus[0] == Gpu(97, 61440, 2, 194, 61440, 81559, **early)


def test_the_figures_that_an_earlier_release_stored_are_read():
    usage = from_json({"type": "Usage", "rank": 0, "gpus": [[0, 4, 5, 0, 4, 81559]]})
    assert usage.gpus == (Gpu(use=0, memory=4, readings=5, summed_use=0, peak=4, total=81559),)
