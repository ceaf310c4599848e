"""Launches that share a job."""

import contextlib
import errno
import fcntl
import itertools
import os
import threading
from types import SimpleNamespace

import pytest

from ezpz.cluster.job import read_job
from ezpz.plan import claims
from ezpz.plan.claims import Claims
from ezpz.plan.named_gpus import named_gpus
from support import lab


def plan_in(folder, gpus, **more):
    env = {"EZPZ_JOB_HOSTS": f"{folder}/hosts", "EZPZ_JOB_ID": "7", "NGPU_PER_HOST": str(gpus)}
    job = read_job(env | more)
    return SimpleNamespace(env=env | more, job=job, cpus="", job_hosts=["a"], preset=lambda _: "")


def masks(plan, *names):
    """Start a launch of one rank for each list of named GPUs. Return the GPUs that each sees."""
    with contextlib.ExitStack() as stack:
        launches = [stack.enter_context(contextlib.closing(Claims(plan, n))) for n in names]
        return [launch.take([1], ["a"])["a"].seen for launch in launches]


@pytest.mark.parametrize(
    ("command", "variables", "named"),
    [
        ("train.py --device cuda:1", {"GPU": "2"}, [1]),
        ("train.py --device=xpu:11 --lr 0.1", {}, [11]),
        ("sh -c 'train --gpu 1 && test --gpu_id=2'", {}, [1, 2]),
        ("train.py --gpus 2,3", {}, [2, 3]),
        ("train.py trainer.devices=[1]", {}, [1]),
        ("train.py a.yaml", {"TORCH_DEVICE": "cuda:1"}, [1]),
        ("train.py", {"GPU_ID": "3"}, [3]),
        ("train.py --config=a.yaml", {}, [2]),
        ("train.py b.json", {}, [1]),
        ("train.py --gpus 1 --devices 2 --num-gpu 1 --batch_per_device 2 --gpu 0.5 gone.yaml", {}, []),
        ("run nvidia/cuda:12.1 --gres=gpu:1 --device cuda 3", {}, []),
        ("train.py", {"CUDA_VISIBLE_DEVICES": "1,2", "SBATCH_GRES": "gpu:1", "NGPUS": "2"}, []),
    ],
)  # fmt: skip
def test_a_gpus_name_is_told_from_a_count(tmp_path, monkeypatch, command, variables, named):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text("gpus: 1\ndevice: cuda:2  # or cuda:3\n")
    (tmp_path / "b.json").write_text('{"gpu":1, "lr": 2}')
    assert named_gpus(command.split(), variables) == named


@pytest.mark.parametrize("vendor", ["NVIDIA", "INTEL"])
def test_launches_that_name_different_gpus_get_just_those_in_any_order(tmp_path, vendor):
    for order in itertools.permutations(range(4)):
        seen = masks(plan_in(tmp_path, 4, GPU_TYPE=vendor), *([number] for number in order))
        assert seen == 4 * [[0, 1, 2, 3]]


def test_plain_and_named_launches_get_a_gpu_each_in_any_mix(tmp_path):
    for names in itertools.product([[], [0], [1], [2]], repeat=3):
        seen = masks(plan_in(tmp_path, 3), *names)
        assert {mask[sum(name)] for mask, name in zip(seen, names, strict=True)} == {0, 1, 2}


def test_equal_commands_get_a_gpu_each_even_if_their_gpu_1_only_meant_yes(tmp_path):
    assert {mask[0] for mask in masks(plan_in(tmp_path, 4), *4 * [[1]])} == {0, 1, 2, 3}


def test_a_number_that_ezpz_cannot_see_leads_to_that_gpu_or_to_none_but_never_to_a_held_one(
    tmp_path,
):
    assert masks(plan_in(tmp_path, 4), [], [], [], []) == [[0, 1, 2, 3], [3, 1, 2], [2, 1], [1]]
    assert masks(plan_in(tmp_path, 4), [2], []) == [[0, 1, 2, 3], [3, 1]]
    assert masks(plan_in(tmp_path, 4, GPU_TYPE="INTEL"), [], []) == [[0, 1, 2, 3], [3]]


