"""History: the cost of an update, a sleeping rank, long runs, and rank 0 under 4,096 ranks."""

import copy
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from report import KIB_IN_MB, Row, main

RANKS, SECONDS = 4096, 8


def scalars() -> dict[str, float]:
    draw = random.random
    return {"loss": draw(), "accuracy": draw(), "lr": draw(), "dt": draw(), "grad_norm": draw()}


def two_ranks() -> dict[str, float]:
    """Processor time of the whole process, until the records are merged and on disk."""
    import torch
    import torch.distributed as dist

    from ezpz.history import History

    dist.init_process_group("gloo")
    history, tensor = History(), torch.zeros(5)
    inputs = [scalars() for _ in range(5000)]
    updates, reductions = [], []
    for _ in range(7):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(1000):
            dist.all_reduce(tensor)
        reductions.append((time.perf_counter() - start) / 1000)
        start = time.process_time()
        for metrics in inputs:
            history.update(metrics)
        while dist.get_rank() == 0 and not all_written(history):
            time.sleep(0.05)
        dist.barrier()
        updates.append((time.process_time() - start) / len(inputs))

    if dist.get_rank() == 1:
        time.sleep(5)
    longest = 0.0
    for metrics in inputs[:400]:
        start = time.perf_counter()
        history.update(metrics)
        longest = max(longest, time.perf_counter() - start)
        time.sleep(0.01 * (dist.get_rank() == 0))
    dist.barrier()
    update, reduction = statistics.median(updates), statistics.median(reductions)
    return {"update": update, "all_reduce": reduction, "longest": longest}


def peak_kib() -> int:
    """Not getrusage's figure, which starts at the peak of the parent process."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def long_run(count: str) -> dict[str, float]:
    from ezpz.history import History

    history = History()
    start, before = time.perf_counter(), peak_kib()
    for _ in range(int(count)):
        history.update({"loss": random.random()})
    assert len(history.finalize(plot=False, save=False)["loss/mean"]) == int(count)
    grown = peak_kib() - before
    return {"seconds": time.perf_counter() - start, "MB": grown / KIB_IN_MB}


def crowd(name: str) -> dict[str, float]:
    """Every rank but 0: ezpz's own senders, which take turns and send as often as a rank does."""
    from ezpz.history.sync.recorder import Recorder
    from ezpz.history.sync.sender import Sender
    from ezpz.history.sync.steps import ANYWHERE, Update
    from ezpz.history.sync.store_channel import StoreChannel

    # torch asks the name server about each connection, which may take seconds: so they share.
    lines, ranks = [StoreChannel() for _ in range(8)], []
    for line in lines:
        line.rank = 1
        line.connect(without_group=True)
    for rank in range(1, RANKS):
        link = copy.copy(lines[rank % len(lines)])
        link.rank = rank
        ranks.append((Sender(link), Recorder(name, None, shared=True)))
    print(flush=True)
    start, interval = time.monotonic(), lines[0].interval
    assert interval.is_integer()
    for second in range(SECONDS + 10):
        for index, (sender, recorder) in enumerate(ranks):
            time.sleep(max(0, start + second + index / RANKS - time.monotonic()))
            if second < SECONDS:
                recorder.queue.append(Update(0, ANYWHERE, second, scalars()))
            if (second + index) % interval == 0:
                sender.send([recorder], ending=second >= SECONDS)
        if second == SECONDS - 1:
            print(flush=True)
        if all(sender.done for sender, _ in ranks):
            break
    return {}


def head() -> dict[str, float]:
    """Rank 0, with the store's server in its process, as under a launch."""
    import torch.distributed as dist

    from ezpz.history import History

    port = int(os.environ["MASTER_PORT"])
    server = dist.TCPStore("127.0.0.1", port, is_master=True, multi_tenant=True)
    history = History()
    with history._background.lock:
        history._channel.connect(without_group=True)
    command = [sys.executable, __file__, "crowd", history._recorder.name]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as others:
        others.stdout.readline()
        start, used = time.monotonic(), time.process_time()
        for second in range(SECONDS):
            history.update(scalars(), step=second)
            time.sleep(max(0, start + second + 1 - time.monotonic()))
        others.stdout.readline()
        sent = time.monotonic()
        while not all_written(history) and time.monotonic() < sent + 20:
            time.sleep(0.1)
        # All of the work counts against the planned time, even where the senders fell behind.
        share, lag = (time.process_time() - used) / SECONDS, time.monotonic() - sent
        others.stdout.read()
    assert history.finalize(plot=False, save=False)["loss/ranks"] == [RANKS] * SECONDS and server
    return {"share": share, "lag": lag}


def all_written(history) -> bool:
    """Whether every rank has added to every row, and the log has them."""
    recorder = history._recorder
    with history._background.lock:
        return not (recorder.queue or recorder.merger._open or recorder.merger._changed)


def start(*words: str, ranks: int = 1, world_size: int = 1) -> dict[str, float]:
    """Run one of the functions above in new processes. Returns the highest of each figure."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": world_size}
        processes = []
        for rank in range(ranks):
            own = {**rendezvous, "RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": 1}
            env = {**os.environ, **{name: str(value) for name, value in own.items()}}
            command = [sys.executable, os.path.abspath(__file__), *words]
            processes.append(subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE))
        results = [json.loads(process.communicate(timeout=300)[0]) for process in processes]
    return {name: max(result[name] for result in results) for name in results[0]}


def measure() -> Iterable[Row]:
    pair = start("two_ranks", ranks=2, world_size=2)
    what = "`History.update`, 5 scalars on 2 ranks, with background work / one all-reduce"
    yield Row(what, pair["update"] * 1e6, pair["all_reduce"] * 1e6, "µs", 0.2)
    what = "the longest `update` while another rank sleeps / its sleep"
    yield Row(what, pair["longest"] * 1000, 5000, "ms", 0.01)

    before, long, after = (start("long_run", count) for count in ("100000", "1000000", "100000"))
    for what, figure, unit in ("time", "seconds", "s"), ("memory", "MB", "MB"):
        short = (before[figure] + after[figure]) / 2
        yield Row(f"{what} for a million updates / for 100,000", long[figure], short, unit, 12)

    load = start("head", world_size=RANKS)
    what = f"rank 0 with {RANKS:,} simulated ranks that update once a second"
    yield Row(what, load["share"], None, "cores", 0.25, "<")
    yield Row("from their last update until all of it is on disk", load["lag"], None, "s", None)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        main(measure)
