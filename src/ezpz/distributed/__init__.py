"""Everything that happens inside a rank. `ezpz.distributed.X` is `ezpz.X`."""

import ezpz

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ezpz import *  # noqa: F403
else:
    __all__ = ezpz.__all__

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(ezpz, name)
