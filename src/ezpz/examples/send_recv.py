"""Point-to-point messages: a tensor goes once round the ranks, and each adds its number.

ezpz launch python -m ezpz.examples.send_recv
"""

import torch
import torch.distributed as dist

import ezpz


def main() -> None:
    rank = ezpz.setup_torch()
    ranks = ezpz.get_world_size()
    if ranks == 1:
        raise SystemExit("this needs two ranks or more: start it with `ezpz launch -n 2`")
    previous, following = (rank - 1) % ranks, (rank + 1) % ranks
    total = torch.zeros(1, dtype=torch.int64, device=ezpz.get_device())

    # Both calls block, so one rank must send first, or all would wait to receive.
    if rank == 0:
        dist.send(total, following)
    dist.recv(total, previous)
    print(f"rank {rank} on {ezpz.get_hostname()} got {total.item()} from rank {previous}")
    if rank != 0:
        dist.send(total + rank, following)
    ezpz.cleanup()


if __name__ == "__main__":
    main()
