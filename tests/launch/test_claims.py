"""Launches that share a job."""

from types import SimpleNamespace

import pytest

from ezpz.launch.claims import Claims
from ezpz.launch.devices import mask_for
from support import lab


@pytest.mark.parametrize(
    ("environ", "only_these", "mask"),
    [
        ({"CUDA_VISIBLE_DEVICES": "4,6,7"}, False, {"CUDA_VISIBLE_DEVICES": "6,4,7"}),
        ({"CUDA_VISIBLE_DEVICES": "4,6,7"}, True, {"CUDA_VISIBLE_DEVICES": "6"}),
        (
            {"NGPU_PER_HOST": "2", "ROCR_VISIBLE_DEVICES": "4,6"},
            True,
            {"CUDA_VISIBLE_DEVICES": "1"},
        ),
        ({"GPU_TYPE": "AMD", "HIP_VISIBLE_DEVICES": "2,3"}, True, {"HIP_VISIBLE_DEVICES": "3"}),
        ({"GPU_TYPE": "INTEL", "NGPU_PER_HOST": "12"}, False, {"ZE_AFFINITY_MASK": "1"}),
        ({"NGPU_PER_HOST": "4", "CUDA_VISIBLE_DEVICES": "3"}, True, {}),
    ],
)
def test_the_second_device_is_chosen_in_the_mask_that_the_runtime_reads(environ, only_these, mask):
    assert mask_for([1], only_these, environ) == mask


def test_a_lone_launch_keeps_the_first_nodes_whatever_dead_launches_have_left(tmp_path):
    env = {"EZPZ_JOB_HOSTS": f"{tmp_path}/hosts", "EZPZ_JOB_ID": "7", "EZPZ_JOB_CPUS": "4,2,4"}
    plan = SimpleNamespace(env=env, job_hosts=["a", "b", "c"], preset=lambda name: "")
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
"""


@pytest.mark.lab
def test_launches_take_what_is_free_and_share_when_nothing_is(tmp_path):
    (tmp_path / "job.sh").write_text(JOB)
    lab("lab-batch -N2 --ntasks-per-node=2 --gpus-per-node=2 job.sh", tmp_path, gpus=2)

    def read(*names):
        return sorted((tmp_path / name).read_text().strip() for name in names)

    assert read(*"abcd") == ["node001 0,1", "node001 1,0", "node002 0,1", "node002 1,0"]
    assert "taking GPU 1 of node002" in "".join(read(*(f"{name}.err" for name in "abcd")))
    assert read("extra") == ["node001 0,1"]
    assert "too few GPUs free" in read("extra.err")[0]
    assert read("after") == read("d")  # a launch that is killed holds nothing
    assert "warning" not in "".join(read("a.err", "b.err", "c.err", "after.err"))
    assert read("cpu1", "cpu2") == ["node001 0,1", "node002 0,1"]
