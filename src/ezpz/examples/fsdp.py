"""A small CNN, sharded with FSDP2, on MNIST or else on generated images.

ezpz launch python -m ezpz.examples.fsdp
"""

import argparse
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset, TensorDataset

import ezpz
from ezpz.data.distributed import equal_steps
from ezpz.data.hf import DataParallelIterableDataset
from ezpz.data.vision import get_mnist
from ezpz.errors import EzpzError

logger = ezpz.get_logger(__name__)


def load_images(download: bool) -> tuple[Any, Any]:
    try:
        mnist = get_mnist(download=download)
    except EzpzError as error:  # raised on every rank, so all take the same path
        logger.warning("%s", error)
        logger.info("data: generated images, in place of MNIST")
        noise = torch.Generator().manual_seed(0)
        patterns = torch.randn(10, 1, 28, 28, generator=noise)
        labels = torch.randint(10, (2501,), generator=noise)
        images = patterns[labels] + torch.randn(len(labels), 1, 28, 28, generator=noise)
        train = TensorDataset(images[:2000], labels[:2000])
        return train, TensorDataset(images[2000:], labels[2000:])
    logger.info("data: MNIST")
    return mnist["train"]["data"], mnist["test"]["data"]


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))


@torch.no_grad()
def evaluate(model: nn.Module, loader: DataLoader[Any]) -> dict[str, float]:
    device = ezpz.get_device()
    totals = torch.zeros(2, device=device)
    # A sharded model communicates in forward() too, so even here all ranks take equal steps.
    for (images, labels), samples, _ in equal_steps(loader):
        correct = model(images.to(device)).argmax(1) == labels.to(device)
        totals[0] += correct[:samples].sum()
        totals[1] += samples
    dist.all_reduce(totals)
    return {"test/accuracy": float(totals[0] / totals[1]), "test/samples": int(totals[1])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64, help="for each rank")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--dtype", default="fp32", choices=("fp32", "bf16"))
    parser.add_argument("--no-download", action="store_true", help="do not fetch MNIST")
    args = parser.parse_args()

    rank = ezpz.setup_torch(seed=1)
    device = ezpz.get_device()
    train, test = load_images(download=not args.no_download)

    cnn = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    model = ezpz.wrap_model(cnn.to(device), use_fsdp=True, dtype=args.dtype)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    history = ezpz.History()

    for epoch in range(args.epochs):
        order = torch.randperm(len(train), generator=torch.Generator().manual_seed(epoch))
        shard = DataParallelIterableDataset(Subset(train, order.tolist()))
        for (images, labels), _, weight in equal_steps(DataLoader(shard, args.batch_size)):
            loss = weight * cross_entropy(model(images.to(device)).float(), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            history.update({"loss": loss})
        scores = evaluate(model, DataLoader(DataParallelIterableDataset(test), args.batch_size))
        logger.info(ezpz.summarize_dict({"epoch": epoch, **scores}))

    if rank == 0:
        history.finalize(run_name="fsdp")
    ezpz.cleanup()


if __name__ == "__main__":
    main()
