"""The checks. job.py lists those for the launch host, and node.py those for every node."""
