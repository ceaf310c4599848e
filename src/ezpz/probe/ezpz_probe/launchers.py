"""Reaching the ranks that a project's own launcher starts, which torchrun calls its workers.

They inherit no descriptor, so their probes connect to the agent (`agent/workers.py`). Only the
launcher learns how they end, so its probe passes that on.
"""

from __future__ import annotations

import os
import sys

from . import audit, channel, frames
from .errors import guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The name of the agent's socket; set for a worker; the threads that ezpz gave the whole node.
SOCKET, IS_WORKER, THREADS = "EZPZ_AGENT_SOCKET", "EZPZ_AGENT_WORKER", "EZPZ_AGENT_THREADS"
# The agent sets these for a script's torchrun, and the mark to show that they are not the user's.
FOR_TORCHRUN = ("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")
MARK = "EZPZ_AGENT_PET"
# With those variables, a torchrun that has one of these flags would wait for the other nodes.
KEEPS_TO_ONE_NODE = (
    r"--standalone|--nnodes?[= ]1(:1)?\b(?!:)|--(master.addr|rdzv.endpoint)[= ]\W?(localhost|127\.)"
    r"|^(?![\s\S]*rdzv.endpoint)[\s\S]*rdzv.backend[= ]\W?c10d"
)
_STARTS_WORKERS = (
    "/torch/distributed/elastic/",
    "/deepspeed/launcher/launch.py",
    "/accelerate/commands/launch.py",
)
_STARTS_A_LAUNCHER = "/deepspeed/launcher/runner.py"

_workers_started = False
_signalled: set[int] = set()


def install() -> None:
    if os.environ.pop(MARK, "") and not _is_torchrun_for_all_nodes():
        for name in FOR_TORCHRUN:
            os.environ.pop(name, None)
    if os.environ.get(SOCKET):
        audit.listen("subprocess.Popen", _on_child)
    if os.environ.pop(IS_WORKER, ""):
        guarded(_join)


def _is_torchrun_for_all_nodes() -> bool:
    words = getattr(sys, "orig_argv", sys.argv)  # before 3.10, a module's name is not known yet
    line = " ".join(words).partition(".py ")[0]
    if not any(word in line for word in ("torchrun", "torch.distributed.", "--nproc")):
        return False
    import re

    return not re.search(KEEPS_TO_ONE_NODE, line)


def _on_child(_program: object, _args: object, _folder: object, env: dict[str, str] | None) -> None:
    """Give the probe to a launcher's child."""
    files = (frame.f_code.co_filename for frame in frames.outwards(sys._getframe(2)))
    caller = next(
        file for file in files if not file.endswith(("subprocess.py", "psutil/__init__.py"))
    )
    is_worker = any(part in caller for part in _STARTS_WORKERS)
    if type(env) is not dict or not (is_worker or caller.endswith(_STARTS_A_LAUNCHER)):
        return
    folder = os.path.dirname(os.path.dirname(__file__))
    others = [each for each in env.get("PYTHONPATH", "").split(os.pathsep) if each != folder]
    env["PYTHONPATH"] = os.pathsep.join([folder, *others] if any(others) else [folder])
    if is_worker:
        env[IS_WORKER] = "1"
        _report_ends()
        if (threads := env.pop(THREADS, "")) == env.get("OMP_NUM_THREADS"):
            env["OMP_NUM_THREADS"] = str(max(int(threads) // _local_size(env), 1))


def _local_size(env: Any) -> int:
    return int(env.get("LOCAL_SIZE") or env["LOCAL_WORLD_SIZE"])  # the first is DeepSpeed's


def _report_ends() -> None:
    global _workers_started
    if _workers_started:
        return
    _workers_started, popen = True, sys.modules["subprocess"].Popen
    handle_status = popen._handle_exitstatus

    def handle(self: Any, *args: Any, **named: Any) -> None:
        handle_status(self, *args, **named)
        guarded(_report_end, self.pid, self.returncode)

    popen._handle_exitstatus = handle
    for event in ("os.kill", "os.killpg"):
        audit.listen(event, lambda pid, number: _signalled.update([pid] if number else []))


def _report_end(pid: int, status: int) -> None:
    descriptor = _connect()
    try:
        _channel_on(descriptor).send("reaped", pid=pid, status=status, stopped=pid in _signalled)
    finally:
        os.close(descriptor)


def _join() -> None:
    """Connect under the number of the descriptor that the launcher has closed."""
    sizes = [int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
    descriptor, usual = _connect(), int(os.environ[channel.VARIABLE].partition(":")[0])
    if not guarded(os.fstat, usual):
        os.dup2(descriptor, usual)
        os.close(descriptor)
        descriptor = usual
    os.environ[channel.VARIABLE] = f"{descriptor}:{os.fstat(descriptor).st_ino}"
    _channel_on(descriptor).send("joining", identity=[*sizes, _local_size(os.environ)])


def _connect() -> int:
    import _socket

    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.setblocking(False)  # it connects at once, or fails
        connection.connect("\0" + os.environ[SOCKET])
        return connection.detach()
    finally:
        connection.close()


def _channel_on(descriptor: int) -> channel.Channel:
    return channel.Channel(descriptor, os.fstat(descriptor).st_ino)
