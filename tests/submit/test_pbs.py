"""PBS and Torque, faked: OpenPBS 23.06's own answers, and Torque's manual."""

import itertools
import os
import sys
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

from ezpz.errors import EzpzError
from ezpz.scheduler.interface import JobId
from ezpz.scheduler.jobs import JobPhase, JobStatus
from ezpz.scheduler.pbs import Pbs
from ezpz.submit import follow, leftovers
from store.saved import submission
from support import ezpz

# Like the real one, it starts the job at home, with none of the submitter's variables.
QSUB = """
grep -q '^#PBS -q nope' "$1" && { echo 'qsub: Unknown queue' >&2; exit 170; }
uname -n >"$HOME/nodefile"
script=$PWD/$1
(
  cd && sleep 1 && touch started
  env -i HOME="$HOME" PATH=/usr/bin:/bin PBS_JOBID=7.login PBS_NODEFILE="$HOME/nodefile" \\
    PBS_O_WORKDIR="$OLDPWD" bash "$script"
  touch ended
) >"$HOME/spool" 2>&1 &
echo 7.login
"""
# With no job history.
QSTAT = """
case $* in
  --version) echo 'pbs_version = 23.06.06' ;;
  '-Q debug') echo 'qstat: Unknown queue debug' >&2; exit 170 ;;
  '-f 7.login')
    [[ ! -e $HOME/ended ]] || { echo 'qstat: Unknown Job Id 7.login' >&2; exit 153; }
    [[ -e $HOME/started ]] && state=R || state=Q
    printf 'Job Id: 7.login\\n    job_state = %s\\n    comment = busy\\n' $state ;;
esac
"""


