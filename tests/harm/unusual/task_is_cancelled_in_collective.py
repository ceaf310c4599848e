"""An asyncio task is cancelled, and its clean-up waits in a collective for a rank that is late."""

import asyncio
import time

import torch.distributed as dist


async def serve():
    try:
        await asyncio.sleep(600)
    finally:
        dist.barrier()


async def main():
    task = asyncio.create_task(serve())
    await asyncio.sleep(0.1)
    time.sleep(14 * dist.get_rank())
    task.cancel()
    print(*map(type, await asyncio.gather(task, return_exceptions=True)))


dist.init_process_group("gloo")
asyncio.run(main())
dist.destroy_process_group()
