"""The smallest whole training program.

ezpz launch python -m ezpz.examples.minimal
"""

import argparse

import torch

import ezpz


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()

    rank = ezpz.setup_torch(seed=1)  # a different seed on each rank, so different batches
    device = ezpz.get_device()
    logger = ezpz.get_logger(__name__)  # speaks on rank 0 only

    layers = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    model = ezpz.wrap_model(layers.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    history = ezpz.History()

    for step in range(args.steps):  # as many on every rank: backward() waits for them all
        x = torch.randn(64, 16, device=device)
        loss = torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        line = history.update({"step": step, "loss": loss})
        if step % 10 == 0:
            logger.info(line)

    if rank == 0:
        history.finalize(run_name="minimal")
    ezpz.cleanup()


if __name__ == "__main__":
    main()
