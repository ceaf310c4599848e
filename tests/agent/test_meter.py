import math
import random

import pytest

from ezpz.agent.meter.memory import MemoryLimit, Room, Trend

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
