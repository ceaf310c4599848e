"""What a launch waits for before it ends a job, and what it does not."""

import signal
import sys
import textwrap

import pytest

from launch.local_ranks import local, read_until, start, verdict_of

PRELUDE = """
import logging, mmap, os, signal, sqlite3, subprocess, sys, threading, time
def save(name="model.pt", pieces=8, piece=bytes(1000), mode="wb"):
    with open(name, mode, buffering=0) as file:
        open("up", "w").close()
        for _ in range(pieces):
            file.write(piece); time.sleep(0.5)
    open("saved", "w").close()
def mapped():
    with open("tokens.bin", "w+b") as file:
        file.truncate(8 << 12); rows = mmap.mmap(file.fileno(), 0)
    open("up", "w").close()
    for row in range(8):
        rows[row << 12] = 1; time.sleep(0.5)
    open("saved", "w").close()
def shards():
    open("up", "w").close()
    for number in range(2):
        with open(f"shard-{number}", "wb") as file: file.write(bytes(1 << 18))
        time.sleep(1 if number else 8)
    open("saved", "w").close()
def in_torch(file, function, body):
    exec(compile(f"def {function}(): {body}", f"/v/site-packages/torch/{file}", "exec"), globals())
    sys.modules["torch"] = type(sys)("torch")
    globals()[function]()
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.02)
"""
FAILS = "wait_for('up'); raise ValueError('loss is nan')"
QUICK = ("--quiet", "--grace", "0.2")


def job(folder, *programs):
    """The words of a launch that has a rank for each program."""
    for rank, code in enumerate(programs):
        (folder / f"rank{rank}.py").write_text(PRELUDE + textwrap.dedent(code))
    run = "import os; exec(compile(open(n := f\"rank{os.environ['RANK']}.py\").read(), n, 'exec'))"
    return (*QUICK, "-n", str(len(programs)), "python", "-c", run)


@pytest.mark.parametrize(
    "code",
    [
        "save()",
        "save('arrays.npz', mode='w+b')",
        "mapped()",
        "save('rows.jsonl', piece=b'a row\\n' * 20_000, mode='ab')",
        "save('scores', piece=b'a row\\n')",
        "shards()",
        "signal.signal(15, lambda *_: [save('notes.txt', 4, b'text\\n'), os._exit(0)]); open('up', 'w').close(); time.sleep(600)",
        "subprocess.Popen(['sh', '-c', 'touch up; for i in 1 2 3 4; do head -c 99999 /dev/zero >s$i; sleep 1; done; touch saved'])",
        "open('up', 'w').close(); in_torch('serialization.py', 'save', 'time.sleep(4); open(\"saved\", \"w\")')",
    ],
    ids=[
        *("one file", "read-write", "mapped", "much text", "slow text", "shards"),
        *("on SIGTERM", "a child", "in torch"),
    ],
)
def test_a_save_outlasts_another_ranks_failure(tmp_path, code):
    words = job(tmp_path, code, FAILS)
    grace = ("--grace", "1") if "signal" in code else ()
    done = local(*words[:3], *grace, *words[3:], cwd=tmp_path)
    assert (done.returncode, (tmp_path / "saved").exists()) == (1, True), done.stderr


def test_the_ranks_that_do_not_write_are_kept_for_the_saves_last_step(tmp_path):
    commits = "wait_for('saved'); open('committed', 'w').close()"
    done = local(*job(tmp_path, "save(); wait_for('committed')", commits, FAILS), cwd=tmp_path)
    assert (tmp_path / "committed").exists()
    assert "waiting up to 3,600 s for rank 0 on " in done.stderr
    assert ", which writes model.pt\n" in done.stderr


