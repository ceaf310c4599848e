import json
import os
import subprocess
import time

import pytest

from ezpz.scheduler.jobs import End, JobPhase, JobStatus
from ezpz.store.launch import Launch
from ezpz.store.state import State, launch_state
from store.saved import DONE, FAILED, launch, submission

TERM = {"kind": "stopped", "status": 143, "rank": None, "cause": "by TERM"}
SAVING = TERM | {"final": False}
HIDDEN = DONE | {"cause": "the commands ended with status 0, but Python failed inside: boom"}
IN_JOB = {"scheduler": "slurm", "job": "7"}


@pytest.mark.parametrize(
    ("verdict", "silence", "state"),
    [
        (DONE, 0, State("done")),
        (HIDDEN, 0, State("done", HIDDEN["cause"])),
        (FAILED, 0, State("failed", "rank 3 on node002: exit code 7")),
        ({"kind": "lost", "cause": "vanished", "rank": None}, 0, State("failed", "vanished")),
        (SAVING, 0, State("running")),
        (SAVING, 600, State("stopped", "by TERM")),
        (TERM | {"job_end": "preempted"}, 0, State("stopped", "its job was preempted")),
        ({"final": False}, 0, State("running")),
        (None, 15, State("running")),
    ],
)
def test_the_state_follows_the_verdict_and_the_last_sign_of_life(project, verdict, silence, state):
    assert launch_state(Launch(launch(project, "a", verdict=verdict, silence=silence))) == state


def test_a_supervisor_that_is_silent_or_a_zombie_is_lost(project):
    assert launch_state(Launch(launch(project, "a", verdict=None, silence=600))).name == "lost"
    with subprocess.Popen(["sleep", "60"]) as process:
        here = {"host": os.uname().nodename, "pid": process.pid}
        folder = launch(project, "b", verdict=None, supervisor=here)
        assert launch_state(Launch(folder)).name == "running"
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert launch_state(Launch(folder)).name == "lost"


@pytest.mark.parametrize("verdict", [None, SAVING, TERM])
@pytest.mark.parametrize(
    ("told", "state"),
    [
        ("PREEMPTED", ("stopped", "its job was preempted")),
        ("OUT_OF_MEMORY", ("failed", "its job ran out of memory")),
        ("TIMEOUT", ("stopped", "its job reached its time limit")),
        ("NODE_FAIL", ("failed", "its job lost a node")),
        ("PENDING", ("stopped", "its job was put back in the queue")),
    ],
)
def test_the_cause_is_the_schedulers_and_is_kept(
    project, in_the_queue, listed, verdict, told, state
):
    launch(project, "a", verdict=verdict, silence=100, **IN_JOB)
    in_the_queue({"7": told})
    assert listed("state", "cause") == [state]
    questions = in_the_queue({"7": "COMPLETED"})
    assert listed("state", "cause") == [state] and not questions


def test_a_jobs_later_end_does_not_explain_an_earlier_launchs(project, in_the_queue, listed):
    launch(project, "a", verdict=TERM, silence=3000, **IN_JOB)
    launch(project, "b", verdict=None, silence=3000, **IN_JOB)
    in_the_queue({"7": JobStatus(JobPhase.ENDED, End.TIME, ended=time.time())})
    assert listed("state") == ["stopped", "lost"] and "limit" not in "".join(listed("cause"))


@pytest.mark.parametrize("silence", [5, 600])
def test_a_suspended_job_neither_runs_nor_is_lost(project, in_the_queue, listed, silence):
    launch(project, "a", verdict=None, silence=silence, **IN_JOB)
    in_the_queue({"7": "SUSPENDED"})
    assert listed("state", "cause") == [("queued", "its job is suspended")]


def test_one_question_covers_every_job_and_none_is_about_one_that_has_ended(
    project, in_the_queue, listed
):
    for job in range(10, 40):
        submission(project, str(job), statuses={})
        launch(project, f"of-{job}", verdict=None, silence=600, scheduler="slurm", job=f"1{job}")
    states = {f"{prefix}{job}": "CANCELLED" for job in range(10, 39) for prefix in ("", "1")}
    questions = in_the_queue(states | {"39": "PENDING"})
    assert listed("state").count("stopped") == 58 and list(map(len, questions)) == [60]
    questions = in_the_queue({"39": "PENDING"})
    assert listed("state").count("stopped") == 58 and questions == [["39", "139"]]


