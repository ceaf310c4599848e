"""Whole sweeps, on this machine and in the lab."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest

from support import ezpz, lab

LOCAL = ("sweep", "--launcher=local")
TWO_GPUS = {"NGPU_PER_HOST": 2, "CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}
# It ends only when as many trials as its argument says have started.
TRIAL = """
import json, os, sys, time
name, together = sys.argv[1], int(sys.argv[2])
module = sys.modules.get("once")
server = int(open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[1])
seen = dict(os.environ, host=os.uname().nodename, importer=module and (module.PID or server))
json.dump(seen, open(f"{name}-{os.environ['RANK']}.json", "w"))
print("I am", name)
while sum(file.endswith("-0.json") for file in os.listdir()) < together:
    time.sleep(0.02)
"""


def write(folder, *lines):
    (folder / "trial.py").write_text(TRIAL)
    (folder / "once.py").write_text("PID = None")
    (folder / "trials.txt").write_text("\n".join(lines))


def seen_by(folder, names, rank=0):
    return [json.loads((folder / f"{name}-{rank}.json").read_text()) for name in names]


def states(done):
    return re.findall(r"(?m)^\d+ +(done|failed|stopped|outdated|not run) ", done.stdout)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_failure_stops_nothing_and_a_second_run_does_only_what_is_left(tmp_path):
    twice = "sh -c 'echo >>count'"
    lines = ["python -c 'open(\"data\")'", "python trial.py a 2", "SEED=7 python trial.py b 2"]
    write(tmp_path, *lines, "missing --token hunter2hunter2", twice, twice)
    env = TWO_GPUS | {"MASTER_PORT": 29500}
    first = ezpz(*LOCAL, "trials.txt", cwd=tmp_path, env=env, check=False)
    assert first.returncode == 1
    assert states(first) == ["failed", "done", "done", "failed", "done", "done"]
    assert "FileNotFoundError" in first.stdout and "no such command" in first.stdout
    assert "hunter2" not in first.stdout + first.stderr
    a, b = seen_by(tmp_path, "ab")
    assert {a["CUDA_VISIBLE_DEVICES"], b["CUDA_VISIBLE_DEVICES"]} == {"GPU-a", "GPU-b"}
    assert a["MASTER_PORT"] != b["MASTER_PORT"]
    assert (a.get("SEED"), b["SEED"], a["WORLD_SIZE"]) == (None, "7", "1")
    with open(f"{a['EZPZ_RUN_DIR']}/output.log") as log:
        assert re.findall("I am .", log.read()) == ["I am a"]
    failed = re.search(r"failed .* (outputs\S+)", first.stdout)[1]
    assert "FileNotFoundError" in ezpz("report", failed, cwd=tmp_path, check=False).stdout
    report = ezpz("report", cwd=tmp_path).stdout
    assert report.startswith("6 trials: 4 done, 2 failed\n") and "no such command" in report
    assert "not started" not in report
    assert not any("hunter2" in file.read_text() for file in tmp_path.glob("outputs/runs/*/*"))

    (tmp_path / "data").touch()
    write(tmp_path, "# the lines have moved", twice, *lines, twice, twice)
    second = ezpz(*LOCAL, "trials.txt", cwd=tmp_path)
    assert "2 trials to run" in second.stderr
    assert states(second) == ["done"] * 6
    assert (tmp_path / "count").read_text() == "\n" * 3
    assert (
        "# 6 trials to run"
        in ezpz(*LOCAL, "--dry-run", "-x", "A=1", "trials.txt", cwd=tmp_path).stdout
    )


def test_trials_are_forked_from_one_import_where_that_is_the_same_to_them(tmp_path):
    lines = [f"python trial.py {name} 1" for name in "abc"]
    others = ["python -O trial.py d 1", "A=1 python trial.py e 1", "python sub/trial.py f 1"]
    write(tmp_path, *lines, *others)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/trial.py").write_text(TRIAL)
    (tmp_path / "sub/once.py").write_text("PID = 'sub'")
    ezpz(*LOCAL, "--at-once", "1", "--preload=once", "trials.txt", cwd=tmp_path)
    a, b, c, d, e, f = (seen["importer"] for seen in seen_by(tmp_path, "abcdef"))
    assert a == b == c and len({a, d, e}) == 3 and f == "sub"
    assert not os.path.exists(f"/proc/{a}")


def test_a_preloaded_trial_shows_its_own_error(tmp_path):
    write(tmp_path, "python -c 'int(\"x\")'", "python -c 'open(\"gone\")'")
    done = ezpz(*LOCAL, "--preload=once", "trials.txt", cwd=tmp_path, check=False)
    assert "ValueError: invalid literal" in done.stdout and "FileNotFoundError" in done.stdout


RESUMED = """
import os, sys
name, writes = sys.argv[1:3]
if "--resume" in sys.argv:
    open("missing.pt")
