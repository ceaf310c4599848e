"""These tests need an NVIDIA GPU. `make test-gpu` runs them, and `make test` does not."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SHARE_GPUS = Path(__file__).parent / "programs" / "share_gpus.py"


class Job:
    """A launch that writes to files, so that its output is kept however it ends."""

    def __init__(self, command, env, stem):
        self._files = stem.with_suffix(".stdout"), stem.with_suffix(".stderr")
        with self._files[0].open("w") as stdout, self._files[1].open("w") as stderr:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=stem.parent,
                env={name: str(value) for name, value in env.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def output(self):
        return [file.read_text(errors="replace") for file in self._files]

    def wait(self, timeout=170, check=True):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)
        status, output = self.process.returncode, self.output()
        assert status == 0 if check else status is not None, "\n".join(
            [f"status {status}", *output]
        )
        return subprocess.CompletedProcess(self.process.args, status, *output)

    def stop(self):
        """Let the launch end its ranks. If it is killed instead, its guards do that."""
        self.process.terminate()
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@pytest.fixture(autouse=True)
def keep_records(request, tmp_path):
    """Copy the run folders and the output to TEST_GPU_RECORDS, in a folder for each test."""
    yield
    if records := os.environ.get("TEST_GPU_RECORDS"):
        folder = Path(records) / re.sub(r"\W+", "-", request.node.name).strip("-")
        folder.mkdir(parents=True, exist_ok=True)
        for file in tmp_path.glob("launch-*.std*"):
            shutil.copy(file, folder)
        for run in tmp_path.glob("outputs/runs/*"):
            shutil.copytree(run, folder / run.name, dirs_exist_ok=True)


@pytest.fixture
def start_on_gpus(tmp_path, keep_records):
    """start_on_gpus(RANKS, FILE, ARGS...) returns a Job. Ranks share GPUs if there are too few."""
    numbers = itertools.count()
    with contextlib.ExitStack() as jobs:

        def start(ranks, *program, flags=(), env=None, share=True):
            launch = (sys.executable, "-m", "ezpz", "launch", "--launcher", "local", "-n", ranks)
            python = (sys.executable, SHARE_GPUS) if share else (sys.executable,)
            command = (*launch, *flags, "--", *python, *program)
            job = Job(command, {**os.environ, **(env or {})}, tmp_path / f"launch-{next(numbers)}")
            jobs.callback(job.stop)
            return job

        yield start


@pytest.fixture
def on_gpus(start_on_gpus):
    """The same, but it waits for the launch to end."""

    def launch(*args, timeout=170, check=True, **options):
        return start_on_gpus(*args, **options).wait(timeout, check)

    return launch


def pytest_sessionstart(session):
    import torch

    if not (session.config.option.collectonly or torch.cuda.is_available()):
        pytest.exit(f"there is no GPU: torch {torch.__version__} sees no CUDA device", 1)
