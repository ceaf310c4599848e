"""Lets a model compute in bf16 or fp16.

FSDP2 casts parameters and inputs but not buffers, and many operators refuse a mix of dtypes. The
buffers stay in fp32 here too, because running statistics and rotary frequencies need the precision.
"""

import functools
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.utils._pytree import tree_map_only


def allow_fp32_buffers(model: nn.Module, dtype: torch.dtype, device_type: str) -> None:
    """Add casts where an fp32 buffer, or a result computed from one, meets a weight in `dtype`."""
    if dtype == torch.float32:
        return
    owners = [module for module in model.modules() if _has_fp32_buffer(module)]
    for module in owners:
        if isinstance(module, _NormBase):
            _use_fp32_weights(module)
        elif next(module.parameters(), None) is not None:
            # A module without weights gets no autocast, which would round its rotary angles.
            autocast_forward(module, device_type, dtype)
    if not all(isinstance(module, _NormBase) for module in owners):
        cast = functools.partial(_cast_inputs, dtype)
        for layer in filter(_is_torch_layer, model.modules()):
            layer.register_forward_pre_hook(cast, with_kwargs=True)


def autocast_forward(module: nn.Module, device_type: str, dtype: torch.dtype) -> None:
    # Not a closure, with which a copy of the module would go on running the original.
    forward = functools.partial(_under_autocast, device_type, dtype, module.forward)
    module.forward = functools.update_wrapper(forward, module.forward)


def _under_autocast(
    device_type: str, dtype: torch.dtype, forward: Any, /, *args: Any, **kwargs: Any
) -> Any:
    with torch.autocast(device_type, dtype):
        return forward(*args, **kwargs)


def _has_fp32_buffer(module: nn.Module) -> bool:
    return any(buffer.dtype == torch.float32 for buffer in module.buffers(recurse=False))


def _is_torch_layer(module: nn.Module) -> bool:
    """Tell whether it is one of torch's own layers with weights, such as Linear."""
    has_weights = next(module.parameters(recurse=False), None) is not None
    return has_weights and type(module).forward.__module__.startswith("torch.nn.")


def _cast_inputs(dtype: torch.dtype, layer: nn.Module, args: Any, kwargs: Any) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if tensor.dtype == torch.float32 else tensor

    return tree_map_only(torch.Tensor, cast, (args, kwargs))


def _use_fp32_weights(norm: nn.Module) -> None:
    """Give a norm layer fp32 copies of its weights during forward, to match its statistics."""
    # Sharding the layer apart in fp32 would also work, at two or three more collectives for each.
    originals: dict[str, Any] = {}

    def swap_in(*_: object) -> None:
        originals.update(norm.named_parameters(recurse=False))
        for name, weight in originals.items():
            norm._parameters[name] = weight.float()

    def swap_back(*_: object) -> None:
        norm._parameters.update(originals)
        originals.clear()

    # These run inside FSDP2's own hooks, which gather the weights first and free them last.
    norm.register_forward_pre_hook(swap_in)
    norm.register_forward_hook(swap_back, prepend=True, always_call=True)
