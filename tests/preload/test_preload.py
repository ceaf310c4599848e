"""A forked rank must be hard to tell from a fresh one."""

import json
import os
import sys

import pytest

from support import ezpz, lab, launch, run

ABOUT_ME = """
import atexit, json, multiprocessing, os, signal, sys, __main__

def double(x):
    return 2 * x

if __name__ == "__main__":
    atexit.register(print, "at exit")
    for method in ("fork", "spawn")[: 1 if sys.argv[0] == "-c" else 2]:
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(double, [1, 2]))
    print(sys.argv, sys.orig_argv[1:], sys.path, sys.flags.optimize, sys.stdin.read())
    print(globals().get("__file__"), __spec__ and __spec__.name, __main__.double is double)
    print([signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGCHLD)])
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []), sorted(globals()))
    sys.exit(3)
"""


@pytest.mark.parametrize(
    "words",
    [["sub/about.py"], ["-O", "-m", "sub.about"], ["-c", ABOUT_ME], ["sub"]],
    ids=lambda w: w[0],
)
def test_it_runs_as_the_interpreter_would(tmp_path, words):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/about.py").write_text(ABOUT_ME)
    (tmp_path / "sub/__main__.py").write_text(ABOUT_ME.replace('"spawn"', '"fork"'))
    command = [sys.executable, *words, "an argument", "-n"]
    options = {"cwd": tmp_path, "input": "typed", "check": False}
    fresh = run(command, **options)
    forked = ezpz(
        "launch", "--launcher=local", "-n", "1", "--preload=csv", "--", *command, **options
    )
    assert "not preloading" not in forked.stderr
    assert (forked.stdout, forked.returncode) == (fresh.stdout, 3)


def test_a_traceback_shows_none_of_our_frames(tmp_path):
    (tmp_path / "bad.py").write_text("def step():\n    raise KeyError(1)\nstep()\n")
    fresh = run([sys.executable, "bad.py"], tmp_path, check=False)
    forked = ezpz(
        "launch",
        "-n",
        "1",
        "--launcher=local",
        "--preload=csv",
        "python",
        "bad.py",
        cwd=tmp_path,
        check=False,
    )
    assert f"\n{fresh.stderr}ezpz: first failure" in forked.stderr


DRAWS = """
import json, os, random, numpy, torch, torch.distributed as dist
unseeded = [torch.rand(1).item(), numpy.random.rand(), random.random()]
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = torch.nn.Linear(4, 1)
for batch in torch.utils.data.DataLoader(torch.randn(8, 4), 4, num_workers=1, multiprocessing_context="fork"):
    model(batch).square().mean().backward()
    dist.all_reduce(model.weight.grad)
    model.weight.data -= 0.1 * model.weight.grad
print(json.dumps(dict(
    os.environ, unseeded=unseeded, weights=model.weight.tolist(), parent=os.getppid(),
    cpus=sorted(os.sched_getaffinity(0)), threads=torch.get_num_threads())))
"""


@pytest.mark.lab
def test_forked_ranks_train_like_fresh_ones_and_draw_their_own_numbers(tmp_path):
    (tmp_path / "draws.py").write_text(DRAWS)
    first, last = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
    start = f"ezpz launch --cpu-bind list:{last}:{first}"
    lab(
        f"salloc -Q -N2 --ntasks-per-node=2 bash -ec '{start} python draws.py >fresh;"
        f" {start} --preload=torch,numpy.random python draws.py >forked'",
        tmp_path,
    )
    fresh, forked = (
        sorted(map(json.loads, (tmp_path / name).open()), key=lambda seen: seen["RANK"])
        for name in ("fresh", "forked")
    )
    same = "weights cpus threads RANK LOCAL_RANK GROUP_RANK SLURM_PROCID SLURM_LOCALID SLURM_NTASKS"
    for name in same.split():
        assert [seen[name] for seen in forked] == [seen[name] for seen in fresh], name
    assert [seen["cpus"] for seen in forked] == [[last], [first]] * 2
    assert len({seen["parent"] for seen in forked}) == 2
    assert len({number for seen in forked for number in seen["unseeded"]}) == 12


def test_a_thread_pool_from_the_import_is_no_obstacle_to_wide_ranks(tmp_path):
    program = "import numpy, torch; print(torch.ones(300, 300).mm(torch.ones(300, 300))[0, 0].item(), numpy.ones((300, 300)).dot(numpy.ones((300, 300)))[0, 0])"
    done = launch(program, 2, tmp_path, "--preload", env={"OMP_NUM_THREADS": 2})
    assert done.stdout == "300.0 300.0\n" * 2
    assert "not preloading" not in done.stderr


@pytest.mark.parametrize(
    ("args", "why"),
    [
        (["--preload", "echo", "ran"], "echo is not a Python interpreter"),
        (["--preload", "/usr/bin/python3", "-c", "print('ran')"], "is not the interpreter"),
        (["--preload", "python", "-I", "-c", "print('ran')"], "the command is not"),
        (["--preload", "-x", "TORCH_BACKEND=mpi", "-c", "print('ran')"], "one MPI task"),
        (["--preload", "-c", "print('ran') and exec('import mpi4py')"], "mpi4py needs one MPI"),
        (["--preload=missing", "-c", "print('ran')"], "importing missing failed"),
        (["--preload=threaded", "-c", "print('ran')"], "started threads"),
    ],
)
@pytest.mark.needs("/usr/bin/python3")
def test_where_it_cannot_be_right_it_says_why_and_launches_anyway(tmp_path, args, why):
    (tmp_path / "threaded.py").write_text(
        "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()"
    )
    done = ezpz("launch", "--launcher", "local", *args, cwd=tmp_path)
    assert done.stdout == "ran\nran\n"
    assert "not preloading, because" in done.stderr
    assert why in done.stderr


@pytest.mark.parametrize(("value", "is_on"), [("1", True), ("0", False), ("", False)])
def test_mpi_first_prevents_preloading_only_when_it_is_switched_on(tmp_path, value, is_on):
    args = ("--launcher", "local", "--dry-run", "--preload=json", "-c", "pass")
    done = ezpz("launch", *args, cwd=tmp_path, env={"EZPZ_MPI_FIRST": value})
    assert ("one MPI task for each rank" in done.stderr) == is_on


def test_mpi_init_in_a_forked_rank_is_refused(tmp_path):
    (tmp_path / "hidden.py").write_text("from mpi4py import MPI")
    args = ("--launcher", "local", "--preload=csv", "-c", "import hidden")
    assert "launch without --preload" in ezpz("launch", *args, cwd=tmp_path, check=False).stderr
