"""An error in a finalizer, which Python ignores, takes long to clean up while the other rank waits."""

import sys
import time

import torch.distributed as dist


class Cache:
    def __del__(self):
        try:
            raise OSError("the cache is gone")
        finally:
            time.sleep(18)


sys.unraisablehook = lambda event: print("ignored:", event.exc_value)
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    Cache()
dist.barrier()
print("done")
dist.destroy_process_group()
