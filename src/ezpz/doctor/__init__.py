"""`ezpz doctor`: what is wrong with a set-up, and on which node.

Every check runs in a child process with a time limit. Only the probes import torch.
"""
