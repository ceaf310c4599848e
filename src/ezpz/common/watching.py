"""An error in code that only watches a job must not end that job."""

from collections.abc import Callable

FIGURES = "figures of the ranks' time and memory"


class Watching:
    """Inside `with`, an exception costs only `what`, and the first one gives a warning."""

    def __init__(self, what: str, warn: Callable[[str], None]) -> None:
        self._what, self._warn = what, warn
        self._has_warned = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if isinstance(error, Exception) and not self._has_warned:
            self._has_warned = True
            kind = type(error).__name__
            self._warn(f"a bug in ezpz ({kind}) may cost {self._what}; the job goes on")
        return isinstance(error, Exception)
