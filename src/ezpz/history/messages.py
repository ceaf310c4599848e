"""What a rank tells rank 0. Anybody may write to the store, so this is checked JSON."""

import json
from collections import deque
from typing import Any, NamedTuple

from ezpz.history.steps import MAX_STEP, Names, Record
from ezpz.history.values import MAX_NAME

# torch's store refuses values above 8 MiB.
MAX_BYTES = 4 * 2**20
BATCH_BYTES = 2**20
MAX_FINALIZED = 8

# UPDATING: since its last message. BUSY: with something else. WAITING: in a collective.
# ENDED: its process is ending, and it has sent everything.
UPDATING, BUSY, WAITING, ENDED = STATES = ("updating", "busy", "waiting", "ended")
# The one thing that rank 0 ever says: stop sending.
CLOSED = b"closed"


class Block(NamedTuple):
    """Records of one History with the same site and names."""

    history: str
    site: str
    names: Names
    records: list[Record]


class Message(NamedTuple):
    state: str
    host: str
    finalized: list[str]  # the Histories that it has nothing more for
    blocks: list[Block]


def batch(backlog: deque[tuple[str, Record]]) -> list[list[Any]]:
    """Take the oldest records from the backlog, as many as make one message."""
    blocks: dict[tuple[str, str, Names], list[list[float]]] = {}
    size = 0
    while backlog and size < BATCH_BYTES:
        history, (site, names, position, values) = backlog.popleft()
        rows = blocks.setdefault((history, site, names), [])
        size += 25 * (len(values) + 1) + (0 if rows else len(json.dumps([history, site, names])))
        rows.append([*position, *values])
    return [[*layout, rows] for layout, rows in blocks.items()]


def encode(serial: int, state: str, host: str, finalized: list[str], blocks: list[Any]) -> bytes:
    return json.dumps([serial, state, host, finalized, blocks], separators=(",", ":")).encode()


def decode(data: bytes) -> Message:
    """Raises ValueError for anything that `encode` cannot have made."""
    if len(data) > MAX_BYTES:
        raise ValueError("it is too long")
    try:
        _, state, host, finalized, blocks = json.loads(data.decode())
        if state not in STATES:
            raise ValueError("its state is unknown")
        blocks = [_block(*block) for block in blocks]
        return Message(state, str(host)[:MAX_NAME], list(finalized), blocks)
    except (TypeError, OverflowError, RecursionError) as error:
        raise ValueError(error) from None


def _block(history: str, site: str, listed: list[str], rows: list[list[float]]) -> Block:
    names = tuple(listed)
    "".join((history, site, *names))  # a TypeError unless all of them are text
    records = []
    for lap, step, repeat, *values in rows:
        if len(values) != len(names) or not abs(step) <= MAX_STEP:
            raise ValueError("a record is malformed")
        position = int(lap), int(step), int(repeat)
        records.append(Record(site, names, position, list(map(float, values))))
    return Block(history, site, names, records)
