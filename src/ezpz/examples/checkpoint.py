"""Training that survives a time limit or a lost node: run it again, and it carries on.

ezpz launch --retries 3 python -m ezpz.examples.checkpoint --steps 1000 --folder checkpoints
"""

import argparse
import hashlib
import shutil
import time
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.distributed.checkpoint import state_dict, state_dict_loader, state_dict_saver

import ezpz

PREFIX = "ezpz-step-"


def saves_in(folder: Path) -> dict[int, Path]:
    paths = folder.glob(PREFIX + "[0-9]" * 9)
    return {int(path.name.removeprefix(PREFIX)): path for path in paths}


def path_of(folder: Path, step: int) -> Path:
    return folder / f"{PREFIX}{step:09d}"


def state_of(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    weights, moments = state_dict.get_state_dict(model, optimizer)
    return {"model_state_dict": weights, "optim_state_dict": moments}


def save(model: nn.Module, optimizer: torch.optim.Optimizer, folder: Path, step: int) -> None:
    state_dict_saver.save(state_of(model, optimizer), checkpoint_id=path_of(folder, step))
    if ezpz.get_rank() == 0:  # only now may the older ones go
        for older, path in saves_in(folder).items():
            if older < step:
                shutil.rmtree(path, ignore_errors=True)


def resume(model: nn.Module, optimizer: torch.optim.Optimizer, folder: Path) -> int:
    # `.metadata` appears last and in one piece, so a save that was cut short has none.
    complete = [step for step, path in saves_in(folder).items() if (path / ".metadata").exists()]
    step = ezpz.broadcast(max(complete, default=0))  # nodes may see the folder differently
    if step:
        state = state_of(model, optimizer)
        state_dict_loader.load(state, checkpoint_id=path_of(folder, step))
        state_dict.set_state_dict(model, optimizer, **state)
    return step


def digest(model: nn.Module) -> str:
    whole = state_dict.StateDictOptions(full_state_dict=True)
    weights: dict[str, Any] = state_dict.get_model_state_dict(model, options=whole)
    content = b"".join(tensor.cpu().numpy().tobytes() for tensor in weights.values())
    return hashlib.sha256(content).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save-every", type=int, default=20, metavar="STEPS", help="0: never")
    parser.add_argument("--folder", type=Path, default="checkpoints", help="shared by all nodes")
    parser.add_argument("--pause", type=float, default=0, metavar="SECONDS", help="in each step")
    parser.add_argument("--margin", type=float, default=60, metavar="SECONDS", help="to save in")
    args = parser.parse_args()

    rank = ezpz.setup_torch()
    ranks, device = ezpz.get_world_size(), ezpz.get_device()

    torch.manual_seed(0)
    mlp = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 16)).to(device)
    # Not DDP: it regroups its buckets after a run's first step, so a resumed run rounds otherwise.
    model = ezpz.wrap_model(mlp, use_fsdp=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    history = ezpz.History()

    stopping = ezpz.should_stop(args.margin)  # from now on, no warning signal kills this rank
    step = resume(model, optimizer, args.folder)
    ezpz.print0(f"resumed at step {step}" if step else "starting at step 0", flush=True)
    while step < args.steps and not stopping:
        # The batch depends on the step alone, so there is no random state to save.
        noise = torch.Generator().manual_seed(step * ranks + rank)
        x = torch.randn(32, 16, generator=noise).to(device)
        loss = nn.functional.mse_loss(model(x), x.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(args.pause)
        step += 1
        line = history.update({"step": step, "loss": loss})
        stopping = ezpz.should_stop(args.margin)  # the same answer on every rank
        if stopping or step == args.steps or (args.save_every and step % args.save_every == 0):
            save(model, optimizer, args.folder, step)
            ezpz.print0(f"saved step {step}: {line}", flush=True)

    if step < args.steps:
        print(f"rank {rank} stopped at step {step}", flush=True)
    else:
        ezpz.print0(f"finished at step {step} with weights {digest(model)}", flush=True)
    if rank == 0:
        history.finalize(run_name="checkpoint", plot=False)
    ezpz.cleanup()


if __name__ == "__main__":
    main()
