"""Remote procedure calls, with one process for each node: rank 0 hands work to all of them.

ezpz launch -ppn 1 python -m ezpz.examples.rpc
"""

import torch
from torch.distributed import rpc

import ezpz


def sum_of_squares(numbers: torch.Tensor) -> tuple[str, int]:
    return ezpz.get_hostname(), int(numbers.square().sum())


def main() -> None:
    rank = ezpz.setup_torch()  # also sets MASTER_ADDR and MASTER_PORT, where RPC meets
    ranks = ezpz.get_world_size()
    rpc.init_rpc(f"worker{rank}", rank=rank, world_size=ranks)

    if rank == 0:
        shares = torch.arange(1, 101).tensor_split(ranks)
        calls = [
            rpc.rpc_async(f"worker{index}", sum_of_squares, args=(share,))
            for index, share in enumerate(shares)
        ]
        answers = [call.wait() for call in calls]
        for host, part in answers:
            print(f"{host} answered {part}")
        print(f"the squares of 1 to 100 add up to {sum(part for _, part in answers)}")

    rpc.shutdown()  # serves calls until every rank has come here
    ezpz.cleanup()


if __name__ == "__main__":
    main()
