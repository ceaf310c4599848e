"""What a run records of its code, and which code a job runs after it has waited."""

import json
import os
import shutil
import sys
import venv
from types import SimpleNamespace

import pytest

from ezpz.cli import main
from ezpz.launch.code import is_dirty
from ezpz.submit import snapshot
from support import FIRST_JOB, ezpz, lab, run

pytestmark = pytest.mark.needs("git")

FILES = {
    ".gitignore": "data/\n*.log\n",
    "data/set": "old data",
    "helper.py": "WORD = 'old'\n",
    "src/package/__init__.py": "WORD = 'old'\n",
    "config.yaml": "old",
    "trials.txt": "python train.py sweep config.yaml\n",
    "train.py": """
import pathlib, sys, helper, package
beside, read = pathlib.Path(__file__).parent, lambda path: pathlib.Path(path).read_text()
config = read(sys.argv[2].rpartition("=")[2])
seen = ["old", helper.WORD, package.WORD, config, read("data/set"), read(beside / "data/set")]
pathlib.Path(sys.argv[1] + ".result").write_text(" ".join(seen))
""",
}


def git(project, *args):
    return run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *args], project).stdout.strip()


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q")
    git(folder, "add", ".gitignore", "train.py", "src")
    git(folder, "commit", "-qm", "Begin")
    return folder


def code_of(folder):
    return [json.loads(file.read_text()) for file in sorted(folder.glob("**/runs/*/code.json"))]


