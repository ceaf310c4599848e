"""Builds and repairs the venv. It runs before ezpz is installed, on the standard library alone.

The shell runs it by path, with arguments, and with `_EZPZ_*` variables for whatever may hold a
password. It answers through the venv's marker (`marker.py`). Launches tell it of the nodes' GPUs
through ~/.cache/ezpz/gpus (`common/gpu_record.py`).
"""
