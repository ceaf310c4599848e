"""Running ezpz's own programs on the nodes. Staging, kill and the doctor test it on the lab too."""

import subprocess
import sys
import time

from ezpz.common.processes import read_process
from ezpz.supervisor.on_nodes import run_on_nodes

HOST = "localhost"


def test_a_silent_program_is_stopped_and_its_last_words_are_kept():
    run = run_on_nodes(["sh", "-c", "echo stuck >&2; exec sleep 600"], [HOST], "local", silence=5)
    assert run.was_stopped and not run.by_host
    assert run.explain_silence() == "no answer\n  | stuck"


def test_the_program_ends_when_its_caller_is_killed(tmp_path):
    command = ["sh", "-c", "echo $$ >pid.new; mv pid.new pid; exec sleep 600"]
    code = f"from ezpz.supervisor.on_nodes import run_on_nodes as r; r({command}, [{HOST!r}], 'local', 600)"
    deadline = time.monotonic() + 60
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, env={"TMPDIR": tmp_path}
    ) as caller:
        while not (tmp_path / "pid").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        caller.kill()
    while read_process(int((tmp_path / "pid").read_text())):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_machines_wrapper_is_left_out(tmp_path, monkeypatch):
    (tmp_path / "table").write_text("machines: {m: {launcher: local, wrapper: ['false']}}")
    (tmp_path / "nodes").write_text(f"{HOST}\n")
    job = {"PBS_JOBID": "1.server", "PBS_NODEFILE": tmp_path / "nodes"}
    for name, value in {"EZPZ_MACHINES": tmp_path / "table", "EZPZ_MACHINE": "m", **job}.items():
        monkeypatch.setenv(name, str(value))
    command = [sys.executable, "-c", "from ezpz.common.records import emit; emit(answer=42)"]
    run = run_on_nodes(command, [HOST], "local", silence=60, pin_hosts=False)
    assert [record["answer"] for record in run.by_host[HOST]] == [42]
