"""What an agent is told as it starts."""

import binascii
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ezpz.common.python_command import PythonCommand, read_python_command

# Linux takes 128 KiB in one argument.
LONGEST_ARGUMENT = 100_000
# A variable that must reach the ranks whatever the launcher does travels under this prefix.
SET_PREFIX = "EZPZ_SET_"
# Every process of a launch starts with these, which is how `ezpz kill` knows it.
RUN_COMMAND, RUN_DIR = "EZPZ_RUN_COMMAND", "EZPZ_RUN_DIR"
# The launcher carries it to the agent, which removes it before it starts a rank.
SECRET = "EZPZ_AGENT_SECRET"
# A program from standard input, in Base64. The agent removes this too.
PROGRAM = "EZPZ_AGENT_PROGRAM"
# The folder of a submitted job's copy of the code.
SNAPSHOT = "EZPZ_SNAPSHOT"


class AgentConfig(NamedTuple):
    """An agent's settings. They are on a command line, so they hold nothing secret."""

    command: list[str]
    launcher: str
    counts: str  # ranks on each node, run-length coded
    per_node: bool = True  # one agent starts all of its node's ranks
    preload: Sequence[str] = ()
    bind: str = ""  # a CPU binding that the launcher could not apply
    cpus: str = ""  # the job's CPUs on each node, run-length coded
    env: Mapping[str, str] = {}
    own_address: bool = True  # MASTER_ADDR is our choice, not the user's
    own_port: bool = True
    addresses: Sequence[str] = ()  # the supervisor's; none if it could not listen
    port: int = 0
    output_connection: bool = True  # False sends the output through the launcher
    label: bool = False
    stdin_rank: int = 0
    one_stream: bool = False  # stdout and stderr end in the same place, so their order must be kept
    grace: float = 0
    heartbeat: float = 0
    report_waits: Sequence[float] = ()  # report a rank that has waited so long in one collective
    devices: tuple[list[int], ...] = ()  # for each node: the visible ones that the ranks see
    only_devices: bool = False  # and the launch holds all of those
    # A resident sets these two for the agents that it forks.
    fork_server: int = 0  # the socket to its own
    node: int | None = None  # the agent's place, where the launcher's variables are not its own
    folder_in_image: str = ""  # the launch's current folder, if the agent runs in a container
    save_limit: float = 0  # seconds for which a save holds our signals back
    gpus: int = 0  # that the job has on each node
    input_to_all: bool = False  # the launcher brings input to every agent, for all of its ranks
    defaults: tuple[str, ...] = ()  # variables that ezpz may set, and that the user has not
    # For a project's own launcher as the command: see plan/own_launcher.py.
    own_flags: Sequence[str] = ()
    own_flags_at: int = 0
    own_ranks: int = 0
    tells_torchrun: bool = False  # the command may be a script that starts it

    @property
    def python_command(self) -> PythonCommand:
        """The command's parts. It is sure to be Python only with `preload`."""
        command = read_python_command(self.command)
        assert command
        return command

    def encode(self) -> list[str]:
        """Turn it into arguments that no launcher splits or interprets."""
        text = binascii.b2a_base64(json.dumps(self).encode(), newline=False).decode()
        starts = range(0, len(text), LONGEST_ARGUMENT)
        return [text[start : start + LONGEST_ARGUMENT] for start in starts]

    @classmethod
    def decode(cls, arguments: list[str]) -> "AgentConfig":
        return cls(*json.loads(binascii.a2b_base64("".join(arguments))))
