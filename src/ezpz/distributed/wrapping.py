"""Data parallelism for a model: replicated with DDP, or sharded with FSDP2."""

import importlib
from collections import Counter
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from ezpz.distributed import devices
from ezpz.distributed.collectives import group_size
from ezpz.distributed.parallel import get_data_parallel_group
from ezpz.distributed.tensors import broadcast_tensors

DTYPES = {
    **dict.fromkeys(("bf16", "bfloat16"), torch.bfloat16),
    **dict.fromkeys(("fp16", "float16", "half"), torch.float16),
    **dict.fromkeys(("fp32", "float32"), torch.float32),
}
LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def wrap_model(
    model: nn.Module,
    use_fsdp: bool = True,
    dtype: str | torch.dtype = "bfloat16",
    device_mesh: DeviceMesh | None = None,
    reshard_after_forward: bool = True,
    device_id: devices.Device = None,
) -> nn.Module:
    """The model itself when alone; else FSDP2, or DDP if `use_fsdp` is false.

    On cpu and mps, only an explicit `device_mesh` selects FSDP2. Either way, all ranks start from
    the first rank's weights. `dtype` is what FSDP2 computes in; gradients are reduced in fp32.
    """
    param_dtype = DTYPES.get(str(dtype).lower().removeprefix("torch."))
    if param_dtype is None:
        raise ValueError(f"dtype={dtype!r} is unknown\n  fix: choose from {', '.join(DTYPES)}")
    if group_size(None) == 1:
        return model
    kind = devices.get_torch_device_type()
    if not use_fsdp or (device_mesh is None and kind not in devices.INDEXED):
        return _replicate(model, device_mesh, device_id)
    mesh = device_mesh or DeviceMesh.from_group(get_data_parallel_group(), kind)
    _start_alike(model, mesh)
    # FSDP2 became public in torch 2.6.
    fsdp = importlib.import_module("torch.distributed.fsdp")
    if not hasattr(fsdp, "fully_shard"):
        fsdp = importlib.import_module("torch.distributed._composable.fsdp")
    policy = fsdp.MixedPrecisionPolicy(param_dtype=param_dtype, reduce_dtype=torch.float32)
    for module in [*_blocks(model), model]:
        fsdp.fully_shard(
            module, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard_after_forward
        )
    return model


def wrap_model_for_ddp(model: nn.Module) -> nn.Module:
    """The model in DDP, also when it is alone in its group, so that `.module` is always there."""
    return _replicate(model, None, None)


def init_device_mesh_safe(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """torch's `init_device_mesh`, in a way that works on xccl, which cannot split groups."""
    group_size(None)
    # torch splits the default group only if that is bound to a device.
    world = dist.group.WORLD if device_type == "xpu" else None
    bound = world and world.bound_device_id
    names = None if mesh_dim_names is None else tuple(mesh_dim_names)
    try:
        if world and bound:
            world.bound_device_id = None
        return init_device_mesh(device_type, tuple(mesh_shape), mesh_dim_names=names)
    finally:
        if world and bound:
            world.bound_device_id = bound


def _replicate(model: nn.Module, mesh: DeviceMesh | None, device_id: devices.Device) -> nn.Module:
    if mesh is not None and mesh.ndim > 1:
        raise ValueError("DDP takes a mesh of one dimension\n  fix: pass a slice, like mesh['dp']")
    if any(map(_is_sharded, model.parameters())):
        raise ValueError(
            "DDP cannot replicate a model that is already split over ranks\n"
            "  fix: wrap_model(model, device_mesh=ezpz.tp.get_device_mesh()['dp'])"
        )
    group = get_data_parallel_group() if mesh is None else mesh.get_group()
    device_ids = None
    places = {parameter.device for parameter in model.parameters()}
    # A model that its program spread over several devices stays where it is.
    if devices.get_torch_device_type() in devices.INDEXED and len(places) == 1:
        (device,) = places
        if device.type == "cpu" or device_id is not None:
            device = devices.resolve(device_id)
        model, device_ids = model.to(device), [device]
    return nn.parallel.DistributedDataParallel(model, device_ids, process_group=group)


@torch.no_grad()
def _start_alike(model: nn.Module, mesh: DeviceMesh) -> None:
    """Left alone, FSDP2 keeps a piece of each rank's own random weights."""
    state = [*model.parameters(), *model.buffers()]
    local = [each.to_local() if _is_sharded(each) else each for each in state]  # type: ignore[attr-defined]
    for group in mesh.get_all_groups():
        first = dist.get_global_rank(group, 0)
        broadcast_tensors((each for each in local if not each.is_meta), first, group)


def _is_sharded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def _blocks(model: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of layers, which FSDP2 then gathers one at a time."""
    uses = Counter(each for _, each in model.named_parameters(remove_duplicate=False))

    def search(parent: nn.Module) -> Iterator[nn.Module]:
        for child in parent.children():
            runs = type(child).forward is not nn.Module.forward
            if not (isinstance(parent, LISTS) and runs) or _is_stack(child):
                yield from search(child)
                continue
            own = Counter(each for _, each in child.named_parameters(remove_duplicate=False))
            # Weights that are tied to some outside the block stay with the root.
            if own and all(uses[each] == count for each, count in own.items()):
                yield child

    return search(model)


def _is_stack(module: nn.Module) -> bool:
    """A list of blocks, such as the body in Sequential(embedding, body, head), is no block."""
    return any(
        isinstance(each, LISTS)
        and len(each) > 1
        and len({type(member) for member in each.children()}) == 1
        and all(next(member.children(), None) is not None for member in each.children())
        for each in module.modules()
    )
