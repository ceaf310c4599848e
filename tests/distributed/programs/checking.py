"""Runs many checks in one launch. Each rank records the names of those that it passed."""

import contextlib
from pathlib import Path

import torch.distributed as dist


def run_checks(namespace, *args, label=""):
    for name, check in namespace.items():
        if name.startswith("check_"):
            check(*args)
            passed(label + name)


def passed(name):
    with Path(f"passed.{dist.get_rank()}").open("a") as file:
        print(name, file=file)


@contextlib.contextmanager
def raises(kind, text=""):
    """pytest.raises, without the time that each rank would take to import pytest."""
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")
