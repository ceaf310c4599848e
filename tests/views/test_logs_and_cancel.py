"""`ezpz logs`, `ezpz cancel` and `ezpz rerun`, for each kind of run."""

import json
import os
import subprocess
import textwrap

import pytest

from ezpz.scheduler.interface import Scheduler
from ezpz.store import submission as record
from store.saved import launch, submission
from submit import fake_pbs
from submit.scenes import FUNCTIONS
from support import ROOT, lab, run

# It waits, unless the file `go` is there.
TRAIN = """
import os, pathlib, sys, time
name = "-".join([*sys.argv[1:], *filter(None, [os.environ.get("SLURM_ARRAY_TASK_ID")])])
print("old code of", name, os.environ.get("API_KEY", "")[::-1])
pathlib.Path(f"up-{name}").touch()
while not os.path.exists("go"):
    time.sleep(0.05)
print("end of", name)
"""
HELPERS = """
is_up() { for name; do [[ -e up-$name ]] || return; done; }
shows() { ezpz logs "${@:2}" | grep "$1" >/dev/null; }
is_over() { [[ $(ezpz runs --json --state running) == '[]' ]]; }
folder() { dirname "$(grep -l "train.py $1" outputs/runs/*/run.json)"; }
"""


def scene(script):
    return f"{FUNCTIONS}\n{HELPERS}\n{textwrap.dedent(script)}\nezpz runs --json >runs\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    return lambda name: (tmp_path / name).read_text()


def ends(text):
    return [
        (each["command"].split()[-1], each["state"], each["cause"]) for each in json.loads(text)
    ]


@pytest.mark.lab
def test_a_long_run_is_cancelled_whole_and_repeated_on_its_own_code(tmp_path, read):
    script = """
        git init -q; git add train.py; git -c user.name=a -c user.email=a@b commit -qm a
        touch train-2024.log
        first=$(ezpz submit --until-done -t 20 -x API_KEY=hunter2 -- python train.py a)
        await shows 'old code of a'
        ezpz cancel; await is_idle; ezpz cancel 2>again
        sed -i s/old/new/ train.py; rm up-a
        ezpz submit --hold true >/dev/null; ezpz cancel
        ezpz rerun "$(folder a)" >/dev/null
        ezpz logs -f >followed & await is_up a
        scancel --batch --signal=USR1 "$(squeue -h -t R -o %A)"; sleep 1; touch go; wait $!
        ezpz report >report; ezpz logs . >own
        ezpz rerun "$first" --live >/dev/null; ezpz logs -f >live
        ezpz rerun 2>refusal || true
        git status --short >status
    """
    (tmp_path / "train.py").write_text(
        "import os, signal\nsignal.signal(signal.SIGUSR1, lambda *_: 0)" + TRAIN
    )
    lab(scene(script), tmp_path, nodes=1)
    assert "nothing to cancel" in read("again")
    assert read("followed").count("old code of a 2retnuh") == 2 and read("followed") == read("own")
    assert "new code of a 2retnuh" in read("live")
    assert "submitted with --live" in read("refusal")
    runs = ends(read("runs"))
    assert [state for _, state, _ in runs] == ["stopped", "stopped", "done", "done"]
    assert all("was cancelled" in cause for _, _, cause in runs[:2])
    commit = run(["git", "rev-parse", "--short=12", "HEAD"], tmp_path).stdout
    assert f"\ncommit    {commit}" in read("report")
    assert "\nlog       train-" in read("report") and "\nscript    outputs/jobs/" in read("report")
    assert [name for name in read("status").split() if name.endswith((".log", "/"))] == [
        "train-2024.log"
    ]
    holders = [f for f in tmp_path.rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]
    assert {(file.suffix, file.stat().st_mode & 0o77) for file in holders} == {(".env", 0)}


@pytest.mark.lab
@pytest.mark.every_slurm
def test_a_task_and_a_trial_end_alone(tmp_path, read):
    (tmp_path / "trials.txt").write_text("python train.py x\npython train.py y\n")
    script = """
        job=$(ezpz submit --array 0-3%2 -c 1 --mem 100 -o 'a b-%A.%2a.txt' -- python train.py t)
        await is_up t-0 t-1
        ezpz cancel "${job}_3"; ezpz cancel "${job}_0"; await is_up t-2
        await shows t-1 "${job}_1"; ezpz logs "${job}_1" >task
        ezpz cancel "$job"; await is_idle; ezpz logs >tasks
        ezpz submit -n 1 --sweep trials.txt >/dev/null; await is_up x y
        await shows 'of x' "$(folder x)"; ezpz logs "$(folder x)" >trial
        ezpz rerun "$(folder x)" 2>refusal || true
        ezpz cancel "$(folder x)"; await [ -e "$(folder x)/verdict.json" ]
        touch go; ezpz logs -f >sweep
        ezpz rerun "${job}_3" >/dev/null; ezpz logs -f >again
    """
    lab(scene(script), tmp_path, nodes=1)
    assert read("task").count("old code") == 1 and read("tasks").count("old code") == 3
    assert "code of x" in read("trial") and "code of y" not in read("trial")
    assert "1 done, 1 stopped" in read("sweep") and "only a part of its job" in read("refusal")
    assert read("again").count("end of") == 1 and "end of t-3" in read("again")
    runs = ends(read("runs"))
    assert runs.count(("t", "stopped", "its job was cancelled")) == 4
    assert {("x", "stopped", "it was cancelled"), ("y", "done", "")} < set(runs)


