"""Where the time goes."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from ezpz.common.env import is_switched_on
from ezpz.common.files import OUTPUTS
from ezpz.distributed.logs import get_logger
from ezpz.distributed.ranks import get_rank
from ezpz.extras import require
from ezpz.utils.formatting import get_timestamp
from ezpz.utils.tracking import live_wandb_run

P = ParamSpec("P")
T = TypeVar("T")


def timeitlogit(
    rank: int | None = None, record: bool = True, verbose: bool = False, prefix: str | None = None
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Time each call: to a live W&B run as `timeit/<name>`, and to rank 0's log if `verbose`."""
    if callable(rank):
        raise TypeError("timeitlogit makes a decorator\n  fix: write @timeitlogit()")

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        name = getattr(function, "__qualname__", type(function).__qualname__)

        @functools.wraps(function)
        def timed(*args: P.args, **kwargs: P.kwargs) -> T:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            seconds = time.perf_counter() - start
            if record and (run := live_wandb_run()):
                run.log({f"{prefix or 'timeit'}/{name}": seconds}, commit=False)
            if verbose and (get_rank() if rank is None else rank) == 0:
                get_logger(__name__, rank=0).info("%s took %.4f s", name, seconds)
            return result

        return timed

    return decorate


def get_context_manager(
    rank: int | None = None,
    outdir: str | os.PathLike[str] | None = None,
    strict: bool = True,
    **ignored: Any,
) -> contextlib.AbstractContextManager[Any]:
    """Profile the block on rank 0 with pyinstrument, if PYINSTRUMENT_PROFILER=1 or not `strict`."""
    wanted = not strict or is_switched_on("PYINSTRUMENT_PROFILER")
    # Every rank looks for the package, so that all fail alike if it is missing.
    pyinstrument = require("pyinstrument", "profile") if wanted else None
    if pyinstrument and (get_rank() if rank is None else rank) == 0:
        return _profile(pyinstrument.Profiler(), outdir or os.path.join(OUTPUTS, "profiles"))
    return contextlib.nullcontext()


@contextlib.contextmanager
def _profile(profiler: Any, outdir: str | os.PathLike[str]) -> Iterator[Any]:
    os.makedirs(outdir, exist_ok=True)
    try:
        with profiler:
            yield profiler
    finally:
        stem = os.path.join(outdir, f"profile-{get_timestamp('%Y-%m-%d-%H%M%S-%f')}")
        for suffix, text in (("txt", profiler.output_text()), ("html", profiler.output_html())):
            with open(f"{stem}.{suffix}", "w", encoding="utf-8") as file:
                file.write(text)
        get_logger(__name__, rank=0).info("the profile is in %s.txt and .html", stem)
