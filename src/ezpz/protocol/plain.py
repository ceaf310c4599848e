"""The lines that an agent prints, for people, when it cannot reach the supervisor.

The supervisor finds them among the launcher's lines, and so can still end the job and say why.
"""

import re
from typing import NamedTuple

from ezpz.protocol.messages import Failed, Kind

_UNREACHABLE = r"ezpz: the agent of ranks (\d+)-(\d+) on (\S+) cannot reach the supervisor: (.*)"
_FAILED = r"ezpz: rank (\d+) on \S+ failed with status (\d+) \((\w+)\): (.*)"


class Unreachable(NamedTuple):
    rank: int
    ranks: int
    host: str
    reason: str


def unreachable_line(agent: Unreachable) -> str:
    ranks = f"ranks {agent.rank}-{agent.rank + agent.ranks - 1} on {agent.host}"
    return f"ezpz: the agent of {ranks} cannot reach the supervisor: {agent.reason}"


def failure_line(failed: Failed, host: str) -> str:
    how = f"failed with status {failed.status} ({failed.kind.value})"
    return f"ezpz: rank {failed.rank} on {host} {how}: {failed.cause}"


def read_line(line: str) -> Unreachable | Failed | None:
    if found := re.search(_UNREACHABLE, line):
        first, last = int(found[1]), int(found[2])
        return Unreachable(first, last - first + 1, found[3], found[4])
    if (found := re.search(_FAILED, line)) and found[3] in [kind.value for kind in Kind]:
        return Failed(int(found[1]), Kind(found[3]), int(found[2]), found[4])
    return None