@pytest.mark.lab
@pytest.mark.every_slurm
def test_the_users_own_job_is_cancelled_and_an_allocation_is_not(tmp_path, read):
    (tmp_path / "job.sh").write_text("#!/bin/bash\nezpz launch python train.py own | cat\n")
    (tmp_path / "inside.sh").write_text(
        scene("""
        ezpz launch python train.py typed >typed.txt 2>&1 & await shows 'of typed'
        ezpz cancel "$SLURM_JOB_ID"; wait $! || true
        squeue -h -o %T >allocation
        """)
    )
    script = """
        sbatch -Q -o 'my %j.txt' job.sh; await shows 'of own'
        ezpz report >report; ezpz rerun 2>refusal || true
        ezpz cancel; await is_idle
        salloc -Q -N1 bash -eu inside.sh
    """
    lab(scene(script), tmp_path, nodes=1)
    assert "\nlog       my 1" in read("report") and "\nscript    job.sh\n" in read("report")
    assert "no record of ezpz submit" in read("refusal") and read("allocation") == "RUNNING\n"
    assert ends(read("runs")) == [
        ("own", "stopped", "its job was cancelled"),
        ("typed", "stopped", "it was cancelled"),
    ]


def test_on_pbs_a_run_goes_with_its_successors_and_a_strangers_job_stays(tmp_path, read):
    env = fake_pbs.install(tmp_path / "site")
    (tmp_path / "site/no-history").touch()
    script = """
        is_idle() { [[ -z $(qselect) ]]; }
        ezpz submit --until-done --launcher local -n 1 python train.py a; await shows 'of a'
        ezpz cancel; await is_idle; ls site/jobs/*.OU >begun
        job=$(ezpz submit --no-launch python train.py b); await is_up b
        cp "site/jobs/$job.json" saved; sed -i 's,outputs/jobs/[^.]*,other,' "site/jobs/$job.json"
        ezpz cancel 2>spared; qselect >left
        cp saved "site/jobs/$job.json"; ezpz cancel; await is_idle
        touch go; ezpz rerun; ezpz logs -f >again
    """
    try:
        run(["bash", "-euc", scene(script)], tmp_path, env)
    finally:
        fake_pbs.close(tmp_path / "site")
    assert len(read("begun").split()) == len(read("left").split()) == 1
    assert "is left alone" in read("spared")
    assert "end of b" in read("again") and read("again").endswith("ended with status 0\n")
    runs = ends(read("runs"))
    assert [state for _, state, _ in runs] == ["stopped", "stopped", "done"]
    assert all("was cancelled" in cause for _, _, cause in runs[:2])


def test_outside_a_job_a_launch_and_a_sweep_are_signalled(tmp_path, read):
    (tmp_path / "trials.txt").write_text("python train.py x\npython train.py y\n")
    script = """
        ezpz launch -n 1 python train.py a & await is_up a
        ezpz logs 2>none || true; ezpz cancel; wait $! || true
        ezpz launch -n 1 --log-ranks python train.py b & await shows 'of b'
        ezpz logs -f >followed & ezpz cancel; wait
        ezpz sweep -n 1 --at-once 1 trials.txt & await shows 'of x'
        ezpz cancel; wait
    """
    run(["bash", "-euc", scene(script)], tmp_path)
    assert "--log-ranks" in read("none") and "old code of b" in read("followed")
    assert ends(read("runs")) == [(name, "stopped", "it was cancelled") for name in "abx"]


def test_a_process_that_has_the_supervisors_id_now_is_not_signalled(project, command):
    with subprocess.Popen(["sleep", "100"]) as other:
        here = {"host": os.uname().nodename, "pid": other.pid}
        launch(project, "a", verdict=None, supervisor=here)
        assert "cannot signal" in command("cancel", status=1).err and other.poll() is None
        other.kill()
    launch(project, "b", verdict=None)
    assert "fix: ssh elsewhere " in command("cancel", "b", status=1).err


def test_with_no_name_cancel_does_not_guess_between_two_jobs(
    project, command, in_the_queue, monkeypatch
):
    monkeypatch.setattr(Scheduler, "run", pytest.fail)
    first = submission(project, "7", statuses={"7": ""})
    submission(project, "8", statuses={}, submitted=1)
    launch(project, "a", verdict=None, scheduler="slurm", job="7", submission=first)
    in_the_queue({"7": "running", "8": "queued"})
    assert "ezpz cancel 7, or ezpz cancel 8" in command("cancel", status=1).err


def test_a_launch_typed_inside_a_submitted_job_does_not_take_the_job(
    project, command, in_the_queue, monkeypatch
):
    monkeypatch.setattr(Scheduler, "run", pytest.fail)
    about = {"scheduler": "pbs", "job": "7", "logs": [], "is_batch": False}
    stem = submission(project, "7", "pbs", statuses={"7": ""})
    launch(project, "a", verdict=None, submission=stem, **about)
    in_the_queue({"7": "running"})
    assert "cannot signal" in command("cancel", ".", status=1).err


def test_an_earlier_job_of_the_same_number_lends_no_output(project, command, in_the_queue):
    stem = submission(project, "7", statuses={})
    record.write(stem, record.SubmissionFiles(stem).record._replace(log_starts={"train-7.log": 4}))
    (project / "train-7.log").write_text("old\nnew\n")
    in_the_queue({"7": "queued"})
    assert command("logs") == ("", "ezpz: job 7 is queued; it has no output\n")
    (project / f"{stem}.jobs/7").write_text("0\n")
    assert command("logs", "-f").out == "new\n"


def test_a_project_of_the_release_shows_its_logs_and_is_not_repeated(project, command):
    run(["cp", "-r", ROOT / "tests/release/0.1.0-3447823/until-done", "old"], project)
    logs = "".join(log.read_text() for log in sorted(project.glob("old/*.log")))
    assert command("logs", "old").out == logs
    assert "submit it again" in command("rerun", status=1).err
