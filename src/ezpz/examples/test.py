"""The smoke test behind `ezpz test`: a small network must learn, and all ranks must agree.

ezpz launch python -m ezpz.examples.test
"""

import hashlib
import itertools
import time

import torch
import torch.distributed as dist
from torch import nn

import ezpz
from ezpz.distributed.wrapping import DTYPES
from ezpz.examples._test_flags import make_parser

FEATURES, CLASSES = 784, 10


def make_batch(centres: torch.Tensor, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(CLASSES, (size,), device=centres.device)
    return centres[labels] + torch.randn(size, FEATURES, device=centres.device), labels


def make_mlp(widths: list[int]) -> nn.Module:
    pairs = itertools.pairwise([FEATURES, *widths])
    hidden = (nn.Sequential(nn.Linear(*pair), nn.ReLU()) for pair in pairs)
    return nn.Sequential(*hidden, nn.Linear(widths[-1], CLASSES))


@torch.no_grad()
def mean_loss(model: nn.Module, x: torch.Tensor, labels: torch.Tensor) -> float:
    loss = nn.functional.cross_entropy(model(x), labels).item()
    return float(ezpz.all_reduce(loss)) / ezpz.get_world_size()


def check_groups() -> None:
    """Try each parallel group with a sum, since the model itself stays whole on each rank."""
    for kind in ("tensor", "pipeline", "context", "data"):
        total = torch.tensor(ezpz.get_rank(), device=ezpz.get_device())
        dist.all_reduce(total, group=getattr(ezpz.tp, f"get_{kind}_parallel_group")())
        if total != sum(getattr(ezpz.tp, f"get_{kind}_parallel_ranks")()):
            raise SystemExit(f"ezpz test failed: a sum in the {kind}-parallel group is wrong")


def check_result(model: nn.Module, before: float, after: float) -> None:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    digests = ezpz.all_gather_object(hashlib.sha256(weights.numpy().tobytes()).digest())
    if odd := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
        raise SystemExit(f"ezpz test failed: the weights of ranks {odd[:20]} differ from rank 0's")
    if not after < before:
        raise SystemExit(f"ezpz test failed: the loss went from {before:.4g} to {after:.4g}")


def main() -> None:
    args = make_parser().parse_args()
    rank = ezpz.setup_torch(
        seed=1,
        tensor_parallel_size=args.tp,
        pipeline_parallel_size=args.pp,
        context_parallel_size=args.cp,
    )
    device = ezpz.get_device()
    logger = ezpz.get_logger(__name__)
    if ezpz.tp.tensor_parallel_is_initialized():
        check_groups()

    noise = torch.Generator().manual_seed(0)
    centres = torch.randn(CLASSES, FEATURES, generator=noise).to(device) / 4
    mlp = make_mlp(args.layer_sizes).to(device)
    everyone = ezpz.init_device_mesh_safe(device.type, [ezpz.get_world_size()])
    model = ezpz.wrap_model(mlp, use_fsdp=False, device_mesh=everyone)
    optimizer = torch.optim.Adam(model.parameters())
    dtype = DTYPES[args.dtype]
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    history = ezpz.History()
    held_out = make_batch(centres, 1024)
    before = mean_loss(mlp, *held_out)

    for step in range(1, args.train_iters + 1):
        start = time.perf_counter()
        x, labels = make_batch(centres, args.batch_size)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss = nn.functional.cross_entropy(model(x), labels)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        ezpz.synchronize()
        metrics = {"iter": step, "loss": loss.item(), "dt": time.perf_counter() - start}
        if step > args.warmup and step % args.log_freq == 0:
            history.update(metrics)
        if step % args.print_freq == 0:
            logger.info(ezpz.summarize_dict(metrics))

    after = mean_loss(mlp, *held_out)
    check_result(mlp, before, after)
    if rank == 0:
        history.finalize(run_name="test")
        print(
            f"ezpz test passed: world size {ezpz.get_world_size()} on {device.type}, and all ranks "
            f"have the same weights.\n"
            f"The loss on held-out samples fell from {before:.4g} to {after:.4g}."
        )
    ezpz.cleanup()


if __name__ == "__main__":
    main()
