"""What the launcher starts on the nodes: it starts the ranks, watches them, and reports.

It uses only the standard library, and imports all of its code as it starts, so that a file
system that stalls later, or a venv that is moved, cannot stop it.

The launcher starts an agent for each rank, which keeps the site's CPU binding and MPI's file
descriptors. An agent adopts its ranks' orphans (`family.py`), and looks for a save before it stops
them (`writers.py`, `stopper.py`). The launcher and the ranks have process groups of their own, and
stay in the job's session. `meter/` measures the ranks, and `workers.py` watches those that a
project's own launcher starts.

Under `mpiexec` an agent exits with 0 once it has reported, whatever its rank did. Otherwise the
launcher would kill the other ranks before they had reported or saved. Open MPI does so anyway if
the dead rank had called `MPI_Init`.

A launcher may kill all agents when one node is lost. The guards (`common/guard.py`) on the healthy
nodes then report, so the lost node is the one whose guards are silent.
"""
