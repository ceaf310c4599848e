"""`ezpz runs`."""

import json
import math
import os
import re
import shutil
import subprocess
import sys

import pytest

from ezpz.store import finding
from ezpz.store.run_folder import public_variables
from ezpz.views.settings import read_command
from store.saved import DONE, FAILED, FOR_TIME, SAMPLES, history, launch, submission
from support import lab


def test_a_line_has_the_state_the_last_step_and_only_what_differs(project, command):
    same = {"seed": 1, "optimizer": {"name": "adam"}}
    first = launch(project, "a", "python train.py --data d --lr 1e-3")
    history(first, {0: 2.0, 1200: 0.5}, config=same | {"lr": 0.001, "model": {"depth": 2}})
    second = launch(project, "b", "python -u ./train.py --lr=0.001 --data d --amp", FAILED)
    history(second, {7: 0.25}, config=same | {"lr": 0.001, "model": {"depth": 4}})
    launch(project, "c", "python train.py --data d --lr 0.001", FOR_TIME)
    assert command("runs", "--sort", "loss").out.splitlines() == [
        "run  state    time   step  loss  differs in         cause",
        "b    failed   60 s      7  0.25  amp model.depth=4  rank 3 on node002: exit code 7",
        "a    done     60 s  1,200   0.5  model.depth=2",
        f"c    stopped  60 s      -     -                     {FOR_TIME['cause']}",
    ]


@pytest.mark.parametrize(
    ("line", "program", "arguments"),
    [
        ("python -m pkg.train --batch-size 8 -v", "pkg.train", {"batch_size": "8", "v": True}),
        ("python t.py --shift -0.5 --dims 1 2", "t.py", {"shift": "-0.5", "dims": "1 2"}),
        ("python t.py --amp model.lr=1 +a=b", "t.py", {"amp": True, "model.lr": "1", "a": "b"}),
        ("./go.sh 'a b' -x 1 -x 2", "go.sh", {"(argument 1)": "a b", "x": "1 2"}),
        ("", "", {}),
    ],
)
def test_arguments_are_read_by_name(line, program, arguments):
    assert read_command(line) == (program, arguments)


def test_sorting_puts_nan_and_then_no_value_last_either_way(project, listed, command):
    for name, value in {"a": math.nan, "b": 10.0, "c": 9.0, "d": -math.inf}.items():
        history(launch(project, name), {0: 0.0, 1: value})
    launch(project, "0")
    values = [each["loss"] for each in listed("metrics", flags=["--sort", "loss"])]
    assert values == ["-Infinity", 9, 10, "NaN", None]
    values = [each["loss"] for each in listed("metrics", flags=["--sort", "loss", "-r"])]
    assert values == [10, 9, "-Infinity", "NaN", None]
    assert "choose from loss" in command("runs", "--sort", "los", status=1).err


def test_runs_without_metrics_do_not_pass_for_sorted(project, command):
    launch(project, "a")
    assert "not sorted" in command("runs", "--sort", "loss").err


def test_the_last_value_is_the_latest_rows_mean_and_only_the_logs_end_is_read(project, listed):
    log = history(launch(project, "a"), {}) / "metrics.jsonl"

    def line(row, name, mean):
        values = {"metrics": {name: 0}, "aggregated": {f"{name}/mean": mean}}
        return json.dumps({"row": row, "step": row * 10, **values}) + "\n"

    with open(log, "w") as file:
        file.seek(1 << 40)  # a hole that no test could read through
        file.write("\n" + line(0, "eval/loss", 0.75))
        file.writelines(line(row, "loss", row) for row in range(1, 3001))
        file.write(line(3000, "loss", 0.5) + line(2990, "loss", 9) + line(3001, "loss", 9)[:-9])
    assert listed("step", "metrics", flags=["--sort", "loss"]) == [(30000, {"loss": 0.5})]
    assert listed("metrics", flags=["--sort", "eval/loss"]) == [{"eval/loss": 0.75}]


