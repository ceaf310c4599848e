"""Profiling a block of code."""

from ezpz.utils.timing import get_context_manager as get_context_manager
