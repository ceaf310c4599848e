"""These tests need an NVIDIA GPU. `make test-gpu` runs them, and `make test` does not."""

import sys
from pathlib import Path

import pytest

from support import ezpz

SHARE_GPUS = Path(__file__).parent / "programs" / "share_gpus.py"


@pytest.fixture
def on_gpus(tmp_path):
    """on_gpus(RANKS, FILE, ARGS...) launches a program. Ranks share GPUs if there are too few."""

    def launch(ranks, *command, flags=(), timeout=170, **options):
        flags = ("--launcher", "local", "-n", ranks, *flags)
        command = (sys.executable, SHARE_GPUS, *command)
        return ezpz("launch", *flags, "--", *command, cwd=tmp_path, timeout=timeout, **options)

    return launch


def pytest_sessionstart():
    import torch

    if not torch.cuda.is_available():
        pytest.exit(f"there is no GPU: torch {torch.__version__} sees no CUDA device", 1)
