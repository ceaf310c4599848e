"""Taking the place of a built-in function, as little seen as can be."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Call = tuple[tuple[Any, ...], dict[str, Any]]


def hide_this_frame(error: BaseException) -> None:
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


class StandIn:
    """Calls a built-in function with the arguments that `adjust` makes, and passes for it."""

    def __init__(self, module: Any, name: str, adjust: Callable[..., Call | None]) -> None:
        self.__wrapped__, self._adjust = getattr(module, name), adjust
        self.__module__, self.__doc__ = module.__name__, self.__wrapped__.__doc__
        setattr(module, name, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            adjusted = self._adjust(*args, **kwargs)
        except (OSError, TypeError, ValueError, IndexError):
            adjusted = None  # the function itself says what is wrong
        args, kwargs = adjusted or (args, kwargs)
        try:
            return self.__wrapped__(*args, **kwargs)
        except BaseException as error:
            hide_this_frame(error)
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return str(self.__name__)

    def __eq__(self, other: object) -> bool:  # for os.supports_dir_fd and its kin
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)
