"""A simulation replaces the clocks of `time` with one that ticks whenever it is read."""

import itertools
import os
import time
from pathlib import Path
from unittest import mock

really_sleep, ticks = time.sleep, itertools.count(0, 3600)
clocks = dict.fromkeys(("time", "monotonic", "perf_counter"), lambda: float(next(ticks)))
with mock.patch.multiple(time, **clocks, sleep=lambda seconds: next(ticks)):
    readings = []
    for _ in range(30):
        really_sleep(0.1)
        time.sleep(60)
        readings.append(time.monotonic())
print("simulated", readings[-1], "s")
Path(f"readings-{os.environ['RANK']}").write_text(f"{readings}\n")
