"""What a launch does for its user, on local ranks that need no torch."""

import json
import os
import pty
import re
import signal
import socket
import stat
import subprocess
import sys
import time

import pytest

import ezpz.launch as launch_api
from ezpz.cluster import ports as ports_module
from ezpz.common.layout import PROBE_FOLDER
from ezpz.errors import EzpzError
from launch.local_ranks import LOCAL, local, python, read_until, start, the_run
from support import LIBRARY, ezpz, run


def test_the_status_is_the_failing_ranks_and_the_run_folder_keeps_it(tmp_path):
    script = "echo hello $RANK; [ $RANK = 2 ] && { sleep 0.5; echo oh no >&2; exit 7; }; sleep 600"
    done = local("-n", "3", "--log-ranks", "--label", "sh", "-c", script, cwd=tmp_path)
    assert done.returncode == 7
    assert f"\nezpz: first failure: rank 2 on {socket.gethostname()}: exit code 7\n" in done.stderr
    assert "its last words: oh no" in done.stderr
    assert "[2] hello 2" in done.stdout.splitlines()
    folder = the_run(tmp_path)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert (folder / "rank-2.log").read_text() == "hello 2\noh no\n"
    verdict = json.loads((folder / "verdict.json").read_text())
    assert (verdict["rank"], verdict["status"], verdict["final"]) == (2, 7, True)
    report = ezpz("report", cwd=tmp_path).stdout
    assert "first failure: rank 2" in report
    assert "torch 2." in report


def test_a_healthy_launch_writes_no_file_for_each_rank(tmp_path):
    assert local("-n", "9", "true", cwd=tmp_path).returncode == 0
    assert sorted(os.listdir(the_run(tmp_path))) == [
        ".gitignore",
        "code.json",
        "hosts",
        "requests",
        "run.json",
        "usage.json",
        "verdict.json",
    ]


def test_a_run_folder_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "outputs").touch()
    env = {"XDG_CACHE_HOME": tmp_path / "outputs"}
    done = local("sh", "-c", "[ $RANK = 0 ] || exit 3; sleep 600", cwd=tmp_path, env=env)
    assert done.returncode == 3
    assert "cannot write a run folder" in done.stderr


def test_git_takes_no_run_folder_and_no_view_of_it_steers_the_terminal(tmp_path):
    code = "import os; os.write(1, b'\\x1b[2J\\n'); raise ValueError('\\x1b]0;title\\x07')"
    said = local(*python(code), "\x1b[31m", cwd=tmp_path).stderr.partition("first failure")[2]
    for text in (said, *(ezpz(view, cwd=tmp_path).stdout for view in ("status", "report"))):
        assert "\\x1b]0;title" in text and "\x1b" not in text
    assert not run(["sh", "-c", "git init -q; git add -A; git ls-files"], tmp_path).stdout


def test_secrets_reach_the_ranks_and_no_message_file_or_launcher_line(tmp_path):
    secret = "s3cr3t-value-123"
    code = "import os; assert len(os.environ['MY_TOKEN']) == 16; raise OSError(1)"
    args = ("-x", "MY_TOKEN", *python(code), "--api-key", "k3y-value", "https://u:pa55@host/x")
    done = local(*args, cwd=tmp_path, env={"MY_TOKEN": secret})
    assert "OSError: 1" in done.stderr
    stored = "".join(file.read_text() for file in the_run(tmp_path).iterdir())
    assert not re.search(f"{secret}|k3y-value|pa55", done.stderr + stored)


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["no-such-program"], 127, "no such command"),
        (["train.py"], 127, "python train.py"),
        (["python", "trian.py"], 1, "there is no trian.py"),
        ([], 1, "no command"),
        (["-n", "x", "true"], 1, "a whole number"),
        (["-n", "1000000000", "true"], 1, "give it a number of at most 9 digits"),
        (["--timeout", "1" * 13, "true"], 1, "give it a number of at most 12 digits"),
        (["-n", "4", "-ppn", "3", "true"], 1, "4 ranks are not 3 on each"),
        (["--nhosts", "2", "true"], 1, "needs 2 nodes, and has 1"),
        (["--retires", "2", "true"], 1, "did you mean --retries"),
        (["--hostfile", "/dev/null", "true"], 1, "/dev/null"),
        (["-x", "NOT_EXPORTED_HERE", "true"], 1, "not exported"),
        (["-x", "MASTER_PORT=http", "true"], 1, "not a port"),
        (["--cpu-bind", "list:a", "true"], 1, "cannot read the CPU binding"),
        (["--launcher", "ibrun", "true"], 1, "unknown launcher"),
        (["--stdin-rank", "5", "true"], 1, "not one of the 2 ranks"),
    ],
)
def test_bad_input_gets_cause_and_fix_before_anything_starts(tmp_path, args, status, words):
    done = local(*args, cwd=tmp_path)
    assert done.returncode == status
    assert words in done.stderr
    assert "\n  fix: " in done.stderr
    assert not list(tmp_path.iterdir())


