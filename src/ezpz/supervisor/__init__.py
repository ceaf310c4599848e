"""What runs on the launch host: it starts the launcher, hears the agents, and gives the verdict.

`supervise.py` runs attempts, `attempt.py` is the loop of one, and `phases.py` makes its decisions.
"""
