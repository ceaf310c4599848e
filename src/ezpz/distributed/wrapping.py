"""Data parallelism for a model: replicated with DDP, or sharded with FSDP2."""

import contextlib
import importlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from ezpz.distributed import devices, parallel
from ezpz.distributed.collectives import group_size
from ezpz.distributed.precision import allow_fp32_buffers, autocast_forward
from ezpz.distributed.tensors import broadcast_tensors

DTYPES = {
    **dict.fromkeys(("bf16", "bfloat16"), torch.bfloat16),
    **dict.fromkeys(("fp16", "float16", "half"), torch.float16),
    **dict.fromkeys(("fp32", "float32"), torch.float32),
}
LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def wrap_model(
    model: nn.Module,
    use_fsdp: bool | None = None,
    dtype: str | torch.dtype | None = None,
    device_mesh: DeviceMesh | None = None,
    reshard_after_forward: bool = True,
    device_id: devices.Device = None,
) -> nn.Module:
    """Wrap the model in DDP, or shard it with FSDP2 if `use_fsdp` or a `device_mesh` asks for that.

    All ranks that hold one model start from the same weights. It computes in `dtype`, if that is
    given. One rank gets the model itself.
    """
    param_dtype = DTYPES.get(str(dtype).lower().removeprefix("torch."))
    if param_dtype is None and dtype is not None:
        raise ValueError(f"dtype={dtype!r} is unknown\n  fix: choose from {', '.join(DTYPES)}")
    kind, is_alone = devices.get_torch_device_type(), group_size(None) == 1
    if is_alone or not (device_mesh is not None if use_fsdp is None else use_fsdp):
        wrapped = model if is_alone else _replicate(model, device_mesh, device_id)
        if param_dtype not in (None, torch.float32):
            autocast_forward(model, kind, param_dtype)
        return wrapped
    if kind != "cuda" and torch.__version__ < "2.6":
        raise RuntimeError(
            f"FSDP2 on {kind} needs torch 2.6, and this is {torch.__version__}\n"
            "  fix: load a newer torch, or pass use_fsdp=False for DDP"
        )
    if device_id is not None:
        devices.select_device(device_id)  # FSDP2 puts its shards on the current device
    mesh = device_mesh or DeviceMesh.from_group(parallel.get_data_parallel_group(), kind)
    _align_replicas(model, mesh.get_all_groups())  # DDP does this itself, and FSDP2 does not
    if param_dtype:
        allow_fp32_buffers(model, param_dtype, mesh.device_type)
    # FSDP2 became public in torch 2.6.
    fsdp = importlib.import_module("torch.distributed.fsdp")
    if not hasattr(fsdp, "fully_shard"):
        fsdp = importlib.import_module("torch.distributed._composable.fsdp")
    policy = fsdp.MixedPrecisionPolicy(param_dtype, reduce_dtype=param_dtype and torch.float32)
    for block in list(_blocks(model)):
        fsdp.fully_shard(
            block, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard_after_forward
        )
    # The backward pass needs the root's weights first, so freeing them only costs an all-gather.
    fsdp.fully_shard(model, mesh=mesh, mp_policy=policy, reshard_after_forward=False)
    return model


def wrap_model_for_ddp(model: nn.Module) -> nn.Module:
    """Wrap the model in DDP, also on one rank, so that `.module` is always there."""
    return _replicate(model, None, None)


def init_device_mesh_safe(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """Call torch's `init_device_mesh` in a way that works on xccl, which cannot split groups."""
    group_size(None)
    names = None if mesh_dim_names is None else tuple(mesh_dim_names)
    with devices.unbound_default_group() if device_type == "xpu" else contextlib.nullcontext():
        return init_device_mesh(device_type, tuple(mesh_shape), mesh_dim_names=names)


def _replicate(model: nn.Module, mesh: DeviceMesh | None, device_id: devices.Device) -> nn.Module:
    if mesh is not None and mesh.ndim > 1:
        raise ValueError("DDP takes a mesh of one dimension\n  fix: pass a slice, like mesh['dp']")
    if any(map(_is_sharded, model.parameters())):
        raise ValueError(
            "DDP cannot replicate a model that is already split over ranks\n"
            "  fix: wrap_model(model, device_mesh=ezpz.tp.get_device_mesh()['dp'])"
        )
    group = parallel.get_data_parallel_group() if mesh is None else mesh.get_group()
    device_ids = None
    places = {parameter.device for parameter in model.parameters()}
    # A model that its program spread over several devices stays where it is.
    if devices.get_torch_device_type() in devices.INDEXED and len(places) == 1:
        (device,) = places
        if device.type == "cpu" or device_id is not None:
            device = devices.resolve(device_id)
        model, device_ids = model.to(device), [device]
    _align_replicas(model, [])
    return nn.parallel.DistributedDataParallel(model, device_ids, process_group=group)


@torch.no_grad()
def _align_replicas(model: nn.Module, data_groups: Sequence[dist.ProcessGroup]) -> None:
    """Give each weight and buffer one value on all ranks that hold a copy of it.

    Among the ranks that split a DTensor, the plain tensors are copies. Without a DTensor they may
    be parts that the program has split by hand, so a tensor group is then left alone.
    """
    state: list[Any] = [t for t in (*model.parameters(), *model.buffers()) if not t.is_meta]
    plain = [each for each in state if not _is_sharded(each)]
    local = plain + [each.to_local() for each in state if _is_sharded(each)]
    meshes = dict.fromkeys(each.device_mesh for each in state if _is_sharded(each))
    copies = [(plain, group) for mesh in meshes for group in mesh.get_all_groups()]
    if parallel.get_context_parallel_world_size() > 1:
        copies.append((local, parallel.get_context_parallel_group()))
    for tensors, group in [*copies, *((local, group) for group in data_groups)]:
        broadcast_tensors(tensors, dist.get_global_rank(group, 0), group)


def _is_sharded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def _blocks(model: nn.Module) -> Iterator[nn.Module]:
    """Yield the modules to shard separately. Those that share weights stay with the root."""
    uses = _parameter_uses(model)
    for block in _layers(model):
        own = _parameter_uses(block)
        if own and all(uses[parameter] == count for parameter, count in own.items()):
            yield block


def _parameter_uses(module: nn.Module) -> Counter[nn.Parameter]:
    return Counter(each for _, each in module.named_parameters(remove_duplicate=False))


def _layers(parent: nn.Module) -> Iterator[nn.Module]:
    """Yield the members of the outermost lists, and repeated attributes like block1, block2."""
    children = list(parent.children())
    for child, following in zip(children, [*children[1:], None], strict=False):
        repeated = sum(type(other) is type(child) for other in children) > 1
        if isinstance(parent, LISTS):
            is_layer = repeated or not _holds_stack(child)
        else:
            is_layer = repeated and _has_parts(child) and not _holds_stack(child)
        # FSDP2 hooks into forward(), and loses the hook if the output is changed in place.
        if type(child).forward is nn.Module.forward or not is_layer:
            yield from _layers(child)
        elif not getattr(following, "inplace", False):
            yield child


def _holds_stack(module: nn.Module) -> bool:
    """Tell whether it has a list of equal blocks, as in Sequential(embedding, body, head)."""
    return any(
        isinstance(each, LISTS)
        and len(each) > 1
        and len({type(member) for member in each.children()}) == 1
        and all(map(_has_parts, each.children()))
        for each in module.modules()
    )


def _has_parts(module: nn.Module) -> bool:
    return next(module.children(), None) is not None
