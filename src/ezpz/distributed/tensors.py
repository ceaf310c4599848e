"""Collectives on tensors. They travel as bytes, so every dtype suits every backend."""

import zlib
from collections.abc import Iterable

import torch
import torch.distributed as dist

from ezpz.distributed.collectives import Group, all_gather_object, group_size, members, wire_device

BUCKET_BYTES = 16 * 2**20


def all_gather_into_new(tensor: torch.Tensor, group: Group = None) -> list[torch.Tensor]:
    """Return every rank's tensor, in rank order, on every rank. Shapes and dtypes may differ."""
    own = (tensor.shape, tensor.dtype, tensor.device.type) if _is_dense(tensor) else None
    layouts = all_gather_object(own, group)
    if None in layouts:
        raise TypeError(f"rank {layouts.index(None)} of the group gave no dense tensor to gather")
    if len(kinds := {layout[2] for layout in layouts if layout}) > 1:
        raise ValueError(f"the tensors must all be on one kind of device, not on {sorted(kinds)}")
    if len(layouts) <= 1:
        return [tensor.detach().clone() for _ in layouts]
    device = wire_device(group, tensor.device)
    gathered = [torch.empty(each[0], dtype=each[1], device=device) for each in layouts if each]
    gathered[dist.get_rank(group)].copy_(tensor.detach())
    # One broadcast for each rank: an all-gather would pad every tensor to the largest.
    sources = members(group)
    transfers = [
        dist.broadcast(_as_bytes(each), source, group, async_op=True)
        for source, each in zip(sources, gathered, strict=True)
        if each.numel()
    ]
    for transfer in transfers:
        transfer.wait()
    return [each.to(tensor.device) for each in gathered]


def broadcast_tensors(tensors: Iterable[torch.Tensor], src: int = 0, group: Group = None) -> None:
    """Overwrite the tensors with those of rank `src`. Small ones travel together."""
    if group_size(group, src) <= 1:
        return
    tensors = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
    _check_alike(tensors, group)
    sends = dist.get_rank() == src
    filled = [tensor.detach() for tensor in tensors if tensor.numel()]
    # A bucket is of one dtype and device, and within BUCKET_BYTES unless one tensor is larger.
    for bucket in torch._utils._take_tensors(filled, BUCKET_BYTES):
        first = bucket[0]
        device = wire_device(group, first.device)
        if len(bucket) == 1 and _is_plain(first) and first.device == device:
            dist.broadcast(_as_bytes(first), src, group)
        elif sends:
            flat = torch._utils._flatten_dense_tensors(bucket)
            dist.broadcast(_as_bytes(flat.to(device).resolve_conj().resolve_neg()), src, group)
        else:
            flat = torch.empty(sum(map(torch.numel, bucket)), dtype=first.dtype, device=device)
            dist.broadcast(_as_bytes(flat), src, group)
            pieces = torch._utils._unflatten_dense_tensors(flat.to(first.device), bucket)
            for tensor, piece in zip(bucket, pieces, strict=True):
                tensor.copy_(piece)


def _check_alike(tensors: list[torch.Tensor], group: Group) -> None:
    """Raise on all ranks if their lists differ, which would hang them or mix up the data."""
    checksum = -1  # for a list with anything but dense tensors
    if all(map(_is_dense, tensors)):
        layouts = [(each.shape, each.dtype, each.is_cpu) for each in tensors]
        checksum = zlib.crc32(repr(layouts).encode())
    extremes = torch.tensor([checksum, -checksum], device=wire_device(group, torch.device("cpu")))
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    highest, negated_lowest = extremes.tolist()
    if negated_lowest == 1:
        raise TypeError("broadcast_tensors takes dense tensors, and a rank gave something else")
    if highest != -negated_lowest:
        raise ValueError("the ranks' tensors differ in number, shape, dtype or kind of device")


def _is_dense(tensor: object) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def _as_bytes(contiguous: torch.Tensor) -> torch.Tensor:
    return contiguous.as_strided([contiguous.numel()], [1]).view(torch.uint8)
