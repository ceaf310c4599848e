"""Collectives on Python objects. They return their result, and `src` and `dst` are global ranks.

As in torch, a rank outside `group` takes no part. A process that is alone needs no set-up.
"""

import atexit
import pickle
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist

from ezpz.distributed.devices import INDEXED, get_device
from ezpz.distributed.ranks import get_world_size
from ezpz.errors import EzpzError

T = TypeVar("T")
Group = dist.ProcessGroup | None

OPERATIONS = {"SUM": "SUM", "AVG": "SUM", "MEAN": "SUM", "MIN": "MIN", "MAX": "MAX"}
OPERATIONS |= {"PROD": "PRODUCT", "PRODUCT": "PRODUCT"}


class PeerFailed(RuntimeError):
    """Raised on a rank only because another rank failed."""


class Failure(NamedTuple):
    """Sent in place of a value, so that the others raise instead of waiting."""

    rank: int
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(dist.get_rank(), f"{type(error).__name__}: {error}")

    def error(self) -> PeerFailed:
        return PeerFailed(f"rank {self.rank} failed: {self.text}")


def group_size(group: Group, root: int | None = None) -> int:
    """Return the group's size, or 0 on a rank outside it. `root` must be a member."""
    if dist.is_initialized():
        size = max(dist.get_world_size(group), 0)
    elif (size := get_world_size()) > 1:
        raise EzpzError("the ranks have not met yet", "call ezpz.setup_torch() first, on all ranks")
    if root is not None and size and root not in (ranks := members(group)):
        raise ValueError(f"rank {root!r} is not in the group, whose global ranks are {ranks}")
    return size


def members(group: Group) -> Sequence[int]:
    if group is None:
        return range(group_size(None))
    return dist.get_process_group_ranks(group)


def wire_device(group: Group, device: torch.device) -> torch.device:
    """Return `device` if the group's backend takes tensors from there, or else one that it does."""
    kinds = [entry.partition(":")[0] for entry in dist.get_backend_config(group).split(",")]
    if device.type in kinds and device.type != "mps":
        return device
    return torch.device("cpu") if "cpu" in kinds else get_device()


def barrier(group: Group = None, implementation: str | None = None) -> None:
    """Wait for every rank of the group. `implementation` is ignored."""
    if group_size(group) > 1:
        # Name the device, or torch guesses it from the rank.
        device = wire_device(group, torch.device("cpu"))
        dist.barrier(group, device_ids=[device.index] if device.type in INDEXED else None)


def broadcast(obj: T, root: int = 0) -> T:
    """Return the object of rank `root`, on every rank."""
    result: T = broadcast_object(obj, root)
    return result


def all_reduce(obj: Any, op: Any = None, implementation: str | None = None) -> Any:
    """Return the sum over the ranks, or the result of `op`: "min", "max", "mean" or "prod".

    `op` may be torch's or mpi4py's. Arrays are reduced by element. `implementation` is ignored.
    """
    name = _operation_name(op)
    size = group_size(None)
    given = obj.detach().cpu() if isinstance(obj, torch.Tensor) else obj
    # One type on the wire, because one rank may hold the int 0 where another holds a float.
    total = torch.as_tensor(given, dtype=torch.float64)
    is_mean = name in ("AVG", "MEAN")
    is_whole = not is_mean and _is_whole(given)
    # A last element tells all ranks if float64 may round the integers of one.
    may_round = is_whole and (name.startswith("PROD") or bool((total.abs() * size >= 2**53).any()))
    neutral, raised = {"MIN": (1, 0), "PRODUCT": (1, 0)}.get(OPERATIONS[name], (0, 1))
    wire = torch.cat([total.flatten(), total.new_tensor([raised if may_round else neutral])])
    if size > 1:
        wire = wire.to(wire_device(None, wire.device))
        dist.all_reduce(wire, getattr(dist.ReduceOp, OPERATIONS[name]))
    total = wire[:-1].cpu().view(total.shape) / (size if is_mean else 1)
    if wire[-1] != neutral and (exact := _reduce_exactly(given, OPERATIONS[name])) is not None:
        if not (total.ndim and hasattr(obj, "shape")):
            return exact
        total = torch.tensor(exact, dtype=torch.int64, device="cpu")
    elif is_whole and bool(((total == total.round()) & (total.abs() <= 2**53)).all()):
        total = total.long()
    if total.ndim and isinstance(obj, torch.Tensor):
        if obj.is_floating_point():
            total = total.to(obj.dtype)
        elif obj.is_mps and total.is_floating_point():
            total = total.float()  # mps has no float64
        return total.to(obj.device)
    return total.numpy() if total.ndim and hasattr(obj, "shape") else total.tolist()


