"""Launches in the lab: start-up, output and many agents, against a bare srun and others."""

import json
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import psutil
from report import KIB_IN_MB, Row, interleaved, main

from ezpz.diagnosis.decision import decide
from ezpz.diagnosis.evidence import Ending, Evidence
from ezpz.protocol.messages import Failed, Kind, Place
from ezpz.supervisor.attempt import OWN_FILES

LAB = Path(__file__).resolve().parent.parent / "tests/lab/slurm-lab"
ROUNDS = 5
START = {
    "plain.py": """
import os, torch, torch.distributed as dist
if "RANK" not in os.environ:
    os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
dist.init_process_group("gloo")
""",
    "ours.py": "import os, ezpz, torch, torch.distributed as dist\nezpz.setup_torch()",
}
FINISH = """
dist.all_reduce(torch.ones(1))
import re, time
os.write(1, f"reduced {time.time()}\\n".encode())
if os.environ.get("WEIGH"):
    dist.barrier()
    above = open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[1]
    for name, pid in (("rank", os.getpid()), ("parent", os.getppid()), ("above", above)):
        text = open(f"/proc/{pid}/smaps_rollup").read()
        sizes = dict(re.findall(r"(?m)^(Rss|Pss): +(\\d+)", text))
        os.write(1, f"{name} {pid} {sizes['Rss']} {sizes['Pss']}\\n".encode())
    dist.barrier()
dist.destroy_process_group()
"""
MEET = "MASTER_ADDR=node001 MASTER_PORT=29500"


def shell(command: str) -> str:
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def to_first_all_reduce(command: str) -> float:
    began = time.time()
    return max(map(float, re.findall(r"reduced ([\d.]+)", shell(command)))) - began


def start_up(per_node: int) -> Iterator[Row]:
    one_each = "srun -N2 -n2 sh -c"
    commands = {
        "bare": f"{MEET} srun -N2 --ntasks-per-node={per_node} -n{2 * per_node} python plain.py",
        "`ezpz launch`": f"ezpz launch -nh 2 -ppn {per_node} python plain.py",
        "`ezpz launch` and `setup_torch`": f"ezpz launch -nh 2 -ppn {per_node} python ours.py",
        "`srun torchrun`": f"{one_each} 'torchrun --nnodes 2 --node-rank $SLURM_NODEID"
        f" --nproc-per-node {per_node} --master-addr node001 plain.py'",
        # Accelerate starts several ranks on a node only as --multi_gpu, which needs no GPU here.
        "Accelerate": f"{one_each} 'accelerate launch --multi_gpu --num_machines 2 --machine_rank"
        f" $SLURM_NODEID --num_processes {2 * per_node} --main_process_ip node001"
        " --main_process_port 29500 --same_network plain.py'",
    }
    targets = {name: 1.10 for name in commands if "ezpz" in name}
    for name in list(targets) if per_node > 1 else ():
        preloading = name.replace("launch", "launch --preload")
        commands[preloading] = commands[name].replace("launch", "launch --preload")
        targets[preloading] = 0.35
    takes = {name: lambda line=line: to_first_all_reduce(line) for name, line in commands.items()}
    seconds = interleaved(ROUNDS * (3 if per_node == 1 else 1), **takes)  # short runs are noisier
    bare = seconds.pop("bare")
    for name, value in seconds.items():
        what = f"{name} to the first all-reduce, 2 x {per_node} ranks, against a bare srun"
        yield Row(what, value, bare, "s", targets.get(name))


def weigh(launcher: str, *whom: str) -> list[tuple[int, int]]:
    """Return the RSS and PSS, in KiB, of the ranks, their parents, or the processes above those."""
    text = shell(f"WEIGH=1 {launcher} -n 8 python plain.py")
    rows = re.findall(rf"(?:{'|'.join(whom)}) (\d+) (\d+) (\d+)", text)
    return list({pid: (int(rss), int(pss)) for pid, rss, pss in rows}.values())


def memory() -> Iterator[Row]:
    agent = max(weigh("ezpz launch", "parent"))[0]
    yield Row("memory (RSS) of one agent", agent / KIB_IN_MB, None, "MB", 15)
    # A forked rank's parent is the fork server, and the agent is above that.
    forked = weigh("ezpz launch --preload", "rank", "parent", "above")
    fresh = weigh(f"{MEET} srun --overcommit", "rank")
    assert (len(forked), len(fresh)) == (10, 8)
    ours, bare = (sum(pss for _, pss in each) / KIB_IN_MB for each in (forked, fresh))
    what = "memory (PSS) of 8 ranks and their agent with `--preload`, against 8 fresh ranks"
    yield Row(what, ours, bare, "MB", 0.5)


def file_calls() -> Iterator[Row]:
    def count(command: str) -> int:
        shell(f"strace -f -qq -e trace=%file,getdents64 -o calls {command}")
        lines = Path("calls").read_text().splitlines()
        return sum(not re.search(r'resumed>|"/(proc|sys|dev)/|--- SIG', line) for line in lines)

    one = count("python ours.py")
    for flags, target in (("--preload", 1.25), ("", None)):
        calls = count(f"ezpz launch --launcher local -nh 1 -ppn 8 {flags} python ours.py")
        what = f"file-system calls of 8 ranks {'with' if flags else 'without'} `--preload`"
        yield Row(
            f"{what}, supervisor and agent included, against one rank", calls, one, "calls", target
        )


