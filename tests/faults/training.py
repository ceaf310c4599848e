"""A real training job with one fault: training.py LOOP TIMEOUT KIND RANK STEP."""

import atexit
import contextlib
import ctypes
import datetime
import logging
import os
import pathlib
import resource
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from loops import BATCH, LOOPS, WIDTH

loop, timeout, kind = sys.argv[1], datetime.timedelta(seconds=int(sys.argv[2])), sys.argv[3]
culprit, moment = int(sys.argv[4]), int(sys.argv[5])
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
bystander = (culprit + 1) % world


def strike():
    """Whether this rank is the culprit. If so, the time is noted."""
    if rank == culprit:
        pathlib.Path("struck").write_text(str(time.time()))
    return rank == culprit


def meet(name):
    """Waits for all ranks, so that no timeout counts a slow start on a busy machine."""
    pathlib.Path(f"{name}-{rank}").touch()
    while len(list(pathlib.Path().glob(f"{name}-*"))) < world:
        time.sleep(0.05)


def diverge(loss):
    if strike():
        raise ValueError(" ".join(["loss", "is", "nan"]))  # a quoted source line lacks the words


def hang(loss):
    if strike():
        time.sleep(600)  # hang


def kill(loss):
    if strike():
        os.kill(os.getpid(), signal.SIGKILL)


def crash(loss):
    if strike():
        ctypes.string_at(0)


def leave(loss):
    if strike():
        dist.destroy_process_group()
        sys.exit()


def raise_on_all(loss):
    strike()
    time.sleep(0.3 * ((rank - culprit) % world))
    return {}["lr"]


def load_wrong_keys(loss):
    strike()
    torch.nn.Linear(1, 1).load_state_dict({"module.weight": torch.ones(1, 1)})


def fail_checkpoint(loss):
    """Torch raises the one rank's error on all ranks."""
    import torch.distributed.checkpoint as checkpoint

    if strike():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    checkpoint.save({f"slice{rank}": torch.ones(100_000)}, checkpoint_id="checkpoint")


def extra_collective(loss):
    if strike():
        dist.all_reduce(loss.detach().clone())  # extra-collective


def other_collective(loss, group=None):
    metric, size = loss.detach().clone(), dist.get_world_size(group)
    if strike():
        dist.all_gather([metric.clone() for _ in range(size)], metric, group)  # other-collective
    else:
        dist.all_reduce(metric, group=group)


def other_size(loss):
    dist.all_reduce(torch.ones(96 if strike() else 64))  # other-size


def other_type(loss):
    dist.all_reduce(torch.ones(64, dtype=torch.int64 if strike() else torch.int32))  # other-type


def hang_in_subgroup(loss):
    """One rank waits for the culprit in their pair, and the rest wait for both in the world."""
    pair, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]], timeout)
    dist.all_reduce(torch.ones(4), group=pair)
    hang(loss)
    dist.all_reduce(torch.ones(4), group=pair)


def other_collective_in_subgroup(loss):
    group = dist.new_group([other for other in range(world) if other != bystander], timeout)
    if rank != bystander:
        other_collective(loss, group)


def hang_in_pipeline(loss):
    """Later stages wait to receive, and earlier ones in the backward pass."""
    activations = torch.ones(4)
    if rank > 0:
        dist.recv(activations, rank - 1)
    hang(loss)
    if rank < world - 1:
        dist.send(activations, rank + 1)


IN_STEP = {
    "kill": kill,
    "caught-then-kill": kill,
    "crash": crash,
    "leave": leave,
    "hang": hang,
    "wrapped-timeout": hang,
    "stall": hang,
    "all-ranks": raise_on_all,
    "state-dict": load_wrong_keys,
    "checkpoint": fail_checkpoint,
    "extra-collective": extra_collective,
    "other-collective": other_collective,
    "other-size": other_size,
    "other-type": other_type,
    "subgroup-hang": hang_in_subgroup,
    "subgroup-collective": other_collective_in_subgroup,
    "pipeline-hang": hang_in_pipeline,
}


def in_step(step, loss):
    if step == 0:
        meet("training")
        if kind.startswith("caught-") and rank in (culprit, bystander):
            try:
                {}["optional"]
            except KeyError:
                logging.exception("going on without it")
    if step == moment and not kind.startswith("worker-"):
        IN_STEP.get(kind, diverge)(loss)


class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.served = 0

    def __len__(self):
        return (moment + 10) * BATCH * world

    def __getitem__(self, index):
        self.served += 1
        # The fault comes after the batches that a loader fetches ahead of the first step.
        if kind.startswith("worker-") and self.served == (moment + 5) * BATCH and strike():
            if kind == "worker-error":
                pathlib.Path("shard-0007.bin").read_bytes()
            if kind == "worker-kill":
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(600)  # worker-hang
        tokens = torch.full((4,), index % WIDTH)
        return {"input_ids": tokens, "labels": tokens}


def train():
    meet("imported")
    if kind == "absent" and strike():
        time.sleep(600)  # absent
    LOOPS[loop](Samples(), in_step, timeout)


def train_then_save():
    """The others lose their connection, and end, long before the culprit prints its error."""
    try:
        train()
    finally:
        with contextlib.suppress(AssertionError, ValueError):
            dist.destroy_process_group()
        time.sleep(15 if rank == culprit else 0)


def train_then_block():
    """As under NCCL, where leaving the group waits for the other ranks."""
    try:
        train()
    finally:
        time.sleep(600 if rank == culprit else 0)


def train_with_exit_handler():
    atexit.register(time.sleep, 600 if rank == culprit else 0)
    train()


def train_with_thread():
    threading.Thread(target=time.sleep, args=[600]).start()
    train()


def train_with_excepthook():
    from rich.traceback import install

    install()
    train()


def train_or_exit():
    try:
        train()
    except Exception as error:
        if kind == "exit-message":
            sys.exit(f"giving up: {error}")
        print("training failed", file=sys.stderr)
        sys.exit(3)


def train_and_wrap():
    try:
        train()
    except Exception as error:
        raise RuntimeError("the epoch failed") from error


def train_with_progress_bar():
    def draw():
        while True:
            os.write(2, f"\rtraining: {time.monotonic():.0f}s [?it/s]".encode())
            time.sleep(0.5)

    threading.Thread(target=draw, daemon=True).start()
    train()


AROUND = {
    "finally": train_then_save,
    "finally-blocks": train_then_block,
    "exit-handler": train_with_exit_handler,
    "thread": train_with_thread,
    "excepthook": train_with_excepthook,
    "sys-exit": train_or_exit,
    "exit-message": train_or_exit,
    "wrapped": train_and_wrap,
    "wrapped-timeout": train_and_wrap,
    "stall": train_with_progress_bar,
}

AROUND.get(kind, train)()