def all_gather_object(obj: T, group: Group = None) -> list[T]:
    """Return every rank's object, in rank order, on every rank."""
    if (size := group_size(group)) <= 1:
        return [obj] * size
    parcels: list[Any] = [None] * size
    parcel, error = _pack(obj)
    dist.all_gather_object(parcels, parcel, group)
    return _unpack(parcels, error)


def gather_object(obj: T, dst: int = 0, group: Group = None) -> list[T] | None:
    """Return every rank's object, in rank order, on `dst`; None elsewhere."""
    if (size := group_size(group, dst)) <= 1:
        return [obj] if size else None
    parcels: list[Any] | None = [None] * size if dist.get_rank() == dst else None
    parcel, error = _pack(obj)
    dist.gather_object(parcel, parcels, dst, group)
    # Only `dst` can see that a rank failed to pack.
    failure = next((each for each in parcels or () if isinstance(each, Failure)), None)
    if failure := broadcast_object(failure, dst, group):
        raise error or failure.error()
    return parcels and _unpack(parcels, None)


def broadcast_object(obj: Any = None, src: int = 0, group: Group = None) -> Any:
    """Return the object of rank `src`, on every rank."""
    if group_size(group, src) <= 1:
        return obj
    sends = dist.get_rank() == src
    parcel, error = _pack(obj if sends else None)
    parcels = [parcel]
    dist.broadcast_object_list(parcels, src, group)
    return obj if sends and not error else _unpack(parcels, error)[0]


def scatter_objects(objs: Sequence[Any] | None = None, src: int = 0, group: Group = None) -> Any:
    """Return this rank's element of the list that `src` gives, which has one for each rank."""
    if not (size := group_size(group, src)):
        return None
    parcels: list[Any] | None = None
    error: Exception | None = None
    if size == 1 or dist.get_rank() == src:
        if objs is None or not hasattr(objs, "__len__") or len(objs) != size:
            error = ValueError(f"rank {src} must give scatter_objects a list of {size} objects")
            parcels = [error] * size
        elif size == 1:
            return next(iter(objs))
        else:
            packed = [_pack(obj) for obj in objs]
            error = next((problem for _, problem in packed if problem), None)
            parcels = [Failure.of(error) if error else parcel for parcel, _ in packed]
    received: list[Any] = [error]
    if size > 1:
        dist.scatter_object_list(received, parcels, src, group)
    if isinstance(received[0], ValueError):
        raise received[0]
    return _unpack(received, error)[0]


@atexit.register  # for a group that the program made, and leaves standing
def let_threads_finish() -> None:
    """Sleep briefly, so that gloo's threads can free the tensors of the last collective.

    They need the GIL for that. A thread that asks for it while Python exits aborts the process,
    and in torch 2.5 it deadlocks with `destroy_process_group`.
    """
    if dist.is_initialized() and dist.get_world_size() > 1:
        time.sleep(0.1)


def _pack(obj: object) -> tuple[bytes | Failure, Exception | None]:
    try:
        return pickle.dumps(obj), None
    except Exception as error:
        return Failure.of(error), error


def _unpack(parcels: list[Any], own_error: Exception | None) -> list[Any]:
    for parcel in parcels:
        if isinstance(parcel, Failure):
            raise own_error or parcel.error()
    return [pickle.loads(parcel) for parcel in parcels]


def _is_whole(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_whole, value))
    return isinstance(value, int) or not torch.as_tensor(value).is_floating_point()


def _reduce_exactly(value: Any, operation: str) -> Any:
    """Reduce in Python's integers. Return None unless all ranks give integers."""
    import numpy

    plain = value.tolist() if hasattr(value, "tolist") else value
    parts = all_gather_object(plain)
    if not _is_whole(parts):
        return None
    method = {"PRODUCT": "prod"}.get(operation, operation.lower())
    return getattr(numpy.array(parts, dtype=object), method)(0, keepdims=True).tolist()[0]


def _operation_name(op: Any) -> str:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and isinstance(op, mpi.Op):
        op = next((name for name in OPERATIONS if getattr(mpi, name, None) == op), op)
    name = "SUM" if op is None else str(getattr(op, "name", op)).upper()
    if name not in OPERATIONS:
        raise ValueError(f"op={op!r} is unknown\n  fix: choose from sum, mean, min, max, prod")
    return name
