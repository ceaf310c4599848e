"""What OpenPBS 23.06 was seen to answer, and what Torque's manual says."""

import os
from pathlib import Path

import pytest

from ezpz.scheduler import pbs
from ezpz.scheduler.jobs import End, JobPhase
from support import ROOT

CAPTURED = Path(__file__).with_name("captured")
RUNNING = (ROOT / "bats-tests/fixtures/pbs/two-nodes/qstat-f").read_text()
FINISHED = "qstat: 0.login Job has finished, use -x or -H to obtain historical job information"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def answer(plain, history="", listed=""):
        texts = {"plain": plain, "history": history, "listed": listed}
        scripts = {
            "qstat": 'echo "$*" >>asked; [ "$1" = -x ] && cat history || cat plain',
            "qselect": "cat listed",
        }
        for name, text in texts.items():
            (tmp_path / name).write_text(f"{text}\n")
        for name, text in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}; {text}\n")
            (tmp_path / name).chmod(0o755)
        return pbs.Pbs("pbs")

    return answer


def job_in(state, more=""):
    return RUNNING.replace("job_state = R", f"job_state = {state}\n{more}")


@pytest.mark.parametrize(
    ("name", "phase", "end", "status"),
    [
        ("qstat-f-orphan", JobPhase.QUEUED, None, None),
        ("qstat-xf-deleted", JobPhase.ENDED, End.CANCELLED, None),
        ("qstat-xf-forced", JobPhase.ENDED, End.CANCELLED, 137),
        ("qstat-xf-preempted-orderD", JobPhase.RUNNING, End.PREEMPTED, None),
        ("qstat-xf-preempted-orderR", JobPhase.RUNNING, None, None),
        ("qstat-xf-requeued-deleted", JobPhase.ENDED, End.CANCELLED, 1),
        ("qstat-xf-walltime", JobPhase.ENDED, End.TIME, 1),
    ],
)
def test_real_records_are_understood(server, name, phase, end, status):
    assert server(FINISHED, (CAPTURED / name).read_text()).status("0.login")[:3] == (
        phase,
        end,
        status,
    )


@pytest.mark.parametrize(
    ("answer", "text", "end", "status"),
    [
        (RUNNING, "running", None, None),
        (job_in("Q"), "queued", None, None),
        (job_in("S"), "suspended", None, None),
        (job_in("F", "    Exit_status = -27"), "ended", End.MEMORY, 1),
        (job_in("C", "    exit_status = 7"), "ended", None, 7),
        ("qstat: Unknown Job Id 999.login", "forgotten", None, None),
        ("Connection refused", "in an unknown state (Connection refused)", None, None),
    ],
    ids=["running", "requeued", "suspended", "memory", "torque", "unknown", "down"],
)
def test_other_answers_are_understood(server, answer, text, end, status):
    found = server(answer).status("0.login")
    assert (str(found), found.end, found.status) == (text, end, status)


def test_a_waiting_job_has_its_reason_and_its_expected_start(server):
    lines = [
        "job_state = Q",
        "comment = Not Running: busy",
        "estimated.start_time = Fri Jan  1 10:00:00 2100",
    ]
    found = server("\n    ".join(["Job Id: 7.login", *lines])).status("7.login")
    assert found.details() == "Not Running: busy; expected to start Jan 01 10:00"


def test_many_jobs_cost_few_questions_and_a_lagging_qstat_loses_none(server, tmp_path, monkeypatch):
    monkeypatch.setattr(pbs, "MOST_ENDED", 1)
    tasks = "".join(
        f"Job Id: 5[{n}].a\n    job_state = {s}\n" for n, s in (("", "B"), (0, "X"), (1, "R"))
    )
    scheduler = server(f"{tasks}qstat: Unknown Job Id 9.a", listed="5[].a\n9.a")
    found = scheduler.statuses(["1.a", "2.a", "5[].a", "9.a"])
    assert {job: str(each) for job, each in found.items()} == {
        "5[0]": "ended",
        "5[1]": "running",
        "9": "queued",
    }
    assert (tmp_path / "asked").read_text() == "-t -f 5[].a 9.a 2.a\n"
