"""Loaders that keep ranks in step."""

import io
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple, cast

import torch
import torch.distributed as dist

from ezpz.distributed.collectives import Failure, Group, broadcast_object, group_size, wire_device
from ezpz.distributed.devices import get_device
from ezpz.distributed.tensors import broadcast_tensors
from ezpz.distributed.workers import prepare_for_workers

__all__ = ["Step", "TPBroadcastDataLoader", "equal_steps"]

_END = object()
_CPU = torch.device("cpu")


class Step(NamedTuple):
    batch: Any
    samples: int  # the real ones in `batch`: 0 if it is padding
    weight: float  # the ranks' mean of `weight * batch_mean` is the mean over all real samples


def equal_steps(loader: Iterable[Any], drop: bool = False, group: Group = None) -> Iterator[Step]:
    """Yield the batches in as many steps on every rank, for one small all-reduce a step.

    A rank that runs out repeats its last batch with weight 0 until all have run out. With `drop`,
    all stop when the first runs out.
    """
    prepare_for_workers()
    ranks = group_size(group)
    batches, last, holds_lists = iter(loader), _END, False
    while True:
        batch = next(batches, _END)
        mine = _Count(0, 0, False) if batch is _END else _count_samples(batch)
        counts = torch.tensor([*mine, batch is _END, batch is _END and last is _END])
        if ranks > 1:
            counts = counts.to(wire_device(group, _CPU))
            dist.all_reduce(counts, group=group)
        *totals, is_ragged, finished, without_any = counts.tolist()
        # One rank's sequences may be equally long by chance.
        holds_lists = holds_lists or bool(is_ragged)
        samples, total = mine[holds_lists], totals[holds_lists]
        if finished >= ranks or (drop and finished):
            return
        if without_any:
            batch = _borrow(batch, group)
        last = last if batch is _END else batch
        yield Step(last, samples, samples * ranks / max(total, 1))


class _Count(NamedTuple):
    """A list may hold a batch's fields, such as inputs and labels, or else its samples."""

    as_fields: int
    as_samples: int
    is_ragged: bool  # its members are of one kind but differ in length, as fields do not


def _count_samples(batch: Any) -> _Count:
    """Return the length of the batch's first tensor, or of its first list of samples."""
    members = batch.values() if isinstance(batch, Mapping) else batch
    parts = list(filter(_is_batched, members)) if isinstance(batch, Mapping | tuple | list) else []
    if not parts:
        length = len(batch) if _is_batched(batch) else 1
        return _Count(length, length, False)
    first = _count_samples(parts[0])
    kinds = {(type(each), getattr(each, "dtype", 0), getattr(each, "ndim", 0)) for each in parts}
    if isinstance(batch, Mapping) or len(parts) < len(batch) or len(kinds) > 1 or first.is_ragged:
        return first
    lengths = {_count_samples(part).as_fields for part in parts}
    return _Count(first.as_fields, len(batch), len(lengths) > 1)


def _is_batched(value: Any) -> bool:
    return isinstance(value, Mapping | tuple | list) or getattr(value, "ndim", 0) > 0


def _borrow(batch: Any, group: Group) -> Any:
    """Send a batch to the ranks that have no data at all, as padding. Others keep their own."""
    offer = -1 if batch is _END else dist.get_rank()
    lender = torch.tensor(offer, device=wire_device(group, _CPU))
    dist.all_reduce(lender, dist.ReduceOp.MAX, group)
    if int(lender) == offer:
        _send(_pack(batch), offer, group)
        return batch
    borrowed = _receive(int(lender), group)
    return borrowed if batch is _END else batch


class TPBroadcastDataLoader:
    """Only the first rank of `tp_group` reads `dl`, and every member yields its batches."""

    def __init__(self, dl: Iterable[Any], tp_group: Group) -> None:
        prepare_for_workers()
        self.dl = dl
        self.tp_group = tp_group

    def __len__(self) -> int:
        return len(cast(Sized, self.dl))

    def __iter__(self) -> Iterator[Any]:
        group = self.tp_group
        if group_size(group) <= 1:
            return iter(self.dl)
        leader = 0 if group is None else dist.get_global_rank(group, 0)
        return self._lead(leader) if dist.get_rank() == leader else self._follow(leader)

    def _lead(self, leader: int) -> Iterator[Any]:
        for batch, packed in self._read(leader):
            _send(packed, leader, self.tp_group)
            yield batch
        _send(_pack(StopIteration()), leader, self.tp_group)

    def _read(self, leader: int) -> Iterator[Any]:
        try:
            for batch in self.dl:
                yield batch, _pack(batch)
        except Exception as error:
            _send(_pack(Failure.of(error)), leader, self.tp_group)
            raise

    def _follow(self, leader: int) -> Iterator[Any]:
        while not isinstance(batch := _receive(leader, self.tp_group), StopIteration):
            if isinstance(batch, Failure):
                raise batch.error()
            yield batch


class _Pickler(pickle.Pickler):
    """Sets tensors aside, and leaves their positions in the pickle."""

    tensors: list[torch.Tensor]

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not torch.Tensor or value.layout != torch.strided:
            return None
        self.tensors.append(value.detach())
        return len(self.tensors) - 1


class _Unpickler(pickle.Unpickler):
    tensors: list[torch.Tensor]

    def persistent_load(self, index: int) -> torch.Tensor:
        return self.tensors[index]


def _pack(batch: Any) -> tuple[bytes, list[torch.Tensor]]:
    """Split a batch into its tensors, however they are nested, and a pickle of the rest."""
    pickler = _Pickler(skeleton := io.BytesIO())
    pickler.tensors = []
    pickler.dump(batch)
    return skeleton.getvalue(), pickler.tensors


def _send(packed: tuple[bytes, list[torch.Tensor]], src: int, group: Group) -> None:
    skeleton, tensors = packed
    layouts = [(tuple(tensor.shape), tensor.dtype, tensor.is_cpu) for tensor in tensors]
    broadcast_object((skeleton, layouts), src, group)
    broadcast_tensors(tensors, src, group)


def _receive(src: int, group: Group) -> Any:
    skeleton, layouts = broadcast_object(None, src, group)
    unpickler = _Unpickler(io.BytesIO(skeleton))
    unpickler.tensors = [
        torch.empty(shape, dtype=dtype, device=_CPU if is_cpu else get_device())
        for shape, dtype, is_cpu in layouts
    ]
    broadcast_tensors(unpickler.tensors, src, group)
    return unpickler.load()
