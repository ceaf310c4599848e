"""What a rank tells rank 0. Anybody may write to the store, so this is checked JSON."""

import json
from collections import deque
from typing import NamedTuple

from ezpz.history.steps import Names, Record
from ezpz.history.values import MAX_NAME

# torch's store refuses values above 8 MiB.
MAX_BYTES = 4 * 2**20
BATCH_BYTES = 2**20

# UPDATING: since its last message. BUSY: with something else. WAITING: for other ranks.
# ENDED: its process is ending, and it has sent everything.
UPDATING, BUSY, WAITING, ENDED = STATES = ("updating", "busy", "waiting", "ended")


class Block(NamedTuple):
    """Records of one History with the same site and names."""

    history: str
    site: str
    names: Names
    records: list[Record]


class Message(NamedTuple):
    state: str
    host: str
    blocks: list[Block]


def encode(serial: int, state: str, host: str, backlog: deque[tuple[str, Record]]) -> bytes:
    """Take the oldest records from the backlog, as many as make one message."""
    blocks: dict[tuple[str, str, Names], list[list[float]]] = {}
    size = 0
    while backlog and size < BATCH_BYTES:
        history, (site, names, position, values) = backlog.popleft()
        rows = blocks.setdefault((history, site, names), [])
        size += 25 * (len(values) + 1) + (0 if rows else len(json.dumps([history, site, names])))
        rows.append([*position, *values])
    body = [serial, state, host, [[*layout, rows] for layout, rows in blocks.items()]]
    return json.dumps(body, separators=(",", ":")).encode()


def decode(data: bytes) -> Message:
    """Raises ValueError for anything that `encode` cannot have made."""
    if len(data) > MAX_BYTES:
        raise ValueError("it is too long")
    try:
        _, state, host, blocks = json.loads(data.decode())
        if state not in STATES:
            raise ValueError("its state is unknown")
        return Message(state, str(host)[:MAX_NAME], [_block(*block) for block in blocks])
    except (TypeError, OverflowError, RecursionError) as error:
        raise ValueError(error) from None


def _block(history: str, site: str, listed: list[str], rows: list[list[float]]) -> Block:
    names = tuple(listed)
    "".join((history, site, *names))  # a TypeError unless all of them are text
    records = []
    for lap, step, repeat, *values in rows:
        if len(values) != len(names):
            raise ValueError("its names and values do not pair up")
        position = int(lap), int(step), int(repeat)
        records.append(Record(site, names, position, list(map(float, values))))
    return Block(history, site, names, records)
