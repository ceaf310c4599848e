"""The library on NCCL. Most programs are the ones that tests/distributed runs on gloo."""

import json
import re
from pathlib import Path

import pytest

from support import ROOT, ezpz

PROGRAMS = Path(__file__).parent / "programs"
SHARED = ROOT / "tests" / "distributed" / "programs"


def recorded(folder, key, part="metrics"):
    lines = (
        line for file in folder.glob("outputs/**/*.jsonl") for line in file.read_text().splitlines()
    )
    rows = [json.loads(line).get(part, {}) for line in lines]
    return [row[key] for row in rows if key in row]


@pytest.mark.parametrize(
    ("program", "ranks", "backend"),
    [
        ("gradients.py", 4, None),
        ("buffers.py", 2, None),
        ("collectives.py", 3, "nccl"),
        ("collectives.py", 3, None),  # gloo beside NCCL, from init_distributed
    ],
)
def test_every_check_passes_on_every_rank(program, ranks, backend, on_gpus, tmp_path):
    on_gpus(ranks, SHARED / program, env={"TORCH_BACKEND": backend})
    for rank in range(ranks):
        assert (tmp_path / f"passed.{rank}").read_text().endswith("\nend\n")


@pytest.mark.parametrize("flags", [(), ("--preload",)], ids=["started", "forked"])
def test_set_up_history_and_an_adopted_group(flags, on_gpus, tmp_path):
    done = on_gpus(2, PROGRAMS / "library.py", flags=flags)
    assert "not preloading" not in done.stderr
    assert recorded(tmp_path, "loss") == [0, 1, 2]
    assert recorded(tmp_path, "loss/mean", "aggregated") == [0.5, 1.5, 2.5]


def test_all_ranks_stop_at_one_step(on_gpus, tmp_path):
    on_gpus(3, SHARED / "stopping.py")
    for rank in range(3):
        stops, _ = json.loads((tmp_path / f"stops.{rank}").read_text())
        assert (stops["nothing"], stops["SIGUSR1"], stops["near"]) == (None, 6, 6)


@pytest.mark.parametrize(
    ("way", "status"), [("exit", 3), ("exit-finally", 3), ("raise-finally", 1)]
)
def test_a_failing_rank_does_not_wait_for_the_others(way, status, on_gpus):
    done = on_gpus(2, PROGRAMS / "leaving.py", way, check=False, timeout=90)
    assert done.returncode == status and "first failure: rank 1 on" in done.stderr, done.stderr


def test_a_program_may_end_without_cleanup(on_gpus):
    assert "the sum is 3.0" in on_gpus(3, PROGRAMS / "leaving.py", "return").stdout


def test_the_doctor_finds_the_gpu_and_no_error(tmp_path):
    done = ezpz("doctor", cwd=tmp_path)
    assert re.search("^ok +devices .*, with nccl", done.stdout, re.M), done.stdout


@pytest.mark.parametrize(
    ("example", "ranks"),
    [("minimal", 2), ("fsdp --epochs 1 --no-download --dtype bf16", 2), ("tensor_parallel", 4)],
)
def test_an_example_learns(example, ranks, on_gpus, tmp_path):
    on_gpus(ranks, "-m", *f"ezpz.examples.{example}".split())
    losses = recorded(tmp_path, "loss")
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("example", "says"),
    [
        ("test --train-iters 20 --tp 2", "ezpz test passed: world size 2 on cuda"),
        ("send_recv", "got 1 from rank 1"),
    ],
)
def test_an_example_reports_success(example, says, on_gpus):
    done = on_gpus(2, "-m", *f"ezpz.examples.{example}".split())
    assert says in done.stdout + done.stderr


def test_a_checkpoint_is_resumed(on_gpus):
    command = ("-m", "ezpz.examples.checkpoint", "--save-every", 5, "--steps")
    on_gpus(2, *command, 5)
    done = on_gpus(2, *command, 10)
    assert "resumed at step 5" in done.stdout + done.stderr
