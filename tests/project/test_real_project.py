"""From `git clone` to a two-node run, with real packages and the real torch as the site's.

With TEST_CONDA_PREFIX, a conda environment that has torch is the base.
"""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

from ezpz.installer import pip_settings
from installer import dummies
from support import LAB, run

# The lock has the index's newest torch and its CUDA libraries, for torchmetrics. The old einops is
# one that the base does not have.
PYPROJECT = """
[project]
name = "marmot"
version = "0.1"
requires-python = ">=3.10"
dependencies = ["torchmetrics<1.9", "einops<0.8"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
TRAIN = """
import json, socket, einops, ezpz, torch, torchmetrics

rank = ezpz.setup_torch()
mean = torchmetrics.MeanMetric()
mean.update(einops.reduce(torch.full((2, 3), rank + 1.0), "a b ->", "sum"))
found = [socket.gethostname(), mean.compute().item(), einops.__version__, torch.__file__, __file__]
json.dump(found, open(f"rank{rank}.json", "w"))
ezpz.cleanup()
"""
JOB = """\
#!/bin/bash
#SBATCH -N2 --ntasks-per-node=1
source "$EZPZ_SH" && ezpz_setup_env
ezpz_launch python -m marmot.train
"""
LIMIT_FILES = "ulimit -f 100000"  # KiB, so that a mistake cannot download a torch


@pytest.mark.lab
def test_a_locked_project_goes_from_git_clone_to_two_nodes(tmp_path):
    origin, clone = tmp_path / "origin", tmp_path / "marmot"
    (origin / "marmot").mkdir(parents=True)
    files = {"pyproject.toml": PYPROJECT, "marmot/__init__.py": "", "marmot/train.py": TRAIN}
    for name, text in (files | {"job.sh": JOB}).items():
        (origin / name).write_text(text)
    dummies.publish(tmp_path / "dist")
    env = {
        "EZPZ_SH": tmp_path / "dist/ezpz.sh",
        "VIRTUAL_ENV": None,
        "UV_PYTHON_DOWNLOADS": "never",
    }
    if conda := os.environ.get("TEST_CONDA_PREFIX"):
        env |= {"CONDA_PREFIX": conda, "PATH": f"{conda}/bin:{os.environ['PATH']}"}
    if index := pip_settings.read([sys.prefix]).get("index-url"):
        env["UV_DEFAULT_INDEX"] = index
    publish = "uv lock; git init; git add .; git -c user.name=a -c user.email=a@a.test commit -m a"
    run(["bash", "-euc", f"{LIMIT_FILES}; {publish}"], origin, env)
    run(["git", "clone", origin, clone], tmp_path)
    sync = f'{LIMIT_FILES}; source "$EZPZ_SH" && ezpz_setup_env; ezpz_sync; ezpz doctor --json || :'
    doctor = json.loads(run(["bash", "-euc", sync], clone, env, timeout=600).stdout)
    assert [found["status"] for found in doctor if found["name"] == "project"] == ["ok"]
    log = run([LAB, "lab-batch", "job.sh"], clone, env, timeout=300)

    own = [path.name for path in clone.glob(".venv-ezpz/lib/*/site-packages/*.dist-info")]
    assert not [name for name in own if name.startswith(("torch-", "nvidia", "cuda", "triton"))]
    results = [json.loads(file.read_text()) for file in sorted(clone.glob("rank*.json"))]
    assert [host for host, *_ in results] == ["node001", "node002"]
    for _, mean, einops, torch_file, train_file in results:
        assert (mean, einops, Path(train_file)) == (9.0, "0.7.0", clone / "marmot/train.py")
        assert Path(torch_file).is_relative_to(conda) if conda else torch_file == torch.__file__
    assert (log.stdout + log.stderr).count("srun ") == 1
    assert "in step with uv.lock" in log.stdout + log.stderr
