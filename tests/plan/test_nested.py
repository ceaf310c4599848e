"""A launcher given as the command of a launch."""

import pytest

from ezpz.errors import EzpzError
from ezpz.plan import nested


@pytest.mark.parametrize(
    ("command", "right"),
    [
        ("torchrun --nproc-per-node 4 train.py --lr 1", "python train.py --lr 1"),
        ("torchrun --nnodes=1 -m pkg.train -m 2", "python -m pkg.train -m 2"),
        ("/opt/bin/srun -m block -N2 python3 -u train.py", "python3 -u train.py"),
        ("srun torchrun --nnodes 2 train.py", "python train.py"),
        ("accelerate launch --multi_gpu train.py a", "python train.py a"),
        ("uv run deepspeed train.py", "python train.py"),
        ("uv run --no-sync --extra gpu -- torchrun train.py", "python train.py"),
        ("uv run -m torch.distributed.run train.py", "python train.py"),
        ("torchrun train.py --num_nodes 2", "python train.py --num_nodes 2"),
        ("accelerate-launch train.py --config-file a", "python train.py --config-file a"),
        ("srun -o logs/python.out python3.12 train.py", "python3.12 train.py"),
        ("python -u -m torch.distributed.run train.py", "python train.py"),
        ("mpiexec -n 4 ./solver", "PROGRAM [ARGUMENTS]"),
    ],
)
def test_it_is_refused_with_the_right_line_unless_there_is_one_rank(command, right):
    with pytest.raises(EzpzError) as refusal:
        nested.check(command.split(), ranks=2, nodes=2, env={})
    assert refusal.value.fix.endswith(f"ezpz_launch {right}")
    nested.check(command.split(), ranks=1, nodes=1, env={})


@pytest.mark.parametrize(
    "command", ["torchrun --nnodes 2 a.py", "accelerate launch --num_machines=12 a.py"]
)
def test_one_copy_on_each_node_may_make_one_world(command):
    nested.check(command.split(), ranks=2, nodes=2, env={})
    with pytest.raises(EzpzError):
        nested.check(command.split(), ranks=8, nodes=2, env={})


@pytest.mark.parametrize(
    "command",
    [
        "accelerate env",
        "python a.py torchrun",
        "python -m",
        "srun --version",
        "uv run --with deepspeed a.py",
    ],
)
def test_other_commands_pass(command):
    nested.check(command.split(), ranks=8, nodes=2, env={})
