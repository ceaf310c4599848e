"""What runs on the launch host: it starts the launcher, hears the agents, and gives the verdict.

`supervise.py` runs attempts, `attempt.py` is the loop of one, and `phases.py` makes its decisions.

What the probe infers leads only to a look at all ranks (`lingering.py`). They are stopped if that
proves that they wait in vain (`diagnosis/in_vain.py`).

Other commands reach a running launch through its run folder. `ezpz status` reads `usage.json`, and
`ezpz stacks` writes `requests` and reads `stacks`. An exception in measuring or in a warning costs
only that, and one warning (`common/watching.py`).
"""
