"""What launchers, MPI and torch print when things go wrong. Text is the last resort.

A pattern's named groups say which `host`, `rank` or collective it speaks of.
"""

import enum
import re

_HOST = r"(?P<host>[\w.-]*\w)"
_REVOKED = r"Force Terminated|has been revoked"  # srun and salloc


@enum.unique
class Meaning(enum.Enum):
    """Each has its patterns, and each pattern a comment that names who writes those words."""

    def __init__(self, *patterns: str) -> None:
        self.patterns = patterns

    # In the launcher's lines.
    CANCELLED = (r"CANCELLED AT (?!.*NODE FAILURE)", _REVOKED)  # slurmstepd
    # The job has ended, and not only the step.
    JOB_ENDED = (_REVOKED, r"DUE TO (?:TIME LIMIT|PREEMPTION|JOB REQUEUE)")  # slurmstepd
    NODE_DOWN = (  # the launcher has given a node up
        r"^srun: error: Node failure on (?P<host>[\w.,\[\]-]+)",  # srun
        rf"Remote daemon:.* on node {_HOST}",  # Open MPI
        # PALS relays through a tree, and first names the healthy node that noticed.
        rf"failed on \S+: Couldn't forward .* to child {_HOST}",  # PALS
        rf"ping failed on \S+: No reply from {_HOST}",  # PALS
        rf"ping failed on {_HOST}: Application \S+ not found",  # PALS
        rf"ping RPC timeout from {_HOST}",  # PALS
        rf"{_HOST}: shepherd died from signal",  # PALS
    )
    TASK_KILLED = (  # which it may have done itself
        rf"error: {_HOST}: tasks? \S+ Killed",  # srun
        rf"on node {_HOST} exited on signal 9",  # Open MPI
        rf"RUNNING AT {_HOST}",  # Hydra
    )
    ONE_TASK_KILLED = (
        r"error: \S+: task (?P<task>\d+): Killed",  # srun
        r"rank (?P<task>\d+) with PID .* on signal 9",  # Open MPI 5
    )
    OUT_OF_MEMORY = (
        rf"error: {_HOST}: tasks? \S+ Out Of Memory",  # srun
        r"error: \S+ exceeded \w* ?memory limit",  # OverMemoryKill
        r"Detected \d+ oom[_-]kill event",  # slurmstepd
    )
    PMI_ERROR = r"mpi/pmix\w*: .*(?:ERROR|abort)|PMIX ERROR"  # Slurm's PMIx plug-in
    NOT_LAUNCHED = r"^srun: error: [Tt]ask (?:\d+ )?launch .*failed"  # srun
    NO_NETWORK_ID = (
        r"Error configuring interconnect",  # srun on Slingshot
        r"No VNIs available",  # PALS
    )
    NOISE = (
        r"Forwarding signal \d+ to job",  # Open MPI
        r"^srun: error: \S+: tasks? \S+ Exited with exit",  # srun
    )

    # In either.
    ABORT = (
        r"MPI_ABORT was invoked on rank (?P<rank>\d+)",  # Open MPI
        # MPICH, also behind the label of Hydra or srun
        r"(?m)^(?:\[\d+\] | *\d+: )?Abort\(-?\d+\) on node (?P<rank>\d+)",
        r"MPICH ERROR \[Rank (?P<rank>\d+)\].* Abort\(-?\d+\)",  # Cray MPICH
    )

    # In a rank's error or stderr.
    WATCHDOG = (
        # torch's ProcessGroupNCCL.cpp
        r"Watchdog caught collective operation timeout|failure detected by watchdog"
        r"|watchdog got stuck|due to ProcessGroupNCCL watchdog hang"
        r"|Terminating the process after attempting to dump debug info",
        r"Aborting process on rank \d+ due to timeout",  # torch's nccl2
    )
    GAVE_UP = r"Aborting process on rank \d+ due to error - (?P<error>.*)"  # torch's nccl2
    TIMED_OUT_WORK = (  # torch's ProcessGroupNCCL.cpp
        r"timeout: WorkNCCL\(SeqNum=(?P<number>\d+), OpType=(?P<name>\w+)"
        r"(?:, NumelIn=(?P<size>\d+))?"
    )
    MISMATCH = (
        r"op\.preamble\.length <= op\.nbytes|Received data size doesn't",  # gloo
        r"Detected mismatch between collectives",  # TORCH_DISTRIBUTED_DEBUG
        r"DDP expects same model|appears not to match",  # torch's reducer.cpp
        r"[Mm]essage truncated ?: receiv(?:ed|ing)",  # NCCL's net_socket.cc
    )
    NETWORK = (
        r"ncclRemoteError|remote process exit",  # torch's NCCLUtils.cpp
        r"(?s)ncclSystemError.*(?:NET/|[Ss]ocket\w*(?:Connect|Progress))",  # NCCL
        r"watchdog detected operation error",  # torch's nccl2, for any error of a communicator
        r"ibv_\w+ failed.*timed out",  # NCCL's ibvwrap.cc
        r"No route to host|Network is unreachable",  # strerror
    )
    LOST = (  # gloo, TCPStore and TensorPipe
        r"(?i)Connection (?:closed|reset|refused|was likely closed)|Broken pipe|Failed to recv"
        r"|Read error|EOF: end of file|ECONNRESET|Socket closed"
    )
    TIMEOUT = (
        r"(?i)timed out|timeout(?:\(ms\))?[ :=]|wait timeout",  # gloo and c10d
        r"Application timeout caused pair closure",  # gloo
        r"failed to pass monitoredBarrier",  # torch's ProcessGroupGloo.cpp
        r"NCCL communicator was aborted",  # torch's NCCLUtils.cpp
    )


def find(meaning: Meaning, text: str) -> re.Match[str] | None:
    for pattern in meaning.patterns:
        if found := re.search(pattern, text):
            return found
    return None
