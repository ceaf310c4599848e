"""Ranks that lag, die or fail, and disks that fill: real processes."""

import json
import signal
import sys
import textwrap

import pytest

from ezpz.history.storage import jsonl
from support import launch, run

PRELUDE = """
import json, os, pathlib, sys, time
from ezpz.history import History
from ezpz.history.storage import jsonl

def logged(key):
    log = pathlib.Path("out/metrics.jsonl")
    tables = jsonl.load(log) if log.exists() else []
    return tables[0].statistics().get(key) if tables else None

def until(condition):
    while not condition():
        time.sleep(0.05)
"""


def program(source):
    return PRELUDE + textwrap.dedent(source)


def statistics(folder):
    (table,) = jsonl.load(folder / "out/metrics.jsonl")
    return table.statistics()


def test_rank_0_neither_waits_for_a_late_rank_nor_hides_a_dead_one(tmp_path):
    source = """
        import ezpz
        rank = ezpz.setup_torch()
        history = History(outdir="out", backends="csv")
        if rank == 1:  # starts only when the others' steps are on disk
            until(lambda: logged("loss/ranks") == [2, 2, 2])
        for step in range(2 if rank == 1 else 3):
            history.update({"loss": rank})
        until(lambda: logged("loss/ranks") == [3, 3, 2])
        if rank == 1:
            os._exit(0)
        ezpz.cleanup()
        if rank == 0:
            history.finalize(plot=False)
    """
    done = launch(program(source), 3, tmp_path, "--preload")
    news = "rank 1 stopped answering, and may have died"
    assert done.stderr.count("incomplete") == 1 and f"incomplete: {news}\n" in done.stderr
    assert news in (tmp_path / "out/report.md").read_text()
    assert statistics(tmp_path)["loss/std"] == [(2 / 3) ** 0.5, (2 / 3) ** 0.5, 1]


def test_a_rank_in_backward_is_not_waited_for_and_says_what_came_too_late(tmp_path):
    source = """
        import contextlib, ezpz, torch
        from ezpz.history.sync import background
        background.IDLE_AFTER = background.DEAD_AFTER = 1000  # any wait would end in a warning
        rank = ezpz.setup_torch()
        history = History(outdir="out")
        model = ezpz.wrap_model(torch.nn.Linear(2, 1))
        history.update({"loss": rank})
        if rank == 0:
            assert history.finalize(plot=False)["loss/ranks"] == [2]
        else:
            with contextlib.suppress(RuntimeError):  # once rank 0 has ended
                model(torch.ones(2)).backward()
            history.update({"loss": rank})
    """
    done = launch(program(source), 2, tmp_path, "--preload=torch,torch._dynamo")
    assert "incomplete" not in done.stderr
    assert done.stderr.count("rank 0 did not take the last records of rank 1") == 1


def test_an_exception_on_rank_0_keeps_the_records_and_the_blame(tmp_path):
    source = """
        import ezpz
        history = History(outdir="out")
        rank = ezpz.setup_torch()
        for step in range(2):
            history.update({"loss": rank})
            until(lambda: step or logged("loss/ranks") == [2])
        if rank == 0:
            raise ValueError("loss is nan")
        ezpz.barrier()
    """
    done = launch(program(source), 2, tmp_path, "--preload", check=False)
    assert done.returncode == 1 and "first failure: rank 0" in done.stderr
    assert "ezpz: History" not in done.stderr
    assert statistics(tmp_path)["loss/min"] == [0, 0]


@pytest.mark.parametrize("switch", ["EZPZ_LOCAL_HISTORY", "EZPZ_NO_DISTRIBUTED_HISTORY"])
def test_a_switch_keeps_the_ranks_apart(tmp_path, switch):
    source = """
        history = History(outdir="out")
        history.update({"loss": int(os.environ["RANK"])})
        old = "append_tplot title data dataset xkey plot_kwargs subplots_kwargs tplot_type env_info timings"
        values = history.finalize(plot=False, **dict.fromkeys(old.split()))
        pathlib.Path(os.environ["RANK"]).write_text(json.dumps(values))
    """
    launch(program(source), 2, tmp_path, env={switch: "1"})
    for rank in (0, 1):
        assert json.loads((tmp_path / str(rank)).read_text()) == {"loss": [rank]}
    assert json.loads((tmp_path / "out/metrics.jsonl").read_text())["aggregated"] == {}


