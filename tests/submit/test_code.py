"""What a run records of its code."""

import json
import os
import shutil

import pytest

from ezpz.plan.code import is_dirty
from ezpz.plan.code_exclude import exclude_from_git
from support import ezpz, run

pytestmark = pytest.mark.needs("git")

FILES = {".gitignore": "*.log\n", "helper.py": "", "src/package/__init__.py": "", "train.py": ""}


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


@pytest.mark.parametrize("in_worktree", [False, True])
def test_only_the_named_file_leaves_git_status(project, tmp_path_factory, in_worktree):
    (project / ".git/info/exclude").write_text("mine")
    if in_worktree:
        git(project, "worktree", "add", "--detach", tree := tmp_path_factory.mktemp("tree"))
        project = tree
    for folder in ("a[1] *", "a1 b"):
        (project / folder).mkdir()
        for name in ("mine", "job-7.out", "job-77.out"):
            (project / folder / name).touch()
    exclude_from_git(str(project / "a[1] *"), "job-7.out")
    shown = run(["git", "status", "-z", "-uall", "a*"], project).stdout.split("\0")[:-1]
    assert shown == ["?? a1 b/job-7.out", "?? a1 b/job-77.out", "?? a[1] */job-77.out"]
