"""When the groups are destroyed. NCCL's destroy waits for other ranks, so a failing one skips it.

Any backend but plain "gloo" is treated as NCCL is, so "cpu:gloo" stands in for it here.
"""

import pytest

from support import launch

PROGRAM = """
import pathlib, sys
import torch.distributed as dist
import ezpz

rank = ezpz.setup_torch()
destroy = dist.destroy_process_group
dist.destroy_process_group = lambda: (pathlib.Path(f"destroyed.{{rank}}").touch(), destroy())
if rank == 1:
    try:
        {leave}
    finally:
        {then}
"""


@pytest.mark.parametrize(
    ("backend", "leave", "then", "status", "destroyed"),
    [
        ("cpu:gloo", "sys.exit(3)", "pass", 3, False),
        ("cpu:gloo", "raise SystemExit('bad flag')", "ezpz.cleanup()", 1, False),
        ("cpu:gloo", "raise KeyError", "ezpz.cleanup()", 1, False),
        ("cpu:gloo", "sys.exit(0)", "ezpz.cleanup()", 0, True),
        ("cpu:gloo", "pass", "ezpz.cleanup()", 0, True),
        ("gloo", "sys.exit(3)", "pass", 3, True),
    ],
)
def test_a_rank_that_may_be_failing_leaves_gpu_groups_standing(
    backend, leave, then, status, destroyed, tmp_path
):
    program = PROGRAM.format(leave=leave, then=then)
    flags = ["--preload"] if destroyed else []  # the ways to fail stay the interpreter's own
    done = launch(program, 2, tmp_path, *flags, env={"TORCH_BACKEND": backend}, check=False)
    assert done.returncode == status, done.stderr
    assert (tmp_path / "destroyed.1").exists() == destroyed
