"""On 3 ranks: one rank is warned at step 5, and each records the step at which it stops."""

import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

import ezpz
from ezpz.distributed import stopping


def train(warn):
    ezpz.cleanup()
    stopping._warned = False
    ezpz.setup_torch()
    for step in range(20):
        if step == 5 and rank == 1:
            warn()
        if ezpz.should_stop():
            assert ezpz.should_stop() and ezpz.all_reduce(1) == 3
            return step
        if step == 2:
            signal.signal(signal.SIGUSR2, lambda *_: handled.append("set later"))
        assert ezpz.all_reduce(step) == 3 * step
    return None


def pool_workers_still_end():
    worker = multiprocessing.get_context("fork").Process(target=lambda: signal.raise_signal(15))
    worker.start()
    worker.join()
    assert worker.exitcode == -signal.SIGTERM


rank, handled = ezpz.get_rank(), []
signal.signal(signal.SIGUSR1, lambda *_: handled.append("set first"))
term_handler = signal.getsignal(signal.SIGTERM)
stops = {"nothing": train(pool_workers_still_end)}
for name in ("SIGUSR1", "SIGUSR2", "SIGTERM"):
    stops[name] = train(lambda name=name: signal.raise_signal(getattr(signal, name)))
stops["far"] = train(lambda: os.environ.update(EZPZ_JOB_END=str(int(time.time()) + 3600)))
stops["near"] = train(lambda: os.environ.update(EZPZ_JOB_END=str(int(time.time()) + 30)))
ezpz.cleanup()
assert signal.getsignal(signal.SIGTERM) == term_handler
Path(f"stops.{rank}").write_text(json.dumps([stops, handled]))
