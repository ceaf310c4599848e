"""Tensor parallelism inside groups of --tp ranks, and FSDP2 across the groups.

ezpz launch -n 4 python -m ezpz.examples.tensor_parallel --tp 2
"""

import argparse

import torch
from torch import nn
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader, TensorDataset

import ezpz
from ezpz.data.distributed import TPBroadcastDataLoader, equal_steps
from ezpz.data.hf import DataParallelIterableDataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tp", type=int, default=2, help="ranks that share each layer")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    rank = ezpz.setup_torch(tensor_parallel_size=args.tp)
    device = ezpz.get_device()
    logger = ezpz.get_logger(__name__)
    mesh = ezpz.tp.get_device_mesh()
    logger.info("%d data-parallel groups of %d tensor-parallel ranks", mesh["dp"].size(), args.tp)

    torch.manual_seed(0)  # the same data and first weights everywhere
    x = torch.randn(1000, 16)
    dataset = TensorDataset(x, x.sum(1, keepdim=True))
    hidden = 64 * args.tp
    mlp = nn.Sequential(nn.Linear(16, hidden), nn.ReLU(), nn.Linear(hidden, 1)).to(device)

    # Split the first layer by output and the second by input: one all-reduce joins them again.
    parallelize_module(mlp, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    model = ezpz.wrap_model(mlp, device_mesh=mesh["dp"])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    history = ezpz.History()

    # Each group has its own shard of the data, which only its first rank reads.
    shard = DataLoader(DataParallelIterableDataset(dataset), batch_size=64)
    loader = TPBroadcastDataLoader(shard, ezpz.tp.get_tensor_parallel_group())
    for epoch in range(args.epochs):
        for (inputs, targets), _, weight in equal_steps(loader):
            loss = weight * nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            logger.info(history.update({"epoch": epoch, "loss": loss}))

    if rank == 0:
        history.finalize(run_name="tensor_parallel")
    ezpz.cleanup()


if __name__ == "__main__":
    main()
