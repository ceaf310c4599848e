"""All that Python knows about each launcher. shell/lib/launch/launchers.sh builds their lines.

`RANK_VARIABLES` has every launcher that may start a rank. `LAUNCHERS` has those that ezpz drives.

To add a launcher, give it a row in each; the defaults of a `Launcher` suit an `mpiexec`. Then, in
launchers.sh:

1. Add its name to `_EZPZ_LAUNCHERS`, and a case to `_ezpz_find_launcher` and to
   `_ezpz_rank_variables`. If it is an `mpiexec`, teach `_ezpz_mpi_kind` to recognise it.
2. Write `_ezpz_NAME_line`, like `_ezpz_srun_line`. `_ezpz_placement_file` serves uneven counts.
3. If its rank variable is new, add that to `_ezpz_is_rank_variable` and `_ezpz_is_rank`.
4. If it does not pass the environment on by itself, see `_ezpz_forward_flags`.

Its own words for a lost node go into diagnosis/patterns.py.
"""

import contextlib
import os
import re
from typing import NamedTuple

from ezpz.common.processes import command_of, lineage


class RankVariables(NamedTuple):
    """What a launcher calls each number. Of several names, the first that is set counts."""

    rank: str
    world_size: str
    local_rank: str
    local_size: str = ""
    node_index: str = ""


def _with_prefix(prefix: str) -> RankVariables:
    return RankVariables(*(prefix + name for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")))


# In the order that launchers usually nest, innermost first.
RANK_VARIABLES = {
    "torchrun": RankVariables(
        rank="RANK",
        world_size="WORLD_SIZE",
        local_rank="LOCAL_RANK",
        local_size="LOCAL_WORLD_SIZE",
        node_index="GROUP_RANK",
    ),
    "openmpi": _with_prefix("OMPI_COMM_WORLD_"),
    "mvapich": _with_prefix("MV2_COMM_WORLD_"),
    "hydra": RankVariables("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    "flux": RankVariables("FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID"),
    "pals": RankVariables(
        rank="PALS_RANKID",
        world_size="PMI_SIZE WORLD_SIZE",
        local_rank="PALS_LOCAL_RANKID PMI_LOCAL_RANK",
        local_size="PALS_LOCAL_SIZE PMI_LOCAL_SIZE",
        node_index="PALS_NODEID",
    ),
    "jsrun": _with_prefix("JSM_NAMESPACE_"),
    "srun": RankVariables(
        rank="SLURM_PROCID",
        world_size="SLURM_STEP_NUM_TASKS SLURM_NTASKS",
        local_rank="SLURM_LOCALID",
        node_index="SLURM_NODEID",
    ),
    "pmi": _with_prefix("PMI_"),
}
# Variables that are the same in all ranks of one launch, and in no other launch. Without an agent,
# ranks derive their port from these, or else from the job's id.
LAUNCH_ID_VARIABLES = {
    "openmpi": ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    "pals": ("PALS_APID",),
    "flux": ("FLUX_JOB_ID",),
    "jsrun": ("PMIX_NAMESPACE",),
}
# Under these, SLURM_STEP_ID tells the launches of one job apart.
RANKS_ARE_A_SLURM_STEP = ("srun", "pmi")
# These may start ranks as a Slurm step whose first node has rank 0. Hydra starts its proxies as one
# step. Open MPI is not here, because its step leaves out the node that it runs on.
STEP_STARTS_AT_RANK_0 = ("srun", "hydra", "pmi")
# These pass input to every rank. An mpiexec feeds only rank 0, and may leave the others a pipe
# that never ends.
FEED_EVERY_RANK = ("torchrun", "srun", "pmi")


class Launcher(NamedTuple):
    name: str
    # It starts tasks, on any node. Otherwise the supervisor starts the one agent itself.
    starts_tasks: bool = True
    # An agent may exit with its rank's status. MPI's launchers would answer that by killing the
    # other ranks before they have reported or saved.
    returns_agent_status: bool = False
    # A signal that reaches an agent has reached its ranks too, so the agent does not repeat it.
    signals_all_processes: bool = False
    # Its tasks are a Slurm step, which has its own order of nodes and its own SLURM_* sizes.
    is_slurm_step: bool = False
    # It reads 4 KiB from each task in turn, so it cuts and mixes the lines of a burst of output.
    mixes_bursts: bool = False
    # Variables that it sets in a task: the node's name, and the launch host's address.
    host_variable: str = ""
    address_variable: str = ""
    # With these flags it marks each line of output, so the output must pass through it.
    labelling_flags: tuple[str, ...] = ()
    # With these it would write its own messages where the supervisor cannot read them.
    diverting_flags: tuple[str, ...] = ()
    # With these, the loss of one node leaves its tasks on the others running.
    survival_flags: tuple[str, ...] = ()
    # The file names of its MPI library, with which staging broadcasts. Empty if it is no MPI.
    mpi_libraries: tuple[str, ...] = ()


LAUNCHERS = {
    launcher.name: launcher
    for launcher in (
        Launcher("local", starts_tasks=False, returns_agent_status=True),
        Launcher(
            "srun",
            returns_agent_status=True,
            signals_all_processes=True,
            is_slurm_step=True,
            host_variable="SLURMD_NODENAME",
            address_variable="SLURM_LAUNCH_NODE_IPADDR",
            labelling_flags=("-l", "--label", "-ul", "-lu"),
            diverting_flags=("-o", "--output", "-e", "--error", "--pty"),
            survival_flags=("--no-kill",),
        ),
        Launcher(
            "openmpi",
            mixes_bursts=True,
            mpi_libraries=("libmpi.so.40",),
            labelling_flags=(
                *("--tag-output", "-tag-output", "--output"),
                *("--timestamp-output", "-timestamp-output"),
            ),
            diverting_flags=("--output-filename", "-output-filename", "--xml", "-xml", "--xterm"),
        ),
        Launcher(
            "hydra",
            mpi_libraries=("libmpi.so.12", "libmpich.so.12"),
            labelling_flags=(
                *("-l", "-prepend-rank", "--prepend-rank", "-prepend-pattern"),
                *("-outfile-pattern", "--outfile-pattern", "-outfile"),
            ),
            diverting_flags=("-errfile-pattern", "--errfile-pattern", "-errfile"),
        ),
        Launcher(
            "pals",
            mpi_libraries=("libmpi.so.12", "libmpi_gnu.so.12", "libmpi_cray.so.12"),
            labelling_flags=("-l", "--label"),
        ),
    )
}


def launch_id(launcher: str) -> str:
    """Return text that is the same in all ranks of this launch, for a rank that has no agent."""
    if launcher == "none":
        return str(os.getpid())
    if launcher == "hydra" and (port := _hydra_control_port()):
        return port
    names = LAUNCH_ID_VARIABLES.get(launcher, ("SLURM_JOB_ID", "PBS_JOBID"))
    return " ".join(os.environ.get(name, "") for name in names)


def _hydra_control_port() -> str:
    """Read mpiexec's port from its proxy's command line, as no variable names a launch."""
    for process in lineage(os.getppid()):
        words = "\0".join(command_of(process.pid))
        if found := re.search(r"\0--(?:control|upstream)-port\0([^\0]+)", words):
            return found[1]
    return ""


def end_launch_on_failure(launcher: str) -> None:
    """Have the launcher end the other ranks when this one fails. Hydra needs PMI for that."""
    if launcher == "hydra":
        with contextlib.suppress(OSError, KeyError, ValueError):
            os.write(int(os.environ["PMI_FD"]), b"cmd=init pmi_version=1 pmi_subversion=1\n")
