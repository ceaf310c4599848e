"""Loader workers raise, and their samples are skipped. One rank ends long before the other, with its workers alive."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

rank = int(os.environ["RANK"])


class Images(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index % 3 == rank:
            raise OSError(f"image {index} is truncated")
        return torch.tensor(index)


def good_batches(loader):
    batches = iter(loader)
    for _ in range(len(loader)):
        try:
            yield next(batches)
        except OSError:
            print("skipped a sample")


if __name__ == "__main__":
    torch.multiprocessing.set_sharing_strategy("file_system")
    dist.init_process_group("gloo")
    loader = DataLoader(Images(), num_workers=1, persistent_workers=True)
    total = sum(good_batches(loader))
    dist.all_reduce(total)
    dist.destroy_process_group()
    if rank == 0:
        time.sleep(14)
        total += sum(good_batches(loader))
    Path(f"total-{rank}").write_text(f"{total.item()}\n")