if not os.path.exists(name):
    os.mkdir(name)
    open(f"{name}/{writes}", "w").close()
    raise RuntimeError("once")
"""


def test_only_a_trial_that_has_saved_nothing_begins_anew_when_it_cannot_resume(tmp_path):
    write(tmp_path, "python resumed.py a log.csv", "python resumed.py b last.pt")
    (tmp_path / "resumed.py").write_text(RESUMED)
    flags = ("--retries=1", "--resume-with=--resume")
    done = ezpz(*LOCAL, *flags, "trials.txt", cwd=tmp_path, check=False)
    assert re.findall(r"(?m)^\d +(done|failed)", done.stdout) == ["done", "failed"]


def test_a_preloaded_module_that_parses_arguments_gets_each_trials_own(tmp_path):
    write(tmp_path, "python trial.py --name a", "python trial.py --name b")
    parse = "import argparse; WORDS = argparse.ArgumentParser().parse_known_args()[1]"
    (tmp_path / "once.py").write_text(parse)
    (tmp_path / "trial.py").write_text("import once; open(once.WORDS[1], 'x')")
    done = ezpz(*LOCAL, "--preload=once", "trials.txt", cwd=tmp_path)
    assert states(done) == ["done", "done"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_trials_end_with_their_sweep_and_no_more_start(tmp_path, number, status):
    write(tmp_path, *(f"python trial.py {name} 9" for name in "abc"))
    command = [sys.executable, "-m", "ezpz", *LOCAL, "--preload=once", "trials.txt"]
    env = os.environ | {"NGPU_PER_HOST": "2"}
    sweep = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)
    wait_for(lambda: sum(file.stat().st_size > 0 for file in tmp_path.glob("?-0.json")) == 2)
    sweep.send_signal(number)
    table = sweep.communicate(timeout=60)[0]
    assert sweep.returncode == status
    assert number == signal.SIGKILL or (table.count(" stopped  "), table.count("not run")) == (2, 1)

    def verdicts():
        return [
            json.loads(file.read_text()) for file in tmp_path.glob("outputs/runs/*/verdict.json")
        ]

    wait_for(lambda: [(v["kind"], v["final"]) for v in verdicts()] == [("stopped", True)] * 2)
    wait_for(lambda: not os.path.exists(f"/proc/{seen_by(tmp_path, 'a')[0]['importer']}/cwd"))
    assert not (tmp_path / "c-0.json").exists()


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ([], "no file of commands"),
        (["python", "train.py"], "takes one file"),
        (["absent"], "cannot read absent"),
        (["--at-once=0", "f"], "a number above 0"),
        (["--auto-retry", "f"], "use --retries"),
        (["-x", "CUDA_VISIBLE_DEVICES=2,3", "f"], "CUDA_VISIBLE_DEVICES=2,3 ezpz sweep"),
        (["-x", "MASTER_PORT=29500", "f"], "would share a port"),
    ],
)
def test_bad_arguments(tmp_path, args, error):
    done = ezpz("sweep", *args, cwd=tmp_path, check=False)
    assert done.returncode and error in done.stderr


@pytest.mark.lab
@pytest.mark.needs("mpiexec.hydra")
@pytest.mark.parametrize("launcher", ["srun", "hydra"])
def test_trials_fill_the_gpus_of_a_job(tmp_path, launcher):
    write(tmp_path, *(f"python trial.py {name} 4" for name in "abcdef"))
    (tmp_path / "pairs.txt").write_text("python trial.py g 8\npython trial.py h 8")
    (tmp_path / "job.sh").write_text(f"""#!/bin/bash -e
        ezpz sweep --launcher {launcher} --preload=once trials.txt
        ezpz sweep --launcher {launcher} -n 2 pairs.txt
        echo steps: $(squeue -hs -o %i | grep -vc batch)""")
    done = lab("lab-batch -N2 --ntasks-per-node=2 -c 2 --gpus-per-node=2 job.sh", tmp_path, gpus=2)
    first = seen_by(tmp_path, "abcd")
    assert len({(seen["host"], seen["CUDA_VISIBLE_DEVICES"]) for seen in first}) == 4
    assert len({seen["importer"] for seen in seen_by(tmp_path, "abcdef")}) == 2
    pairs = {(seen["host"], seen["CUDA_VISIBLE_DEVICES"]) for seen in seen_by(tmp_path, "gh", 1)}
    assert pairs == {("node001", "0,1"), ("node002", "0,1")}
    assert "steps: 0" in done.stdout


def test_a_trial_gets_the_files_bytes_in_any_locale(tmp_path):
    (tmp_path / "trials.txt").write_bytes("touch café".encode())
    env = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    assert states(ezpz(*LOCAL, "trials.txt", cwd=tmp_path, env=env)) == ["done"]
    assert (tmp_path / "café").exists()


def test_a_trial_that_leaves_on_the_warning_signal_has_not_succeeded(tmp_path):
    (tmp_path / "saves.py").write_text(
        "import os, signal, sys, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: sys.exit())\n"
        "if not os.path.exists('begun'): open('begun', 'w').close(); time.sleep(60)"
    )
    (tmp_path / "trials.txt").write_text("python saves.py\ntrue")
    command = [sys.executable, "-m", "ezpz", *LOCAL, "--at-once=1", "trials.txt"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as sweep:
        wait_for((tmp_path / "begun").exists)
        sweep.send_signal(signal.SIGUSR1)
        assert "stopped for time" in sweep.communicate(timeout=60)[0]
    assert sweep.returncode == 75
    assert "not started: 1 more trial of trials.txt" in ezpz("report", cwd=tmp_path).stdout
    assert "2 trials to run" in ezpz(*LOCAL, "trials.txt", cwd=tmp_path).stderr


def test_a_trial_whose_python_crashed_behind_a_wrapper_is_not_done(tmp_path):
    bad = ["1/0", "exit(3)", "os.kill(os.getpid(), 9)", "os._exit(3)"]
    good = ["os._exit(0)", "os.execlp('true', 'true')"]
    lines = [shlex.join(["sh", "-c", f'python -c "import os; {end}" | cat']) for end in bad + good]
    write(tmp_path, *lines, "sh -c 'python -c 1/0 || python -c pass'")
    for _ in range(2):
        done = ezpz(*LOCAL, "trials.txt", cwd=tmp_path, check=False)
        assert states(done) == ["failed"] * 4 + ["done"] * 3


@pytest.mark.parametrize(
    ("broken", "ends", "failures"),
    [("GPU-a", ["done"] * 3, 1), ("GPU-a GPU-b", ["failed", "failed", "not run"], 2)],
)
def test_a_broken_gpu_gets_no_more_trials_and_its_trial_runs_again(
    tmp_path, broken, ends, failures
):
    write(tmp_path, *(f"python gpu.py {number}" for number in range(3)))
    (tmp_path / "gpu.py").write_text(
        f"import os, time\nif os.environ['CUDA_VISIBLE_DEVICES'] in {broken!r}:\n"
        "    open('failures', 'a').write('x')\n"
        "    raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    )
    done = ezpz(*LOCAL, "trials.txt", cwd=tmp_path, env=TWO_GPUS, check=False)
    assert (states(done), (tmp_path / "failures").read_text()) == (ends, "x" * failures)
