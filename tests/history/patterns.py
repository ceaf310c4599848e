"""The ways in which people call History, on four ranks. The test knows the same numbers."""

import json
import os
import random
import sys
import time
from pathlib import Path

STEPS = 12


def number(key, rank, step):
    return random.Random(f"{key} {rank} {step}").uniform(-10, 10)


def given(rank, step, *keys):
    return {key: number(key, rank, step) for key in keys}


def any_order(new, rank):
    history = new()
    for step in range(STEPS):
        keys = random.Random(f"{rank} {step}").sample(["loss", "acc", "lr"], 3)
        history.update(given(rank, step, *keys))


def some_ranks(new, rank):
    history = new()
    for step in range(STEPS):
        keys = ["loss"]
        if rank == 0:
            keys.append("lr")
        elif step % rank == 0:
            keys.append("extra")
        history.update(given(rank, step, *keys))


def evaluation(new, rank):
    """Under a name of its own, and under the training metric's, in a real DDP loop."""
    import torch

    history = new()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    for step in range(STEPS):
        if rank == 0 and step % 4 == 0:
            history.update({"loss": 100 + step, "eval/loss": number("eval/loss", 0, step)})
        model(torch.ones(2)).backward()
        history.update(given(rank, step, "loss"))
        total = torch.tensor(rank + step)
        torch.distributed.all_reduce(total)
        assert total == 6 + 4 * step


def helper(new, rank):
    history = new()

    def log(metrics):
        history.update(metrics)

    for step in range(STEPS):
        evaluates = rank == 0 and step % 4 == 0
        for key in ["eval/loss", "loss"] if evaluates else ["loss"]:
            log({"epoch": 0, **given(rank, step, key)})


def branches(new, rank):
    history = new()
    for step in range(STEPS):
        if rank == 0:
            history.update(given(rank, step, "loss", "lr"))
        else:
            history.update(given(rank, step, "loss"))


def uneven(new, rank):
    history = new()
    for step in range(STEPS - 3 + 2 * rank):
        history.update(given(rank, step, "loss"))
        time.sleep(0.1 if rank == 3 else 0)


def skipped(new, rank):
    by_metric, by_argument = new("skipped_iter"), new("skipped_step")
    for step in range(STEPS):
        if step % 4 == rank:
            continue
        by_metric.update({"iter": step, **given(rank, step, "loss")})
        if (step + rank) % 2:
            by_argument.update(given(rank, step, "loss"), step=step)
        else:
            by_argument.update(given(rank, step, "loss"), step=step)


def epochs(new, rank):
    history = new()
    for step in range(STEPS):
        history.update({"step": step % 6 // 2, **given(rank, step, "loss")})


def uneven_epochs(new, rank):
    history = new()
    for step in range(STEPS):
        if step % 4 < 4 - rank:
            history.update({"epoch": step // 4, **given(rank, step, "loss")})


def ambiguous(new, rank):
    history = new()
    for step in range(STEPS):
        if rank == 1 and step == 5:
            history.update({"loss": 0})
        else:
            history.update(given(rank, step, "loss"))


def last_stage(new, rank):
    history = new()
    for step in range(STEPS * (rank >= 2)):
        history.update(given(rank, step, "loss"))


def several(new, rank):
    order = ["first", "second"]
    histories = {name: new(name) for name in order}
    for step in range(STEPS):
        for name in order[:: 1 if rank % 2 else -1]:
            histories[name].update({"loss": number(name, rank, step)})


def tiny_spread(new, rank):
    history = new()
    for step in range(STEPS):
        history.update({"loss": 1e9 + 1e-5 * number("loss", rank, step)})


def values(new, rank):
    import numpy as np
    import torch

    new().update(
        {
            "grad": torch.tensor(float(rank), requires_grad=True) * 2,
            "bf16": torch.tensor([rank + 0.5], dtype=torch.bfloat16),
            "numpy": np.int32(rank),
            "array": np.array([rank, -rank], dtype=np.float32),
            "nan": float("nan") if rank == 2 else 1.0,
            "inf": float("inf") if rank == 1 else 1.0,
            "text": f"rank {rank}",
        }
    )


def timing(new, rank):
    history = new()
    for step in range(STEPS):
        usual = 2.0 if rank == 2 else 1.0
        history.update({"dt": 4.0 if rank == 1 and step == 0 else usual})


def with_setup():
    """No cleanup at the end. Rank 0 finalizes alone, while the others are at a barrier."""
    import ezpz

    histories = {}
    early = ezpz.History(outdir="early")
    early.update(given(ezpz.get_rank(), 0, "loss"))
    rank = ezpz.setup_torch()

    def new(name=None):
        name = name or pattern.__name__
        histories[name] = ezpz.History(outdir=name)
        return histories[name]

    for pattern in (
        *(any_order, some_ranks, evaluation, helper, branches, skipped, epochs, last_stage),
        *(several, tiny_spread, values, timing, ambiguous, uneven_epochs, uneven),
    ):
        pattern(new, rank)
    if rank == 0:
        save("uneven", histories.pop("uneven"))
    ezpz.barrier()
    for name, history in {**histories, "early": early}.items():
        save(name, history)  # on every rank
    ezpz.barrier()


def without_setup():
    """No process group. Rank 0 finalizes when the others have ended, or are about to."""
    from ezpz.history import History

    rank = int(os.environ["RANK"])
    if rank == 0:
        History(outdir="only_rank_0").update({"loss": 100})
        history = History(outdir="no_setup")
    else:
        history = History()
    for step in range(STEPS):
        history.update(given(rank, step, "loss"))
    if rank == 0:
        save("no_setup", history)


def own_group():
    """The program makes and destroys its group, and never calls finalize."""
    import torch.distributed as dist

    from ezpz.history import History

    dist.init_process_group("gloo")
    history = History(outdir="own_group")
    uneven(lambda: history, dist.get_rank())
    dist.destroy_process_group()


def save(name, history):
    history.finalize(plot=False)
    if os.environ["RANK"] == "0":
        Path(f"{name}.json").write_text(json.dumps(history.history))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
