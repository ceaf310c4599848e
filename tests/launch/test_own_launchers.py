"""Real torchrun, accelerate and deepspeed as a launch's command, and ranks that never meet."""

import json
import re
import textwrap

import pytest

from launch.local_ranks import local, read_until, start, the_run, verdict_of
from support import ezpz, lab, launch

# One write, as torchrun's workers share their output. Most of these need no torch.
WHO = """
import os, sys
names = "RANK WORLD_SIZE OMP_NUM_THREADS ACCELERATE_MIXED_PRECISION".split()
sys.stdout.write(f"{sys.argv[-1]} {[os.environ.get(name) for name in names]}\\n")
"""
FAILS = """
import time, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 3:
    raise KeyError("label")
dist.barrier()
"""


def ranks(printed, tag):
    return sorted(re.findall(rf"^{tag} \['(\d)', '(\d)', '(\d+)', '?(\w+)", printed, re.MULTILINE))


def program(folder, source):
    (folder / "train.py").write_text(textwrap.dedent(source))


@pytest.mark.lab
def test_each_launcher_makes_one_world_on_two_nodes_and_keeps_its_configuration(tmp_path):
    program(tmp_path, WHO)
    (tmp_path / "a.yaml").write_text(
        "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nmixed_precision: fp16\n"
        "num_machines: 1\nnum_processes: 2\n"
    )
    (tmp_path / "job.sh").write_text(
        "torchrun --nproc_per_node 2 train.py script\n"
        'ALONE=--standalone; [ "$RANK" = 0 ] || torchrun $ALONE train.py alone\n'
    )
    done = lab(
        """salloc -Q -N2 --exclusive bash -euc '
        ezpz launch accelerate launch --config_file a.yaml train.py accelerate
        ezpz launch -ppn 2 deepspeed train.py deepspeed
        ezpz launch -ppn 2 python train.py plain
        ezpz launch -ppn 1 bash job.sh'
        """,
        tmp_path,
        timeout=400,
    )
    threads = ranks(done.stdout, "plain")[0][2]
    for tag, precision in ("accelerate", "fp16"), ("deepspeed", "None"), ("script", "None"):
        assert ranks(done.stdout, tag) == [(str(n), "4", threads, precision) for n in range(4)], tag
    assert [each[:2] for each in ranks(done.stdout, "alone")] == [("0", "1")]
    assert "ezpz: warning" not in done.stderr


@pytest.mark.lab
def test_the_verdict_names_the_rank_that_torchrun_started(tmp_path):
    program(tmp_path, FAILS)
    script = "salloc -Q -N2 --exclusive ezpz launch torchrun --nproc_per_node 2 train.py"
    done = lab(script, tmp_path, check=False)
    assert done.returncode == 1
    assert (
        "ezpz: first failure: rank 3 on node002: KeyError: 'label'\n  at    train.py:6"
        in done.stderr
    )


@pytest.mark.lab
def test_a_line_that_cannot_make_one_world_is_not_queued(tmp_path):
    program(tmp_path, WHO)
    done = lab(
        """! ezpz submit -N 2 -- torchrun --standalone train.py
        squeue -h
        ezpz submit --dry-run -- torchrun --nnodes 2 --nproc_per_node 3 train.py | grep SBATCH""",
        tmp_path,
    )
    assert "torchrun cannot make one world on 2 nodes with --standalone" in done.stderr
    assert done.stdout.startswith("#SBATCH") and "--nodes=2" in done.stdout


def test_torchrun_may_restart_its_workers_and_a_killed_one_is_named(tmp_path):
    program(
        tmp_path,
        """
        import os, time
        print("start", os.environ["TORCHELASTIC_RESTART_COUNT"], flush=True)
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            assert os.environ["RANK"] == "1"
        elif os.environ["RANK"] == "1":
            os.kill(os.getpid(), 9)
        time.sleep(60)
        """,
    )
    done = local("-n", 2, "torchrun", "--max_restarts=1", "train.py", cwd=tmp_path)
    verdict = verdict_of(tmp_path)
    assert (done.returncode, verdict["rank"], verdict["certain"]) == (1, 1, True)
    assert "SIGKILL" in verdict["cause"] and "start" in done.stdout


def test_stacks_figures_and_a_warning_signal_reach_the_workers(tmp_path):
    program(
        tmp_path,
        """
        import os, signal, sys, time
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(open(f"saved{os.environ['RANK']}", "w").close()))
        def wait_here():
            os.write(1, b"up\\n")
            time.sleep(100)
        wait_here()
        """,
    )
    with start("-n", "2", "torchrun", "train.py", cwd=tmp_path) as process:
        for _ in range(2):
            read_until(process, "up\n")
        stacks = ezpz("stacks", cwd=tmp_path, check=False).stdout
        process.send_signal(10)
        assert process.wait(60) == 0
    assert re.search(r"ranks 0-1|2 ranks", stacks) and "wait_here" in stacks
    assert sorted(path.name for path in tmp_path.glob("saved*")) == ["saved0", "saved1"]
    usage = json.loads((the_run(tmp_path) / "usage.json").read_text())
    assert (usage["counts"], len(usage["ranks"])) == ([2], 2)


SAVES = """
import os, torch, torch.distributed as dist
rank = os.environ["RANK"]
open("config.yaml", "w").close()
{}
"""


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ('torch.save({}, "last.pt")', "all 2 ranks write last.pt, and share no process group"),
        (
            'torch.save({}, f"at-2026-01-02_03-04-0{rank}.ckpt")',
            "all 2 ranks write at-*.ckpt, and share no process group",
        ),
        (
            'dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)\n'
            "dist.destroy_process_group()",
            "the ranks form 2 separate worlds",
        ),
        ('torch.save({}, f"part{rank}.pt"); open("done.txt", "a").close()', ""),
        (
            'torch.save({}, "last.pt"); dist.init_process_group("gloo"); dist.destroy_process_group()',
            "",
        ),
    ],
)
def test_ranks_that_never_met_are_noticed_and_those_that_share_out_work_are_not(
    tmp_path, code, said
):
    done = launch(SAVES.format(code), 2, tmp_path)
    assert re.findall(r"ezpz: warning: (.*?)(?:, so each.*)?\n  fix: ", done.stderr) == [
        said
    ] * bool(said)
    (run,) = json.loads(ezpz("runs", "--json", cwd=tmp_path).stdout)
    assert (run["state"], run["cause"]) == ("done", said)
