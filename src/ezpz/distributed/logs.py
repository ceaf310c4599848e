"""Loggers that write on rank 0, and on other ranks only what is critical."""

import logging
import os
import sys

from ezpz.common.env import is_switched_on, wants_color
from ezpz.common.messages import INFO, LEVEL_VARIABLES, parse_level
from ezpz.distributed.ranks import get_rank

COLORS = {"DEBUG": 34, "INFO": 32, "WARNING": 33, "ERROR": 31, "CRITICAL": 35}


def get_logger(
    name: str | None = None,
    level: str | int | None = None,
    rank_zero_only: bool = True,
    rank: int | str | None = None,
    colored_logs: bool = True,
) -> logging.Logger:
    """Return a logger that writes to stderr. Ranks other than 0 emit only CRITICAL."""
    threshold = _threshold(level)
    rank = get_rank() if rank is None else int(rank)
    everyone = not rank_zero_only or is_switched_on("EZPZ_LOG_FROM_ALL_RANKS", "LOG_FROM_ALL_RANKS")
    logger = logging.getLogger(name)
    logger.setLevel(threshold if everyone or rank == 0 else logging.CRITICAL)
    others = [handler for handler in logger.handlers if not isinstance(handler, _Console)]
    logger.handlers = [*others, _Console(rank if everyone or rank else None, colored_logs)]
    return logger


def _threshold(level: str | int | None) -> int:
    if isinstance(level, int):
        return level
    given = {"level": level, **{name: os.getenv(name) for name in LEVEL_VARIABLES}}
    origin, text = next((item for item in given.items() if item[1]), ("", "INFO"))
    text = str(text).strip().upper()
    # `logging` comes first, since it also knows the levels that the program has added.
    for number in (logging.getLevelName(text), parse_level(text)):
        if isinstance(number, int):
            return number
    if origin == "LOG_LEVEL":  # other tools read it too, and have other words
        return INFO
    raise ValueError(f"{origin}={text} is no log level\n  fix: choose from {', '.join(COLORS)}")


class _Console(logging.Handler):
    def __init__(self, rank: int | None, colored: bool) -> None:
        super().__init__()
        self.colored = colored
        label = "" if rank is None else f"[rank {rank}]"
        self.formatter = logging.Formatter(
            f"[%(asctime)s][%(level_mark)s]{label}[%(module)s:%(lineno)d] %(message)s",
            "%Y-%m-%d %H:%M:%S",
        )

    def emit(self, record: logging.LogRecord) -> None:
        # Records propagate, for the program's log files, yet must reach the terminal only once.
        if hasattr(record, "level_mark") or _program_has_console(logging.getLogger(record.name)):
            return
        record.level_mark = letter = record.levelname[0]
        if self.colored and wants_color(sys.stderr):
            record.level_mark = f"\033[{COLORS.get(record.levelname, 0)}m{letter}\033[0m"
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def _program_has_console(logger: logging.Logger) -> bool:
    if any(getattr(each, "stream", 0) in (sys.stdout, sys.stderr) for each in logger.handlers):
        return True
    return logger.propagate and logger.parent is not None and _program_has_console(logger.parent)
