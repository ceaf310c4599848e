"""What the phases of an attempt decide, for `attempt.py` to carry out."""

from typing import NamedTuple

from ezpz.diagnosis.evidence import Evidence
from ezpz.protocol.messages import Command, Grouped, Usage, Wrote


class Say(NamedTuple):
    text: str
    verbatim: bool = False  # a rank's words, not ours


class Warn(NamedTuple):
    """Shown once in a launch for each text, with the first subject in front."""

    text: str
    subject: str = ""


class RecordVerdict(NamedTuple):
    """Write the verdict as it stands, in case the supervisor is killed before the end."""


class SignalLauncher(NamedTuple):
    signal: int


class AnswerStacks(NamedTuple):
    requests: list[str]
    lines: list[str]


class KeepUsage(NamedTuple):
    usage: Usage
    world: Evidence  # that the rank is one of


# A command goes to every agent.
Action = (
    Command
    | Grouped
    | Wrote
    | KeepUsage
    | Say
    | Warn
    | RecordVerdict
    | SignalLauncher
    | AnswerStacks
)
