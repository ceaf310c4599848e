"""Metrics of a program that knows nothing of ezpz, from what it prints and the tables it writes.

A missing metric is better than a wrong one. A value belongs to the step or the epoch of its own
line. With neither, or if steps begin again in each epoch, the next coarser count is used.
"""
