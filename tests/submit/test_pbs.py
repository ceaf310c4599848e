"""PBS and Torque, faked: OpenPBS 23.06's own answers, and Torque's manual."""

import os
import sys
import venv

import pytest

from ezpz.errors import EzpzError
from ezpz.scheduler.commands import QueuedJob, State
from ezpz.submit import follow, leftovers
from support import ROOT, ezpz

RUNNING = (ROOT / "bats-tests/fixtures/pbs/two-nodes/qstat-f").read_text()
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
    printf 'Job Id: 7.login\\n    job_state = %s\\n' $state ;;
esac
"""
FINISHED = "qstat: 0.login Job has finished, use -x or -H to obtain historical job information"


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
    assert "job 7.login is " in done.stderr
    assert "#PBS -q" not in next(tmp_path.glob("outputs/jobs/*.sh")).read_text()


def test_a_job_that_dies_in_its_set_up_is_no_success(fake, tmp_path):
    flags = ("--follow", "--env", "echo no such module; false")
    done = ezpz("submit", *flags, "touch", "ran", cwd=tmp_path, check=False)
    assert done.returncode == 1 and not (tmp_path / "ran").exists()
    assert "no such module" in done.stdout and "ended before its script did" in done.stderr


def test_a_refusal_is_passed_on(fake, tmp_path):
    done = ezpz("submit", "-q", "nope", sys.executable, "-V", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "refused the job: qsub: Unknown queue" in done.stderr


def test_torque_is_told_from_pbs(fake, tmp_path):
    fake("qstat", "[[ $1 != --version ]] || echo 'Version: 6.1.3' >&2")
    assert "#PBS -l nodes=2\n" in ezpz("submit", "--dry-run", "-N2", "x", cwd=tmp_path).stdout


def job_in(state, more=""):
    return RUNNING.replace("job_state = R", f"job_state = {state}\n{more}")


@pytest.mark.parametrize(
    ("plain", "history", "expected"),
    [
        (RUNNING, "", State("running")),
        (
            job_in("Q"),
            "",
            State("queued (Job run at Fri Dec 25 at 02:24 on (node001:ncpus=8)+(node002:ncpus=8))"),
        ),
        (FINISHED, job_in("F", "    Exit_status = 271"), State("finished", True, 143)),
        (
            FINISHED,
            job_in("F", "    Exit_status = -29"),
            State("it reached its time limit", True, 1),
        ),
        (FINISHED, job_in("F"), State("finished", True)),
        (job_in("C", "    exit_status = 7"), "", State("finished", True, 7)),
        ("qstat: Unknown Job Id 999.login", "", State("over", True)),
        ("Connection refused", "", State("in an unknown state (Connection refused)")),
    ],
    ids=["running", "queued", "killed", "failed", "deleted", "torque", "unknown", "down"],
)
def test_qstat_is_understood(fake, tmp_path, plain, history, expected):
    (tmp_path / "-f").write_text(plain)
    (tmp_path / "-x").write_text(history)
    fake("qstat", f'cat "{tmp_path}/$1"')
    assert QueuedJob("pbs", "0.login").state() == expected


def test_a_job_that_cannot_start_is_not_followed_for_ever(fake, monkeypatch, capsys):
    fake("qstat", "printf ' job_state = Q\\n comment = Can Never Run: no such node\\n'")
    for name, seconds in {"FIRST_PAUSE": 0.01, "REMINDER": 0, "CANNOT_START_LIMIT": 0.6}.items():
        monkeypatch.setattr(follow, name, seconds)
    with pytest.raises(EzpzError, match=r"no such node\)\n  fix: qdel 7.login"):
        follow.follow(QueuedJob("pbs", "7.login"), "absent.log")
    assert "job 7.login is still queued" in capsys.readouterr().err


def test_values_go_only_when_the_server_says_that_their_job_has(fake, tmp_path):
    for job in ("5[].login", "6.login"):
        (tmp_path / f"of-{job[0]}.env").touch()
        leftovers.assign(f"{tmp_path}/of-{job[0]}", QueuedJob("pbs", job))
    for answer, kept in (("exit 1", 2), ("echo '5[].login.example.org'", 1)):
        fake("qselect", answer)
        leftovers.remove_unneeded(str(tmp_path), "pbs", but="")
        assert len(list(tmp_path.glob("*.env"))) == kept and (tmp_path / "of-5.env").exists()


@pytest.mark.parametrize(
    ("reason", "partition", "cannot_start"),
    [
        ("QOSMaxWallDurationPerJobLimit", "a", True),
        ("DependencyNeverSatisfied", "a", True),
        ("QOSMaxNodePerUserLimit", "a", False),
        ("PartitionTimeLimit", "a,b", False),
    ],
)
def test_only_some_of_slurms_reasons_are_final(fake, reason, partition, cannot_start):
    fake("scontrol", f"echo JobState=PENDING Reason={reason} ExitCode=0:0 Partition={partition}")
    assert QueuedJob("slurm", "1").state().cannot_start == cannot_start
