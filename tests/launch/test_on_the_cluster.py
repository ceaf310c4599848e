"""Real launches across the lab's nodes. Each script checks many things, as a job costs seconds."""

import json
import re
import sys
from pathlib import Path

import pytest

from support import lab

pytestmark = [pytest.mark.lab, pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra")]

OVER_SSH = {
    "OMPI_MCA_plm_rsh_agent": "lab-ssh",
    "HYDRA_LAUNCHER": "ssh",
    "HYDRA_LAUNCHER_EXEC": "lab-ssh",
}
IN_JOB = "salloc -Q -N2 --ntasks-per-node=2"
WAYS = {
    "srun": (f"{IN_JOB} ezpz launch", {}),
    "openmpi in a job": (f"{IN_JOB} ezpz launch --launcher openmpi", {}),
    "hydra in a job": (f"{IN_JOB} ezpz launch --launcher hydra", {}),
    "openmpi over ssh": ("ezpz launch --launcher openmpi --hostfile hosts -ppn 2", OVER_SSH),
    "hydra over ssh": ("ezpz launch --launcher hydra --hostfile hosts -ppn 2", OVER_SSH),
}
ARGUMENTS = ["--title=it's two words", '{"k": [1, 2]}', "", "$HOME", "*", "-n", "3", ":", "é\n"]
PROBE = """
import json, os, socket, sys
rank = int(os.environ["RANK"])
seen = dict(os.environ, argv=sys.argv[1:], host=socket.gethostname(), input=sys.stdin.read())
if os.path.exists("with-torch"):
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.tensor([rank + 1])
    dist.all_reduce(total)
    seen.update(total=total.item(), elastic=dist.is_torchelastic_launched())
json.dump(seen, open(f"rank{rank}.json", "w"))
for line in range(300):
    print(str(rank) * (1 + line * 37), file=sys.stderr if line % 2 else sys.stdout)
"""


def in_lab(tmp_path, way, rest, before="", after="", **options):
    start, env = WAYS[way]
    (tmp_path / "hosts").write_text("node001\nnode002\n")
    return lab(f"{before}\n{start} {rest}\n{after}", tmp_path, env=env, **options)


@pytest.mark.parametrize("way", WAYS)
def test_a_torchrun_script_gets_its_world_arguments_input_and_whole_lines(tmp_path, way):
    (tmp_path / "probe.py").write_text(PROBE)
    # torch sees only the variables, which every way checks. Its import is most of the cost.
    if with_torch := way in ("srun", "hydra over ssh"):
        (tmp_path / "with-torch").touch()
    (tmp_path / "arguments").write_text("".join(f"{word}\0" for word in ARGUMENTS))
    done = in_lab(
        tmp_path,
        way,
        '-x GIVEN="a b" -x TMPDIR=/mnt python probe.py "${words[@]}" 2>&1 <<<typed',
        before="mapfile -d '' words <arguments\n"
        "export EXPORTED=$'two\\nlines' RANK=0 HOSTNAME=login TORCHELASTIC_USE_AGENT_STORE=True",
    )
    first = json.loads((tmp_path / "rank0.json").read_text())
    for rank in range(4):
        seen = json.loads((tmp_path / f"rank{rank}.json").read_text())
        host = f"node00{rank // 2 + 1}"
        expected = {
            "argv": ARGUMENTS,
            **({"total": 10, "elastic": True} if with_torch else {}),
            "host": host,
            "input": "typed\n" if rank == 0 or way.startswith("srun") else "",
            "LOCAL_RANK": str(rank % 2),
            "LOCAL_WORLD_SIZE": "2",
            "GROUP_RANK": str(rank // 2),
            "WORLD_SIZE": "4",
            "MASTER_ADDR": "node001",
            "MASTER_PORT": first["MASTER_PORT"],
            "TORCHELASTIC_RUN_ID": first["TORCHELASTIC_RUN_ID"],
            "GIVEN": "a b",
            "EXPORTED": "two\nlines",
            "TMPDIR": "/mnt",
        }
        assert {name: seen.get(name) for name in expected} == expected
        assert seen.get("HOSTNAME", host) == host
        assert seen.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
        assert "openmpi" not in way or seen["OMPI_COMM_WORLD_RANK"] == str(rank)
    printed = sorted(line for line in done.stdout.splitlines() if line[:1].isdigit())
    assert printed == sorted(str(r) * (1 + line * 37) for r in range(4) for line in range(300))


@pytest.mark.parametrize(
    ("way", "flags", "abi"),
    [
        ("openmpi over ssh", "", "openmpi"),
        ("hydra in a job", "", "mpich"),
        ("srun", "--mpi=pmi2", "mpich"),
    ],
)
def test_a_program_that_calls_mpi_init_finds_its_world(tmp_path, way, flags, abi):
    code = "from mpi4py import MPI; c = MPI.COMM_WORLD; print('rank', c.rank, c.allgather(c.rank))"
    abort = "from mpi4py import MPI; c = MPI.COMM_WORLD; c.rank == 3 and c.Abort(5); c.barrier()"
    settings = f"-x MPI4PY_MPIABI={abi} -x UCX_TLS=sysv,self -x OMPI_MCA_btl=tcp,self"
    # mpi4py's wheel asks for MPICH by its upstream name, which Debian changes.
    (tmp_path / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
    settings += f" -x LD_LIBRARY_PATH={tmp_path}"
    done = in_lab(tmp_path, way, f'{flags} {settings} -- python -c "{code}"')
    assert sorted(done.stdout.splitlines()) == [f"rank {r} [0, 1, 2, 3]" for r in range(4)]
    done = in_lab(tmp_path, way, f'{flags} {settings} -- python -c "{abort}"', check=False)
    assert done.returncode
    assert "ezpz: first failure: rank 3 on node002: " in done.stderr


def test_ranks_lie_as_asked_in_a_job_whose_tasks_are_uneven(tmp_path):
    (tmp_path / "job.sh").write_text(
        """#!/bin/bash
        set -euo pipefail
        source "$EZPZ_LIB"
        where() { ezpz_launch "$@" sh -c 'echo $RANK:$(hostname):$LOCAL_RANK/$LOCAL_WORLD_SIZE' | sort | xargs; }
        printf 'node002\\nnode001\\n' >reversed
        for launcher in srun openmpi hydra; do
          where --launcher $launcher; where --launcher $launcher -ppn 2
          where --launcher $launcher --hostfile reversed -ppn 1
        done >placed
        """
    )
    lab("lab-batch -N2 -n4 job.sh", tmp_path)
    assert (tmp_path / "placed").read_text().splitlines() == 3 * [
        "0:node001:0/3 1:node001:1/3 2:node001:2/3 3:node002:0/1",
        "0:node001:0/2 1:node001:1/2 2:node002:0/2 3:node002:1/2",
        "0:node001:0/1 1:node002:0/1",
    ]


@pytest.mark.every_slurm
def test_slurms_corners_each_give_the_ranks_asked_for(tmp_path):
    (tmp_path / "who").write_text("#!/bin/sh\necho $CASE $RANK/$WORLD_SIZE $CUDA_VISIBLE_DEVICES\n")
    (tmp_path / "who").chmod(0o755)
    done = lab(
        f"""
        ezpz={sys.executable.rpartition("/")[0]}/ezpz
        CASE=bare salloc -Q -N2 ezpz launch -n 4 ./who
        CASE=cyclic salloc -Q -N2 -n4 -m cyclic ezpz launch ./who
        CASE=gpus salloc -Q -N2 --ntasks-per-node=2 --gpus-per-task=1 ezpz launch ./who
        CASE=forked salloc -Q -N2 --ntasks-per-node=2 --gpus-per-task=1 ezpz launch --preload=csv \\
          python -c 'import os; os.system("./who")'
        CASE=per-gpu salloc -Q -N2 --gpus=4 --ntasks-per-gpu=1 ezpz launch -u -- ./who
        CASE=part salloc -Q -N2 --gpus=4 ezpz launch --nhosts 1 ./who
        CASE=pty script -qec "srun -N2 -n2 --pty sh -c '[ \\$SLURM_PROCID = 1 ] || ezpz launch --quiet ./who'" /dev/null | tr -d '\\r^@'
        CASE=nested salloc -Q -N2 -n2 ezpz launch -n 1 ezpz launch -n 2 ./who
        ! salloc -Q -N2 srun ezpz launch ./who || false
        lab-batch -N2 --export=NONE --wrap \\
          "export SLURM_CONF=$SLURM_CONF CASE=none; $ezpz launch --quiet ./who"
        """,
        tmp_path,
        gpus=2,
    )
    assert "srun has started 2 copies of ezpz launch" in done.stderr
    sizes = {"bare": 4, "cyclic": 4, "gpus": 4, "pty": 2, "nested": 2, "none": 2}
    sizes |= {"forked": 4, "per-gpu": 4, "part": 2}
    masks = dict.fromkeys(
        ("gpus", "forked", "per-gpu", "part"), " 0,1"
    )  # so that set_device(LOCAL_RANK) and NCCL's peer-to-peer work
    expected = [f"{c} {r}/{n}{masks.get(c, '')}" for c, n in sizes.items() for r in range(n)]
    assert sorted(done.stdout.splitlines()) == sorted(expected)


STUBBORN = """
import os, pathlib, signal, subprocess, sys, time
rank = os.environ["RANK"]
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda n, _: pathlib.Path(f"got-{signal.Signals(n).name}-{rank}").touch())
subprocess.Popen(["sh", "-c", "trap '' TERM INT USR1 USR2; sleep 987; :"], start_new_session=True)
pathlib.Path(f"up-{rank}").touch()
while True: time.sleep(0.2)  # a signal that comes just before a sleep waits for its end
"""
WAIT_FOR = """
wait_for() { for _ in {1..600}; do found=("$1"-?); ((${#found[@]} == 4)) && return; sleep 0.1; done; false; }
all_gone() { for _ in {1..300}; do pgrep -f 'stubbor[n].py|sleep 98[7]|entr[y].py' >/dev/null || return 0; sleep 0.1; done; false; }
"""


@pytest.mark.parametrize("way", ["srun", "openmpi over ssh", "hydra in a job"])
def test_signals_reach_every_rank_and_nothing_outlives_the_launch(tmp_path, way):
    (tmp_path / "stubborn.py").write_text(STUBBORN)
    (tmp_path / "hosts").write_text("node001\nnode002\n")
    start, env = WAYS[way]
    job, _, flags = start.partition("ezpz launch")
    (tmp_path / "scenario.sh").write_text(
        f"""{WAIT_FOR}
        source "$EZPZ_LIB"
        send() {{ # bash puts a signal off if it comes while the last one's trap still runs
          while [[ $(ps -o stat= -p $2) == R* ]]; do sleep 0.05; done
          kill -$1 $2; wait_for got-SIG$1
        }}
        ezpz_launch {flags} --grace 1 python stubborn.py &
        wait_for up
        send USR1 $!
        send USR2 $!
        ezpz stacks
        send TERM $!
        wait $! || echo "status $?"
        all_gone
        rm up-*
        ezpz launch {flags} --grace 1 python stubborn.py &
        wait_for up
        kill -KILL $!
        all_gone
        ezpz report
        """
    )
    done = lab(f"{job} bash -euo pipefail scenario.sh", tmp_path, env=env)
    assert "ranks 0-3 on node001 and node002: at stubborn.py:8 in <module>" in done.stdout
    assert "status 143" in done.stdout
    assert "ezpz: stopped by SIGTERM" in done.stderr
    assert "its supervisor was killed" in done.stdout


def test_kill_ends_this_jobs_launch_on_all_nodes_and_nothing_is_retried(tmp_path):
    (tmp_path / "scenario.sh").write_text(
        f"""{WAIT_FOR}
        sleep 300 & bystander=$!
        env -u SLURM_JOB_ID ezpz launch --launcher local -n 1 sleep 300 & other=$!
        ezpz launch --retries 3 sh -c 'touch up-$RANK; exec sleep 987' &
        wait_for up
        ezpz kill --all-nodes no-such-command
        ezpz kill --all-nodes --dry-run
        kill -0 $!
        ezpz kill --all-nodes
        wait $! || echo "status $?"
        kill $bystander $other
        rm up-*
        ezpz launch --retries 3 sh -c 'touch up-$RANK; exec sleep 987' &
        wait_for up
        trap '' TERM HUP
        scancel "$SLURM_JOB_ID.$(squeue -hs -o %i | sed 's/.*\\.//' | sort -n | tail -n 1)"
        wait $! || echo "cancelled $?"
        """
    )
    done = lab(f"{IN_JOB} bash -euo pipefail scenario.sh", tmp_path)
    assert re.search(r"node002: would send SIGTERM to [\d ]+ of: sh -c", done.stdout)
    assert "node002: nothing to end" in done.stdout
    assert "status 143" in done.stdout
    assert "cancelled 143" in done.stdout
    assert "retry" not in done.stderr


PRELOAD = "--preload=torch._dynamo,torch.distributed.checkpoint.state_dict"
CALM_FIRST = """
import contextlib, os, sys
from ezpz.examples import checkpoint

if os.environ["EZPZ_ATTEMPT"] == "0":
    sys.argv[1:] = ["--steps=40", "--folder=calm"]
    with open("calm.out", "a") as file, contextlib.redirect_stdout(file):
        checkpoint.main()
sys.argv[1:] = ["--steps=40", "--save-every=5", "--pause=0.1"]
checkpoint.main()
"""


@pytest.mark.newer_torch
def test_a_node_dies_and_the_job_ends_on_the_spare_with_the_same_weights(tmp_path):
    (tmp_path / "train.py").write_text(CALM_FIRST)
    (tmp_path / "scenario.sh").write_text(
        f"""
        ezpz launch --auto-retry --spare-nodes 1 {PRELOAD} python train.py >rough.out &
        until grep -q 'saved step 10' rough.out; do kill -0 $!; sleep 0.2; done
        lab-kill-node node002
        wait $!
        """
    )
    done = lab("salloc -Q -N3 --no-kill bash -euo pipefail scenario.sh", tmp_path, nodes=3)
    calm, rough = ((tmp_path / name).read_text() for name in ("calm.out", "rough.out"))
    assert "first failure: rank 1 on node002: vanished" in done.stderr
    assert "swapping node002 for the spare node003" in done.stderr
    assert re.search(r"resumed at step [123]\d", rough)
    assert re.search(r"finished at step 40 with weights \w+", calm)[0] in rough


@pytest.mark.parametrize("way", ["openmpi in a job", "hydra in a job"])
def test_a_node_that_dies_is_named_under_mpi_too(tmp_path, way):
    done = in_lab(
        tmp_path,
        way,
        "sh -c 'touch up-$RANK; exec sleep 987' &",
        before=WAIT_FOR + "export EZPZ_NODE_TIMEOUT=1",
        after="wait_for up; lab-kill-node node002; wait $! || echo status $?",
    )
    assert "first failure: rank 2 on node002: vanished" in done.stderr
    assert done.stdout == "status 137\n"


@pytest.mark.newer_torch
def test_a_real_time_limit_ends_in_a_checkpoint_at_one_step(tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, ezpz, ezpz.examples.checkpoint as example\n"
        "ezpz.setup_torch()\n"
        "assert 0 < ezpz.time_left() <= 120\n"
        "sys.argv += ['--margin', str(ezpz.time_left() - 6)]  # rather than wait for minutes\n"
        "example.main()"
    )
    (tmp_path / "job.sh").write_text(
        f"""#!/bin/bash
        source "$EZPZ_LIB"
        ezpz_launch {PRELOAD} python train.py --steps 100000 --save-every 0 --pause 0.05
        """
    )
    printed = lab("lab-batch -N2 -t 2 job.sh", tmp_path).stdout
    stopped = re.findall(r"rank (\d) stopped at step (\d+)", printed)
    (step,) = {int(step) for _, step in stopped}
    assert sorted(rank for rank, _ in stopped) == ["0", "1"]
    assert (tmp_path / f"checkpoints/ezpz-step-{step:09}/.metadata").exists()


@pytest.mark.every_slurm
def test_an_error_that_follows_the_program_to_the_spare_ends_the_swaps(tmp_path):
    done = lab(
        """salloc -Q -N4 ezpz launch -nh 2 --auto-retry \\
          sh -c 'echo $EZPZ_ATTEMPT $(hostname); [ $RANK = 0 ] || exit 7' || echo status $?""",
        tmp_path,
        nodes=4,
    )
    assert {"0 node002", "1 node003", "status 7"} <= set(done.stdout.splitlines())
    assert "node004" not in done.stdout
    assert "the same error followed the program" in done.stderr
    assert "--no-kill" in done.stderr


def test_a_node_that_slurm_takes_down_is_swapped_and_the_master_moves_with_rank_0(tmp_path):
    (tmp_path / "scenario.sh").write_text(
        f"""{WAIT_FOR}
        MASTER_ADDR=node001 ezpz launch --spare-nodes 1 -ppn 2 sh -c \\
          '[ $EZPZ_ATTEMPT = 1 ] && exec echo $(hostname) $MASTER_ADDR; touch up-$RANK; sleep 987' &
        wait_for up
        scontrol update nodename=node001 state=down reason=test
        wait $!
        """
    )
    done = lab(
        "salloc -Q -N3 --exclusive --no-kill bash -euo pipefail scenario.sh", tmp_path, nodes=3
    )
    assert "first failure: rank 0 on node001: vanished" in done.stderr
    assert set(done.stdout.splitlines()) == {"node002 node002", "node003 node002"}


def test_two_nodes_that_die_while_they_preload_are_both_swapped(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import ctypes, os, time\n"  # an open() would end the preload
        "if os.environ['EZPZ_ATTEMPT'] == '0':\n"
        "    ctypes.CDLL(None).creat(b'up-' + os.environb[b'SLURM_NODEID'], 0o600)\n"
        "    time.sleep(600)"
    )
    (tmp_path / "scenario.sh").write_text(
        f"""{WAIT_FOR}
        EZPZ_NODE_TIMEOUT=1 ezpz launch --spare-nodes 2 -ppn 1 --preload=slow \\
          -c 'import socket; print(socket.gethostname())' &
        wait_for up
        for node in node002 node003; do ip netns exec $node ip link set hsn0 down; done
        wait $!
        """
    )
    done = lab("salloc -Q -N6 --no-kill bash -euo pipefail scenario.sh", tmp_path, nodes=6)
    assert "first failure: rank 1 on node002: vanished" in done.stderr
    assert "swapping node002, node003 for the spares node005, node006" in done.stderr
    assert sorted(done.stdout.split()) == ["node001", "node004", "node005", "node006"]


@pytest.mark.every_slurm
def test_slurms_settings_and_signals_do_not_hide_the_verdict_or_cause_a_retry(tmp_path):
    (tmp_path / "timeout.py").write_text(
        "import glob, os, time\n"
        "open('started-' + os.environ['RANK'], 'w').close()\n"
        "while len(glob.glob('started-*')) < 4: time.sleep(0.05)\n"
        "if os.environ['RANK'] != '3': raise RuntimeError('gloo: Timed out waiting 1ms')\n"
        "time.sleep(600)"
    )
    (tmp_path / "scenario.sh").write_text(
        f"""{WAIT_FOR}
        SLURM_KILL_BAD_EXIT=1 ezpz launch python timeout.py || :
        ezpz launch --retries 1 sh -c 'trap "exit 99" USR1; touch up-$RANK; while :; do sleep 0.1; done' &
        wait_for up
        scancel --signal=USR1 "$SLURM_JOB_ID"
        wait $! || echo "status $?"
        """
    )
    done = lab(f"{IN_JOB} bash -euo pipefail scenario.sh", tmp_path)
    assert "first failure: rank 3 on node002: " in done.stderr
    assert (done.stdout, "retry" in done.stderr) == ("status 99\n", False)


@pytest.mark.parametrize("way", ["srun", "openmpi over ssh", "hydra over ssh"])
def test_stacks_do_not_harm_a_job_whose_other_node_has_finished(tmp_path, way):
    done = in_lab(
        tmp_path,
        way,
        "sh -c 'touch up-$RANK; [ $RANK != 0 ] || until [ -e go ]; do sleep 0.1; done' &",
        before=WAIT_FOR,
        after="wait_for up; sleep 1; ezpz stacks; touch go; wait $!",
    )
    assert "ranks 1-3 on node001 and node002: ended early with status 0" in done.stdout


def test_a_rank_gets_one_sigterm_though_slurms_comes_after_the_supervisors(tmp_path):
    (tmp_path / "counts.py").write_text(
        """import json, os, signal, time
got = []
signal.signal(signal.SIGTERM, lambda *_: got.append(1))
os.kill(json.load(open(os.environ["EZPZ_RUN_DIR"] + "/run.json"))["supervisor"]["pid"], 15)
time.sleep(0.2)
os.kill(os.getppid(), 15), os.kill(os.getpid(), 15)  # as Slurm signals a whole step
time.sleep(2)
print("signals", len(got))
"""
    )
    done = lab("salloc -Q -N1 srun -N1 ezpz launch -n 1 python counts.py", tmp_path, check=False)
    assert "signals 1" in done.stdout, done.stderr