def test_the_releases_folders_are_listed_and_joined_after_a_move(project, listed):
    shutil.copytree(SAMPLES / "run-folder", project / "old/failed")
    shutil.copytree(SAMPLES / "metrics-folder", project / "old/outputs/train/then")
    assert sorted(listed("run", "job", "state", "step")) == [
        ("old/failed", "1", "failed", None),
        ("old/outputs/train/then", "1", "done", 2),
    ]
    shutil.move(project / "old/failed", project / "old/outputs/runs/2026-12-25-170639")
    assert listed("state", "step") == [("failed", 2)]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("run.json", ""),
        ("run.json", "[]"),
        ("run.json", '{"format": 1, "supervisor": null}'),
        ("run.json", '{"format": 99}'),
        ("verdict.json", '{"format": 1, "lines": [], "final": true}'),
        ("../../train/b-0/run_info.json", '{"version": 1, "started": 5}'),
        ("../../jobs/submitted-7.json", '{"format": 1}'),
    ],
)
def test_a_damaged_folder_is_skipped_with_one_warning(project, command, file, text):
    launch(project, "whole")
    history(damaged := launch(project, "b"), {0: 1.0})
    submission(project, "7")
    (damaged / file).write_text(text)
    printed = command("runs")
    assert re.search(r"(?m)^whole .*done", printed.out)
    assert printed.err.count("warning: skipping a run: ") == 1
    assert os.path.basename(file) in printed.err


def test_the_search_follows_outputs_and_leaves_other_tools_files_alone(project, command, listed):
    launch(project / ".scratch", "linked")
    (project / "outputs").symlink_to(".scratch/outputs")
    (project / "outputs/loop").symlink_to(project)
    launch(project / "sub", "below")
    launch(project / "venv/lib", "sample")
    (project / "venv/pyvenv.cfg").touch()
    (project / "sacred").mkdir()
    (project / "sacred/run.json").write_text("{}")
    assert sorted(listed("run")) == ["outputs/runs/linked", "sub/outputs/runs/below"]
    assert "warning" not in command("runs").err
    assert listed("run", flags=["sub"]) == ["sub/outputs/runs/below"]


def test_a_search_that_takes_too_long_says_so_and_still_lists_outputs(
    project, command, monkeypatch
):
    monkeypatch.setattr(finding, "SEARCH_TIMEOUT", 0)
    launch(project, "here")
    (project / "data/set").mkdir(parents=True)
    printed = command("runs")
    assert "here" in printed.out and "too many folders" in printed.err


@pytest.mark.parametrize(
    ("states", "silence", "state"),
    [
        ({"7": "running"}, 5, "running"),
        ({"7": "FAILED"}, 5, "lost"),
        ({"7": "running"}, 600, "lost"),
        ({}, 5, "running"),  # another cluster's job
        (None, 600, "lost"),
    ],
)
def test_a_dead_job_is_not_running(project, listed, in_the_queue, states, silence, state):
    launch(project, "a", verdict=None, silence=silence, scheduler="slurm", job="7")
    in_the_queue(states)
    assert listed("state") == [state]


NOTICE = "slurmstepd-n1: error: *** JOB 7 ON n1 CANCELLED AT 2026-12-26T09:46:26 {}***\n"
STATUS = "ezpz: job 7 ended with status {}\n"


@pytest.mark.parametrize(
    ("in_squeue", "log", "state", "cause"),
    [
        ("CANCELLED", "", "stopped", "its job was cancelled"),
        ("NODE_FAIL", "", "failed", "its job lost a node"),
        ("FAILED", "no such module", "failed", "its job ended with status 1; see train-7.log"),
        ("COMPLETED", "", "done", ""),
        ("", NOTICE.format("") + STATUS.format(143), "stopped", "its job was cancelled; see"),
        ("", NOTICE.format("DUE TO TIME LIMIT "), "stopped", "its job reached its time limit"),
        ("", NOTICE.format("DUE TO PREEMPTION ") + STATUS.format(0), "done", ""),
        ("", NOTICE.format("DUE TO JOB REQUEUE "), "stopped", "its job was put back in the queue"),
        ("", NOTICE.format("DUE to SIGNAL Terminated "), "stopped", "its job was cancelled"),
        (
            "PENDING",
            NOTICE.format("DUE TO JOB REQUEUE ") + STATUS.format(143),
            "queued",
            "requeued",
        ),
        ("", "", "lost", "its job left the queue"),
    ],
)
def test_a_job_without_a_launch_ends_as_its_log_or_the_scheduler_says(
    project, listed, in_the_queue, in_squeue, log, state, cause
):
    submission(project, "7")
    if log:
        (project / "train-7.log").write_text(log)
    in_the_queue({"7": in_squeue} if in_squeue else {})
    assert listed("state") == [state] and listed("cause")[0].startswith(cause)


def test_a_program_without_a_launch_runs_until_its_process_is_gone(project, listed):
    program = "import ezpz; ezpz.History().update({'step': 4, 'loss': 1}); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        while listed("step") != [4]:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
        assert listed("state") == ["running"]
        process.kill()
    assert listed("state") == ["lost"]