def lab_cpu() -> float:
    """Seconds used so far by all processes of the lab, those that have ended included."""
    while any(found.info["name"] == "slurmstepd" for found in psutil.process_iter(["name"])):
        time.sleep(0.1)
    return sum(sum(process.cpu_times()[:4]) for process in psutil.process_iter())


def relay() -> Iterator[Row]:
    ranks = 64
    lines = (f"step {n:6} loss 0.{n * 7919 % 10_000:04} {'.' * 36}\n" for n in range(48_720))
    Path("log").write_text("".join(lines))
    Path("empty").touch()

    def cpu(launcher: str, file: str) -> float:
        began = lab_cpu()
        shell(f"{launcher} -n {ranks} cat {file} >relayed")
        assert os.path.getsize("relayed") == ranks * os.path.getsize(file)
        return lab_cpu() - began

    seconds = interleaved(
        ROUNDS,
        ours=lambda: cpu("ezpz launch", "log") - cpu("ezpz launch", "empty"),
        bare=lambda: cpu("srun --overcommit", "log") - cpu("srun --overcommit", "empty"),
    )
    size = ranks * os.path.getsize("log") / 1e6
    what = f"CPU to relay {size:.0f} MB of metrics from {ranks} ranks, start-up apart"
    yield Row(f"{what}, against a bare srun", seconds["ours"], seconds["bare"], "s", 0.5)


def many_agents() -> Iterator[Row]:
    count = min(20_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - OWN_FILES)
    Path("hosts").write_text("".join(f"host{number}\n" for number in range(count)))
    simulator = shlex.join([sys.executable, str(Path(__file__).with_name("simulated_agents.py"))])
    Path("mpiexec").write_text(
        f'#!/bin/sh\n[ "$1" != --version ] || exec echo HYDRA\nexec {simulator} "$@"\n'
    )
    Path("mpiexec").chmod(0o755)
    env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    env["PATH"] = f"{Path.cwd()}:{env['PATH']}"
    command = ["ezpz", "launch", "--launcher", "hydra", "--hostfile", "hosts", "-ppn", "1", "true"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert "first failure: rank 0 on host0: ValueError" in done.stderr, done.stderr
    figures = json.loads(Path("figures.json").read_text())
    what = f"{count:,} simulated agents"
    yield Row(
        f"{what}: from a failure until all are told to stop", figures["seconds"], None, "s", 2
    )
    yield Row(f"{what}, healthy: the supervisor's CPU", figures["cores"], None, "cores", 0.1, "<")
    yield Row(f"{what}, healthy: its memory (RSS)", figures["bytes"] / 1e6, None, "MB", 200, "<")


def verdicts() -> Iterator[Row]:
    def judge(ranks: int) -> float:
        began, evidence = time.process_time(), Evidence(["node"] * (ranks // 8), [8] * (ranks // 8))
        for rank in range(ranks):
            stack = (Place("train.py", 1, "step"),)
            evidence.add(Failed(rank, Kind.ERROR, 1, f"bad {rank}", stack), 0)
        decide(evidence, Ending())
        return time.process_time() - began

    def peak(ranks: int) -> float:
        tracemalloc.start()
        judge(ranks)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size / 1e6

    seconds = interleaved(3, many=lambda: judge(100_000), few=lambda: judge(10_000))
    what = "verdict on 100,000 failing ranks, against 10,000"
    yield Row(f"{what}: time", seconds["many"], seconds["few"], "s", None)
    yield Row(f"{what}: memory", peak(100_000), peak(10_000), "MB", None)


def gigabyte() -> Iterator[Row]:
    def peak(megabytes: int) -> float:
        supervisor = "/proc/$(($(ps -o ppid= -p $PPID)))/status"
        rank = f"yes a line of a log | head -c {megabytes}M; grep VmHWM {supervisor} >peak"
        shell(f"ezpz launch --launcher local -n 1 sh -c '{rank}' >/dev/null")
        return int(Path("peak").read_text().split()[1]) / KIB_IN_MB

    what = "memory of the supervisor when a rank prints 1 GB, against 1 MB"
    yield Row(what, peak(1024), peak(1), "MB", None)


def in_lab(part: str, nodes: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for name, start in START.items():
            Path(folder, name).write_text(start + FINISH)
        job = ["salloc", "-Q", f"-N{nodes}", "--exclusive", sys.executable, __file__, part]
        # The lab's nodes share their cores, so every contender gets one thread for each rank.
        env = os.environ | {"LAB_NODES": str(nodes), "OMP_NUM_THREADS": "1"}
        printed = subprocess.check_output(
            [LAB, *job], cwd=folder, env=env, stdin=subprocess.DEVNULL
        )
    yield from (Row(*json.loads(line)) for line in printed.splitlines())


PARTS = {
    "2 x 1": (lambda: start_up(1), 2),
    "2 x 4": (lambda: start_up(4), 2),
    "memory": (memory, 1),
    "calls": (file_calls, 1),
    "relay": (relay, 4),
    "agents": (many_agents, 1),
    "gigabyte": (gigabyte, 1),
}


def measure() -> Iterator[Row]:
    for part, (_, nodes) in PARTS.items():
        yield from in_lab(part, nodes)
    yield from verdicts()


if __name__ == "__main__":
    if not sys.argv[1:]:
        main(measure)
    elif "SLURM_JOB_ID" not in os.environ:
        main(lambda: in_lab(sys.argv[1], PARTS[sys.argv[1]][1]))
    else:
        for row in PARTS[sys.argv[1]][0]():
            print(json.dumps(row))
