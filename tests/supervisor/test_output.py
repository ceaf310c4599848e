"""Output under slow and absent readers."""

import os
import socket
import sys

import pytest

from launch.local_ranks import local
from support import run

LINES = 20_000
IN_JOB = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NODELIST": socket.gethostname(),
    "SLURMD_NODENAME": socket.gethostname(),
    "SLURM_TASKS_PER_NODE": "2",
}


def test_a_late_reader_gets_every_line_whole_also_from_a_ranks_children(tmp_path):
    rank = f'seq -f "$RANK %06.0f {"." * 60}" {LINES}'
    script = f"ezpz launch --quiet --launcher local -n 4 sh -c '{rank} &' | (sleep 4; cat)"
    lines = run(["bash", "-c", script], tmp_path).stdout.splitlines()
    for rank in "0123":
        expected = [f"{rank} {number:06} {'.' * 60}" for number in range(1, LINES + 1)]
        assert [line for line in lines if line[0] == rank] == expected


def test_in_a_job_a_reader_that_goes_away_ends_nothing(tmp_path):
    script = "ezpz launch --launcher local sh -c 'seq 100000; sleep 1; echo more; touch finished' | head -n 1"
    assert run(["bash", "-o", "pipefail", "-c", script], tmp_path, env=IN_JOB).stdout == "1\n"
    assert (tmp_path / "finished").exists()


def test_the_slower_loop_of_a_wide_job_loses_no_output_and_no_failure(tmp_path):
    as_if_wide = (
        "import sys, ezpz.launch, ezpz.supervisor.attempt as attempt\n"
        "attempt.MANY_AGENTS = min(attempt.MANY_AGENTS, 3)\n"
        "sys.exit(ezpz.launch.run(sys.argv[1:]))"
    )
    rank = "echo $RANK; touch $RANK; until [ -e 0 -a -e 1 ]; do sleep 0.1; done; [ $RANK = 2 ] && exit 7; sleep 60"
    command = [sys.executable, "-c", as_if_wide, "--launcher", "local", "-n", "3", "sh", "-c", rank]
    done = run(command, tmp_path, check=False)
    assert (done.returncode, sorted(done.stdout.split())) == (7, ["0", "1", "2"])
    assert "first failure: rank 2" in done.stderr


def test_a_run_folder_that_stalls_does_not_keep_the_verdict_back(tmp_path):
    script = 'cd "$EZPZ_RUN_DIR"; mkfifo stalled; mv stalled requests; sleep 2; exit 7'
    done = local("-n", "1", "sh", "-c", script, cwd=tmp_path)
    assert done.returncode == 7
    assert "exit code 7" in done.stderr
    assert "does not answer" in done.stderr


@pytest.mark.parametrize(
    ("script", "status"), [("echo $RANK", 0), ("echo $RANK; exit $((RANK * 7))", 7)]
)
def test_with_no_port_to_listen_on_the_job_still_runs_and_fails_rightly(tmp_path, script, status):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        env = {"EZPZ_PORT_RANGE": taken.getsockname()[1]}
        done = local("--label", "sh", "-c", script, cwd=tmp_path, env=env)
    assert (done.returncode, sorted(done.stdout.splitlines())) == (status, ["[0] 0", "[1] 1"])
    assert done.stderr.count("cannot reach the supervisor") == 1
    assert ("first failure: rank 1 on" in done.stderr) == bool(status)


def test_a_bad_port_range_is_refused(tmp_path):
    done = local("true", cwd=tmp_path, env={"EZPZ_PORT_RANGE": "9-1"})
    assert (done.returncode, "60001-63000" in done.stderr, os.listdir(tmp_path)) == (1, True, [])


def test_the_log_level_hides_the_launch_line_but_not_the_verdict(tmp_path):
    said = local("false", cwd=tmp_path, env={"EZPZ_LOG_LEVEL": "ERROR"}).stderr
    assert said.startswith("ezpz: first failure")
