"""The run folder's record of usage: each rank's latest figures, which sum up its whole attempt."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

from ezpz.common.text import name_ranks_on
from ezpz.protocol import messages
from ezpz.protocol.messages import Usage

FORMAT = 1


class About(NamedTuple):
    """The attempt as a whole. Times are the supervisor's, in seconds since the epoch."""

    attempt: int
    began: float
    hosts: list[str]
    counts: list[int]
    in_job: bool = False
    job_end: float = 0  # 0 without a limit
    cpus: int = 0  # that the job has on each node; 0 if that is not known
    gpus: int = 0
    written: float = 0
    final: bool = False  # the attempt is over
    line: str = ""  # the latest of the ranks' output
    line_rank: int = -1
    line_time: float = 0
    step: int | None = None  # the latest that the output names
    step_time: float = 0


class RankRow(NamedTuple):
    host: str
    heard: float
    usage: Usage


class UsageRecord:
    def __init__(self, about: About, rows: Iterable[RankRow]) -> None:
        self.about, self.world_size = about, sum(about.counts)
        self.rows = {row.usage.rank: row for row in sorted(rows, key=lambda row: row.usage.rank)}
        self.ranks = [row.usage for row in self.rows.values()]
        self.nodes: dict[str, list[Usage]] = {}
        for row in self.rows.values():
            self.nodes.setdefault(row.host, []).append(row.usage)

    def name(self, ranks: list[int]) -> str:
        """Return `rank 3 on node002`, or `all ranks`."""
        if len(ranks) == self.world_size > 1:
            return "all ranks"
        hosts = dict.fromkeys(self.rows[rank].host for rank in sorted(ranks))
        return name_ranks_on(ranks, list(hosts))


def encode_row(row: RankRow) -> str:
    """Encode a row. The supervisor keeps this text, which is far smaller than the objects."""
    return json.dumps(row, separators=(",", ":"))


def to_text(about: About, rows: Iterable[str]) -> str:
    head = json.dumps({"format": FORMAT, **about._asdict(), "fields": Usage._fields})
    return head.removesuffix("}") + ', "ranks": [\n' + ",\n".join(rows) + "\n]}\n"


def from_json(content: dict[str, Any]) -> UsageRecord:
    about = About(**{name: content[name] for name in About._fields if name in content})
    return UsageRecord(about, (read_row(row, content["fields"]) for row in content["ranks"]))


def read_row(row: list[Any], fields: Iterable[str] = Usage._fields) -> RankRow:
    host, heard, values = row
    named = dict(zip(fields, values, strict=True))
    return RankRow(host, heard, cast(Usage, messages.from_json({"type": "Usage", **named})))
