"""The checks. job.py lists those for the launch host, and node.py those for every node.

A check yields `OK` when all is well. Any other finding needs a shell command that cures the fault,
or else shows it. Its message leaves the host's name out, so that equal findings share a line. A
check runs in a child process, and must not import torch.
"""
