"""Tensor, pipeline, context and data parallel groups."""

from ezpz.distributed.parallel import *  # noqa: F403
from ezpz.distributed.parallel import __all__ as __all__
