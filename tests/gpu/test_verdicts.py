"""Faults under real NCCL, in a program that does not use ezpz. Rank 1 is always the cause."""

import json
import re
from pathlib import Path

import pytest

FAULT = Path(__file__).parent / "programs" / "fault.py"
COLLECTIVE_TIMEOUT = 15


HANDLING = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
# After a timeout the watchdog sleeps four times this long. One scenario keeps the default of 15 s.
DUMP_WAIT = "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"
# Each is the fault, the ranks, more variables, and words that the verdict must hold.
SCENARIOS = {
    "absent": ("absent", 3, {DUMP_WAIT: None}, "never entered all_reduce"),
    "absent-handling-1": ("absent", 3, {HANDLING: 1}, "never entered all_reduce"),
    "subgroup": ("subgroup", 4, {}, "load_batch"),
    "send-recv": ("send-recv", 3, {}, "load_batch"),
    "ring": ("ring", 4, {}, "load_batch"),
    "other-collective": ("other-collective", 3, {}, "called all_gather"),
    "other-size": ("other-size", 3, {}, "1,048,576 float elements"),
    "killed": ("killed", 3, {}, "killed by SIGKILL"),
    "finally": ("finally", 3, {}, "ValueError: the batch has no labels"),
    "exit": ("exit", 3, {}, "exit code 3"),
    "out-of-memory": ("out-of-memory", 3, {}, "CUDA out of memory"),
    "assert": ("assert", 3, {}, "device-side assert"),
    "assert-in-watchdog": ("assert-in-watchdog", 3, {}, "device-side assert"),
}


def verdict_in(folder):
    (file,) = folder.glob("outputs/runs/*/verdict.json")
    return json.loads(file.read_text())


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_verdict_names_the_rank_and_the_cause(name, on_gpus, tmp_path):
    fault, ranks, env, words = SCENARIOS[name]
    env = {DUMP_WAIT: 4000, **env}
    done = on_gpus(
        ranks, FAULT, fault, COLLECTIVE_TIMEOUT, flags=["--log-ranks"], env=env, check=False
    )
    summary = re.search(r"^ezpz: first failure: rank 1 on \S+: .*", done.stderr, re.M | re.S)
    assert done.returncode != 0 and summary and words in summary[0], done.stderr
    assert verdict_in(tmp_path)["certain"]


@pytest.mark.parametrize("fault", ["absent", "after-sends"])
def test_the_stall_timeout_does_not_wait_for_nccls(fault, on_gpus, tmp_path):
    done = on_gpus(3, FAULT, fault, flags=["--stall-timeout", "30"], check=False)
    assert (done.returncode, verdict_in(tmp_path)["rank"]) == (124, 1), done.stderr


def test_a_collective_that_is_only_queued_is_not_blamed_on_the_hardware(on_gpus):
    done = on_gpus(4, FAULT, "queued", flags=["--stall-timeout", "30"], check=False)
    assert done.returncode == 124 and "GPU or the network" not in done.stderr, done.stderr
    assert "load_batch" in done.stderr and "load_labels" in done.stderr, done.stderr


def test_two_ranks_on_one_gpu_get_a_hint(on_gpus, tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": 0}
    on_gpus(2, FAULT, "none", flags=["--log-ranks"], env=env, share=False, check=False)
    assert "two ranks chose one GPU" in "".join(verdict_in(tmp_path)["lines"])


def test_a_wrong_interface_gets_a_hint(on_gpus, tmp_path):
    env = {"NCCL_SOCKET_IFNAME": "absent0"}
    on_gpus(2, FAULT, "none", flags=["--log-ranks"], env=env, share=False, check=False)
    assert "NCCL_SOCKET_IFNAME" in "".join(verdict_in(tmp_path)["lines"])


def test_an_import_that_spoils_forks_is_not_preloaded(on_gpus, tmp_path):
    (tmp_path / "counts.py").write_text("import torch; torch._C._cuda_getDeviceCount()")
    code = "import torch; print(torch.ones(1, device='cuda').item())"
    done = on_gpus(1, "-c", code, flags=["--preload=counts"], share=False)
    assert (done.stdout, "not preloading" in done.stderr) == ("1.0\n", True)
