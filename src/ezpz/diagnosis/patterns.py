"""What launchers, MPI and torch print when things go wrong. Text is the last resort.

A pattern's named groups say which `host`, `rank` or collective it speaks of.
"""

import enum
import re
from typing import NamedTuple


class Meaning(enum.Enum):
    # In the launcher's lines.
    CANCELLED = enum.auto()
    JOB_ENDED = enum.auto()  # and not only the step
    NODE_DOWN = enum.auto()  # the launcher has given a node up
    TASK_KILLED = enum.auto()  # which it may have done itself
    ONE_TASK_KILLED = enum.auto()
    OUT_OF_MEMORY = enum.auto()
    NOT_LAUNCHED = enum.auto()
    PMI_ERROR = enum.auto()
    NO_NETWORK_ID = enum.auto()
    NOISE = enum.auto()
    # In either.
    ABORT = enum.auto()
    # In a rank's error or stderr.
    WATCHDOG = enum.auto()
    TIMED_OUT_WORK = enum.auto()
    MISMATCH = enum.auto()
    NETWORK = enum.auto()
    LOST = enum.auto()
    TIMEOUT = enum.auto()


class Pattern(NamedTuple):
    meaning: Meaning
    regex: str
    source: str


_HOST = r"(?P<host>[\w.-]*\w)"
PATTERNS = (
    Pattern(Meaning.CANCELLED, r"CANCELLED AT (?!.*NODE FAILURE)", "slurmstepd"),
    Pattern(Meaning.CANCELLED, r"Force Terminated|has been revoked", "srun and salloc"),
    Pattern(Meaning.JOB_ENDED, r"Force Terminated|has been revoked", "srun and salloc"),
    Pattern(Meaning.JOB_ENDED, r"DUE TO (?:TIME LIMIT|PREEMPTION|JOB REQUEUE)", "slurmstepd"),
    Pattern(Meaning.NODE_DOWN, r"^srun: error: Node failure on (?P<host>[\w.,\[\]-]+)", "srun"),
    Pattern(Meaning.NODE_DOWN, rf"Remote daemon:.* on node {_HOST}", "Open MPI"),
    # PALS relays through a tree, and first names the healthy node that noticed.
    Pattern(Meaning.NODE_DOWN, rf"failed on \S+: Couldn't forward .* to child {_HOST}", "PALS"),
    Pattern(Meaning.NODE_DOWN, rf"ping failed on \S+: No reply from {_HOST}", "PALS"),
    Pattern(Meaning.NODE_DOWN, rf"ping failed on {_HOST}: Application \S+ not found", "PALS"),
    Pattern(Meaning.NODE_DOWN, rf"ping RPC timeout from {_HOST}", "PALS"),
    Pattern(Meaning.NODE_DOWN, rf"{_HOST}: shepherd died from signal", "PALS"),
    Pattern(Meaning.TASK_KILLED, rf"error: {_HOST}: tasks? \S+ Killed", "srun"),
    Pattern(Meaning.TASK_KILLED, rf"on node {_HOST} exited on signal 9", "Open MPI"),
    Pattern(Meaning.TASK_KILLED, rf"RUNNING AT {_HOST}", "Hydra"),
    Pattern(Meaning.ONE_TASK_KILLED, r"error: \S+: task (?P<task>\d+): Killed", "srun"),
    Pattern(Meaning.ONE_TASK_KILLED, r"rank (?P<task>\d+) with PID .* on signal 9", "Open MPI 5"),
    Pattern(Meaning.OUT_OF_MEMORY, rf"error: {_HOST}: tasks? \S+ Out Of Memory", "srun"),
    Pattern(Meaning.OUT_OF_MEMORY, r"error: \S+ exceeded \w* ?memory limit", "OverMemoryKill"),
    Pattern(Meaning.OUT_OF_MEMORY, r"Detected \d+ oom[_-]kill event", "slurmstepd"),
    Pattern(
        Meaning.PMI_ERROR, r"mpi/pmix\w*: .*(?:ERROR|abort)|PMIX ERROR", "Slurm's PMIx plug-in"
    ),
    Pattern(Meaning.NOT_LAUNCHED, r"^srun: error: [Tt]ask (?:\d+ )?launch .*failed", "srun"),
    Pattern(Meaning.NO_NETWORK_ID, r"Error configuring interconnect", "srun on Slingshot"),
    Pattern(Meaning.NO_NETWORK_ID, r"No VNIs available", "PALS"),
    Pattern(Meaning.NOISE, r"Forwarding signal \d+ to job", "Open MPI"),
    Pattern(Meaning.NOISE, r"^srun: error: \S+: tasks? \S+ Exited with exit", "srun"),
    Pattern(Meaning.ABORT, r"MPI_ABORT was invoked on rank (?P<rank>\d+)", "Open MPI"),
    Pattern(
        Meaning.ABORT,
        r"(?m)^(?:\[\d+\] | *\d+: )?Abort\(-?\d+\) on node (?P<rank>\d+)",
        "MPICH, also behind the label of Hydra or srun",
    ),
    Pattern(Meaning.ABORT, r"MPICH ERROR \[Rank (?P<rank>\d+)\].* Abort\(-?\d+\)", "Cray MPICH"),
    Pattern(
        Meaning.WATCHDOG,
        r"Watchdog caught collective operation timeout|failure detected by watchdog"
        r"|watchdog got stuck|due to ProcessGroupNCCL watchdog hang"
        r"|Terminating the process after attempting to dump debug info",
        "torch's ProcessGroupNCCL.cpp",
    ),
    Pattern(
        Meaning.TIMED_OUT_WORK,
        r"timeout: WorkNCCL\(SeqNum=(?P<number>\d+), OpType=(?P<name>\w+)"
        r"(?:, NumelIn=(?P<size>\d+))?",
        "torch's ProcessGroupNCCL.cpp",
    ),
    Pattern(
        Meaning.MISMATCH, r"op\.preamble\.length <= op\.nbytes|Received data size doesn't", "gloo"
    ),
    Pattern(Meaning.MISMATCH, r"Detected mismatch between collectives", "TORCH_DISTRIBUTED_DEBUG"),
    Pattern(
        Meaning.MISMATCH, r"DDP expects same model|appears not to match", "torch's reducer.cpp"
    ),
    Pattern(Meaning.MISMATCH, r"[Mm]essage truncated ?: received", "NCCL's net_socket.cc"),
    Pattern(Meaning.NETWORK, r"ncclRemoteError|remote process exit", "torch's NCCLUtils.cpp"),
    Pattern(
        Meaning.NETWORK, r"(?s)ncclSystemError.*(?:NET/|[Ss]ocket\w*(?:Connect|Progress))", "NCCL"
    ),
    Pattern(Meaning.NETWORK, r"ibv_\w+ failed.*timed out", "NCCL's ibvwrap.cc"),
    Pattern(Meaning.NETWORK, r"No route to host|Network is unreachable", "strerror"),
    Pattern(
        Meaning.LOST,
        r"(?i)Connection (?:closed|reset|refused|was likely closed)|Broken pipe|Failed to recv"
        r"|Read error|EOF: end of file|ECONNRESET|Socket closed",
        "gloo, TCPStore and TensorPipe",
    ),
    Pattern(
        Meaning.TIMEOUT, r"(?i)timed out|timeout(?:\(ms\))?[ :=]|wait timeout", "gloo and c10d"
    ),
    Pattern(Meaning.TIMEOUT, r"Application timeout caused pair closure", "gloo"),
    Pattern(Meaning.TIMEOUT, r"failed to pass monitoredBarrier", "torch's ProcessGroupGloo.cpp"),
    Pattern(Meaning.TIMEOUT, r"NCCL communicator was aborted", "torch's NCCLUtils.cpp"),
)


def find(meaning: Meaning, text: str) -> re.Match[str] | None:
    for pattern in PATTERNS:
        if pattern.meaning is meaning and (found := re.search(pattern.regex, text)):
            return found
    return None
