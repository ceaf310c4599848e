"""`srun --ntasks-per-node=1 torchrun_slurm ARGS...`: torchrun, told what Slurm knows."""

import os
import sys

from ezpz.cluster.identity import read_identity
from ezpz.cluster.slurm import expand_counts
from ezpz.distributed.master import master_address, master_port
from ezpz.errors import EzpzError


def main() -> None:
    try:
        options = [] if sys.argv[1:] in (["-h"], ["--help"]) else _slurm_options()
    except (EzpzError, ValueError) as error:
        sys.exit(f"ezpz: {error}")
    import torch
    from torch.distributed.run import main as torchrun

    gpus = torch.cuda.device_count() or torch.xpu.device_count()
    # Of an option that is given twice, the later counts: the user's.
    torchrun([*options, f"--nproc-per-node={gpus or 1}", *sys.argv[1:]])


def _slurm_options() -> list[str]:
    task = read_identity("srun", os.environ)
    counts = expand_counts(os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    if task is None or max(counts, default=1) > 1:
        raise EzpzError(
            "torchrun_slurm must be started by srun, once on each node",
            "srun --ntasks-per-node=1 torchrun_slurm train.py",
        )
    return [
        f"--nnodes={task.world_size}",
        f"--node-rank={task.rank}",
        f"--master-addr={master_address(task)}",
        f"--master-port={master_port(task, None)}",
    ]
