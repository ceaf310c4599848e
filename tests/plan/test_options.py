import contextlib
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ezpz.errors import EzpzError
from ezpz.plan.options import SPELLINGS, parse_options
from support import LIBRARY, ezpz, run

SIZES = {
    "ranks": "-n -np --n --np --nproc --nprocs --world_size",
    "ranks_per_node": "-ppn --ppn --nproc_per_node --nproc-per-node -npernode",
    "nodes": "-nh --nh --nhost --nhosts --nnode --nnodes",
}


@pytest.mark.parametrize("field", SIZES)
def test_every_old_spelling_of_a_size(field):
    for flag in SIZES[field].split():
        for words in ([flag, "3"], [f"{flag}=3"]):
            assert getattr(parse_options([*words, "true"]), field) == 3


@pytest.mark.parametrize(
    ("args", "foreign", "command"),
    [
        ("-n 2 python x.py -n 3 -- --timeout", "", "python x.py -n 3 -- --timeout"),
        ("--line-buffer -n 2 --mca a b -- python", "--line-buffer --mca a b", "python"),
        ("--filter x --auto-retry --spare-nodes auto --max-failover-retries 2 -- a", "", "a"),
        ("-n 2 -m pkg.mod --lr 1", "", f"{sys.executable} -m pkg.mod --lr 1"),
        ("-m pkg -- x", "", f"{sys.executable} -m pkg -- x"),
        ("-m cyclic -- x", "-m cyclic", "x"),
        ("-c 4 -- python", "-c 4", "python"),
    ],
)
def test_what_is_ours_the_launchers_and_the_commands(args, foreign, command):
    options = parse_options(args.split())
    assert (options.launcher_flags, options.command) == (foreign.split(), command.split())


WORDS = st.sampled_from([*SPELLINGS, "--", "-m", "1", "-1", "²", "a=b", "auto"]) | st.text(
    max_size=6
)


@given(st.lists(WORDS, max_size=7))
def test_any_arguments_are_read_or_refused_with_a_fix(args):
    with contextlib.suppress(EzpzError):
        options = parse_options(args)
        tail = [word for word in options.command if word != sys.executable]
        assert args[len(args) - len(tail) :] == tail


def test_without_python_the_shell_knows_the_same_flags(tmp_path):
    """Each flag is either used or refused by name: none goes to the launcher by mistake."""
    script = 'source "$0"; for flag; do _ezpz_launch_unsupervised "$flag" 2>&1; done; :'
    said = run(["bash", "-c", script, LIBRARY, *SPELLINGS.keys() - {"--dry-run"}], tmp_path).stdout
    for flag in SPELLINGS.keys() - {"--dry-run"}:
        assert f"ezpz: {flag} has no value" in said or f"ezpz: {flag} needs the Python" in said


def test_a_given_master_address_is_kept(tmp_path):
    env = {"SLURM_JOB_ID": 1, "SLURM_JOB_NODELIST": "n[1-2]", "SLURM_TASKS_PER_NODE": "1(x2)"}
    env |= {"SLURMD_NODENAME": "n1", "MASTER_ADDR": "n1-ib"}
    assert (
        "MASTER_ADDR=n1-ib\n" in ezpz("launch", "--dry-run", "true", cwd=tmp_path, env=env).stdout
    )
    done = ezpz("launch", "true", cwd=tmp_path, env=env | {"MASTER_ADDR": "localhost"}, check=False)
    assert "MASTER_ADDR=localhost is loopback" in done.stderr


def test_the_old_script_name_implies_python(tmp_path):
    done = run(["ezpz-launch", "--launcher", "local", "-n", "1", "-c", "print(6 * 7)"], tmp_path)
    assert done.stdout == "42\n"


def test_torchruns_habits_get_advice(tmp_path):
    env = {"SLURM_JOB_ID": 1, "SLURM_JOB_NODELIST": "n[1-2]", "SLURM_TASKS_PER_NODE": "1(x2)"}
    env |= {"SLURMD_NODENAME": "n1", "SLURM_NTASKS": 2, "SLURM_GPUS_ON_NODE": 4}

    def advice(*args):
        return ezpz("launch", "--dry-run", *args, cwd=tmp_path, env=env, check=False).stderr

    assert "3 of 4 GPUs idle on each node; for all, pass -ppn 4" in advice("true")
    assert advice("-ppn", "1", "true") == ""
    assert "told to start 1 rank, which leaves 3 of 4 GPUs idle" in advice("torchrun", "train.py")
    assert advice("torchrun", "--nproc-per-node=gpu", "train.py") == ""
    (tmp_path / "run.sh").write_text("# deepspeed -h\nA=1 torchrun \\\n  train.py\n")
    assert "start torchrun, and runs 4 times on a node" in advice("-ppn", "4", "sh", "run.sh")
    assert "leave it out" in advice("--rdzv_backend=c10d", "--", "true")
