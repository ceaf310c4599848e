import math
import os
import random
import time

import pytest

from ezpz.agent.meter import gpus
from ezpz.agent.meter.memory import MemoryLimit, Room, Trend

# In the forms that each vendor's manual and users' logs show.
NVIDIA = """index, uuid, utilization.gpu [%], memory.used [MiB], memory.total [MiB]
0, GPU-5fd4d4a1-0000-0000-0000-000000000000, 97 %, 61440 MiB, 81559 MiB
1, GPU-5fd4d4a1-0000-0000-0000-000000000001, 0 %, 4 MiB, 81559 MiB
2, GPU-5fd4d4a1-0000-0000-0000-000000000002, [N/A], [Insufficient Permissions], 81559 MiB
"""
AMD = """WARNING: AMD GPU device(s) is/are in a low-power state. Check power control/runtime_status

device,GPU use (%),GFX Activity,VRAM Total Memory (B),VRAM Total Used Memory (B)
card0,73,203885505,68719476736,2147483648
card1,0,0,68719476736,10485760
"""
INTEL = """Timestamp, DeviceId, GPU Utilization (%), GPU Memory Used (MiB)
06:14:46.000,    0,  N/A,  N/A
06:14:46.000,    1,  N/A,  N/A
06:14:47.000,    0, 88.25, 8160.50
06:14:47.000,    1,  N/A, 82.00
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (NVIDIA, [(97, 61440, 81559), (0, 4, 81559), (-1, -1, 81559)]),
        (AMD, [(73, 2048, 65536), (0, 10, 65536)]),
        (INTEL, [(88.25, 8160.5, -1), (-1, 82, -1)]),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", []),
        ("No devices were found", []),
    ],
    ids=["nvidia", "amd", "intel", "no driver", "no device"],
)
def test_each_vendors_table_is_read(text, expected):
    assert [gpu[1:] for gpu in gpus.read_table(text)] == expected


@pytest.mark.parametrize(
    ("count", "environ", "expected"),
    [
        (3, {"CUDA_VISIBLE_DEVICES": "0"}, "012"),
        (2, {"CUDA_VISIBLE_DEVICES": "2,1"}, "12"),
        (1, {"CUDA_VISIBLE_DEVICES": "GPU-5fd4d4a1-0000-0000-0000-000000000001"}, "1"),
        (1, {"ROCR_VISIBLE_DEVICES": "2", "HIP_VISIBLE_DEVICES": "0"}, "2"),
        (1, {"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "0"}, ""),
        (1, {"CUDA_VISIBLE_DEVICES": "0,1,2"}, ""),
        (1, {"CUDA_VISIBLE_DEVICES": ""}, ""),
        (1, {}, ""),
    ],
)
def test_other_jobs_gpus_are_left_out(count, environ, expected):
    own = gpus.own_gpus(gpus.read_table(NVIDIA), count, environ)
    assert "".join(gpu.names[0] for gpu in own) == expected


def poll_until(monitor, condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        monitor.poll()
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("tool", "text", "use"),
    [("nvidia-smi", NVIDIA, 97), ("rocm-smi", AMD, 73), ("xpu-smi", INTEL, 88)],
)
def test_a_tool_that_stops_answering_leaves_no_current_figures(
    tmp_path, monkeypatch, tool, text, use
):
    (tmp_path / "answer").write_text(text)
    # The second call waits until the test opens the pipe.
    os.mkfifo(tmp_path / "pipe")
    script = f"#!/bin/sh\ncd {tmp_path}\n/bin/cat answer && /bin/mv pipe answer\n"
    (tmp_path / tool).write_text(script)
    (tmp_path / tool).chmod(0o755)
    monitor = gpus.GpuMonitor(3, 1000, {"PATH": str(tmp_path)})
    monkeypatch.setattr(gpus, "SHORTEST_PAUSE", 0)
    poll_until(monitor, lambda: monitor.gpus)
    assert monitor.gpus[0].use == use
    monkeypatch.setattr(gpus, "STALE_AFTER", 0.1)
    poll_until(monitor, lambda: monitor.gpus[0].use == -1)
    assert (monitor.gpus[0].readings, monitor.gpus[0].summed_use) == (1, use)
    (tmp_path / "answer").write_text(text)
    poll_until(monitor, lambda: monitor.gpus[0].readings == 2)


GIB = 1 << 30
V1, V2 = "sys/fs/cgroup/memory/slurm/job_1", "sys/fs/cgroup/job_1"
NO_GROUP = {"proc/self/cgroup": "0::/user\n", "sys/fs/cgroup/user/memory.max": "max\n"}


@pytest.mark.parametrize(
    ("files", "environ", "expected"),
    [
        (NO_GROUP, {}, Room(65536, False, 1024)),
        (NO_GROUP, {"SLURM_MEM_PER_NODE": "0"}, Room(65536, False, 1024)),
        (NO_GROUP, {"SLURM_MEM_PER_CPU": "500", "SLURM_CPUS_ON_NODE": "8"}, Room(4000, True, 0)),
        (
            {
                "proc/self/cgroup": "0::/job_1/step_0\n",
                f"{V2}/step_0/memory.max": "max\n",
                f"{V2}/memory.max": f"{8 * GIB}\n",
                f"{V2}/memory.stat": f"anon {2 * GIB}\nfile {5 * GIB}\nshmem {GIB}\nanon_thp 9\n",
            },
            {"SLURM_MEM_PER_NODE": "8192"},
            Room(8192, True, 3072),
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/slurm/job_1/step_0\n0::/\n",
                f"{V1}/step_0/memory.limit_in_bytes": "9223372036854771712\n",
                f"{V1}/memory.limit_in_bytes": f"{8 * GIB}\n",
                f"{V1}/memory.stat": f"rss 0\nshmem 0\ntotal_rss {GIB}\ntotal_shmem {GIB}\n",
            },
            {},
            Room(8192, True, 2048),
        ),
    ],
    ids=["node", "all of the node", "slurm", "cgroup 2", "cgroup 1"],
)
def test_the_lowest_limit_of_memory_counts(tmp_path, files, environ, expected):
    meminfo = f"MemTotal: {64 << 20} kB\nMemFree: 1 kB\nMemAvailable: {63 << 20} kB\n"
    for name, text in {**files, "proc/meminfo": meminfo}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert MemoryLimit(environ, str(tmp_path)).room() == expected


@pytest.mark.parametrize("seconds", [30, 600, 86400])
@pytest.mark.parametrize(
    ("shape", "leaks"),
    [
        (lambda x: 600 * x, True),
        (lambda x: 600 * x + 300 * (x * 12 % 1), True),
        (lambda x: 0, False),
        (lambda x: 900 * min(x, 0.6), False),
        (lambda x: 900 * (x > 0.7), False),
        (lambda x: 900 * (1 - math.exp(-4 * x)), False),
        (lambda x: 900 * (x * 3 % 1), False),
    ],
    ids=["leak", "leak under epochs", "flat", "cache", "jump", "warm-up", "epochs"],
)
def test_only_even_growth_is_a_leak(seconds, shape, leaks):
    trend, chance = Trend(), random.Random(0)
    for second in range(0, seconds, seconds // 3000 + 1):
        trend.add(second, 1000 + shape(second / seconds) + chance.uniform(0, 20))
    assert trend.growth() == pytest.approx(600 * 60 / seconds if leaks else 0, rel=0.3)
