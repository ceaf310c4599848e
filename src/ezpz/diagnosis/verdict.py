"""A verdict: a few lines that name the rank, the host and the cause, or say why not."""

import enum
from typing import NamedTuple

from ezpz.diagnosis.evidence import Evidence

TIMEOUT_STATUS = 124

Details = tuple[tuple[str, str], ...]


class Outcome(str, enum.Enum):
    """How a launch ended. verdict.json keeps the value."""

    SUCCESS = "success"
    ERROR = "error"
    PORT = "port"
    HANG = "hang"
    NETWORK = "network"
    LOST = "lost"
    LAUNCHER = "launcher"
    STOPPED = "stopped"


class Verdict(NamedTuple):
    kind: Outcome
    status: int
    cause: str = ""
    rank: int | None = None
    host: str = ""
    certain: bool = True  # the evidence proves that the fault arose on that one host
    signature: str = ""  # equal for the same error on another rank or host
    details: Details = ()
    lost_hosts: tuple[str, ...] = ()  # a switch or a chassis takes several with it
    is_hardware: bool = False  # the error proves a fault of that host's hardware
    hides_a_crash: bool = False  # a success, though Python failed behind its wrapper

    def lines(self) -> list[str]:
        first = "" if self.rank is None else f"first failure: rank {self.rank} on {self.host}: "
        return [f"ezpz: {first}{self.cause}", *(f"  {key:5} {text}" for key, text in self.details)]

    def with_detail(self, label: str, text: str) -> "Verdict":
        return self._replace(details=(*self.details, (label, text)))


def the_rest(evidence: Evidence, named: int) -> list[tuple[str, str]]:
    rest = evidence.world_size - named - len(evidence.finished)
    if rest == 1:
        return [("then", "1 rank was stopped or lost its connection to it")]
    text = f"{rest:,} ranks were stopped or lost their connection to it"
    return [("then", text)] if rest > 0 else []
