"""A trial is done only on today's code, with its output and its files whole."""

import re
import resource
import subprocess
import sys

import pytest

from support import ezpz


def sweep(folder, *flags):
    done = ezpz("sweep", "--launcher=local", *flags, "trials.txt", cwd=folder, check=False)
    done.states = re.findall(r"(?m)^\d+ +(\w+) ", done.stdout)
    return done


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def test_an_edit_stops_the_sweep_if_a_done_trial_reads_the_file_and_both_choices_work(tmp_path):
    train = "import sys, model; open('ran', 'a').write(sys.argv[1][5])"
    lines = "python train.py conf/a.yaml\npython train.py conf/b.yaml"
    files = dict.fromkeys(("model.py", "plots.py", "conf/a.yaml", "conf/b.yaml"), "")
    write(tmp_path, {"train.py": train, "trials.txt": lines, **files})
    assert sweep(tmp_path, "--at-once=1").states == ["done", "done"]
    write(tmp_path, {"plots.py": "edited", "new.py": "", "model.py": ""})
    assert sweep(tmp_path).returncode == 0
    write(tmp_path, {"conf/b.yaml": "edited"})
    submit = ("submit", "--scheduler=slurm", "--dry-run", "--sweep", "trials.txt")
    for refused in (sweep(tmp_path), ezpz(*submit, cwd=tmp_path, check=False)):
        assert refused.returncode and "conf/b.yaml changed after 1 trial had run" in refused.stderr
        assert "--if-changed rerun" in refused.stderr and "--if-changed keep" in refused.stderr
    assert "--if-changed=keep" in ezpz(*submit, "--if-changed", "keep", cwd=tmp_path).stdout
    for flags, ran in (
        (["--if-changed", "keep"], "ab"),
        (["--if-changed=rerun"], "abb"),
        ([], "abb"),
    ):
        assert sweep(tmp_path, *flags).returncode == 0
        assert (tmp_path / "ran").read_text() == ran
    write(tmp_path, {"model.py": "edited = 1"})
    assert "model.py changed after 2 trials" in sweep(tmp_path).stderr


def test_a_module_that_is_found_by_listing_counts_and_an_unused_one_of_a_package_does_not(tmp_path):
    train = "import glob, runpy\nfor file in glob.glob('zoo/*'): runpy.run_path(file)"
    files = dict.fromkeys(("zoo/a.py", "pkg/__init__.py", "pkg/used.py", "pkg/plots.py"), "")
    write(tmp_path, {"find.py": train, "train.py": "import find, pkg.used"})
    write(tmp_path, {"trials.txt": "python train.py", **files})
    sweep(tmp_path)
    write(tmp_path, dict.fromkeys(files, "edited = 1"))
    assert "pkg/__init__.py, pkg/used.py, zoo/a.py changed" in sweep(tmp_path).stderr


def test_an_edit_while_the_sweep_runs_outdates_the_trials_before_it(tmp_path):
    lines = "python train.py\nsh -c 'echo >>t*.py'\npython train.py"
    write(tmp_path, {"train.py": "", "trials.txt": lines.replace("t*.py", "$(ls tr*.py)")})
    done = sweep(tmp_path, "--at-once=1")
    assert (done.returncode, done.states) == (1, ["outdated", "done", "done"]), done.stderr


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ('python -c \'open("model.pt", "w").write("N")\'', []),
        ('python -c \'import os; open("N", "w"); os.replace("N", "model.pt")\'', []),
        ("python -c 'import torch; torch.save(N, \"model.pt\")'", []),
        ("python -c 'import torch; torch.save(N, \"model.pt\")'", ["--preload"]),
        ("python -c 'import safetensors.torch as s; s.save_file({}, \"model.pt\"); N'", []),
        ("sh -c 'python -c \"print(N)\" >model.pt'", []),
    ],
)
def test_trials_that_overwrite_one_file_are_not_done(tmp_path, line, flags):
    lines = [line.replace("N", "1"), 'python -c \'open("own", "w")\'']
    write(tmp_path, {"trials.txt": "\n".join(lines)})
    assert sweep(tmp_path, *flags).states == ["done", "done"]
    write(tmp_path, {"trials.txt": "\n".join([*lines, line.replace("N", "2")])})
    done = sweep(tmp_path, *flags)
    assert (done.returncode, done.states) == (1, ["failed", "done", "failed"])
    assert "line 3 also wrote model.pt" in done.stdout
    assert "2 trials to run" in sweep(tmp_path, "--dry-run").stdout
    assert "1 done, 2 failed" in ezpz("report", cwd=tmp_path).stdout


def test_trials_may_add_to_one_table_and_share_a_cache(tmp_path):
    train = """
import json, os, sys
open("all.csv", "a").write("row")
rows = json.load(open("table.json")) if os.path.exists("table.json") else []
json.dump([*rows, 1], open("table.json", "w"))
for name in ("data/download", ".cache/kernel", "x.lock", os.devnull, "gone"):
    open(name, "w")
os.remove("gone")
"""
    lines = "python train.py\n" * 3
    write(tmp_path, {"train.py": train, "trials.txt": lines, "data/a": "", ".cache/a": ""})
    assert sweep(tmp_path, "--at-once=1").states == ["done"] * 3


@pytest.mark.parametrize("flags", [["-n", "2"], ["--preload=hydra"]])
@pytest.mark.hydra
def test_trials_get_hydra_folders_of_their_own_which_their_ranks_share(tmp_path, flags):
    train = """
import os, hydra
from hydra.core.hydra_config import HydraConfig
@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    open(f"{HydraConfig.get().runtime.output_dir}/{config.lr}.{os.environ['RANK']}.pt", "w")
main()
"""
    lines = [f"python train.py lr={lr}" for lr in (1, 2, 3)]
    lines.append("python train.py lr=4 hydra.run.dir=chosen")
    config = "lr: 0\nhydra: {run: {dir: same}}"
    write(tmp_path, {"train.py": train, "config.yaml": config, "trials.txt": "\n".join(lines)})
    assert sweep(tmp_path, *flags).states == ["done"] * 4
    places = {(file.parent.name, file.name[0]) for file in tmp_path.glob("*/*.pt")}
    assert len(places) == len(dict(places)) == 4 and dict(places)["chosen"] == "4"
    assert "same" in dict(places)


def test_a_trial_whose_output_is_lost_is_not_done(tmp_path):
    write(tmp_path, {"trials.txt": "python -c 'print(\"x\" * 300_000)'\npython -c 'print(1)'"})
    done = subprocess.run(
        [sys.executable, "-m", "ezpz", "sweep", "--launcher=local", "trials.txt"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 1 and "its output was lost: File too large" in done.stdout
    assert "1 done, 1 failed" in done.stderr
