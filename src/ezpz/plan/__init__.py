"""From the flags of a launch to a complete plan: the command, checks, containers and claims.

The shell library checks the sizes and builds the launcher's line, and `planning.py` asks it. A plan
gives the number of ranks on each host as `counts`, in Slurm's notation: `2(x3),1`.
"""
