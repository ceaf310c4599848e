"""Turning a forked process into a rank. The agent does this, or with --preload the fork server."""

import contextlib
import fcntl
import os
import signal
import sys
from typing import NamedTuple, NoReturn

from ezpz.agent.environment import wants_probe
from ezpz.agent.placement import RankSpec
from ezpz.cluster import agent_link, inherited
from ezpz.common.layout import PROBE_FOLDER
from ezpz.protocol.config import AgentConfig

# A program that closes the probe's descriptor is then unlikely to get its number for a file.
LOWEST_PROBE_DESCRIPTOR = 900


class Streams(NamedTuple):
    """A rank's descriptors. `stdin` is -1 unless it gets input from the agent."""

    stdin: int
    stdout: int
    stderr: int
    probe: int

    def descriptors(self) -> list[int]:
        return [descriptor for descriptor in self if descriptor >= 0]

    def close(self) -> None:
        for descriptor in self.descriptors():
            os.close(descriptor)


def become_rank(spec: RankSpec, config: AgentConfig, streams: Streams) -> None:
    os.setpgid(0, 0)  # in the job's session, by which PBS suspends, counts and limits it
    if streams.stdin >= 0:
        os.dup2(streams.stdin, 0)
    elif spec.number != config.stdin_rank:
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
    os.dup2(streams.stderr if config.one_stream else streams.stdout, 1)
    os.dup2(streams.stderr, 2)
    try:
        probe = fcntl.fcntl(streams.probe, fcntl.F_DUPFD, LOWEST_PROBE_DESCRIPTOR)
    except OSError:  # the limit of open files is lower
        probe = fcntl.fcntl(streams.probe, fcntl.F_DUPFD, 3)
    streams.close()
    os.environ.update(spec.env)
    os.environ[agent_link.VARIABLE] = f"{probe}:{os.fstat(probe).st_ino}"
    inherited.write_record(config.defaults)
    if spec.cpus:
        os.sched_setaffinity(0, spec.cpus)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def execute(command: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)  # Python and background shells ignore these
    if wants_probe():
        search = [PROBE_FOLDER, os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    try:
        os.execvp(command[0], command)
    except OSError as error:
        reason = _missing_interpreter(command[0]) or error.strerror
        print(f"cannot run {command[0]}: {reason}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _missing_interpreter(program: str) -> str:
    """Say what is wrong with a script's first line, for which exec says "No such file"."""
    folders = [""] if os.sep in program else os.get_exec_path()
    for folder in folders:
        with contextlib.suppress(OSError), open(os.path.join(folder, program), "rb") as file:
            line = os.fsdecode(file.readline(256))
            if line.startswith("#!") and line.endswith("\r\n"):
                return "its first line ends in a carriage return"
            if line.startswith("#!") and not os.path.exists(interpreter := line[2:].split()[0]):
                return f"its first line names {interpreter}, which does not exist"
    return ""