def test_a_pbs_array_has_a_line_for_each_task(project, listed, in_the_queue, command):
    submission(project, "5[].login", "pbs")
    task = {"scheduler": "pbs", "array_job": "5[].login", "array_task": "0"}
    launch(project, "a", verdict=FAILED, job="5[0].login", **task)
    (project / "train-5[1].log").write_text("no module\nezpz: job 5[1] ended with status 2\n")
    in_the_queue({"5[2]": "running", "5[3]": "queued"})
    states = [("5[0]", "failed"), ("5[1]", "failed"), ("5[2]", "running"), ("5[3]", "queued")]
    assert sorted(listed("job", "state")) == states
    for name in ("5", "5[]", "5[].login"):
        assert command("report", name).out.startswith("4 tasks: 2 failed, 1 queued, 1 running\n")
    assert "exit code 7" in command("report", "5[0]").out
    assert "status 2; see train-5[1].log" in command("report", "5[1]").out


@pytest.mark.parametrize(
    ("progress", "states", "last", "state", "cause"),
    [
        ({"successor": "9"}, {"9": "queued"}, FOR_TIME, "queued", "goes on in job 9"),
        ({"successor": "9"}, {"9": "running"}, FOR_TIME, "running", ""),
        ({"successor": "9"}, {"8": "running", "9": "queued"}, None, "running", ""),
        ({"successor": "9"}, {"9": "CANCELLED"}, FOR_TIME, "stopped", "job 9 was cancelled"),
        (
            {"successor": "9"},
            {"8": "CANCELLED", "9": "queued"},
            FOR_TIME,
            "stopped",
            "job 8 was cancelled; to clear the queue: scancel 9",
        ),
        ({}, {"8": "running"}, DONE, "running", ""),
        ({}, {"8": "TIMEOUT"}, DONE, "stopped", "its job reached its time limit"),
        ({}, {"8": "COMPLETED"}, DONE, "lost", "its job has ended, and nothing recorded how"),
        ({"outcome": "failed"}, {}, FAILED, "failed", "rank 3 on node002: exit code 7"),
        ({"outcome": "stopped", "cause": "--max-jobs"}, {}, FOR_TIME, "stopped", "--max-jobs"),
    ],
)
def test_an_until_done_run_is_one_run(
    project, listed, in_the_queue, command, progress, states, last, state, cause
):
    stem = submission(project, "7", progress={"jobs": ["7", "8"], **progress})
    about = {"scheduler": "slurm", "until_done": stem}
    history(launch(project, "a", verdict=FOR_TIME, job="7", **about), {57: 1.0})
    history(launch(project, "b", verdict=last, job="8", **about), {90: 1.0})
    in_the_queue(states)
    assert listed("jobs", "state", "cause", "step") == [(["7", "8"], state, cause, 90)]
    report = command("report", "7").out
    assert re.match(rf"one run \(--until-done\), .* in 2 jobs: {state}", report)
    assert re.search(r"\na +7 +stopped .* 57 +stopped for time", report)


def test_each_trial_of_a_sweep_over_several_jobs_is_one_run(project, listed, command):
    ended = {"jobs": ["7", "8"], "outcome": "failed"}
    about = {"scheduler": "slurm", "until_done": submission(project, "7", progress=ended)}

    def trial(name):
        return {"sweep": {"file": "trials.txt", "trial": name, "variables": {"SEED": name}}}

    launch(project, "a", verdict=FOR_TIME, job="7", **about, **trial("1"))
    launch(project, "b", verdict=FAILED, job="8", **about, **trial("2"))
    launch(project, "c", job="8", **about, **trial("1"))
    assert listed("settings", "state") == [({"SEED": "1"}, "done"), ({"SEED": "2"}, "failed")]
    report = command("report").out
    assert report.startswith("2 trials: 1 done, 1 failed\n") and "first failure" in report


