"""The masks that a launch or a trial gives its ranks."""

import itertools

import pytest

from ezpz.cluster.devices import CUDA, HIP, INTEL, ROCR, mask_for, visible


@pytest.mark.parametrize(
    ("environ", "mask"),
    [
        ({CUDA: "4,6,7"}, {CUDA: "6"}),
        ({"GPU_TYPE": "NVIDIA", CUDA: "4,6", ROCR: "4,6"}, {CUDA: "6"}),
        ({"GPU_TYPE": "AMD"}, {HIP: "1", CUDA: "1"}),
        ({"GPU_TYPE": "AMD", ROCR: "4,6", CUDA: "4,6"}, {HIP: "1", CUDA: "1"}),
        ({"GPU_TYPE": "INTEL", INTEL: ""}, {INTEL: "1"}),
        ({CUDA: "3"}, {}),  # the launcher has bound it
        ({ROCR: "3"}, {}),
        ({CUDA: ""}, {}),  # the user has hidden them all
    ],
)
def test_the_second_device_is_chosen_in_the_masks_that_the_runtime_reads(environ, mask):
    assert mask_for([1], {"NGPU_PER_HOST": "4", **environ}) == mask


def left_by_rocm(environ):
    """The GPUs of a node of 8 that the runtime shows, by AMD's description of its masks."""
    gpus = [str(number) for number in range(8)]
    for mask in (environ.get(ROCR), environ.get(HIP, environ.get(CUDA))):
        gpus = [gpus[int(entry)] for entry in mask.split(",")] if mask else gpus
    return gpus


def test_torch_and_the_runtime_both_see_the_chosen_gpus_under_any_mix_of_amds_masks(monkeypatch):
    import torch

    monkeypatch.setattr(torch.version, "hip", "6.4.0")
    mixes = itertools.product([None, "4,5,6,7"], [None, "3,2,1"], [None, "0,2,3"], ["AMD", ""])
    for values, positions in itertools.product(mixes, [[0], [2], [2, 1]]):
        named = zip((ROCR, HIP, CUDA, "GPU_TYPE"), values, strict=True)
        before = {"NGPU_PER_HOST": "8"} | {name: value for name, value in named if value}
        after = before | mask_for(positions, before)
        assert visible(before) == left_by_rocm(before)
        assert left_by_rocm(after) == [left_by_rocm(before)[at] for at in positions]
        for name in (ROCR, HIP, CUDA):
            monkeypatch.delenv(name, raising=False)
            if name in after:
                monkeypatch.setenv(name, after[name])
        assert torch.cuda._parse_visible_devices() == list(map(int, after[CUDA].split(",")))
