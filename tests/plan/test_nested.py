"""A launcher given as the command of a launch."""

import pytest

from ezpz.errors import EzpzError
from ezpz.plan import nested
from ezpz.plan.own_launcher import read_line


def fit(command, nodes=2, ranks=0, gpus=4, **env):
    return read_line(command.split(), {"HF_HOME": "/none", **env}).fit(nodes, ranks, gpus)


@pytest.mark.parametrize(
    ("command", "right"),
    [
        ("/opt/bin/srun -m block -N2 python3 -u train.py", "python3 -u train.py"),
        ("srun torchrun --nnodes 2 train.py", "python train.py"),
        ("srun torchrun --standalone -m pkg.train -m 2", "python -m pkg.train -m 2"),
        ("srun -o logs/python.out python3.12 train.py", "python3.12 train.py"),
        ("mpiexec -n 4 ./solver", "PROGRAM [ARGUMENTS]"),
    ],
)
def test_mpis_launcher_is_refused_with_the_right_line_unless_there_is_one_rank(command, right):
    with pytest.raises(EzpzError) as refusal:
        nested.refuse_mpi_launcher(command.split(), ranks=2)
    assert refusal.value.fix.endswith(f"ezpz_launch {right}")
    nested.refuse_mpi_launcher(command.split(), ranks=1)


@pytest.mark.parametrize(
    "command",
    [
        "accelerate env",
        "python a.py torchrun",
        "python -m",
        "srun --version",
        "torchrun --help",
        "uv run --with deepspeed a.py",
    ],
)
def test_other_commands_pass(command):
    nested.refuse_mpi_launcher(command.split(), ranks=8)
    assert not read_line(command.split(), {})


STATIC = "--master_port={port} --nnodes=2 --node_rank={node} --master_addr={address}"


@pytest.mark.parametrize(
    ("command", "ranks", "flags"),
    [
        ("torchrun --nproc-per-node 3 a.py --nnodes 1 --standalone", 3, STATIC),
        ("uv run -m torch.distributed.run --nproc_per_node=gpu -m pkg", 0, STATIC),
        ("torchrun --nnodes 1:4 --rdzv-backend c10d a.py", 1, "--rdzv_endpoint={address}:{port}"),
        ("torchrun --nnodes 2 --rdzv_backend=c10d --rdzv_endpoint head:5 --node_rank 0 a.py", 1, ""),
        ("deepspeed a.py", 4, "--master_port={port} --num_nodes=2 --node_rank={node} --master_addr={address} --hostfile={hostfile} --no_ssh"),
    ],
)  # fmt: skip
def test_a_projects_launcher_gets_only_what_its_line_lacks(command, ranks, flags):
    fitted = fit(command)
    assert (fitted.ranks, " ".join(fitted.flags)) == (ranks, flags)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("torchrun --standalone a.py", "--standalone"),
        ("torchrun --nnodes=3 a.py", "--nnodes 3"),
        ("torchrun --node-rank 0 a.py", "--node_rank 0"),
        ("torchrun --rdzv-backend c10d --rdzv-endpoint localhost:0 a.py", "localhost:0"),
        ("python -m torch.distributed.launch --master_addr 127.0.0.1 a.py", "127.0.0.1"),
        ("accelerate launch --num_machines 1 a.py", "--num_machines 1"),
        ("accelerate launch --multi_gpu --num_processes 3 a.py", "--num_processes 3"),
        ("deepspeed --include localhost:0,1 a.py", "--include"),
    ],
)
def test_a_line_that_cannot_make_one_world_is_refused(command, named):
    with pytest.raises(EzpzError, match=named):
        fit(command)
    fit(command, nodes=3 if "nnodes" in command else 1)


def test_ezpzs_sizes_go_to_the_launcher_and_must_not_contradict_it():
    assert "--nproc_per_node=2" in fit("torchrun a.py", ranks=2).flags
    with pytest.raises(EzpzError, match="2 ranks on each node, and torchrun for 3"):
        fit("torchrun --nproc_per_node 3 a.py", ranks=2)


def test_accelerate_starts_as_many_on_each_node_as_its_configuration_does(tmp_path):
    (tmp_path / "accelerate").mkdir()
    config = tmp_path / "accelerate/default_config.yaml"
    config.write_text("# num_processes: 9\r\nnum_machines: 3\r\nnum_processes: 6\r\n")
    assert "--num_processes=8" in fit("accelerate launch a.py").flags  # one for each GPU
    assert "--num_processes=4" in fit("accelerate launch a.py", HF_HOME=str(tmp_path)).flags
    assert "--num_processes=4" in fit(f"accelerate launch --config_file {config} a.py").flags
