"""Tensor, pipeline, context and data parallel groups."""

from ezpz.distributed.parallel import *  # noqa: F403
