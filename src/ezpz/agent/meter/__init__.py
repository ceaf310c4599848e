"""Measuring what a node's ranks use, and where their time goes.

`activity.py` sums up the probe's samples, `processes.py` and `memory.py` read the kernel's figures,
and `gpus.py` asks the vendor's tool. `meter.py` puts them together as `Usage` messages.
"""
