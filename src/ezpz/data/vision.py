"""Images: noise for benchmarks, and MNIST without torchvision."""

import os
from collections.abc import Iterator, Sized
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler

from ezpz.data import mnist
from ezpz.distributed import parallel
from ezpz.distributed.collectives import broadcast_object
from ezpz.distributed.devices import get_torch_device_type
from ezpz.distributed.workers import prepare_for_workers
from ezpz.distributed.wrapping import DTYPES
from ezpz.errors import EzpzError

MNIST_MEAN, MNIST_STD = 0.1307, 0.3081


class FakeImageDataset(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """A million images of noise, `size` pixels a side. Item `i` has the label `i % 1000`."""

    def __init__(self, size: int, dtype: torch.dtype | str | None = None) -> None:
        self.size = size
        name = str(dtype or "float32").lower().removeprefix("torch.")
        self.dtype = DTYPES.get(name) or getattr(torch, name, None)
        if not isinstance(self.dtype, torch.dtype) or not self.dtype.is_floating_point:
            raise ValueError(f"dtype={dtype!r} is no floating-point type of torch, such as float32")
        prepare_for_workers()

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        index = range(len(self))[index]
        noise = torch.Generator().manual_seed(index)  # so a tensor-parallel group sees one image
        image = torch.randn(3, self.size, self.size, dtype=self.dtype, generator=noise)
        return image, torch.tensor(index % 1000)


class _Digits(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, images: Any, labels: Any) -> None:
        self.data = torch.from_numpy(images)
        self.targets = torch.from_numpy(labels).long()

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return (self.data[index][None] / 255 - MNIST_MEAN) / MNIST_STD, int(self.targets[index])


class _ExactSampler(DistributedSampler[int]):
    """Repeats no sample to make the shards equal, so that a score counts each once."""

    def _indices(self) -> range:
        return range(self.rank, len(cast(Sized, self.dataset)), self.num_replicas)

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices())

    def __len__(self) -> int:
        return len(self._indices())


def get_mnist(
    train_batch_size: int = 128,
    test_batch_size: int = 128,
    num_replicas: int | None = None,
    rank: int | None = None,
    outdir: str | os.PathLike[str] | None = None,
    num_workers: int = 1,
    download: bool = True,
    pin_memory: bool = True,
) -> dict[str, dict[str, Any]]:
    """Return `["train" | "test"]["data" | "loader" | "sampler"]`, from `<outdir>/data/mnist`.

    Every rank must call it: rank 0 downloads and reads the files, and sends them to the rest.
    """
    folder = Path(outdir or ".").expanduser().absolute() / "data/mnist"
    arrays = _mnist_from_rank_0(folder, download)
    num_replicas = num_replicas or parallel.get_data_parallel_world_size()
    rank = parallel.get_data_parallel_rank() % num_replicas if rank is None else rank
    prepare_for_workers()

    def split(data: _Digits, batch_size: int, shuffle: bool) -> dict[str, Any]:
        sampler: DistributedSampler[Any] | None = None
        # The ranks of a tensor-parallel group need the same order, which the sampler gives.
        if num_replicas > 1 or parallel.tensor_parallel_is_initialized():
            kind = DistributedSampler if shuffle else _ExactSampler
            sampler = kind(data, num_replicas, rank, shuffle)
        order: dict[str, Any] = {"batch_size": batch_size, "sampler": sampler}
        least, spare = divmod(len(data), num_replicas)
        if isinstance(sampler, _ExactSampler) and rank < spare and least and not least % batch_size:
            # A batch more than the other ranks have would hang a model that communicates.
            *batches, last = BatchSampler(sampler, batch_size, drop_last=False)
            order = {"batch_sampler": [*batches[:-1], batches[-1] + last]}
        loader = DataLoader(
            data,
            **order,
            shuffle=shuffle and sampler is None,
            num_workers=num_workers,
            pin_memory=pin_memory and get_torch_device_type() in ("cuda", "xpu"),
        )
        return {"data": data, "loader": loader, "dataloader": loader, "sampler": sampler}

    train = split(_Digits(*arrays[:2]), train_batch_size, shuffle=True)
    test = split(_Digits(*arrays[2:]), test_batch_size, shuffle=False)
    return {"train": train, "test": test, "training": train, "testing": test}


def _mnist_from_rank_0(folder: Path, download: bool) -> Any:
    if not dist.is_initialized():
        return mnist.read_arrays(folder, download)
    arrays, failure = None, None
    if dist.get_rank() == 0:
        try:
            arrays = mnist.read_arrays(folder, download)
        except EzpzError as error:
            failure = (error.cause, error.fix)
        except OSError as error:
            failure = (f"cannot keep MNIST in {folder}: {error}", "choose another outdir")
    arrays, failure = broadcast_object((arrays, failure))
    if failure:
        raise EzpzError(*failure)
    return arrays
