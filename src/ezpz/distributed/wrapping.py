"""Data parallelism for a model: replicated with DDP, or sharded with FSDP2."""

import contextlib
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
from ezpz.distributed.precision import allow_fp32_buffers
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
    """Shard the model with FSDP2, or wrap it in DDP if not `use_fsdp`. One rank gets it unchanged.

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
    if kind != "cuda" and torch.__version__ < "2.6":
        raise RuntimeError(
            f"FSDP2 on {kind} needs torch 2.6, and this is {torch.__version__}\n"
            "  fix: load a newer torch, or pass use_fsdp=False for DDP"
        )
    if device_id is not None:
        devices.select_device(device_id)  # FSDP2 puts its shards on the current device
    mesh = device_mesh or DeviceMesh.from_group(get_data_parallel_group(), kind)
    _broadcast_state(model, mesh)
    allow_fp32_buffers(model, param_dtype, mesh.device_type)
    # FSDP2 became public in torch 2.6.
    fsdp = importlib.import_module("torch.distributed.fsdp")
    if not hasattr(fsdp, "fully_shard"):
        fsdp = importlib.import_module("torch.distributed._composable.fsdp")
    policy = fsdp.MixedPrecisionPolicy(param_dtype=param_dtype, reduce_dtype=torch.float32)
    for block in list(_blocks(model)):
        fsdp.fully_shard(
            block, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard_after_forward
        )
    # The backward pass needs the root's weights first, so freeing them only costs an all-gather.
    fsdp.fully_shard(model, mesh=mesh, mp_policy=policy, reshard_after_forward=False)
    return model


def wrap_model_for_ddp(model: nn.Module) -> nn.Module:
    """The model in DDP, also when it is alone in its group, so that `.module` is always there."""
    return _replicate(model, None, None)


def init_device_mesh_safe(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """torch's `init_device_mesh`, in a way that works on xccl, which cannot split groups."""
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
def _broadcast_state(model: nn.Module, mesh: DeviceMesh) -> None:
    """Copy the first rank's weights and buffers to the others. DDP does this; FSDP2 does not."""
    state = [*model.parameters(), *model.buffers()]
    local = [each.to_local() if _is_sharded(each) else each for each in state]  # type: ignore[attr-defined]
    for group in mesh.get_all_groups():
        first = dist.get_global_rank(group, 0)
        broadcast_tensors((each for each in local if not each.is_meta), first, group)


def _is_sharded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def _blocks(model: nn.Module) -> Iterator[nn.Module]:
    """The modules to shard separately. Those that share weights with another stay with the root."""
    uses = _parameter_uses(model)
    for block in _layers(model):
        own = _parameter_uses(block)
        if own and all(uses[parameter] == count for parameter, count in own.items()):
            yield block


def _parameter_uses(module: nn.Module) -> Counter[nn.Parameter]:
    return Counter(each for _, each in module.named_parameters(remove_duplicate=False))


def _layers(parent: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists, and repeated attributes such as block1 and block2."""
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
    """Whether there is a list of equal blocks inside, as in Sequential(embedding, body, head)."""
    return any(
        isinstance(each, LISTS)
        and len(each) > 1
        and len({type(member) for member in each.children()}) == 1
        and all(map(_has_parts, each.children()))
        for each in module.modules()
    )


def _has_parts(module: nn.Module) -> bool:
    return next(module.children(), None) is not None