def test_forked_ranks_with_a_file_store_need_no_launcher_and_no_finalize(tmp_path):
    source = """
        import torch

        def main(rank):
            history = History(outdir="out")
            store = f"file://{os.getcwd()}/store"
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
            for step in range(20_000):  # more than one message holds
                history.update({"loss": rank + step, "acc": 0})
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()

        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """
    run([sys.executable, "-c", program(source)], tmp_path)
    assert statistics(tmp_path)["loss/mean"] == [step + 0.5 for step in range(20_000)]


def test_ranks_that_cannot_meet_are_told_so(tmp_path):
    source = 'history = History(); history.update({"loss": 1}); history.finalize(plot=False)'
    env = {"RANK": 0, "WORLD_SIZE": 2, "LOCAL_RANK": 0}
    done = run([sys.executable, "-c", program(source)], tmp_path, env)
    assert "cannot reach the other ranks (there is no process group" in done.stderr


def test_records_are_on_disk_before_a_sigkill_and_torch_is_not_imported(tmp_path):
    source = """
        history = History(outdir="out")
        history.update({"loss": 1})
        until(lambda: logged("loss/mean"))
        assert "torch" not in sys.modules
        os.kill(os.getpid(), 9)
    """
    done = run([sys.executable, "-c", program(source)], tmp_path, check=False)
    assert done.returncode == -signal.SIGKILL
    assert statistics(tmp_path)["loss/mean"] == [1]
    assert json.loads((tmp_path / "out/run_info.json").read_text())["directory"] == str(tmp_path)


def test_a_full_disk_warns_once_and_the_log_catches_up_when_there_is_room(tmp_path):
    source = """
        import resource
        no_limit = resource.RLIM_INFINITY
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, no_limit))
        history = History(outdir="out", backends="csv")
        for step in range(300):
            history.update({"loss": step})
            time.sleep(0.002)
        assert len(history.finalize()["loss/mean"]) == 300
        resource.setrlimit(resource.RLIMIT_FSIZE, (no_limit, no_limit))
    """
    done = run([sys.executable, "-B", "-c", program(source)], tmp_path)
    assert done.stderr.count("could not write") == 1 and "File too large" in done.stderr
    assert "saved only in part" in done.stderr
    assert statistics(tmp_path)["loss/mean"] == list(range(300))


def test_the_csv_file_has_every_row_whole_after_a_full_disk(tmp_path):
    source = """
        import csv, resource
        no_limit = resource.RLIM_INFINITY
        history = History(outdir="out", backends="csv")
        resource.setrlimit(resource.RLIMIT_FSIZE, (3001, no_limit))
        step = 0
        while step < 300 or history._metrics_folder.failures < 6:
            history.update({"step": step, "loss": step + 0.5})
            step += 1
            time.sleep(0.005)
        resource.setrlimit(resource.RLIMIT_FSIZE, (no_limit, no_limit))
        history.finalize(plot=False)
        rows = list(csv.DictReader(open("out/metrics.csv")))
        assert [row["loss/mean"] for row in rows] == [str(n + 0.5) for n in range(step)]
    """
    run([sys.executable, "-B", "-c", program(source)], tmp_path)


def test_trying_again_on_a_full_disk_does_not_copy_all_that_waits(tmp_path):
    source = """
        import pathlib, resource, tracemalloc
        from ezpz.history.rows import Row
        from ezpz.history.storage.sinks import Jsonl, KeepUnwritten
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        log = KeepUnwritten(Jsonl("run", None, False))
        for rows in ([Row(n, 0.0, n, {"loss": 0.5}, {}) for n in range(50_000)], []):
            if not rows:
                tracemalloc.start()
            try:
                log.write(pathlib.Path("out"), rows, True)
            except OSError:
                print(tracemalloc.get_traced_memory()[1])
    """
    peak = run([sys.executable, "-B", "-c", program(source)], tmp_path).stdout.split()[1]
    assert int(peak) < 1_000_000  # the rows are 6 MB
