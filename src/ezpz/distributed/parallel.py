"""The ranks as a (data, pipeline, context, tensor) grid, with the tensor rank varying fastest."""

import math
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from ezpz.distributed.callbacks import before_cleanup
from ezpz.distributed.collectives import barrier
from ezpz.distributed.devices import get_torch_device_type, unbound_default_group
from ezpz.distributed.ranks import get_rank, get_world_size
from ezpz.distributed.rendezvous import as_timeout
from ezpz.errors import EzpzError

__all__ = [
    "destroy_tensor_parallel",
    "get_context_parallel_group",
    "get_context_parallel_rank",
    "get_context_parallel_ranks",
    "get_context_parallel_world_size",
    "get_data_parallel_group",
    "get_data_parallel_rank",
    "get_data_parallel_ranks",
    "get_data_parallel_world_size",
    "get_device_mesh",
    "get_pipeline_parallel_group",
    "get_pipeline_parallel_rank",
    "get_pipeline_parallel_ranks",
    "get_pipeline_parallel_world_size",
    "get_tensor_parallel_group",
    "get_tensor_parallel_rank",
    "get_tensor_parallel_ranks",
    "get_tensor_parallel_src_rank",
    "get_tensor_parallel_world_size",
    "initialize_tensor_parallel",
    "tensor_parallel_is_initialized",
]

DIMENSIONS = ("dp", "pp", "cp", "tp")


class Grid(NamedTuple):
    mesh: DeviceMesh
    groups: dict[str, dist.ProcessGroup]


# Keyed by the default group: a program may replace that without telling us.
_grids: dict[dist.ProcessGroup | None, Grid] = {}


def initialize_tensor_parallel(
    tensor_parallel_size: int = 1,
    pipeline_parallel_size: int = 1,
    context_parallel_size: int = 1,
    tensor_parallel_backend: str | None = None,
    pipeline_parallel_backend: str | None = None,
    context_parallel_backend: str | None = None,
    data_parallel_backend: str | None = None,
    timeout: timedelta | int | str | None = None,
) -> None:
    """Make the groups, on all ranks together. Data parallelism gets the ranks that are left."""
    if not dist.is_initialized():
        raise EzpzError("there is no process group", "call ezpz.setup_torch() first")
    sizes = (pipeline_parallel_size, context_parallel_size, tensor_parallel_size)
    world = dist.get_world_size()
    if not all(isinstance(size, int) and size > 0 for size in sizes) or world % math.prod(sizes):
        raise ValueError(
            "pipeline {!r} x context {!r} x tensor {!r}".format(*sizes)
            + f" does not divide the world size, {world}\n"
            "  fix: choose whole sizes whose product divides it, or launch another number of ranks"
        )
    ranks = torch.arange(world, dtype=torch.int, device="cpu").view(-1, *sizes)
    backends = (
        data_parallel_backend,
        pipeline_parallel_backend,
        context_parallel_backend,
        tensor_parallel_backend,
    )
    groups: dict[str, Any] = {}
    limit = as_timeout(timeout)
    for axis, (name, backend) in enumerate(zip(DIMENSIONS, backends, strict=True)):
        lines = ranks.movedim(axis, -1).reshape(-1, ranks.size(axis)).tolist()
        if len(lines) == 1 and backend is None:
            groups[name] = dist.group.WORLD
        else:
            with unbound_default_group():
                groups[name], _ = dist.new_subgroups_by_enumeration(lines, limit, backend)
    mesh = DeviceMesh.from_group(
        list(groups.values()), get_torch_device_type(), ranks, mesh_dim_names=DIMENSIONS
    )
    _grids[dist.group.WORLD] = Grid(mesh, groups)
    before_cleanup(destroy_tensor_parallel)
    barrier()  # rank 0 holds the store, so it must not end while others still connect


def tensor_parallel_is_initialized() -> bool:
    return dist.group.WORLD in _grids


def destroy_tensor_parallel() -> None:
    """Forget the grid. Its groups last until `cleanup()`, because a model may still use them."""
    _grids.clear()


def get_device_mesh() -> DeviceMesh:
    """Return the grid, with the dimensions "dp", "pp", "cp" and "tp"."""
    return _current().mesh


def get_tensor_parallel_src_rank() -> int:
    """Return the global rank of the first member of this rank's tensor-parallel group."""
    return get_tensor_parallel_ranks()[0]


def _current() -> Grid:
    if not tensor_parallel_is_initialized():
        initialize_tensor_parallel()  # setup_torch skips the work when every size is 1
    return _grids[dist.group.WORLD]


class _Dimension(NamedTuple):
    name: str

    def group(self) -> dist.ProcessGroup:
        """Return this rank's group along the dimension."""
        if self.name == "dp" and dist.group.WORLD and not tensor_parallel_is_initialized():
            return dist.group.WORLD
        return _current().groups[self.name]

    def ranks(self) -> list[int]:
        """Return the global ranks of this rank's group."""
        if tensor_parallel_is_initialized():
            return dist.get_process_group_ranks(self.group())
        return list(range(get_world_size())) if self.name == "dp" else [get_rank()]

    def rank(self) -> int:
        return self.ranks().index(get_rank())

    def world_size(self) -> int:
        return len(self.ranks())


_data, _pipeline, _context, _tensor = map(_Dimension, DIMENSIONS)

get_data_parallel_group = _data.group
get_data_parallel_ranks = _data.ranks
get_data_parallel_rank = _data.rank
get_data_parallel_world_size = _data.world_size

get_pipeline_parallel_group = _pipeline.group
get_pipeline_parallel_ranks = _pipeline.ranks
get_pipeline_parallel_rank = _pipeline.rank
get_pipeline_parallel_world_size = _pipeline.world_size

get_context_parallel_group = _context.group
get_context_parallel_ranks = _context.ranks
get_context_parallel_rank = _context.rank
get_context_parallel_world_size = _context.world_size

get_tensor_parallel_group = _tensor.group
get_tensor_parallel_ranks = _tensor.ranks
get_tensor_parallel_rank = _tensor.rank
get_tensor_parallel_world_size = _tensor.world_size
