"""An ordinary user on a real Slurm with accounting, limits and preemption. One lab serves all."""

import json
import site
import sys
import tempfile
from pathlib import Path

import pytest

from submit.scenes import FUNCTIONS
from support import LAB, ROOT, run

pytestmark = [pytest.mark.lab, pytest.mark.needs("slurmdbd", "mariadbd")]

CONF = """PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MinJobAge=2
Prolog={folder}/prolog
PartitionName=urgent Nodes=ALL PriorityTier=9
PartitionName=low Nodes=ALL GraceTime=30
PartitionName=vip Nodes=ALL AllowAccounts=other"""
SCENES = r"""
is_forgotten() { ! scontrol show job "$1" >/dev/null; }
ezpz() { lab-as user1 ezpz "$@"; }
scene() { cd "$top"; install -d -o user1 "$1"; cd "$1"; }
refused() { ezpz submit "${@:2}" true &>"$1" || echo "status $?" >>"$1"; }
top=$PWD
{
  echo modify qos short set MaxWall=2 MaxTRESPerUser=node=1
  echo add qos single MaxSubmitJobsPerUser=1
  echo modify user user1 set qos+=single
} | sacctmgr -i >/dev/null

scene waiting
job=$(ezpz submit --begin now+1hour true)
ezpz status >status
lab-as user1 scancel "$job"
cancelled=$job

scene limits
refused time --qos short &
refused nodes --qos short -t 1 -N 2 &
refused partition -q vip &
refused account -A theirs &
refused qos --qos none &
wait
refused single --qos single --until-done
await is_idle

scene preempted
ezpz submit -q low -N 2 -- sh -c 'touch up; sleep 100' >/dev/null
await test -e up
sbatch -Q -A proj --uid user1 -p urgent -N 2 --exclusive -o /dev/null --wrap true
await is_idle
ezpz runs --json >runs

scene requeued
job=$(ezpz submit -- sh -c 'touch up; sleep 100')
await test -e up
scontrol requeue "$job"
await is_idle -t RUNNING,COMPLETING
ezpz runs --json >runs
scancel "$job"

scene sick-node
touch "$top/sick"
ezpz submit --until-done --no-launch --follow -- echo the command ran &>follow
await is_idle
ezpz runs --json >runs

cd "$top/waiting"
await is_forgotten "$cancelled"
ezpz runs --json >runs
SLURM_CONF=/dev/null ezpz runs --json >kept
"""


@pytest.fixture(scope="module")
def said():
    """What each command printed, by its scene and name. The user reads our files through mounts."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], folder)
        (folder / "venv/pyvenv.cfg").write_text(f"home = {folder}/base/bin\n")
        (folder / "venv/bin/python").unlink()
        (folder / "venv/bin/python").symlink_to(f"{folder}/base/bin/python3.{sys.version_info[1]}")
        (packages,) = folder.glob("venv/lib/*/site-packages")
        (packages / "ours.pth").write_text(f"{folder}/repository/src\n{folder}/packages\n")
        main = f"#!{folder}/venv/bin/python\nfrom ezpz.cli import main\nmain()\n"
        prolog = f"#!/bin/sh\n! /bin/rm {folder}/sick 2>/dev/null\n"
        for path, text in {
            "venv/bin/ezpz": main,
            "venv/bin/ezpz-env": main,
            "prolog": prolog,
        }.items():
            (folder / path).write_text(text)
            (folder / path).chmod(0o755)
        mounts = (
            'for at in repository packages base; do mkdir $at; mount --bind "$1" $at; shift; done'
        )
        command = ["unshare", "--mount", "bash", "-ec", f'{mounts}; exec "$@"', "-"]
        command += [ROOT, site.getsitepackages()[0], sys.base_prefix]
        command += [LAB, "bash", "-euc", FUNCTIONS + SCENES]
        env = {"LAB_ACCOUNTING": 1, "LAB_CONF": CONF.format(folder=folder), "VIRTUAL_ENV": None}
        env |= {"PATH": f"{folder}/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin", "XDG_CACHE_HOME": None}
        run(command, folder, env | {"TMPDIR": None}, timeout=500)
        files = (path for path in folder.glob("*/*") if path.is_file() and not path.suffix)
        return {f"{path.parent.name}/{path.name}": path.read_text() for path in files}


def states(text):
    return [(run["state"], run["cause"]) for run in json.loads(text)]


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("time", "the QOS short allows 2 min, and the job asks for 1 h"),
        ("nodes", "the QOS short has MaxTRESPU node=1, and the job asks for 2 whole nodes"),
        ("partition", "vip allows other not proj"),
        ("account", "your accounts are proj"),
        ("qos", "your QOSes are normal, short, single"),
        ("single", "--until-done cannot go on: the QOS single has MaxSubmitPU 1"),
    ],
)
def test_a_job_that_can_never_run_is_refused_with_the_limit(said, name, limit):
    assert limit in said[f"limits/{name}"] and said[f"limits/{name}"].endswith("status 1\n")


def test_a_waiting_job_shows_its_reason_and_its_start(said):
    assert "queued: BeginTime; expected to start " in said["waiting/status"]


def test_a_preemption_with_a_grace_time_is_called_one(said):
    assert states(said["preempted/runs"]) == [("stopped", "its job was preempted")]


def test_a_requeued_job_waits_and_its_first_launch_has_not_failed(said):
    (job, why), launch = states(said["requeued/runs"])
    assert job == "queued" and why.startswith("requeued; ")
    assert launch == ("stopped", "its job was put back in the queue")


def test_a_run_goes_on_past_a_node_that_fails_before_its_first_script(said):
    assert said["sick-node/follow"].count("the command ran\n") == 1
    assert states(said["sick-node/runs"]) == [("done", "")]


def test_the_accounting_tells_of_a_forgotten_job_and_its_answer_is_kept(said):
    for name in ("runs", "kept"):
        assert states(said[f"waiting/{name}"]) == [("stopped", "its job was cancelled")]
