"""Looking into tensors and models."""

import numbers
from collections.abc import Sequence
from typing import Any

from ezpz.distributed.logs import get_logger
from ezpz.extras import require


def is_split(value: Any) -> bool:
    """Tell whether it is a DTensor that a rank holds only a shard or a partial result of."""
    return not all(each.is_replicate() for each in getattr(value, "placements", ()))


def grab_tensor(x: Any, force: bool = False) -> Any:
    """Turn a tensor, or a list of numbers or tensors, into an array. Scalars and None pass.

    `force` detaches a tensor and copies it to the host.
    """
    import numpy

    if x is None or isinstance(x, numbers.Number | numpy.generic | numpy.ndarray):
        return x
    if isinstance(x, list | tuple):
        kinds = (numbers.Number, numpy.bool_, numpy.ndarray, list, tuple)
        for item in x:
            if not (isinstance(item, kinds) or hasattr(item, "numpy")):
                raise ValueError(f"cannot make an array of a list that holds {type(item).__name__}")
        return numpy.array([grab_tensor(item, force) for item in x])
    if not hasattr(x, "numpy"):
        raise TypeError(f"cannot make an array of {type(x).__name__}")
    if not hasattr(x, "detach"):
        return x.numpy()
    if is_split(x):
        raise ValueError("this rank holds only a part of the DTensor: pass its .full_tensor()")
    if hasattr(x, "to_local"):
        x = x.to_local()
    if str(getattr(x, "dtype", "")).startswith(("torch.bfloat16", "torch.float8")):
        x = x.float()  # numpy has no such types
    return x.numpy(force=True) if force else x.numpy()


def get_max_memory_allocated(device: Any) -> float:
    """Return the peak of allocated memory on the device, in bytes; 0.0 on cpu and mps."""
    return _peak_memory(device, "mem_peak_alloc")


def get_max_memory_reserved(device: Any) -> float:
    """Return the peak of reserved memory on the device, in bytes; 0.0 on cpu and mps."""
    return _peak_memory(device, "mem_peak_reserved")


def _peak_memory(device: Any, metric: str) -> float:
    from ezpz.distributed.devices import get_memory_metrics

    return get_memory_metrics(device, reset_peak=False).get(metric, 0.0) * 2**30


def model_summary(
    model: Any, verbose: bool = False, depth: int = 1, input_size: Sequence[Any] | None = None
) -> Any:
    """Return torchinfo's summary, printed if `verbose`. Without torchinfo, warn and return None."""
    try:
        torchinfo = require("torchinfo", "summary")
    except ModuleNotFoundError as error:
        get_logger(__name__).warning("no model summary: %s", error)
        return None
    return torchinfo.summary(model, input_size=input_size, depth=depth, verbose=int(verbose))