def test_it_is_callable_from_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = signal.getsignal(signal.SIGTERM)
    assert launch_api.run(["--launcher", "local", "sh", "-c", "exit 5"]) == 5
    assert signal.getsignal(signal.SIGTERM) == before
    with pytest.raises(EzpzError, match="no command"):
        launch_api.run([])


@pytest.mark.parametrize(("preset", "threads"), [(None, "1"), ("5", "5")])
def test_threads_fit_the_cpus_unless_the_user_chose(tmp_path, preset, threads):
    two = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = ["taskset", "-c", two, "ezpz", *LOCAL, "sh", "-c", "echo $OMP_NUM_THREADS"]
    assert run(command, tmp_path, env={"OMP_NUM_THREADS": preset}).stdout.split() == [threads] * 2


def test_pbs_whole_node_thread_count_is_shared_out(tmp_path):
    (tmp_path / "nodes").write_text(f"{socket.gethostname()}\n")
    env = {"PBS_JOBID": "1.s", "PBS_NODEFILE": "nodes", "NCPUS": 64, "OMP_NUM_THREADS": 64}
    done = local("-n", "2", "sh", "-c", "echo $OMP_NUM_THREADS", cwd=tmp_path, env=env)
    assert done.stdout.split() == [str(max(min(len(os.sched_getaffinity(0)), 64) // 2, 1))] * 2


def test_ranks_run_our_python_and_no_stray_torchrun(tmp_path):
    (tmp_path / "torchrun").write_text("#!/bin/sh\nexit 99\n")
    (tmp_path / "torchrun").chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "VIRTUAL_ENV": None, "CONDA_PREFIX": None}
    done = local("python", "-c", "import sys; print(sys.prefix)", cwd=tmp_path, env=env)
    assert done.stdout.splitlines() == [sys.prefix] * 2


def test_the_start_up_hook_leaves_the_path_and_the_sites_own_hook_alone(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('site hook')")
    code = (
        "import os, sys, sitecustomize as s; print(os.environ['PYTHONPATH'], sys.path, s.__file__)"
    )
    env = {"PYTHONPATH": tmp_path / "site"}
    plain = run([sys.executable, "-c", code], tmp_path, env=env).stdout
    launched = local("-n", "1", *python(code), cwd=tmp_path, env=env).stdout
    assert launched.endswith(plain)


def test_two_launches_at_once_are_two_worlds(tmp_path):
    code = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([int(sys.argv[1])])
dist.all_reduce(total)
print("total", total.item())"""
    env = os.environ | {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": socket.gethostname()}
    env |= {"SLURM_TASKS_PER_NODE": "2", "SLURMD_NODENAME": socket.gethostname()}
    both = [start("--preload", "-n", "2", *python(code), n, cwd=tmp_path, env=env) for n in "15"]
    outputs = [process.communicate(timeout=120)[0] for process in both]
    assert [re.findall(r"(?m)^total (\d+)", text) for text in outputs] == [["2"] * 2, ["10"] * 2]


def test_a_port_that_we_chose_and_find_taken_costs_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        ports = [ports_module.choose_port(), holder.getsockname()[1]]
        monkeypatch.setattr(ports_module, "choose_port", lambda: ports.pop())
        assert launch_api.run(["--launcher", "local", "sh", "-c", "echo $EZPZ_ATTEMPT"]) == 0
    assert not ports
    assert capfd.readouterr().out == "0\n0\n"


def test_a_time_limit_names_the_error_of_a_rank_that_a_thread_keeps_alive(tmp_path):
    code = "import threading, time; threading.Thread(target=time.sleep, args=[600]).start(); 1 / 0"
    done = local("-n", "1", "--grace", "0.2", "--timeout", "3", *python(code), cwd=tmp_path)
    assert done.returncode == 1
    assert "first failure: rank 0" in done.stderr.split("ZeroDivisionError")[1]


def test_an_exception_that_the_program_shows_and_survives_is_no_failure(tmp_path):
    code = "import sys\ntry: 1 / 0\nexcept Exception: sys.excepthook(*sys.exc_info())"
    assert local(*python(code), cwd=tmp_path).returncode == 0


def test_a_program_inside_a_script_gets_sigterm_and_time_to_save(tmp_path):
    (tmp_path / "save.py").write_text(
        "import signal, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1.5), print('saved'), exit()))\n"
        "print('ready'); time.sleep(600)"
    )
    process = start("-n", "1", "sh", "-c", "python save.py; echo next command", cwd=tmp_path)
    read_until(process, "ready")
    process.terminate()
    said = process.communicate(timeout=60)[0]
    assert said.startswith("ezpz: stopping on SIGTERM\nsaved\nezpz: stopped by SIGTERM")
    assert process.returncode == 143


def test_ctrl_c_is_never_retried_and_a_second_one_does_not_wait(tmp_path):
    script = "trap 'echo interrupted' INT; echo $$ >pid; echo ready; while :; do sleep 1; done"
    process = start(
        "-n", "1", "--retries", "5", "--grace", "600", "--quiet", "sh", "-c", script, cwd=tmp_path
    )
    read_until(process, "ready")
    process.send_signal(signal.SIGINT)
    read_until(process, "interrupted")
    process.send_signal(signal.SIGINT)
    assert not re.search("retry|--grace", process.communicate(timeout=60)[0])
    assert process.returncode == 130
    assert not os.path.exists(f"/proc/{(tmp_path / 'pid').read_text().strip()}")


def test_a_warning_signal_does_not_kill_a_program_that_has_no_handler(tmp_path):
    process = start("sh", "-c", "echo ready; until [ -e go ]; do sleep 0.05; done", cwd=tmp_path)
    read_until(process, "ready\n")
    process.send_signal(signal.SIGUSR1)
    read_until(process, "SIGUSR1 is kept from ranks with no handler")
    (tmp_path / "go").touch()
    assert process.wait(60) == 0


def test_a_retry_knows_its_number_and_the_report_shows_every_attempt(tmp_path):
    done = local("-n", "1", "--retries", "2", "sh", "-c", "[ $EZPZ_ATTEMPT = 1 ]", cwd=tmp_path)
    assert done.returncode == 0
    assert "retry 1 of 2\n" in done.stderr
    assert re.search(
        r"attempt 0\n.*exit code 1(?s:.*)attempt 1\n.*ended well",
        ezpz("report", cwd=tmp_path).stdout,
    )


def test_late_ranks_and_a_long_silence_are_reported_once_and_the_job_goes_on(tmp_path):
    code = """
import os, time
from ezpz.cluster.agent_link import tell_agent
if os.environ["RANK"] != "1": tell_agent("arrived")
print("ready")
while not os.path.exists("go"): time.sleep(0.05)"""
    env = os.environ | {"EZPZ_LATE_AFTER": "2", "EZPZ_SILENT_AFTER": "2.5"}
    process = start("--quiet", "-n", "3", *python(code), cwd=tmp_path, env=env)
    seen = read_until(process, "The job goes on")
    seen += "" if "rendezvous" in seen else read_until(process, "rendezvous")
    (tmp_path / "go").touch()
    seen += process.stdout.read()
    assert process.wait() == 0
    assert re.search(r"rendezvous still waits for (rank 1|ranks [\d, -]+) on", seen)
    assert seen.count("no output for") == 1


def test_equal_stacks_are_unclear_evidence(tmp_path):
    done = local("--timeout", "1", "sleep", "600", cwd=tmp_path)
    assert done.returncode == 124
    assert "ezpz: all 2 ranks are running a program that shows no Python stack\n" in done.stderr
    assert "the evidence is unclear" in done.stderr


def test_output_arrives_byte_for_byte_and_does_not_grow_the_supervisor(tmp_path):
    code = (
        "import sys\nwhile sys.stdin.readline(): sys.stdout.buffer.write(bytes(range(256)) * 4096)"
    )
    process = start("--quiet", "-n", "1", *python(code), cwd=tmp_path, stdin=subprocess.PIPE)
    peaks = []
    for megabytes in (2, 60):
        process.stdin.write("\n" * megabytes)
        process.stdin.flush()
        for _ in range(megabytes):
            assert process.stdout.buffer.read(1 << 20) == bytes(range(256)) * 4096
        with open(f"/proc/{process.pid}/status") as status:
            peaks.append(int(status.read().partition("VmHWM:")[2].split()[0]))
    assert process.communicate(timeout=60)[0] == ""
    assert peaks[1] - peaks[0] < 10_000  # KiB


def test_a_reader_that_goes_away_ends_the_launch(tmp_path):
    done = run(["bash", "-c", "ezpz launch --launcher local yes | head -n 1"], tmp_path)
    assert done.stdout == "y\n"


@pytest.mark.parametrize("rank", ["0", "1"])
def test_a_prompt_and_a_progress_bar_show_before_their_line_ends(tmp_path, rank):
    code = f"""
import os
if os.environ["RANK"] == "{rank}":
    print("\\r 50%", end=""); print("got", input("\\rname? "))"""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = start("--quiet", "--stdin-rank", rank, *python(code), cwd=tmp_path, **streams)
    os.set_blocking(ours, False)

    def expect(text, seen=b""):
        deadline = time.monotonic() + 60
        while text not in seen:
            assert time.monotonic() < deadline, seen
            time.sleep(0.02)
            try:
                seen += os.read(ours, 4096)
            except BlockingIOError:
                continue

    expect(b"\r 50%\rname? ")
    os.write(ours, b"Ada\n")
    expect(b"got Ada")
    assert process.wait(60) == 0


def test_kill_outside_a_job_needs_a_pattern_and_spares_what_ezpz_did_not_launch(tmp_path):
    word = f"marker-{os.getpid()}"
    script = f"echo ready; sleep 600; : {word}"
    launched = start("--quiet", "-n", "1", "sh", "-c", script, cwd=tmp_path)
    with subprocess.Popen(["sh", "-c", f"read line; : {word}"], stdin=subprocess.PIPE) as bystander:
        read_until(launched, "ready")
        assert "needs to be told" in ezpz("kill", cwd=tmp_path, check=False).stderr
        ezpz("kill", word, cwd=tmp_path)
        assert launched.wait(60) == 143
        assert bystander.poll() is None


def test_kill_spares_a_longer_name_and_another_project(tmp_path):
    launches = {}
    for name in ("mine/pretrain.py", "mine/pre-train.py", "mine/sub/train.py", "mine2/train.py"):
        script = tmp_path / name
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_text("import os, time; os.chdir('/'); print('ready'); time.sleep(600)")
        command = ("--quiet", "-n", "1", sys.executable, f"./{script.name}")
        launches[name] = start(*command, cwd=script.parent)
    try:
        for launch in launches.values():
            read_until(launch, "ready")
        said = ezpz("kill", "train.py", cwd=tmp_path / "mine").stdout
        assert launches.pop("mine/sub/train.py").wait(60) == 143
        assert said.count("sent SIGTERM") == 1
        assert f"left alone, as it was launched in {tmp_path}/mine2: " in said
        assert [launch.poll() for launch in launches.values()] == [None] * 3
    finally:
        for launch in launches.values():
            launch.terminate()
            launch.wait(60)


def test_a_job_script_passes_sigterm_on_waits_and_then_ends(tmp_path):
    rank = "trap 'sleep 1; echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done"
    script = 'source "$0"; ezpz_launch --quiet --launcher local -n 1 sh -c "$1"; echo went on'
    command = ["bash", "-c", script, LIBRARY, rank]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as shell:
        read_until(shell, "ready")
        shell.terminate()
        assert shell.stdout.read() == "saved\n"
        assert shell.wait() == -signal.SIGTERM


def test_an_agent_that_went_silent_fails_the_launch_even_if_it_comes_back(tmp_path):
    script = "trap '' TERM; kill -STOP $PPID; until [ -e outputs/runs/*/verdict.json ]; do sleep 0.1; done; kill -CONT $PPID"
    done = local("-n", "1", "sh", "-c", script, cwd=tmp_path, env={"EZPZ_NODE_TIMEOUT": 1})
    assert done.returncode == 137
    assert "vanished" in done.stderr


def test_a_slow_preload_is_not_a_vanished_node(tmp_path):
    # It holds the GIL, as loading a library does.
    (tmp_path / "slow.py").write_text("import ctypes; ctypes.PyDLL(None).sleep(7)")
    args = ("-n", "1", "--preload=slow", *python("print('ran')"))
    assert local(*args, cwd=tmp_path, env={"EZPZ_NODE_TIMEOUT": 1}).stdout == "ran\n"


def test_a_program_that_only_prints_mpichs_last_words_has_not_failed(tmp_path):
    done = local("-n", "2", "echo", "Abort(5) on node 1 (rank 1 in comm 0)", cwd=tmp_path)
    assert (done.returncode, "failure" in done.stderr) == (0, False)


@pytest.mark.parametrize(
    "script",
    ['kill -STOP $PPID; echo "$0" >&2', 'echo "$0" >&2; sleep 1'],
    ids=["before it read the words", "after it passed them on"],
)
def test_an_abort_is_named_though_the_agent_was_killed(tmp_path, script):
    words = "Abort(5) on node 0 (rank 0 in comm 0): application called MPI_Abort"
    done = local("-n", "1", "sh", "-c", f"{script}; kill -KILL $PPID", words, cwd=tmp_path)
    assert re.search(
        rf"\n{re.escape(words)}\nezpz: first failure: rank 0 .*aborted MPI", done.stderr
    )


def test_a_programs_own_taken_port_does_not_run_it_again(tmp_path):
    code = "import os; print('ran'); raise RuntimeError(f'TCPStore EADDRINUSE {os.environ[\"MASTER_PORT\"]}')"
    assert local("-n", "1", *python(code), cwd=tmp_path).stdout == "ran\n"


def test_a_secret_in_an_exception_stays_out_of_the_verdict(tmp_path):
    code = "import os; raise ValueError(os.environ['MY_TOKEN'])"
    local("-n", "1", "-x", "MY_TOKEN=abcdef123456", *python(code), cwd=tmp_path)
    assert (
        json.loads((the_run(tmp_path) / "verdict.json").read_text())["cause"] == "ValueError: ***"
    )


def test_a_script_that_outlives_a_python_error_is_judged_by_its_own_status(tmp_path):
    done = local("-n", "1", "sh", "-c", "python -c 'import apex'; exit 5", cwd=tmp_path)
    assert ": exit code 5\n" in done.stderr


def test_what_a_rank_leaves_running_gets_sigterm_first(tmp_path):
    script = "(trap 'touch told; exit' TERM; touch up; while :; do sleep 0.1; done) >/dev/null 2>&1 & until [ -e up ]; do :; done"
    assert local("-n", "1", "--grace", "0.5", "sh", "-c", script, cwd=tmp_path).returncode == 0
    assert (tmp_path / "told").exists()


def test_a_stalled_reader_does_not_keep_sigterm_out(tmp_path):
    process = start("-n", "1", "--quiet", "yes", cwd=tmp_path)
    read_until(process, "y")
    process.terminate()
    assert process.wait(60) == 143


def test_closed_input_and_a_full_disk_under_the_output(tmp_path):
    script = "ezpz launch --launcher local -n 1 sh -c 'cat && echo hi' <&- >/dev/full"
    assert "output is being lost: No space left" in run(["sh", "-c", script], tmp_path).stderr


def test_stdout_and_stderr_keep_their_order_where_they_share_a_file(tmp_path):
    script = "for i in 1 2 3; do echo err $i >&2; echo out $i; done"
    process = start("--quiet", "-n", "1", "sh", "-c", script, cwd=tmp_path)
    assert process.communicate(timeout=60)[0] == "".join(f"err {i}\nout {i}\n" for i in (1, 2, 3))


def test_the_time_limit_is_named_and_a_report_is_found_by_job_id(tmp_path):
    env = {"SLURM_JOB_ID": "77", "SLURM_JOB_NODELIST": socket.gethostname(), "SLURMD_NODENAME": "n"}
    env |= {
        "SLURM_TASKS_PER_NODE": "1",
        "SLURM_JOB_END_TIME": str(int(time.time())),
        "SLURM_ARRAY_TASK_ID": "3",
    }
    process = start("sh", "-c", "echo up; sleep 600", cwd=tmp_path, env=os.environ | env)
    read_until(process, "\nup\n")
    local("true", cwd=tmp_path)
    assert "also running: " in ezpz("report", cwd=tmp_path).stdout
    process.terminate()
    process.wait(60)
    report = ezpz("report", "77", cwd=tmp_path).stdout
    assert "slurm job 77, array task 3" in report
    assert "stopped at the job's time limit" in report


@pytest.mark.needs("mpiexec.openmpi")
def test_the_launchers_own_flags_reach_it_and_ranks_know_the_command(tmp_path):
    flags = ("--launcher", "openmpi", "-n", "1", "--tag-output")
    done = ezpz("launch", *flags, "--", "printenv", "EZPZ_RUN_COMMAND", cwd=tmp_path)
    assert re.fullmatch(r"\[\d+,0\]<stdout>: ?printenv EZPZ_RUN_COMMAND\n", done.stdout)


def test_stacks_neither_interrupt_a_system_call_nor_need_the_gil(tmp_path):
    """torch gives up on its store when a signal cuts its sleep short."""
    (tmp_path / "waits.py").write_text(
        "import ctypes, os\n"
        "libc = (ctypes.CDLL, ctypes.PyDLL)[int(os.environ['RANK'])](None)  # the second keeps the GIL\n"
        "print('ready')\n"
        "libc.pause(); print('interrupted')"
    )
    process = start("--quiet", "python", "waits.py", cwd=tmp_path)
    read_until(process, "ready\nready\n")
    for _ in range(5):  # the agent forces no dump while the probe's thread waits for a CPU
        if "not answering" not in (stacks := ezpz("stacks", cwd=tmp_path).stdout):
            break
    process.terminate()
    assert "interrupted" not in process.communicate(timeout=60)[0]
    assert re.search(r"ranks 0-1 on \S+: at waits.py:4 in <module>", stacks)


def test_the_agent_knows_the_stack_thread_before_the_program_can_take_the_gil():
    for _ in range(10):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            link = f"{theirs.fileno()}:{os.fstat(theirs.fileno()).st_ino}"
            env = os.environ | {"PYTHONPATH": PROBE_FOLDER, "EZPZ_AGENT_PIPE": link}
            command = [sys.executable, "-c", "import os; os._exit(0)"]
            subprocess.run(command, env=env, pass_fds=[theirs.fileno()], check=True)
            assert b'"thread":' in ours.recv(1024, socket.MSG_DONTWAIT)
