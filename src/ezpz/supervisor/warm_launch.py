"""The launch that keeps a warm server (`agent/warm_server.py`) on each node of a plan."""

import contextlib
import os
import threading

from ezpz.common.python_command import read_python_command
from ezpz.errors import EzpzError
from ezpz.plan.options import DEFAULT_SAVING_GRACE
from ezpz.plan.plan import Plan
from ezpz.protocol.config import RUN_DIR, SET_PREFIX, AgentConfig
from ezpz.supervisor.launcher_process import LauncherProcess

# Without it, the srun inside an mpiexec waits for every other step of the job.
OVERLAP = {"SLURM_OVERLAP": "1"}


class WarmLaunch:
    """Nobody supervises it: an agent that finds no server imports for itself."""

    def __init__(self, plan: Plan, folder: str) -> None:
        self.start_line = [*plan.line, *plan.forward_flags, *plan.agent, "agent"]
        self._name = os.urandom(16).hex()
        self._launcher: LauncherProcess | None = None
        config = _agent_config(plan, self._name)
        env = plan.env | OVERLAP | {RUN_DIR: folder, SET_PREFIX + "MASTER_PORT": "0"}
        with contextlib.suppress(EzpzError):
            nothing = os.open(os.devnull, os.O_RDONLY)
            argv = [*self.start_line, *config.encode()]
            self._launcher = LauncherProcess(argv, env, nothing, config.grace, one_stream=True)

    def serves(self, plan: Plan) -> bool:
        return self.start_line == [*plan.line, *plan.forward_flags, *plan.agent, "agent"]

    def name(self) -> str:
        """What agents connect to; empty once this launch has ended."""
        return self._name if self._launcher and self._launcher.status() is None else ""

    def close(self) -> None:
        if self._launcher:
            # Its agents end only when their output has been read.
            threading.Thread(target=_discard, args=self._launcher.pipes, daemon=True).start()
            self._launcher.close()
            self._launcher = None


def _discard(pipe: int) -> None:
    while os.read(pipe, 1 << 16):
        pass
    os.close(pipe)


def _agent_config(plan: Plan, name: str) -> AgentConfig:
    """The server is the one rank of each node's agent, which cleans up after it as after any."""
    command = read_python_command(plan.command)
    assert command
    python, entry = plan.agent[0], plan.agent[-1]
    return AgentConfig(
        command=[python, *command.interpreter[1:], entry, "warm-server", name],
        launcher=plan.launcher,
        counts=f"1(x{len(plan.hosts)})",
        per_node=True,
        preload=[],
        bind="",
        cpus="",
        env={"EZPZ_NO_PROBE": "1", "MASTER_PORT": "0"},
        torch_version="",
        own_address=False,
        own_port=True,
        addresses=[],
        port=0,
        output_connection=False,
        label=False,
        stdin_rank=0,
        one_stream=True,
        grace=DEFAULT_SAVING_GRACE,
        heartbeat=60,
        report_waits=[],
    )
