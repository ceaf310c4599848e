"""TPBroadcastDataLoader against broadcast_object_list, on 4 CPU ranks."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from report import Row, interleaved, main

BATCHES = 4


def time_on_this_rank() -> None:
    import torch
    import torch.distributed as dist

    import ezpz
    from ezpz.data.distributed import TPBroadcastDataLoader

    rank = ezpz.setup_torch()
    batch = {"images": torch.randn(64, 3, 224, 224), "labels": [torch.arange(64)], "split": "train"}

    def ours() -> None:
        for _ in TPBroadcastDataLoader([batch] * BATCHES, dist.group.WORLD):
            pass

    def pickled() -> None:
        for _ in range(BATCHES):
            dist.broadcast_object_list([batch if rank == 0 else None], src=0)

    def milliseconds(epoch) -> float:
        dist.barrier()
        start = time.perf_counter()
        epoch()
        dist.barrier()
        return (time.perf_counter() - start) * 1000 / BATCHES

    times = interleaved(5, ours=lambda: milliseconds(ours), pickled=lambda: milliseconds(pickled))
    if rank == 0:
        Path("times.json").write_text(json.dumps(times))


def measure() -> Iterable[Row]:
    flags = ["--launcher", "local", "--preload", "-n", "4", "-x", "TORCH_DEVICE=cpu"]
    program = [sys.executable, str(Path(__file__).resolve()), "--rank"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ezpz", "launch", "--quiet", *flags, "--", *program]
        subprocess.run(command, cwd=folder, check=True, timeout=600, stdout=subprocess.DEVNULL)
        times = json.loads(Path(folder, "times.json").read_text())
    what = "`TPBroadcastDataLoader`, a 39 MB batch on 4 ranks (baseline: `broadcast_object_list`)"
    yield Row(what, times["ours"], times["pickled"], "ms", 1, "<")


if __name__ == "__main__":
    time_on_this_rank() if "--rank" in sys.argv else main(measure)
