"""Answers that Slurm was seen to give, in states that are slow or hard to bring about."""

import os

import pytest

from ezpz.scheduler.jobs import End, JobPhase
from ezpz.scheduler.slurm import Slurm


@pytest.fixture
def answer(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("SLURM_RESTART_COUNT", raising=False)

    def install(**texts):
        for name, text in {"sacct": "", **texts}.items():
            (tmp_path / f"{name}.out").write_text(f"{text}\n")
            script = f'#!/bin/sh\necho "{name} $*" >>{tmp_path}/asked; cat "$0.out"\n'
            (tmp_path / name).write_text(script)
            (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("reason", "partition", "never_starts"),
    [
        ("QOSMaxWallDurationPerJobLimit", "a", True),
        ("DependencyNeverSatisfied", "a", True),
        ("Job's_QOS_not_permitted_to_use_this_partition_(hq_allows_high_not_normal)", "hq", True),
        ("Job's_account_not_known,_so_it_can't_use_this_partition_(vip_allows_other)", "vip", True),
        ("QOSMaxNodePerUserLimit", "a", False),
        ("PartitionDown", "a", False),
        ("PartitionTimeLimit", "a,b", False),
    ],
)
def test_only_some_reasons_are_final(answer, reason, partition, never_starts):
    answer(scontrol=f"JobState=PENDING Reason={reason} ExitCode=0:0 Partition={partition}")
    status = Slurm("slurm").status("1")
    assert status.never_starts == never_starts and status.is_limited


@pytest.mark.parametrize(
    ("row", "end", "by_site"),
    [
        ("TIMEOUT|0:0|100|n1", End.TIME, False),
        ("OUT_OF_MEMORY|0:125|100|n1", End.MEMORY, False),
        ("CANCELLED by 1000|0:0|100|n1", End.CANCELLED, False),
        ("CANCELLED by 0|0:0|100|n1", End.CANCELLED, True),
        ("CANCELLED by 0|0:0|100|None assigned", End.CANCELLED, False),
    ],
)
def test_the_accounting_says_why_a_forgotten_job_ended(answer, row, end, by_site):
    answer(scontrol="slurm_load_jobs error: Invalid job id specified", sacct=f"7|{row}")
    status = Slurm("slurm", owner=1000).status("7")
    assert (status.phase, status.end, status.by_site) == (JobPhase.ENDED, end, by_site)


@pytest.mark.parametrize(
    ("fields", "inside", "outside"),
    [
        ("RUNNING Reason=None StartTime=50 PreemptTime=None", None, None),
        ("RUNNING Reason=None StartTime=50 PreemptTime=60", End.PREEMPTED, End.PREEMPTED),
        ("RUNNING Reason=None StartTime=90 PreemptTime=60", None, None),
        ("COMPLETING Reason=TimeLimit", End.TIME, End.TIME),
        ("COMPLETING Reason=None Restarts=0", End.CANCELLED, None),
        ("COMPLETING Reason=None Restarts=1", End.REQUEUED, None),
    ],
)
def test_a_job_that_is_being_ended_is_told_from_one_that_ends(answer, fields, inside, outside):
    answer(scontrol=f"JobState={fields} Comment=a JobState=FAILED")
    slurm = Slurm("slurm")
    assert (slurm.status_from_inside("7").end, slurm.status("7").end) == (inside, outside)


def test_a_job_on_another_cluster_is_asked_about_there(answer, tmp_path):
    answer(sbatch="71;far", squeue="CLUSTER: far\n71 PENDING|N/A|N/A||Resources", sacct="")
    job, _ = Slurm("slurm").submit("job.sh", os.environ)
    assert str(job.scheduler.statuses(["70", "71"])["71"]) == "queued (Resources)"
    _, *asked = (tmp_path / "asked").read_text().splitlines()
    assert [line.split()[:3] for line in asked] == [["squeue", "-M", "far"], ["sacct", "-M", "far"]]


def test_a_stale_range_in_the_accounting_does_not_outrank_a_tasks_own_record(answer):
    rows = ["7_2|COMPLETED|0:0|100|n1", "7_[2-6:2,9%2]|CANCELLED by 1|0:0|100|None assigned"]
    answer(squeue="7_4 RUNNING|50|200|n1|None", sacct="\n".join(rows))
    found = {job: each.end or each.phase for job, each in Slurm("slurm").statuses(["7"]).items()}
    assert found == {"7_2": "ended", "7_4": "running", "7_6": "cancelled", "7_9": "cancelled"}


def test_a_held_job_has_no_expected_start(answer):
    answer(scontrol="JobState=PENDING Reason=launch_failed_requeued_held StartTime=9999999999")
    assert Slurm("slurm").status("7").details().endswith("scontrol release frees it")
