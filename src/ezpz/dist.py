"""The older spelling of `ezpz.distributed`."""

from typing import TYPE_CHECKING, Any

import ezpz.distributed

if TYPE_CHECKING:
    from ezpz import *  # noqa: F403
else:
    __all__ = ezpz.__all__
    __getattr__ = ezpz.distributed.__getattr__


def get_device(as_torch_device: bool = False) -> Any:  # type: ignore[no-redef]
    """The device without an index, as it always was here. `ezpz.get_device` has the index."""
    return ezpz.get_torch_device(as_torch_device=as_torch_device)