def test_a_launch_records_the_commit_the_state_of_the_tree_and_the_packages(project):
    def launch():
        shutil.rmtree(project / "outputs", ignore_errors=True)
        wait = "until grep -q 'dirty.: [tf]' outputs/runs/*/code.json; do sleep 0.1; done"
        ezpz("launch", "-n", "1", "sh", "-c", wait, cwd=project)
        return code_of(project)[0]

    assert launch()["dirty"] is True  # helper.py is not tracked
    (project / "helper.py").unlink()
    clean = launch()
    assert (clean["commit"], clean["dirty"]) == (git(project, "rev-parse", "HEAD"), False)
    assert clean["packages"]["pytest"] == pytest.__version__
    (project / ".gitignore").write_text("")
    assert is_dirty(str(project))
    git(project, "checkout", ".gitignore")
    for name in ("outputs/copy.py", "env/pyvenv.cfg", "env/bin/tool.py", "new/first/notes.txt"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    assert is_dirty(str(project / "src")) is False
    (project / "new/first/train.py").touch()
    assert is_dirty(str(project / "src"))


def test_a_launch_does_not_wait_for_git(project, tmp_path):
    stalled = f"until [ -e '{tmp_path}/go' ]; do sleep 0.1; done; touch '{tmp_path}/answered'"
    (tmp_path / "git").write_text(
        f"#!/bin/sh\ncase $* in *rev-parse*) echo abc ;; *) {stalled} ;; esac\n"
    )
    (tmp_path / "git").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    wait = "until [ -e outputs/runs/*/code.json ]; do sleep 0.1; done"
    try:
        ezpz("launch", "-n", "1", "sh", "-c", wait, cwd=project, env=env, timeout=50)
    finally:
        (tmp_path / "go").touch()
    (code,) = code_of(project)
    assert (code["commit"], code["dirty"]) == ("abc", None)


@pytest.mark.lab
def test_a_snapshot_runs_the_old_code_on_the_new_data_and_a_plain_job_warns(project):
    venv.create(project / "env", symlinks=True)
    (site,) = project.glob("env/lib/*/site-packages")
    (site / "package.pth").write_text("\n".join([f"{project}/src", *sys.path[1:], ""]))
    (project / "large.bin").write_bytes(bytes(2 << 20))
    lab(
        """
        scontrol update partition=debug state=down
        submit() { env/bin/python -m ezpz submit -c 1 "$@" >/dev/null; }
        submit --snapshot -- python train.py script config.yaml
        submit --snapshot -- python -m train module --config=config.yaml
        PYTHONPATH=src ezpz submit -c 1 --snapshot --preload=pdb,helper -- \\
          python -m train preloaded config.yaml
        submit --snapshot --no-launch -- python -c 'import train' code ./config.yaml
        submit --snapshot --sweep trials.txt
        submit --job-name plain -- python train.py plain config.yaml
        sed -i s/old/new/ train.py helper.py src/package/__init__.py config.yaml data/set
        rm trials.txt
        scontrol update partition=debug state=up
        until [[ -z $(squeue -h) ]]; do sleep 0.2; done
        """,
        project,
        timeout=400,
    )
    seen = {file.stem: file.read_text() for file in project.glob("*.result")}
    logs = {
        file.name.removesuffix(f"-{FIRST_JOB + 5}.log"): file.read_text()
        for file in project.glob("*.log")
    }
    assert seen.pop("plain") == "new new new new new data new data"
    old = "old old old old new data new data"
    assert seen == dict.fromkeys(("script", "module", "preloaded", "code", "sweep"), old), logs
    assert "changed since this job was submitted: train.py, config.yaml" in logs.pop("plain")
    assert not any("warning" in log for log in logs.values())
    copy = next(project.glob("outputs/jobs/*.code"))
    assert all((copy / name).is_symlink() for name in ("data", "env", "large.bin"))
    assert sum(code["dirty"] is True and "snapshot" in code for code in code_of(project)) == 4
    commands = [
        json.loads(file.read_text())["command"] for file in project.glob("*/runs/*/run.json")
    ]
    assert "python -m train module --config=config.yaml" in commands


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_FILES"])
def test_a_snapshot_past_a_limit_is_refused(project, monkeypatch, capsys, limit):
    for number in range(9):
        (project / "src" / f"{number}.bin").write_bytes(bytes(1000))
    monkeypatch.chdir(project)
    monkeypatch.setattr(snapshot, limit, 8)
    with pytest.raises(SystemExit):
        main(["submit", "--scheduler", "slurm", "-q", "a", "--snapshot", "python", "train.py"])
    assert "most is in src, " in capsys.readouterr().err and not (project / "outputs").exists()


def test_a_snapshot_holds_behind_a_wrapper_and_a_pythonpath_of_the_commands_own(
    project, monkeypatch
):
    (project / "trials.txt").write_text(
        "PYTHONPATH=src python train.py line config.yaml\n"
        "env PYTHONPATH=src nice python -m train wrapped config.yaml"
    )
    monkeypatch.chdir(project)
    request = SimpleNamespace(command=["trials.txt"], sweep=True)
    copy = snapshot.CodeCopy(str(project.parent / "copy"), request)
    copy.write()
    for name in ("train.py", "helper.py", "src/package/__init__.py", "config.yaml"):
        (project / name).write_text(FILES[name].replace("old", "new"))
    ezpz("sweep", "--launcher=local", "trials.txt", cwd=project, env={"EZPZ_SNAPSHOT": copy.folder})
    seen = {file.stem: file.read_text() for file in project.glob("*.result")}
    assert seen == dict.fromkeys(("line", "wrapped"), "old old old old old data old data")


@pytest.mark.parametrize("words", [["data/try.py"], ["-m", "data.try"], ["x", "a=data/try.py"]])
def test_code_that_the_snapshot_will_lack_is_named(project, monkeypatch, capsys, words):
    (project / "data/try.py").touch()
    monkeypatch.chdir(project)
    flags = ["--scheduler", "slurm", "-q", "a", "--snapshot", "--dry-run"]
    with pytest.raises(SystemExit):
        main(["submit", *flags, "--", "python", *words, "config.yaml"])
    assert "the snapshot lacks data/try.py, so" in capsys.readouterr().err


def test_a_launch_whose_snapshot_is_gone_does_not_run_other_code(project):
    env = {"EZPZ_SNAPSHOT": project / "gone"}
    done = ezpz("launch", "-n", "1", "touch", "ran", cwd=project, env=env, check=False)
    assert done.returncode and "is gone" in done.stderr and not (project / "ran").exists()