@pytest.mark.parametrize(
    ("status", "told", "states"),
    [
        ("0", "COMPLETED", ["done"]),
        ("", "RUNNING", ["done", "running"]),
        ("3", "FAILED", ["done", "failed"]),
        ("0", "PENDING", ["done", "queued"]),
    ],
)
def test_a_launch_that_ended_well_does_not_hide_what_its_job_did_next(
    project, in_the_queue, listed, status, told, states
):
    stem = submission(project, "7", statuses={"7": status})
    launch(project, "a", submission=stem, **IN_JOB)
    in_the_queue({"7": told})
    assert sorted(listed("state")) == states


def test_a_job_whose_id_has_come_round_again_is_not_taken_for_the_earlier_one(
    project, in_the_queue, command
):
    launch(project, "a", submission=f"{project}/outputs/jobs/earlier", **IN_JOB)
    submission(project, "7", statuses={}, submitted=time.time())
    in_the_queue({"7": "PENDING"})
    for words in (["report"], ["report", "7"], ["status"]):
        assert command(*words).out.splitlines()[-1] == "state     queued"


def test_with_no_argument_the_latest_submission_or_launch_is_meant(project, in_the_queue, command):
    launch(project, "before", "python before.py")
    submission(project, "8", statuses={}, submitted=time.time() - 60)
    start = time.time() + 7200
    in_the_queue({"8": JobStatus(JobPhase.QUEUED, reason="Priority", start=start)})
    expected = f"Priority; expected to start {time.strftime('%H:%M', time.localtime(start))}"
    for name in ("status", "report"):
        assert f"queued: {expected}" in command(name).out
    status = json.loads(command("status", "--json").out)
    assert (status["job"], status["state"], status["cause"]) == ("8", "queued", expected)
    assert "job 8 has no launch; it is queued" in command("stacks", status=1).err
    assert "no record of job 9" in command("status", "9", status=1).err
    launch(project, "after", "python after.py", started=time.strftime("%Y-%m-%dT%H:%M:%S%z"))
    assert "after.py" in command("status").out


def test_another_projects_launch_in_a_shared_folder_is_not_the_latest(
    project, command, monkeypatch
):
    launch(project / "scratch", "a", "python mine.py", directory=str(project))
    launch(project / "scratch", "b", "python theirs.py", directory="/elsewhere", **IN_JOB)
    monkeypatch.setenv("EZPZ_RUNS_DIR", str(project / "scratch/outputs/runs"))
    assert "mine.py" in command("report").out and "mine.py" in command("status").out
    assert "theirs.py" in command("report", "7").out


@pytest.mark.parametrize("name", [[], ["7"]])
def test_the_status_of_a_sweep_covers_its_trials(project, command, name):
    for trial, verdict in {"a": FAILED, "b": DONE, "c": None}.items():
        sweep = {"file": "trials.txt", "trial": trial, "variables": {}, "to_run": 5}
        launch(project, trial, verdict=verdict, sweep=sweep, **IN_JOB)
    shown = command("status", *name).out
    assert shown.startswith("3 trials: 1 done, 1 failed, 1 running\n") and "exit code 7" in shown
    assert "not started: 2 more trials" in shown and "run     outputs/runs/c," in shown
    assert "not started" not in command("status", "outputs/runs/b").out
    (project / "outputs/runs/c/verdict.json").write_text(
        (project / "outputs/runs/b/verdict.json").read_text()
    )
    status = json.loads(command("status", "--json", *name).out)
    assert (status["state"], len(status["runs"])) == ("failed", 3)


def test_every_task_of_an_array_is_counted_once(project, in_the_queue, listed, command):
    submission(project, "7", statuses={"7_0": "0", "7_1": ""}, array="0-9%2")
    in_the_queue({"7_1": "RUNNING", **{f"7_{task}": "PENDING" for task in (2, 3, 4, 8)}})
    assert listed("job", "state") == [
        ("7_0", "done"),
        ("7_1", "running"),
        ("7_[2-4,8]", "queued"),
        ("7_[5-7,9]", "lost"),
    ]
    assert command("status").out.startswith("10 tasks: 1 done, 4 lost, 4 queued, 1 running\n")
    assert "state     queued" in command("status", "7_3").out
