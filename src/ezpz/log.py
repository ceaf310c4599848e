"""The older home of `get_logger`."""

from ezpz.distributed.logs import get_logger as get_logger