@pytest.fixture
def fake(tmp_path, monkeypatch):
    for folder in ("bin", "home"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("EZPZ_SCHEDULER", "pbs")

    def install(name, body):
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{body}")
        (tmp_path / "bin" / name).chmod(0o755)

    install("qsub", QSUB)
    install("qstat", QSTAT)
    return install


@pytest.mark.needs("/usr/share/lmod/lmod/libexec/lmod")
def test_a_job_gets_the_submitters_modules_conda_and_venv_and_its_status_returns(fake, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (tmp_path / "modules" / "demo").mkdir(parents=True)
    (tmp_path / "modules" / "demo" / "1.0.lua").write_text('setenv("BY_MODULE", "module")')
    (tmp_path / "conda/etc/conda/activate.d").mkdir(parents=True)
    (tmp_path / "conda/etc/conda/activate.d/a.sh").write_text("export BY_CONDA=conda")
    shell = {
        "VIRTUAL_ENV": tmp_path / "env",
        "CONDA_PREFIX": tmp_path / "conda",
        "MODULEPATH": tmp_path / "modules",
        "LOADEDMODULES": "demo/1.0:login-only/2",
        "PYTHONPATH": "/my/code",
        "TOKEN": "it's\nsecret",
    }
    names = ("BY_MODULE", "BY_CONDA", "PYTHONPATH", "TOKEN")
    code = f"import os, sys; print(sys.prefix, os.getcwd(), [*map(os.getenv, {names})]); exit(7)"
    flags = ("--follow", "-n", "1", "--launcher", "local", "-x", "TOKEN")
    done = ezpz("submit", *flags, "python", "-c", code, cwd=tmp_path, env=shell, check=False)
    assert done.returncode == 7, done.stdout + done.stderr
    values = ["module", "conda", "/my/code", "it's\nsecret"]
    assert f"{tmp_path}/env {tmp_path} {values}" in done.stdout
    assert "'login-only/2' was loaded at submission" in done.stdout
    assert "ezpz: first failure: rank 0 on " in done.stdout
    assert done.stdout == (tmp_path / "python-7.log").read_text()
    assert "#PBS -q" not in next(tmp_path.glob("outputs/jobs/*.sh")).read_text()


def test_a_job_that_dies_in_its_set_up_is_no_success(fake, tmp_path):
    flags = ("--follow", "--env", "echo no such module; false")
    done = ezpz("submit", *flags, "touch", "ran", cwd=tmp_path, check=False)
    assert done.returncode == 1 and not (tmp_path / "ran").exists()
    assert "no such module" in done.stdout and done.stdout.endswith("ended with status 1\n")


def test_a_refusal_is_passed_on(fake, tmp_path):
    done = ezpz("submit", "-q", "nope", sys.executable, "-V", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "refused the job: Unknown queue" in done.stderr


def test_torque_is_told_from_pbs(fake, tmp_path):
    fake("qstat", "[[ $1 != --version ]] || echo 'Version: 6.1.3' >&2")
    assert "#PBS -l nodes=2\n" in ezpz("submit", "--dry-run", "-N2", "x", cwd=tmp_path).stdout


def test_a_job_that_cannot_start_is_not_followed_for_ever(fake, monkeypatch, capsys):
    fake(
        "qstat",
        "printf 'Job Id: 7\\n job_state = Q\\n comment = Can Never Run: Not enough total nodes\\n'",
    )
    for name, seconds in {
        "FIRST_PAUSES": [0.01] * 99,
        "REMINDER": 0,
        "CANNOT_START_LIMIT": 0.6,
    }.items():
        monkeypatch.setattr(follow, name, seconds)
    with pytest.raises(
        EzpzError, match=r"total nodes; it cannot start as it is\)\n  fix: qdel 7.login"
    ):
        follow.follow(JobId(Pbs("pbs"), "7.login"), "absent.log")
    assert "job 7.login is still queued" in capsys.readouterr().err


def test_values_go_only_when_the_server_says_that_their_job_has(fake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EZPZ_KEEP_SUBMISSIONS", "0")
    for job in ("5[].login", "6.login"):
        values = Path(f"{submission(tmp_path, job, 'pbs')}.env")
        values.write_text(f"# From {os.uname().nodename}, for pbs job {job[0]}\n")
    for answer, kept in (("exit 1", "56"), ("echo '5[].login.example.org'", "5")):
        fake("qselect", answer)
        leftovers.remove_unneeded(Pbs("pbs"), but="")
        assert sorted(file.name[10] for file in tmp_path.rglob("*.env")) == list(kept)


def test_a_job_that_qstat_does_not_know_yet_is_followed(fake, tmp_path):
    fake("qstat", "[[ $1 != -f ]] || { echo 'qstat: Unknown Job Id 7.login' >&2; exit 153; }")
    fake("qselect", "[[ -e $HOME/ended ]] || echo 7.login")
    flags = ("--follow", "--no-launch", "--env", "sleep 3")
    assert "it ran\n" in ezpz("submit", *flags, "echo", "it ran", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("state", "comment", "status", "words"),
    [
        (
            "Q",
            "Can Never Run: Insufficient amount of resource: ncpus (R: 99 A: 16 T: 16)",
            1,
            "R: 99",
        ),
        ("Q", "Can Never Run: Insufficient amount of server resource: home_fs", 0, "home_fs"),
        (
            "Q",
            "Not Running: Queue small per-user limit reached on resource ncpus",
            0,
            "max_run = 1",
        ),
        ("F", "Job rejected by all possible destinations", 1, "max_run = 1"),
    ],
)
def test_a_job_that_pbs_accepts_and_will_not_run_is_said_so(
    fake, tmp_path, state, comment, status, words
):
    fake("qsub", "echo 7.login")
    fake("qdel", "touch deleted")
    record = f"Job Id: 7.login\n    job_state = {state}\n    comment = {comment}"
    fake("qstat", f"[[ $1 == -Qf ]] && echo '    max_run = 1' || echo '{record}'")
    done = ezpz("submit", "-q", "small", "true", cwd=tmp_path, check=False)
    assert done.returncode == status and words in done.stderr
    assert (tmp_path / "deleted").exists() == (state == "Q" and status == 1)
    assert (tmp_path / "outputs").exists() == (status == 0)


def test_the_scheduler_is_asked_seldom_and_not_while_the_log_grows(monkeypatch, tmp_path):
    log, clock, asked = tmp_path / "log", [0.0], []

    def sleep(seconds):
        clock[0] += 5 * seconds
        if 600 < clock[0] < 1200 or clock[0] > 1500:
            with log.open("a") as file:
                file.write("." if clock[0] < 1200 else "\nezpz: job 7 ended with status 3\n")

    def status(*_):
        asked.append(clock[0])
        return JobStatus(JobPhase.RUNNING)

    monkeypatch.setattr(follow, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=sleep))
    monkeypatch.setattr(Pbs, "status", status)
    assert follow.follow(JobId(Pbs("pbs"), "7.login"), str(log)) == 3
    assert min(b - a for a, b in itertools.pairwise(asked[4:-1])) >= 60
    assert not [when for when in asked if 601 < when < 1200] and asked[-1] > 1500


@pytest.mark.parametrize(("scheduler", "directive"), [("pbs", "-J 0-2"), ("torque", "-t 0-2")])
def test_an_array_is_asked_for_in_qsubs_words(fake, tmp_path, scheduler, directive):
    flags = ("--dry-run", "--scheduler", scheduler, "--array", "0-2")
    assert f"#PBS {directive}\n" in ezpz("submit", *flags, "true", cwd=tmp_path).stdout
