"""`ezpz sweep`: many short launches from one file, packed into one job. No torch.

It forks a supervisor for each trial, so each running trial takes two processes on the launch host.
It starts the launcher once, and the nodes' residents start the trials (`supervisor/residents.py`).
Trials are not bound to CPUs. Without GPUs, a rank's slot is one CPU, or the job's --cpus-per-task.
"""

from ezpz.sweep.command import run

__all__ = ["run"]
