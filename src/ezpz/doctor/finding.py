"""What a check is told, and what it finds."""

import shlex
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ezpz.cluster.library import library_path

OK, WARNING, ERROR = "ok", "warning", "error"


class Finding(NamedTuple):
    name: str
    status: str
    message: str  # names no host, so that equal findings can share a line
    remedy: str = ""  # a shell command, and nothing else
    facts: Mapping[str, str] = {}  # what should be the same on every node
    hosts: Sequence[str] = ()  # empty if it is about no host in particular
    is_about_master: bool = False  # another MASTER_ADDR or MASTER_PORT cures it


class CheckContext(NamedTuple):
    """What the launch host knows of the job, for the checks on each node."""

    timeout: float
    folder: str
    marker: str = ""  # a file that the launch host has put in `folder`
    launcher: str = ""  # empty if no launch is possible
    remote: bool = False  # a job or a host file names the hosts
    login: bool = False  # the checks run beside the compute nodes, not on one
    table_env: Sequence[str] = ()  # the variables that hold the machine table's values
    preset_master: bool = False
    peers: Sequence[str] = ()  # the master's address and a second host; none on a lone host
    gpu_type: str = ""
    gpus: int = 0

    @property
    def silence_limit(self) -> float:
        return self.timeout / 6

    @property
    def import_limit(self) -> float:
        return self.timeout / 3

    @property
    def wait_longer(self) -> str:
        return f"ezpz doctor --timeout {self.timeout * 3:g}"


Check = Callable[[CheckContext], Iterable[Finding]]


def setup_command() -> str:
    venv = f" {shlex.quote(sys.prefix)}" if sys.prefix != sys.base_prefix else ""
    return f"source {shlex.quote(library_path())} && ezpz_setup_env{venv}"
