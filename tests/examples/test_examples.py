"""Every example, on two nodes of the Slurm lab."""

import json
import re
import sys

import pytest

from support import lab, run

pytestmark = pytest.mark.lab


def on_two_nodes(command, folder):
    env = {"HF_HUB_OFFLINE": 1, "HF_DATASETS_CACHE": folder / "cache"}
    done = lab(f"salloc --quiet -N2 {command}", folder, env=env, timeout=400)
    return done.stdout + done.stderr


def example(name, folder, launch_flags="-ppn 1"):
    return on_two_nodes(f"ezpz launch {launch_flags} python -m ezpz.examples.{name}", folder)


def recorded(folder, key):
    rows = [
        json.loads(line)["metrics"]
        for file in folder.glob("outputs/**/*.jsonl")
        for line in file.read_text().splitlines()
        if '"metrics"' in line
    ]
    return [row[key] for row in rows if key in row]


def test_minimal_learns(tmp_path):
    example("minimal", tmp_path)
    losses = recorded(tmp_path, "loss")
    assert len(losses) == 100 and losses[-1] < losses[0] / 10


@pytest.mark.newer_torch
def test_fsdp_learns_without_mnist_and_counts_each_sample_once(tmp_path):
    # 501 test images in batches of 50: only rank 0 has a sixth batch.
    output = example("fsdp --batch-size 50", tmp_path)
    assert "curl -fLO" in output and "data: generated images" in output
    assert "test/samples=501" in output
    first, last = map(float, re.findall(r"test/accuracy=(\S+)", output))
    assert first > 0.5 and last > 0.8


@pytest.mark.newer_torch
def test_tensor_with_data_parallelism_learns(tmp_path):
    output = example(
        "tensor_parallel", tmp_path, "-ppn 2 --preload=torch,torch._dynamo,torch.distributed.fsdp"
    )
    assert "2 data-parallel groups of 2" in output
    losses = recorded(tmp_path, "loss")
    assert len(losses) == 24 and losses[-1] < losses[0] / 5


@pytest.mark.newer_torch
def test_distilgpt2_is_fine_tuned_on_a_text_file(tmp_path):
    download = (
        "import huggingface_hub as hub; hub.snapshot_download('distilbert/distilgpt2', "
        "allow_patterns=['*.json', '*.txt', 'model.safetensors'], ignore_patterns='*/*')"
    )
    run([sys.executable, "-c", download], tmp_path, timeout=600)
    lines = (f"Rank {n} waits at the barrier for rank {n + 1}.\n" for n in range(3))
    (tmp_path / "book.txt").write_text("".join(lines))
    # malloc takes huge pages and keeps them, or page faults would take much of the time.
    malloc = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8000000000"
    command = "finetune book.txt --block-size 16 --epochs 4 --lr 2e-4 --save tuned"
    example(command, tmp_path, f"-ppn 1 -x GLIBC_TUNABLES={malloc}")
    losses = recorded(tmp_path, "loss")
    assert len(losses) == 4 and losses[-1] < losses[0] * 0.75
    assert {"model.safetensors", "tokenizer.json"} <= {p.name for p in tmp_path.glob("tuned/*")}


def test_a_message_goes_round_the_ranks(tmp_path):
    output = example("send_recv", tmp_path, "-ppn 2 --preload")
    assert "rank 2 on node002 got 1 from rank 1" in output
    assert "rank 0 on node001 got 6 from rank 3" in output


def test_rpc_reaches_each_node(tmp_path):
    output = example("rpc", tmp_path)
    assert re.findall(r"(\w+) answered", output) == ["node001", "node002"]
    assert "add up to 338350" in output


def test_ezpz_test_passes_on_its_own_flags_and_the_launchers(tmp_path):
    flags = "--train-iters 12 -ppn 2 --tp 2 --preload=torch,torch._dynamo --layer-sizes 16,8"
    assert "ezpz test passed: world size 4" in on_two_nodes(f"ezpz test {flags}", tmp_path)
    assert recorded(tmp_path, "iter") == list(range(6, 13))
