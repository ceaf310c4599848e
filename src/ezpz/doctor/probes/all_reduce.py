"""On every rank: meet as a training program does, check an all-reduce's result, and time it."""

import importlib
import math
import statistics
import time
from typing import Any

import ezpz
from ezpz.common.records import emit
from ezpz.common.text import count
from ezpz.doctor.finding import OK, CheckContext, Finding

LATENCY_TRIALS, BANDWIDTH_TRIALS = 21, 3
# In floats. The tensor grows until one all-reduce takes ENOUGH seconds, so slow links cost little.
SIZES, MOST_ON_CPU, ENOUGH = (2**18, 2**20, 2**22, 2**24, 2**26), 2**22, 0.1


def main(context: CheckContext) -> None:
    if ezpz.get_local_rank() == 0:
        emit(doing="torch")
    torch = importlib.import_module("torch")  # by name, as the doctor may not import torch
    rank = ezpz.setup_torch(timeout=math.ceil(context.silence_limit))
    ranks, backend = ezpz.get_world_size(), ezpz.get_torch_backend()
    message = f"correct on {count(ranks, 'rank')} with {backend}"
    latency = _time(torch, 1, LATENCY_TRIALS)
    for size in SIZES:
        seconds = _time(torch, size, BANDWIDTH_TRIALS)
        if seconds > ENOUGH or (size >= MOST_ON_CPU and backend == "gloo"):
            break
    if ranks > 1:
        # The bus bandwidth: in a ring, each rank sends 2 (n - 1) / n times the tensor's bytes.
        bus = 4 * size / seconds * 2 * (ranks - 1) / ranks
        message += f"; latency {latency * 1e6:,.0f} us, bus bandwidth {bus / 1e9:.3g} GB/s"
        message += f" at {4 * size // 2**20} MiB"
    if rank == 0:
        emit(finding=Finding("all-reduce", OK, message))


def _time(torch: Any, size: int, trials: int) -> float:
    """Return the slowest rank's median. Floats add these small whole values exactly."""
    device, ranks = ezpz.get_device(), ezpz.get_world_size()
    pattern = (torch.arange(size, device=device, dtype=torch.int32) % 7 + 1).float()
    expected = pattern * sum(rank % 5 + 1 for rank in range(ranks))
    times = []
    for _ in range(trials):
        tensor = pattern * (ezpz.get_rank() % 5 + 1)
        ezpz.synchronize()
        ezpz.barrier()
        start = time.perf_counter()
        torch.distributed.all_reduce(tensor)
        ezpz.synchronize()
        times.append(time.perf_counter() - start)
        if wrong := int((tensor != expected).sum()):
            raise ArithmeticError(f"an all-reduce got {wrong:,} of {size:,} sums wrong")
    slowest = torch.tensor(statistics.median(times), device=device)
    torch.distributed.all_reduce(slowest, torch.distributed.ReduceOp.MAX)
    return float(slowest)