@pytest.mark.lab
def test_a_slurm_array_is_known_by_the_ids_that_people_see(tmp_path):
    script = """
        id=$(ezpz submit --array 0-1 -- sh -c 'exit $((SLURM_ARRAY_TASK_ID ? 0 : 7))')
        ezpz submit --array 0-1 --option=--hold -- true >held
        ezpz submit --option=--hold -- true >cancelled
        scancel $(<cancelled)
        until [[ -z $(squeue -h -j $id) ]]; do sleep 0.2; done
        echo $id >id
        ezpz runs --json >runs
        ezpz report $id >whole
        ezpz report >latest
        ezpz report ${id}_1 >task
    """
    lab(script, tmp_path)
    read = {path.name: path.read_text().strip() for path in tmp_path.iterdir() if path.is_file()}
    assert {run["job"]: run["state"] for run in json.loads(read["runs"])} == {
        f"{read['id']}_0": "failed",
        f"{read['id']}_1": "done",
        f"{read['held']}_[0-1]": "queued",
        read["cancelled"]: "stopped",
    }
    assert f"{read['cancelled']}\n" in read["latest"] and "was cancelled" in read["latest"]
    assert read["whole"].startswith("2 tasks: 1 done, 1 failed\n")
    assert "first failure: rank 0" in read["whole"]
    assert "ended with status 0" in read["task"] and "failed" not in read["task"]


@pytest.mark.parametrize("width", [50, 80])
def test_on_a_terminal_the_list_fits_and_loses_no_word(project, command, monkeypatch, width):
    for name in "ab":
        flags = f"--data_folder {name * 12} --optimizer {name}dam --schedule {name}osine"
        launch(project, f"2026-12-25-10150{name}", f"python train.py {flags}", FAILED)
    plain = command("runs").out
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    fitted = command("runs").out
    assert max(map(len, fitted.splitlines())) < width < max(map(len, plain.splitlines()))
    assert fitted.split() == plain.replace("cause", "", 1).split()
    assert fitted.count("\n    rank 3 on node002: exit code 7\n") == 2


def test_a_key_that_differs_is_not_hidden_by_a_flag_of_its_name(project, listed):
    for seed in (1, 2):
        history(launch(project, str(seed), "python t.py --seed any"), {}, config={"seed": seed})
    assert listed("settings") == [{"seed": 1}, {"seed": 2}]


def differing(command):
    return [line.split(None, 4)[4] for line in command("runs").out.splitlines()[1:]]


@pytest.mark.parametrize(
    "form",
    [
        "python t.py " + " ".join(f"--flag_number_{n} {{0}}{n}" for n in range(9)) + " --z <{0}>",
        "python t.py --data /a/long/way/down/<{0}>/and/further/down/to/the/same/file.bin",
        "python t.py --data " + "same/" * 20 + "<{0}>",
        "torchrun --nproc-per-node 2 train.py '<{0}>.yaml'",
        "accelerate launch --config_file '<{0}>.yaml' train.py --lr 1",
        "'./<{0}>/go.sh'",
    ],
)
def test_what_differs_is_never_cut(project, command, form):
    for name in "ab":
        launch(project, name, form.format(name))
    first, second = differing(command)
    assert "<a>" in first and "<b>" in second


def test_behind_a_launcher_the_script_is_the_program():
    own = {"lr": "1", "(launcher's argument 1)": "torchrun", "launcher.nnodes": "2"}
    assert read_command("torchrun --nnodes 2 train.py --lr 1") == ("train.py", own)


def test_variables_differ_and_secrets_only_by_a_number(project, command):
    for name, key in zip("abc", ("hunter2", "hunter3", "hunter2"), strict=True):
        given = public_variables({"SIZE": name, "api_key": key, "SAME": "1"})
        assert "hunter" not in str(given)
        launch(project, name, variables=given)
    assert differing(command) == [
        "SIZE=a api_key=***1",
        "SIZE=b api_key=***2",
        "SIZE=c api_key=***1",
    ]


def test_the_list_is_narrowed_by_state_and_then_by_age(project, listed, command):
    for name, verdict in zip("abcd", (FAILED, FOR_TIME, FAILED, DONE), strict=True):
        launch(project, name, f"python train.py --lr {name}", verdict)

    def rates(*flags):
        return "".join(each["lr"] for each in listed("settings", flags=flags))

    assert rates("--last", 2) == "cd" and rates("--last", 9, "-r") == "dcba"
    assert rates("--state", "failed", "--last", 1) == "c"
    assert rates("--state", "done,stopped") == rates("--state=done", "--state=stopped") == "bd"
    assert "no run is lost" in command("runs", "--state", "lost").err
    assert "choose from running" in command("runs", "--state", "over", status=1).err


@pytest.mark.parametrize("view", ["report", "status"])
def test_a_projects_folder_means_its_latest_run(project, command, view):
    for name in "ab":
        launch(project / "mine", name, f"python {name}.py")
    assert "b.py" in command(view, "mine").out
    assert "b.py" in command(view, ".").out
