"""The files of runs and submissions: their names and records, finding them, and their state.

`runs.py` joins launches, Histories and jobs into runs, and `state.py` gives every state.
`choosing.py` says which run an argument means, and `target.py` which jobs and logs belong to it.
"""
