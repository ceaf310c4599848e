"""What a rank tells rank 0. Anybody may write to the store, so this is checked JSON."""

import functools
import json
from collections import deque
from typing import Any, NamedTuple

from ezpz.history.sync.steps import MAX_STEP, Names, Record
from ezpz.history.values import MAX_NAME

# torch's store refuses values above 8 MiB.
MAX_BYTES = 4 * 2**20
BATCH_BYTES = 2**20
MAX_FINALIZED = 8

# A rank's state. UPDATING: it has updated since its last message. BUSY: it is doing something else.
# WAITING: it is in a collective. ENDED: its process is ending, and it has sent everything.
UPDATING, BUSY, WAITING, ENDED = STATES = ("updating", "busy", "waiting", "ended")
# The one thing that rank 0 ever says: stop sending.
CLOSED = b"closed"

# The Histories that a rank has nothing more for; None stands for all of them.
Finalized = list[str | None]


class RankMessage(NamedTuple):
    state: str
    host: str
    finalized: Finalized
    records: list[tuple[str, Record]]  # each with the name of its History


def batch(backlog: deque[tuple[str, Record]]) -> tuple[list[Any], list[Any]]:
    """Take the oldest records, as many as make one message: their layouts, and their numbers."""
    layouts: dict[tuple[str, str, Names], int] = {}
    rows, size = [], 0
    while backlog and size < BATCH_BYTES:
        history, (site, names, position, values) = backlog.popleft()
        layout = history, site, names
        if layout not in layouts:
            layouts[layout] = len(layouts)
            size += len(json.dumps(layout))
        size += 25 * (len(values) + 1)
        rows.append([layouts[layout], *position, *values])
    return list(layouts), rows


def encode(serial: int, state: str, host: str, finalized: Finalized, records: Any) -> bytes:
    return json.dumps([serial, state, host, finalized, *records], separators=(",", ":")).encode()


def decode(data: bytes) -> RankMessage:
    """Read a message. Raise ValueError for anything that `encode` cannot have made."""
    if len(data) > MAX_BYTES:
        raise ValueError("it is too long")
    try:
        _, state, host, finalized, layouts, rows = json.loads(data.decode())
        if state not in STATES:
            raise ValueError("its state is unknown")
        return RankMessage(state, str(host)[:MAX_NAME], list(finalized), _records(layouts, rows))
    except (TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(error) from None


@functools.lru_cache(maxsize=64)  # all ranks send the same few
def _layout(*words: str) -> tuple[str, str, Names]:
    if not all(isinstance(word, str) for word in words):
        raise ValueError("a name is not text")
    return words[0], words[1], words[2:]


def _records(layouts: list[Any], rows: list[Any]) -> list[tuple[str, Record]]:
    layouts = [_layout(history, site, *names) for history, site, names in layouts]
    records = []
    for layout, pass_number, step, repeat, collectives, *values in rows:
        history, site, names = layouts[layout]
        if len(values) != len(names) or not abs(step) <= MAX_STEP:
            raise ValueError("a record is malformed")
        position = int(pass_number), int(step), int(repeat), int(collectives)
        records.append((history, Record(site, names, position, list(map(float, values)))))
    return records
