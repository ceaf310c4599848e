"""torch's record of collectives, read for real from gloo ranks."""

import re
import textwrap

import pytest

from launch.local_ranks import local, verdict_of

PRELUDE = """
import os, sys, threading, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, one = dist.get_rank(), torch.ones(4)
pair, _ = dist.new_group([2, 3]), dist.new_group([0, 1])
for _ in range(3): dist.all_reduce(one)
def progress():
    while True: print("\\r50%", end=""); time.sleep(0.2)
threading.Thread(target=progress, daemon=True).start()
"""
FIRST_LINE = PRELUDE.count("\n") + 1


def launch(folder, code, *flags):
    (folder / "train.py").write_text(PRELUDE + textwrap.dedent(code).lstrip("\n"))
    return local("-n", "4", "--preload", *flags, "python", "train.py", cwd=folder)


def stall(folder, code):
    done = launch(folder, code, "--stall-timeout", "3", "--grace", "0.5")
    assert done.returncode == 124, done.stderr
    return verdict_of(folder), done.stderr


@pytest.mark.parametrize(
    ("code", "culprit", "cause"),
    [
        (
            "if rank == 1: dist.barrier()\ndist.all_reduce(one)",
            1,
            f"called barrier at train.py:{FIRST_LINE} in <module>, where 3 ranks called all_reduce",
        ),
        (
            "if rank == 3: time.sleep(600)\nif rank == 2: dist.all_reduce(one, group=pair)\ndist.barrier()",
            3,
            f"hangs at train.py:{FIRST_LINE} in <module>, and never entered barrier #4",
        ),
        (
            "if rank == 1: time.sleep(600)\nif rank: dist.recv(one, rank - 1)\ndist.recv(one, 3)",
            1,
            f"hangs at train.py:{FIRST_LINE} in <module>",
        ),
    ],
    ids=["another collective", "a subgroup", "a pipeline"],
)
@pytest.mark.newer_torch
def test_the_stall_timeout_names_the_culprit_behind_a_progress_bar(tmp_path, code, culprit, cause):
    verdict, _ = stall(tmp_path, code)
    assert (verdict["rank"], verdict["certain"]) == (culprit, True)
    assert verdict["cause"].startswith(cause)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("if rank < 2: dist.recv(one, 1 - rank)", "ranks 0-1 wait for each other"),
        (
            "if rank == 0: time.sleep(600)\nif rank == 2: dist.all_reduce(one, group=pair)\ndist.barrier()",
            "ranks 2-3 wait for each other",
        ),
        (
            "if rank == 0: dist.irecv(one, 2).wait()\ndist.barrier()",
            "3 ranks of 4 waited in barrier",
        ),
    ],
    ids=["two receivers", "a skipped subgroup", "an irecv"],
)
@pytest.mark.newer_torch
def test_a_bystander_is_not_blamed(tmp_path, code, cause):
    verdict, _ = stall(tmp_path, code)
    assert (verdict["rank"], verdict["certain"]) == (None, False)
    assert verdict["cause"].startswith(cause)


def fail(folder, code):
    done = launch(folder, code)
    assert done.returncode == 1, done.stderr
    return verdict_of(folder)


# A callback holds up gloo's thread, as a busy node does, before it marks the collective as done.
MARKED_LATE = (
    "future = dist.all_reduce(one, async_op=True).get_future(); "
    "future.add_done_callback(lambda _: time.sleep(0.1)); future.wait()"
)


@pytest.mark.parametrize("call", ["dist.all_reduce(one)", MARKED_LATE], ids=["plain", "late"])
@pytest.mark.newer_torch
def test_ranks_that_fail_in_silence_are_not_blamed_for_one_that_left(tmp_path, call):
    code = f"""
    if rank == 1: time.sleep(0.3); sys.exit()
    try: {call}
    except RuntimeError: pass
    sys.exit(1)
    """
    verdict = fail(tmp_path, code)
    assert (verdict["rank"], verdict["certain"]) == (1, True)