def test_a_launch_waits_for_the_lock_and_then_sees_what_its_holder_took(tmp_path, capfd):
    first, second = (Claims(plan_in(tmp_path, 2)) for _ in range(2))
    found = []
    waiting = threading.Thread(target=lambda: found.append(second.take([1], ["a"])))
    with first._others():
        waiting.start()
        waiting.join(0.7)
        first._held.add(("a", "0"))
        first._publish()
    waiting.join()
    assert found[0]["a"].held == [1] and not capfd.readouterr().err
    first.close()
    second.close()


def test_a_launch_that_goes_on_without_the_lock_says_so(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(claims, "LOCK_TIMEOUT", 0.01)
    holder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    assert masks(plan_in(tmp_path, 2), [], []) == [[0, 1], [1]]
    assert (
        "locked for 0.01 s, so this job's launches may take the same GPUs" in capfd.readouterr().err
    )
    os.close(holder)


def test_a_launch_says_so_if_its_folder_takes_no_locks(tmp_path, monkeypatch, capfd):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert masks(plan_in(tmp_path, 2), []) == [[0, 1]]
    assert capfd.readouterr().err.count("No locks available, so this job's launches may") == 1


def test_a_lone_launch_keeps_the_first_nodes_whatever_dead_launches_have_left(tmp_path):
    plan = plan_in(tmp_path, 0)
    plan.cpus, plan.job_hosts = "4,2,4", ["a", "b", "c"]
    dead = Claims(plan)
    assert list(dead.take([4], plan.job_hosts)) == ["a"]
    (file,) = tmp_path.iterdir()
    left_behind = file.read_bytes()
    dead.close()
    file.write_bytes(left_behind)
    lone = Claims(plan)
    assert list(lone.take([4, 2], plan.job_hosts)) == ["a", "b"]
    assert not file.exists()
    lone.close()


JOB = r"""#!/bin/bash -e
hold() { # NAME FLAGS...
  ezpz launch "${@:2}" sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES >$0.new; mv $0.new $0
    until [ -e go ] || [ -e go-$0 ]; do sleep 0.05; done' "$1" 2>"$1.err" &
}
started() { for name; do until [[ -e $name ]]; do sleep 0.05; done; done; }
for name in a b c d; do hold $name -n 1; done
last=$!
started a b c d
hold extra -n 1
started extra
touch go-extra
wait $!
kill -KILL $last
wait $last || :
hold after -n 1
started after
touch go
wait
rm go
hold cpu1 -n 1 -x TORCH_DEVICE=cpu
hold cpu2 -n 1 -x TORCH_DEVICE=cpu
started cpu1 cpu2
touch go
wait
rm go
GPU=1 hold one -n 1
started one
hold zero -n 1 -x TORCH_DEVICE=cuda:0
started zero
touch go
wait
"""


@pytest.mark.lab
def test_launches_take_what_is_free_and_share_when_nothing_is(tmp_path):
    (tmp_path / "job.sh").write_text(JOB)
    lab("lab-batch -N2 --ntasks-per-node=2 --gpus-per-node=2 job.sh", tmp_path, gpus=2)

    def read(*names):
        return sorted((tmp_path / name).read_text().strip() for name in names)

    assert read(*"abcd") == ["node001 0,1", "node001 1", "node002 0,1", "node002 1"]
    assert "taking GPU 1 of node002" in "".join(read(*(f"{name}.err" for name in "abcd")))
    assert read("extra") == ["node001 0,1"]
    assert "too few GPUs free" in read("extra.err")[0]
    # A launch that is killed holds nothing.
    assert read("after")[0].split(",")[0] == read("d")[0].split(",")[0]
    assert "warning" not in "".join(read("a.err", "b.err", "c.err", "after.err"))
    assert read("cpu1", "cpu2") == ["node001 0,1", "node002 0,1"]
    assert read("one", "zero") == ["node001 0,1", "node001 0,1"]
