"""What the supervisor and the agents say to each other.

Orders go out on the agent's command line, encoded so that no launcher can split or read them.
Output and events come back on the launcher's own stderr, as lines short enough that no launcher
cuts them: `MARK RANK:KIND:BASE64`.
"""

import binascii
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

MARK = b"\x1eezpz:"
STDOUT, STDERR, EVENT, EVENT_PART = b"o", b"e", b"j", b"+"
# Slurm keeps lines of up to 1,024 bytes whole.
FRAME_PAYLOAD = 720
# Linux takes 128 KiB in one argument.
ORDERS_PIECE = 100_000
# A variable that must reach the ranks whatever the launcher does travels under this prefix.
SET_PREFIX = "EZPZ_SET_"
# Every process of a launch starts with these, which is how `ezpz kill` knows it.
RUN_COMMAND, RUN_DIR = "EZPZ_RUN_COMMAND", "EZPZ_RUN_DIR"
# Hydra aborts on a signal once any node has finished, so one agent on each node stays to the end.
HELD_LAUNCHERS = ("hydra",)

Event = dict[str, Any]


class Orders(NamedTuple):
    command: list[str]
    launcher: str
    counts: str  # ranks on each node, run-length coded
    per_node: bool  # one agent starts all of its node's ranks
    preload: list[str]
    bind: str  # a CPU binding that the launcher could not apply
    cpus: str  # the job's CPUs on each node, run-length coded
    env: dict[str, str]  # nothing secret: this is on a command line
    own_address: bool  # MASTER_ADDR is our choice, not the user's
    own_port: bool
    control_file: str
    stdin_rank: int
    one_stream: bool  # stdout and stderr end in the same place, so their order must be kept
    grace: float
    heartbeat: float

    def encode(self) -> list[str]:
        text = binascii.b2a_base64(json.dumps(self).encode(), newline=False).decode()
        return [text[start : start + ORDERS_PIECE] for start in range(0, len(text), ORDERS_PIECE)]

    @classmethod
    def decode(cls, pieces: list[str]) -> "Orders":
        return cls(*json.loads(binascii.a2b_base64("".join(pieces))))


def frames(rank: int, kind: bytes, data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), FRAME_PAYLOAD):
        end = start + FRAME_PAYLOAD
        part = EVENT_PART if kind == EVENT and end < len(data) else kind
        yield b"%s%d:%s:%s" % (MARK, rank, part, binascii.b2a_base64(data[start:end]))


class Frame(NamedTuple):
    label: bytes  # what a launcher that tags its output put in front
    rank: int
    kind: bytes
    data: bytes


def read_frame(line: bytes) -> Frame | None:
    """None for a line that is the launcher's own."""
    label, _, rest = line.partition(MARK)
    try:
        rank, kind, payload = rest.split(b":")
        if rank.isdigit() and kind in (STDOUT, STDERR, EVENT, EVENT_PART):
            return Frame(label, int(rank), kind, binascii.a2b_base64(payload))
    except ValueError:
        pass
    return None
