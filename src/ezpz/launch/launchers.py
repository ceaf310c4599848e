"""How each launcher behaves, as far as the supervisor and the agents must know.

The shell library builds a launcher's command line, and `cluster/identity.py` reads its variables.
"""

from typing import NamedTuple


class Launcher(NamedTuple):
    name: str
    # It starts tasks, on any node. Otherwise the supervisor starts the one agent itself.
    starts_tasks: bool = True
    # An agent may exit with its rank's status. MPI's launchers would answer that by killing the
    # other ranks before they have reported or saved.
    takes_status: bool = False
    # A signal that reaches an agent has reached its ranks too, so the agent does not repeat it.
    signals_all_processes: bool = False
    # Its tasks are a Slurm step, which has its own order of nodes and its own SLURM_* sizes.
    is_slurm_step: bool = False
    # Variables that it sets in a task: the node's name, and the launch host's address.
    host_variable: str = ""
    address_variable: str = ""
    # With these flags it marks each line of output, so the output must pass through it.
    labelling_flags: tuple[str, ...] = ()
    # With these it would write its own messages where the supervisor cannot read them.
    diverting_flags: tuple[str, ...] = ()


LAUNCHERS = {
    launcher.name: launcher
    for launcher in (
        Launcher("local", starts_tasks=False, takes_status=True),
        Launcher(
            "srun",
            takes_status=True,
            signals_all_processes=True,
            is_slurm_step=True,
            host_variable="SLURMD_NODENAME",
            address_variable="SLURM_LAUNCH_NODE_IPADDR",
            labelling_flags=("-l", "--label", "-ul", "-lu"),
            diverting_flags=("-o", "--output", "-e", "--error", "--pty"),
        ),
        Launcher(
            "openmpi",
            labelling_flags=(
                *("--tag-output", "-tag-output", "--output"),
                *("--timestamp-output", "-timestamp-output"),
            ),
            diverting_flags=("--output-filename", "-output-filename", "--xml", "-xml", "--xterm"),
        ),
        Launcher(
            "hydra",
            labelling_flags=(
                *("-l", "-prepend-rank", "--prepend-rank", "-prepend-pattern"),
                *("-outfile-pattern", "--outfile-pattern", "-outfile"),
            ),
            diverting_flags=("-errfile-pattern", "--errfile-pattern", "-errfile"),
        ),
        Launcher("pals", labelling_flags=("-l", "--label")),
    )
}
