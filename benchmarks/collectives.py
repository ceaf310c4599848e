"""Our collectives against the plain way to do the same, on 4 local ranks."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from report import Row, interleaved, main

RANKS = 4
STEPS = 200


def measure() -> Iterable[Row]:
    launch = [
        "-m",
        "ezpz",
        "launch",
        "--quiet",
        "--launcher",
        "local",
        "--preload",
        "-n",
        str(RANKS),
        "--",
    ]
    command = [sys.executable, *launch, sys.executable, str(Path(__file__).resolve()), "--rank"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(command, cwd=folder, check=True, timeout=600, stdout=subprocess.DEVNULL)
        ms = json.loads(Path(folder, "times.json").read_text())
    yield Row(
        "`broadcast_tensors`, 500 small tensors, against one broadcast each",
        ms["buckets"],
        ms["each"],
        "ms",
        0.2,
    )
    yield Row(
        "`all_gather_into_new`, 4 to 16 MB, against `all_gather_object`",
        ms["ragged"],
        ms["pickled"],
        "ms",
        1,
        "<",
    )
    yield Row(
        "`should_stop` after a 5 ms step, against a blocking all-reduce",
        ms["vote"],
        ms["blocking"],
        "ms",
        None,
    )


def run_rank() -> None:
    import torch
    import torch.distributed as dist

    import ezpz

    rank = ezpz.setup_torch()
    small = [torch.randn(16, 16) for _ in range(500)]
    ragged = torch.randn(2**20 * (rank + 1))
    flag = torch.zeros(1)

    def whole(action: Callable[[], object]) -> Callable[[], float]:
        def take() -> float:
            ezpz.barrier()
            start = time.perf_counter()
            action()
            return float(ezpz.all_reduce(time.perf_counter() - start, "max")) * 1000

        return take

    def each_step(action: Callable[[], object]) -> Callable[[], float]:
        def take() -> float:
            spent = 0.0
            for _ in range(STEPS):
                time.sleep(0.005)
                start = time.perf_counter()
                action()
                spent += time.perf_counter() - start
            return float(ezpz.all_reduce(spent, "mean")) * 1000 / STEPS

        return take

    times = interleaved(
        7,
        buckets=whole(lambda: ezpz.broadcast_tensors(small)),
        each=whole(lambda: [dist.broadcast(tensor, 0) for tensor in small]),
        ragged=whole(lambda: ezpz.all_gather_into_new(ragged)),
        pickled=whole(lambda: dist.all_gather_object([None] * RANKS, ragged)),
    )
    times |= interleaved(
        3, vote=each_step(ezpz.should_stop), blocking=each_step(lambda: dist.all_reduce(flag))
    )
    if rank == 0:
        Path("times.json").write_text(json.dumps(times))


if __name__ == "__main__":
    run_rank() if sys.argv[1:] == ["--rank"] else main(measure)
