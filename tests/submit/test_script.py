"""From flags to a script, with no scheduler. RECORD=1 writes the records afresh."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ezpz.cli import main
from ezpz.scheduler.interface import Reply, Scheduler
from ezpz.submit import request
from ezpz.submit.environment import SEARCH_PATHS
from ezpz.submit.script import quote
from support import ezpz

RECORDS = Path(__file__).parent / "records"
CASES = {
    "slurm": ("", "--scheduler SLURM -N2 python train.py -t 5"),
    "slurm-spares": (
        "",
        "--scheduler slurm -N 4 -t 1-12:00:00 -q gpu -A m1 --job-name big --spare-nodes 2 -ppn 4 "
        "--preload --stage -x TOKEN=hunter2 -x PYTHONPATH=src --option=--qos=long -- python a.py",
    ),
    "slurm-once": ("", "--scheduler slurm -t 5 --no-launch --env=true -- make data"),
    "slurm-until-done": ("", "--scheduler slurm --until-done -N 2 -- python train.py"),
    "perlmutter": ("perlmutter", "-A m1 -n 8 -ppn 4 -- python -m pkg.train"),
    "pbs": ("", "--scheduler PBS -nh 2 --auto-retry --spare-nodes 1 -- python train.py"),
    "aurora": ("aurora", "-A p -N 2 --line-buffer --retries 2 -- python train.py"),
    "derecho": ("derecho", "-A p -N 2 -t 90m -- python train.py"),
    "torque": ("", "--scheduler torque -N 2 -ppn 20 -q batch -- python train.py"),
}


@pytest.fixture
def submit(monkeypatch, tmp_path, capsys):
    """A dry run in a shell of fixed make, where no scheduler answers."""
    for name in ("PROJECT", "CONDA_PREFIX", *SEARCH_PATHS[1:]):
        monkeypatch.delenv(name, raising=False)
    shell = {"PATH": "/usr/bin:/bin", "VIRTUAL_ENV": "/venv", "HOME": str(tmp_path)}
    for name, value in (shell | {"MODULEPATH": "/soft", "LOADEDMODULES": "gcc/12:cuda/12"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("EZPZ_SCHEDULER", "")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(request, "library_path", lambda: "/venv/ezpz.sh")
    monkeypatch.setattr(sys, "executable", "/venv/bin/python")
    monkeypatch.setattr(Scheduler, "run", lambda *_, **__: Reply(1, ""))
    monkeypatch.setattr("ezpz.submit.submission.file_stem", lambda: "outputs/jobs/TIME")

    def dry_run(*args, machine="", status=0):
        monkeypatch.setenv("EZPZ_MACHINE", machine)
        with pytest.raises(SystemExit) as ended:
            main(["submit", "--dry-run", *args])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        assert os.listdir(tmp_path) == []
        dry_run.said = err
        return err if status else out.replace(str(tmp_path), "/project")

    return dry_run


@pytest.mark.parametrize("case", CASES)
def test_the_script_is_as_recorded(submit, case):
    machine, flags = CASES[case]
    script, record = submit(*flags.split(), machine=machine), RECORDS / f"{case}.txt"
    if os.environ.get("RECORD"):
        record.write_text(script)
    assert script == record.read_text()


@pytest.mark.parametrize(
    ("machine", "flags", "complaint"),
    [
        ("aurora", "x", "no job without an account"),
        ("sirius", "-A p x", "--filesystems home:NAME"),
        ("", "--scheduler lsf x", "cannot submit to 'lsf'"),
        ("", "-t 1:75:00 x", "not a wall time"),
        ("", "--max-jobs 3 x", "add --until-done"),
        ("", "--until-done --array 1-3 x", "cannot repeat a job with --array"),
        ("", "--until-done --requeue x", "cannot repeat a job with --requeue"),
        ("", "--snapshot --live x", "no copy of the code to keep"),
        ("", "--sweep absent.txt", "cannot read absent.txt"),
        ("", "--sweep /dev/null", "not a file that the job can read"),
        ("", "--at-once 2 x", "add --sweep"),
        ("", "-t 0 x", "not a wall time"),
        ("", "-q a\n#SBATCH x", "as the queue"),
        ("", "-A $(id) x", "as the account"),
        ("", "--option --a\n--b x", "as an option"),
        ("", "-N 2 --nhosts 3 x", "needs 3 nodes"),
        ("", "-n 3 -ppn 2 x", "make the sizes agree"),
        ("", "--retries many x", "a whole number"),
        ("", "-- python -", "a job has none"),
        ("", "--no-launch --preload x", "a flag of the launch"),
        ("", "--hostfile h x", "chooses a job's hosts"),
        ("", "--env gone/setup.sh x", "does not exist"),
        ("", "--follow --option=--output=o x", "cannot follow"),
        ("", "--gres -- x", "--gres needs a value"),
        ("aurora", "-A p --mem 1G -- x", "--mem is a flag of sbatch"),
        ("", "-- ezpz launch x", "add --no-launch"),
        ("", "--folow x", "did you mean --follow?"),
        ("", "-N 2 --", "no command to submit"),
    ],
)
def test_what_a_scheduler_or_the_job_would_trip_on_is_caught(submit, machine, flags, complaint):
    error = submit(
        "-N1" if machine else "--scheduler=slurm", *flags.split(" "), machine=machine, status=1
    )
    assert complaint in error and "fix: " in error


@pytest.mark.parametrize(
    ("given", "clock"),
    [
        ("1-12", "36:00:00"),
        ("2-00:30", "48:30:00"),
        ("1:0:5", "01:00:05"),
        ("90:30", "01:30:30"),
        ("1h30m", "01:30:00"),
    ],
)
def test_a_wall_time_means_what_it_means_to_slurm(submit, given, clock):
    assert f"--time={clock}\n" in submit("--scheduler=slurm", "-t", given, "x")


@pytest.mark.parametrize(
    ("machine", "flags", "wanted", "unwanted"),
    [
        ("perlmutter", "-q preempt", "--qos=preempt", "--partition"),
        ("perlmutter", "--qos debug", "--qos=debug", "regular"),
        ("daint", "", "--partition=normal", "--uenv="),
        ("leonardo", "", "--gres=gpu:4", "debug"),
        ("leonardo", "-q dcgp_usr_prod", "--exclusive", "--gres"),
        ("delta", "--gpus 1", "--partition=gpuA100x4", "--gpus-per-node"),
        ("nibi", "", "--gpus-per-node=h100:8", "--partition"),
        ("isambard-ai", "", "--gpus-per-node=4", "--exclusive"),
        ("frontier", "--stage", "--constraint=nvme", "debug"),
        ("vista", "", "--ntasks-per-node=1", "--export"),
    ],
)
def test_a_site_gets_the_directives_that_it_asks_for(submit, machine, flags, wanted, unwanted):
    script = submit("-A", "p", *flags.split(), "--", "x", machine=machine)
    assert f"#SBATCH {wanted}\n" in script and unwanted not in script


def test_defaults_come_from_the_environment(submit, monkeypatch, tmp_path):
    monkeypatch.setenv("PROJECT", "/projects/a-folder")
    assert "--account" not in submit("--scheduler=slurm", "x")
    monkeypatch.setenv("PROJECT", "second")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / ".venv"))
    assert "-A second\n#PBS -l filesystems=home\n" in submit("x", machine="sirius")
    monkeypatch.setenv("PBS_ACCOUNT", "first")
    monkeypatch.setenv("EZPZ_SETUP_ENV", __file__)
    script = submit("--filesystems", "home,grand", "x", machine="polaris")
    assert "-A first\n#PBS -l filesystems=home:grand\n" in script
    assert f"source {quote(__file__)} " in script and "activate" not in script


def test_sbatchs_flags_become_directives(submit):
    flags = "-p gpu --gpus-per-node 2 --mem=1G -c 4 -J mine --requeue -a 0-2 -ppn 2 -- true"
    script = submit("--scheduler=slurm", *flags.split())
    wanted = "partition=gpu gpus-per-node=2 mem=1G cpus-per-task=4 requeue output=mine-%A_%a.log"
    assert all(f"\n#SBATCH --{directive}\n" in script for directive in wanted.split())
    assert "\nezpz_launch -ppn 2 -- true\n" in script and not submit.said
    script = submit("--scheduler=slurm", "-Amine", "-qlong", "-d", "afterok:1", "--", "true")
    assert {"--account=mine", "--partition=long", "--dependency=afterok:1"} <= set(script.split())


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--gpus-per-node=4 true", "GPUs but no CPUs"),
        ("--mpi pmix --label-x -- true", "--mpi and --label-x will go to the launcher"),
        ("train.py", "did you mean python train.py?"),
        ("python\\ a.py", "without the quotes"),
        ("python3 trian.py", "there is no trian.py here"),
    ],
)
def test_what_is_seldom_meant_draws_a_warning(submit, flags, warning):
    submit("--scheduler=slurm", *shlex.split(flags))
    assert warning in submit.said


@pytest.mark.parametrize("line", ["#SBATCH -N 2", "ezpz_launch python train.py"])
def test_a_job_script_is_not_run_on_every_rank(submit, tmp_path_factory, line):
    script = tmp_path_factory.mktemp("scripts") / "job"
    script.write_text(f"#!/bin/bash\n{line}\n")
    assert "is a job script" in submit("--scheduler=slurm", "bash", str(script), status=1)
    submit("--scheduler=slurm", "--no-launch", "bash", str(script))
    script.write_text("#!/bin/bash\n# for ezpz launch\nexec python train.py\n")
    submit("--scheduler=slurm", "bash", str(script))


def test_one_schedulers_options_are_not_given_to_another(submit):
    assert "place" not in submit("--scheduler", "slurm", "x", machine="aurora")


@pytest.mark.parametrize("scheduler", ["slurm", "pbs"])
def test_line_breaks_add_no_line(submit, scheduler):
    def script(text):
        flags = ("--job-name", text, "--env", text, "-x", f"PYTHONPATH={text}")
        return submit("--scheduler", scheduler, *flags, "--", "echo", text).splitlines()

    assert len(script("a\n#SBATCH -N9\r\n#PBS -l select=9\x85")) == len(script("a"))


@settings(max_examples=10)
@given(st.lists(st.binary().map(lambda raw: raw.replace(b"\0", b"'\\$(x)\n")), min_size=20))
def test_bash_reads_quoted_words_back_exactly(words):
    line = " ".join(quote(os.fsdecode(word)) for word in words)
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"])
    assert "\n" not in line and printed.split(b"\0")[:-1] == words


@pytest.mark.parametrize(
    "said",
    [
        "Batch job submission failed: Unable to contact slurm controller (connect failure)",
        "Could not establish a configuration source",
    ],
)
def test_a_slurm_that_cannot_be_reached_is_not_blamed_on_the_directives(tmp_path, said):
    (tmp_path / "sbatch").write_text(f"#!/bin/sh\necho 'sbatch: error: {said}' >&2; exit 1")
    (tmp_path / "sbatch").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = ["submit", "--scheduler", "slurm", "-q", "debug", "true"]
    done = ezpz(*words, cwd=tmp_path, env=env, check=False)
    assert done.returncode == 1 and "fix: submit from a login node" in done.stderr