def test_a_rank_that_only_prints_and_logs_holds_nothing_up(tmp_path):
    code = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.basicConfig(filename="train.log", level="INFO")
    table, notes, lock = open("metrics.csv", "w"), open("progress.txt", "w+", 1), open("held", "w+b")
    database = sqlite3.connect("study"); database.execute("create table steps (loss)")
    while True:
        print("step" * 99); logging.info("step" * 999); print("1,2", file=table); print("step", file=notes)
        with open("history.jsonl", "a") as file: print("{}", file=file)
        open("up", "a").close(); time.sleep(0.01)
    """
    done = local(*job(tmp_path, code, FAILS), cwd=tmp_path, timeout=50)
    assert (done.returncode, "middle of a save" in done.stderr) == (1, False)


def test_a_second_ctrl_c_ends_a_save(tmp_path):
    code = "signal.signal(signal.SIGINT, lambda *_: None); print('ready'); save(pieces=9999)"
    process = start(*job(tmp_path, code), cwd=tmp_path)
    read_until(process, "ready")
    process.send_signal(signal.SIGINT)
    read_until(process, "which writes model.pt")
    process.send_signal(signal.SIGINT)
    assert "was ended in the middle of a save" in process.communicate(timeout=60)[0]
    assert process.returncode == 130


@pytest.mark.parametrize(("limit", "status"), [("", 0), ("0.5", 137)])
def test_a_child_finishes_its_save_or_the_run_is_no_success(tmp_path, limit, status):
    code = f"save(pieces={9999 if limit else 8}) if not os.fork() else wait_for('up')"
    done = local(*job(tmp_path, code), cwd=tmp_path, env={"EZPZ_SAVE_TIMEOUT": limit})
    assert (done.returncode, (tmp_path / "saved").exists()) == (status, not status)
    assert verdict_of(tmp_path)["kind"] == ("error" if status else "success")


def test_a_program_gets_the_margin_that_it_has_asked_for(tmp_path):
    code = """
    import ezpz
    while not ezpz.should_stop(margin=300): print("ready"); time.sleep(0.05)
    time.sleep(4); open("saved", "w").close()
    """
    process = start(*job(tmp_path, code), cwd=tmp_path)
    read_until(process, "ready")
    process.terminate()
    assert "which may need 300 s to save" in process.communicate(timeout=60)[0]
    assert (tmp_path / "saved").exists()


def test_an_error_ends_no_thread_while_no_rank_waits_for_it(tmp_path):
    code = "threading.Timer(7, lambda: open('saved', 'w').close()).start(); raise ValueError('nan')"
    done = local(*job(tmp_path, code, code), cwd=tmp_path)
    assert (done.returncode, (tmp_path / "saved").exists()) == (1, True)
    assert "waits for its threads or exit handlers, after ValueError: nan" in done.stderr


def test_a_failed_rank_whose_threads_can_never_end_is_ended(tmp_path):
    code = "import queue; threading.Thread(target=queue.Queue().get).start(); raise KeyError(1)"
    assert local(*job(tmp_path, code), cwd=tmp_path, timeout=60).returncode == 1


BLOCKS = "in_torch('distributed/distributed_c10d.py', '{}', 'time.sleep({})')"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the probe cannot see a pending error")
def test_a_rank_that_is_deadlocked_in_its_clean_up_is_ended_and_its_error_printed(tmp_path):
    code = f"import dis\ntry: raise ValueError('nan')\nfinally: {BLOCKS.format('destroy_process_group', 600)}"
    done = local(*job(tmp_path, code, BLOCKS.format("all_reduce", 600)), cwd=tmp_path, timeout=60)
    printed, verdict = done.stderr.split("ValueError: nan")[:2]
    assert "was ended while it handled this error" in printed
    assert "first failure: rank 0" in verdict


def test_closing_a_generator_is_no_error(tmp_path):
    code = f"import dis\ndef items():\n  try: yield\n  finally: {BLOCKS.format('destroy_process_group', 8)}\nfor _ in items(): break"
    done = local(*job(tmp_path, code, BLOCKS.format("all_reduce", 8)), cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
