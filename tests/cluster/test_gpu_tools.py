"""Reading the vendors' tables, and telling the job's GPUs from the others."""

import pytest

from cluster import gpu_tables as tables
from ezpz.cluster.devices import CUDA, HIP, INTEL, ROCR
from ezpz.cluster.gpu_tools import Figures, own_gpus, read_table

FIGURES = {
    "NVIDIA": [(97, 61440, 81559), (0, 4, 81559), (-1, -1, 81559)],
    "AMD_SMI_6_0": [(61, 2048, 65520), (0, 10, 65520)],
    "AMD_SMI_6_1": [(62, 2048, 65520), (0, 10, 65520)],
    "AMD_SMI_7": [(70, 9000, 196592), (-1, 284, 196592)],
    "ROCM_SMI": [(73, 2048, 65536), (0, 10, 65536)],
    "XPU_SMI_1_2": [(88.25, 8160.5, -1), (-1, 82, -1)],
    "XPU_SMI_1_3": [(88.25, 8160.5, -1), (-1, 82, -1)],
    "XPU_SMI_2": [(55.25, 100_000, 131072), (-1, 82.5, 131072)],
}


@pytest.mark.parametrize("name", FIGURES)
def test_each_tools_table_is_read(name):
    assert [gpu[1:] for gpu in read_table(getattr(tables, name))] == FIGURES[name]


def test_an_error_is_no_table():
    failed = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    assert read_table(failed) == read_table("No devices were found") == []


def numbers(gpus):
    return "".join(gpu.names[0] for gpu in gpus)


@pytest.mark.parametrize(
    ("vendor", "count", "environ", "expected"),
    [
        ("NVIDIA", 3, {CUDA: "0"}, "012"),
        ("NVIDIA", 2, {CUDA: "2,1"}, "12"),
        ("NVIDIA", 1, {CUDA: "GPU-5fd4d4a1-0000-0000-0000-000000000001"}, "1"),
        ("NVIDIA", 1, {ROCR: "1,2", CUDA: "2"}, "2"),  # Slurm may set every vendor's mask
        ("NVIDIA", 1, {CUDA: "0,1,2"}, ""),
        ("NVIDIA", 1, {CUDA: ""}, ""),
        ("NVIDIA", 1, {}, ""),
        ("AMD", 3, {ROCR: "0"}, "012"),
        ("AMD", 1, {ROCR: "2"}, ""),
        ("AMD", 1, {HIP: "2", CUDA: "2"}, ""),
    ],
)
def test_other_jobs_gpus_are_left_out(vendor, count, environ, expected):
    assert numbers(own_gpus(vendor, read_table(tables.NVIDIA), count, environ)) == expected


BY_ADDRESS = {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}
COMPOSITE = {**BY_ADDRESS, "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}


@pytest.mark.parametrize(
    ("divided", "count", "mask", "environ", "expected"),
    [
        (4, 8, "0", {}, "0123"),  # the job has the node, and the launcher has bound this rank
        (4, 2, "2,3", BY_ADDRESS, "1"),
        (4, 4, "4,5,6,7", BY_ADDRESS, "23"),
        (4, 3, "1,2,3", BY_ADDRESS, "1"),  # card 0 also works for another launch
        (4, 2, "2,3", {}, ""),
        (4, 2, "0,1,2,3", BY_ADDRESS, ""),
        (4, 4, "", BY_ADDRESS, ""),
        (4, 4, "0.0", COMPOSITE, "0123"),
        (4, 2, "2,3", COMPOSITE, "23"),
        (4, 2, "1.0,1.1,2.0", COMPOSITE, "1"),
        (0, 2, "2,3", BY_ADDRESS, "23"),
        (1, 2, "2,3", BY_ADDRESS, ""),  # the cards differ
    ],
)
def test_an_intel_card_counts_if_the_job_has_all_of_its_tiles(
    tmp_path, divided, count, mask, environ, expected
):
    for card in range(divided):
        (tmp_path / f"sys/class/drm/card{card}/gt/gt1").mkdir(parents=True)
    listed = [Figures((str(card), ""), 0, 0, 0) for card in range(4)]
    own = own_gpus("INTEL", listed, count, {INTEL: mask, **environ}, str(tmp_path))
    assert numbers(own) == expected
