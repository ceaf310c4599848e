"""Checks that the ranks which shard a data set hold it in one order.

It reads no sample through the program's own code, which may draw random numbers. It is no
collective either, since a data set may be one rank's alone.
"""

import os
import sys
import traceback
import zlib
from collections import Counter
from typing import Any

import numpy
import torch
import torch.distributed as dist

from ezpz.distributed import parallel
from ezpz.errors import EzpzError

SPOTS = 256  # the places in a sequence that are compared
DEPTH = 6

_made: Counter[int] = Counter()  # by call stack


def check_order(dataset: Any) -> None:
    """Compare with the first rank that came here by the same calls, and as often."""
    if not dist.is_initialized() or len(ranks := parallel.get_data_parallel_ranks()) == 1:
        return
    calls = traceback.walk_stack(sys._getframe())
    stack = _checksum([(frame.f_code.co_name, line) for frame, line in calls])
    _made[stack] += 1
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # torchrun's store outlives a restart
    key = f"ezpz/order/{attempt}/{ranks[0]}/{stack}/{_made[stack]}"
    try:
        mine = f"{_checksum(_outline(dataset, DEPTH))} {dist.get_rank()}"
        first = dist.distributed_c10d._get_default_store().compare_set(key, "", mine).decode()
    except (TypeError, RuntimeError):  # data that has no length or values; or the store has ended
        return
    if first.split()[0] != mine.split()[0]:
        raise EzpzError(
            f"ranks {first.split()[1]} and {dist.get_rank()} hold different data, or hold it in "
            "different orders, so their shards would overlap and miss samples",
            "sort lists of files, and shuffle or split with a seed that all ranks share, as in "
            "random_split(data, sizes, generator=torch.Generator().manual_seed(0))",
        )


def _checksum(outline: object) -> int:
    return zlib.crc32(ascii(outline).encode())


def _outline(data: Any, depth: int) -> object:
    """Return plain values that are equal on all ranks if the data is."""
    datasets = sys.modules.get("datasets")
    if isinstance(data, str | os.PathLike):  # the folder may be the node's own
        return os.path.basename(data)[:100]
    if isinstance(data, int | float | numpy.number):
        return data
    if not depth:
        return None
    if datasets and isinstance(data, datasets.Dataset):
        return len(data), data._indices and _outline(data._indices.column(0).to_numpy(), depth)
    if isinstance(data, torch.Tensor | numpy.ndarray) and not data.ndim:
        return _outline(data.item(), depth - 1)
    if isinstance(data, list | tuple | range | torch.Tensor | numpy.ndarray):
        spots = range(0, len(data), 1 + len(data) // (SPOTS if depth > DEPTH - 2 else 4))
        return len(data), [_outline(data[spot], depth - 1) for spot in spots]
    if isinstance(data, dict):
        return [_outline(value, depth - 1) for value in list(data.values())[:4]]
    if isinstance(data, torch.utils.data.Dataset) and hasattr(data, "__len__"):
        return len(data), [_outline(each, depth - 1) for each in _parts(data, len(data))]
    return None


def _parts(dataset: object, length: int) -> list[Any]:
    """Return the data sets inside this one, and its sequences with an entry for each sample."""
    if isinstance(dataset, torch.utils.data.TensorDataset):
        return list(dataset.tensors)
    if isinstance(dataset, torch.utils.data.ConcatDataset):
        return list(dataset.datasets)
    return [
        each
        for name, each in vars(dataset).items()
        if "cache" not in name.lower()
        if isinstance(each, torch.utils.data.Dataset)
        or (isinstance(each, list | tuple | range) and len(each) == length)
        or (isinstance(each, torch.Tensor | numpy.ndarray) and each.shape[:1] == (length,))
    ]
