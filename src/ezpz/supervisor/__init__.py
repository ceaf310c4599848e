"""What runs on the launch host: it starts the launcher, hears the agents, and gives the verdict.

`launch.py` runs attempts, `attempt.py` is one attempt's loop, and `phases.py` makes its decisions.
"""