def test_a_bare_system_exit_after_another_rank_left_is_not_certain(tmp_path):
    code = """
    try: rank == 1 or dist.all_reduce(one)
    except RuntimeError: pass
    raise SystemExit(rank != 1)
    """
    verdict = fail(tmp_path, code)
    assert not verdict["certain"]
    assert re.search("note +rank 1 on .* after fewer collectives", "\n".join(verdict["lines"]))


def test_a_bare_system_exit_after_the_last_collective_is_certain(tmp_path):
    verdict = fail(tmp_path, "if rank == 2: time.sleep(0.5); raise SystemExit(1)")
    assert (verdict["rank"], verdict["certain"]) == (2, True)


def test_a_rank_that_fails_with_a_collective_in_flight_is_blamed_itself(tmp_path):
    code = """
    if rank == 2: work = dist.all_reduce(one, async_op=True); raise ValueError("bad batch")
    time.sleep(600)
    """
    verdict = fail(tmp_path, code)
    assert (verdict["rank"], verdict["certain"]) == (2, True)
    assert verdict["cause"] == "ValueError: bad batch"


def test_a_thread_that_died_is_shown_for_the_rank_that_waits_for_it(tmp_path):
    code = """
    if rank == 1: threading.Thread(target=open, args=["no-shard"]).start(); threading.Event().wait()
    dist.all_reduce(one)
    """
    verdict, said = stall(tmp_path, code)
    assert verdict["rank"] == 1
    assert "one of its threads had died of FileNotFoundError" in said


def test_a_rank_that_waits_for_its_loader_shows_the_workers_line(tmp_path):
    code = """
    class Slow(torch.utils.data.Dataset):
        def __len__(self): return 4
        def __getitem__(self, index): return time.sleep(600) if index == 2 else index
    time.sleep(0.5)
    if rank == 2: list(torch.utils.data.DataLoader(Slow(), num_workers=1, multiprocessing_context="fork"))
    dist.all_reduce(one)
    """
    verdict, said = stall(tmp_path, code)
    assert verdict["rank"] == 2
    assert f"waits for a loader worker at train.py:{FIRST_LINE + 2} in __getitem__" in said


def test_a_recorder_that_has_changed_costs_only_its_own_evidence(tmp_path):
    code = """
    torch._C._distributed_c10d._dump_fr_trace = lambda *_: b"something else"
    if rank == 1: time.sleep(600)
    dist.all_reduce(one)
    """
    verdict, said = stall(tmp_path, code)
    assert (verdict["rank"], verdict["cause"]) == (
        1,
        f"hangs at train.py:{FIRST_LINE + 1} in <module>",
    )
    assert "ezpz_probe" not in said


def test_collectives_that_finished_out_of_order_and_many_short_waits_are_no_stall(tmp_path):
    code = """
    large, small = (dist.all_reduce(torch.ones(size), async_op=True) for size in (20_000_000, 1))
    large.wait(); small.wait()
    for _ in range(14):  # the recorder does not count these, and ranks 2 and 3 only sleep
        if rank != 1: time.sleep(0.5)
        if rank == 0: dist.send(one, 1)
        if rank == 1: dist.recv(one, 0)
    os._exit(0)
    """
    done = launch(tmp_path, code, "--stall-timeout", "5")
    assert done.returncode == 0, done.stderr


@pytest.mark.newer_torch
def test_a_wait_for_an_asynchronous_collective_is_a_stall(tmp_path):
    verdict, _ = stall(
        tmp_path, "if rank == 1: time.sleep(600)\ndist.all_reduce(one, async_op=True).wait()"
    )
    assert (verdict["rank"], verdict["certain"]) == (1, True)


def test_requests_that_keep_finishing_are_no_stall_and_one_that_does_not_is(tmp_path):
    code = """
    for step in range(13):
        if rank == 0: time.sleep(0.4 if step < 12 else 600); dist.send(one, 1)
        if rank == 1: dist.irecv(one, 0).wait(); open(f"got-{step}", "w")
    time.sleep(600)
    """
    stall(tmp_path, code)
    assert (tmp_path / "got-11").exists()
