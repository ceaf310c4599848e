import os
import subprocess
import time

import pytest

from ezpz.store.state import State, launch_state

ELSEWHERE = {"supervisor": {"host": "elsewhere", "pid": 1}, "scheduler": "none", "job": ""}


def verdict(kind, cause="", final=True, rank=None):
    return {"kind": kind, "cause": cause, "final": final, "rank": rank, "host": "n2"}


@pytest.mark.parametrize(
    ("recorded", "silence", "state"),
    [
        (verdict("success"), 0, State("done")),
        (verdict("error", "exit code 7", rank=3), 0, State("failed", "rank 3 on n2: exit code 7")),
        (verdict("lost", "vanished"), 0, State("failed", "vanished")),
        (verdict("stopped", "stopped for time: ..."), 0, State("stopped", "stopped for time")),
        (verdict("stopped", "by TERM", final=False), 0, State("running")),
        (verdict("stopped", "by TERM", final=False), 600, State("stopped", "by TERM")),
        (verdict("error", "to be retried", final=False), 0, State("running")),
        ({}, 15, State("running")),
    ],
)
def test_the_state_follows_the_verdict_and_the_last_sign_of_life(recorded, silence, state):
    assert launch_state(ELSEWHERE, recorded, time.time() - silence) == state


def test_a_supervisor_that_is_silent_or_a_zombie_is_lost():
    assert launch_state(ELSEWHERE, {}, time.time() - 600).name == "lost"
    with subprocess.Popen(["sleep", "60"]) as process:
        here = ELSEWHERE | {"supervisor": {"host": os.uname().nodename, "pid": process.pid}}
        assert launch_state(here, {}, time.time()).name == "running"
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert launch_state(here, {}, time.time()).name == "lost"
