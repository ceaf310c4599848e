"""Projects that commit 3447823, the last to call itself 0.1.0, worked in on the Slurm lab.

Never regenerate the samples. They lack only the venv, the repository, the .gitignore of
outputs/jobs and a snapshot's links; the lab's slurm.conf is renamed.
"""

import json
import re
import shutil
import sys
import venv
from pathlib import Path

import pytest

from ezpz.diagnosis import stored
from ezpz.diagnosis.decision import decide
from installer import dummies
from support import LIBRARY, ezpz, lab, run

SAMPLES = Path(__file__).with_name("0.1.0-3447823")
WRITTEN_IN = "/tmp/release-sample"
SAVED_LIBRARY = f"{WRITTEN_IN}/project/.venv/lib/python3.11/site-packages/ezpz/shell/ezpz.sh"


def project_of(sample, folder):
    """Copy a sample, as if the release had written it in `folder`."""
    project = shutil.copytree(SAMPLES / sample, folder / "project")
    for file in filter(Path.is_file, project.rglob("*")):
        text = file.read_text().replace(SAVED_LIBRARY, str(LIBRARY))
        file.write_text(text.replace(WRITTEN_IN, str(folder)))
    return project


def submit_again(project):
    """Give the saved job script to Slurm, with today's ezpz in its venv. Return the new logs."""
    venv.create(project / ".venv", symlinks=True)
    (project / ".venv/bin/ezpz-env").symlink_to(Path(sys.executable).with_name("ezpz-env"))
    (dummies.site(project / ".venv") / "today.pth").write_text("\n".join(sys.path))
    script = """
        ln -s "$SLURM_CONF" ../slurm.conf
        sbatch outputs/jobs/*.sh
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done
    """
    lab(script, project, env={"LAB_CONF": "FirstJobId=20000001"})
    return "".join(log.read_text() for log in sorted(project.glob("*-2000000?.log")))


def test_a_submission_joins_its_jobs_into_one_run_with_its_outcome(tmp_path):
    listed = ezpz("runs", cwd=project_of("until-done", tmp_path)).stdout
    assert re.search(r"12345679 \(2 jobs\) +stopped .* unfinished after 2 jobs", listed), listed


@pytest.mark.lab
def test_a_saved_until_done_script_goes_on_through_new_jobs(tmp_path):
    project = project_of("until-done", tmp_path)
    logs = submit_again(project)
    assert re.findall(r"(?m)^hello from part (\d)", logs) == ["3", "4"], logs
    assert "the run ends: done after 2 jobs" in logs and "has changed" not in logs
    assert re.search(r"\(4 jobs\) +done", ezpz("runs", cwd=project).stdout)


@pytest.mark.lab
def test_a_saved_snapshot_runs_the_code_as_it_was_submitted_and_records_the_same_origin(tmp_path):
    project = project_of("snapshot", tmp_path)
    (saved,) = project.glob("outputs/runs/*/code.json")
    for name in ("train.py", "model.py", "config.yaml"):
        (project / name).write_text("edited = since")
    logs = submit_again(project)
    assert logs.count("submitted lr: 0.5\n") == 2 and "ended with status 0" in logs, logs
    (written,) = set(project.glob("outputs/runs/*/code.json")) - {saved}
    then, now = (json.loads(file.read_text()) for file in (saved, written))
    assert then.pop("packages")["torch"] == "2.13.0+cpu" and now["packages"]["torch"]
    assert now.items() >= then.items()


def test_a_sweeps_trials_are_listed_with_their_settings_and_causes(tmp_path):
    report = ezpz("report", cwd=project_of("sweep", tmp_path)).stdout
    assert "3 trials: 2 done, 1 failed" in report
    assert re.search(r"done .* lr=0.01 SEED=3", report), report
    assert re.search(r"failed .* lr=10 .*ValueError: loss is nan", report), report


@pytest.mark.lab
def test_a_saved_sweep_runs_only_the_trial_that_had_failed(tmp_path):
    project = project_of("sweep", tmp_path)
    before = set(project.glob("outputs/runs/*"))
    (project / "mended").touch()
    (project / "train.py").write_text((project / "train.py").read_text() + "# edited\n")
    logs = submit_again(project)
    (again,) = set(project.glob("outputs/runs/*")) - before
    assert "trained with 10 None" in (again / "output.log").read_text()
    assert "changed since this job was submitted: train.py" in logs
    assert "ended with status 0" in logs, logs


def test_usage_gives_each_nodes_figures_and_the_rank_and_rate_of_a_leak(tmp_path):
    project = project_of("leak", tmp_path)
    report, status = (ezpz(command, cwd=project).stdout for command in ("report", "status"))
    assert "peak 446 MiB (rank 1)" in report
    assert re.search(r"node001 +0 +0.07 +146 MiB", status), status
    for shown in (report, status):
        assert "rank 1 on node002 grows by 591 MiB a minute" in shown


def test_evidence_gives_its_stacks_and_its_verdict(tmp_path):
    project, cause = project_of("failure", tmp_path), "rank 2 on node002: ValueError: loss is nan"
    report = ezpz("report", cwd=project).stdout
    assert f"ezpz: first failure: {cause}\n" in report
    assert f"stacks\n  {cause}\n      train.py:8 in <module>\n" in report
    (file,) = project.glob("outputs/runs/*/evidence-0.json")
    evidence, ending = stored.from_json(json.loads(file.read_text()))
    assert sorted(evidence.failures) == [0, 1, 2, 3]
    assert decide(evidence, ending).lines()[0].endswith(cause)


@pytest.mark.needs("uv")
def test_a_syncs_record_knows_its_inputs_its_flags_and_what_the_lock_brought(tmp_path):
    world, project = dummies.world(tmp_path / "world"), project_of("sync", tmp_path)
    (world / "base/bin/uv").symlink_to(shutil.which("uv"))
    variables = [f"HOME={tmp_path}/home", f"PATH={world}/base/bin:/usr/bin:/bin", "PIP_NO_INDEX=1"]
    variables += ["PIP_CONFIG_FILE=/dev/null", f"PIP_FIND_LINKS={world}/wheels"]

    def shell(script):
        script = f"source {world}/dist/ezpz.sh; {script}"
        return run(["env", "-i", *variables, "bash", "-c", script], project).stderr

    shell("ezpz_install app demo")
    (project / ".ezpz-sync").rename(project / ".venv-ezpz/.ezpz-sync")
    assert "in step with uv.lock" in shell("ezpz_setup_python")
    text = (project / "pyproject.toml").read_text()
    (project / "pyproject.toml").write_text(text.replace('["demo"]', "[]"))
    assert "fix: ezpz_sync --extra plots --torch=site" in shell("uv lock; ezpz_setup_python")
    shell("ezpz_sync --extra plots --torch=site")
    installed = dummies.site(project / ".venv-ezpz")
    assert (installed / "app").is_dir() and not (installed / "demo").exists()
