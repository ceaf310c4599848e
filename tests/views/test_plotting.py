"""What `ezpz plot` takes from the run folders: one curve for a run, its label and its end."""

from pathlib import Path

from ezpz.views import settings
from ezpz.views.plot_runs import load_runs
from store.saved import FAILED, FOR_TIME, history, launch, submission


def curves(metric="loss"):
    series = {label: run.series(0)[metric] for label, run in load_runs([Path("outputs")]).items()}
    return {label: list(zip(s.x, s.mean, strict=True)) for label, s in series.items()}


def test_curves_are_labelled_by_what_differs_and_a_crash_is_marked(project, command):
    for name, rate, verdict in (("a", 0.1, FOR_TIME), ("b", 0.9, FAILED)):
        run = launch(project, name, f"python train.py --data d --lr {rate}", verdict)
        history(run, {step: rate * step for step in range(5)})
    text = command("plot", "--out", "saved").out
    assert "\n  ● lr=0.1 (stopped for time)\n  x lr=0.9\n" in text
    assert "\nX lr=0.9 crashed after step 4: rank 3 on node002: exit code 7\n" in text
    assert text.count("X") == 2 and "X│" in text  # the note, and the curve's last point
    assert (project / "saved/loss.png").exists()


def test_runs_that_do_not_differ_are_labelled_by_their_folders(project):
    for name in "ab":
        history(launch(project, name), {0: 1.0})
    assert list(curves()) == ["train/a-0", "train/b-0"]


def test_the_jobs_and_attempts_of_a_run_are_one_curve_with_each_step_once(project):
    stem = submission(project, "7", progress={"jobs": ["7", "8"], "outcome": "done"})
    first = launch(project, "a", verdict=FAILED, until_done=stem)
    history(first, dict.fromkeys(range(4), 1.0))
    history(first, {2: 2.0}, attempt="1")
    history(launch(project, "b", until_done=stem), {3: 3.0, 4: 3.0})
    assert curves() == {"train/a-0": [(0, 1), (1, 1), (2, 2), (3, 3), (4, 3)]}
    (run,) = load_runs([Path("outputs")]).values()
    assert not run.series(0)["loss"].crash
    assert run.series(2)["loss"].x.tolist() == [2, 3, 4]
    (by_job,) = load_runs([Path("7")]).values()
    assert by_job.series(0)["loss"].x.tolist() == [0, 1, 2, 3, 4]


def test_updates_without_steps_or_with_epochs_follow_each_other(project):
    run = launch(project, "a")
    history(run, {0: 1.0, 1: 2.0}, steps=False)
    history(run, {0: 3.0}, steps=False, attempt="1")
    history(run, [(0, 4.0), (1, 5.0), (0, 6.0)], attempt="2")
    assert curves() == {"train/a-0": [(update, update + 1) for update in range(6)]}


def test_two_histories_of_one_program_stay_two_curves(project):
    run = launch(project, "a")
    for attempt in "01":
        history(run, {int(attempt): 1.0}, "train", attempt=attempt)
        history(run, {int(attempt): 2.0}, "eval", attempt=attempt)
    assert curves() == {"train/a-0": [(0, 1), (1, 1)], "eval/a-0": [(0, 2), (1, 2)]}


def test_a_label_that_is_cut_keeps_what_tells_its_run_apart():
    common = {"logger": "csv", "trainer.max_epochs": "4", "trainer.accelerator": "cpu"}
    runs = [common | {"out_dir": f"out/lr-{lr}", "lr": lr} for lr in ("0.1", "0.2")]
    assert settings.labels([*runs, {"logger": "none"}], 20) == [
        "logger=csv lr=0.1 ...",
        "logger=csv lr=0.2 ...",
        "logger=none",
    ]
