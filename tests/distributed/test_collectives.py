import re
from pathlib import Path

import pytest

from support import launch

PROGRAMS = Path(__file__).parent / "programs"


def checks_in(program):
    return re.findall(r"^def (check_\w+)", program.read_text(), re.MULTILINE)


def passed_on(rank, folder):
    return (folder / f"passed.{rank}").read_text().splitlines()


@pytest.mark.parametrize(("ranks", "flags"), [(1, []), (3, []), (4, ["--preload"])], ids=str)
def test_collectives_on_every_rank_and_on_a_subgroup_without_rank_0(ranks, flags, tmp_path):
    launch(PROGRAMS / "collectives.py", ranks, tmp_path, *flags)
    checks = checks_in(PROGRAMS / "collectives.py")
    assert passed_on(0, tmp_path) == [*checks, "end"]
    for rank in range(1, ranks):
        assert passed_on(rank, tmp_path) == [*checks, *(f"subgroup {c}" for c in checks), "end"]


@pytest.mark.newer_torch
def test_ddp_fsdp2_and_tensor_with_data_parallelism_give_the_gradients_of_one_process(tmp_path):
    launch(PROGRAMS / "gradients.py", 4, tmp_path, "--preload=torch,torch._dynamo", timeout=400)
    for rank in range(4):
        assert passed_on(rank, tmp_path) == [*checks_in(PROGRAMS / "gradients.py"), "end"]


@pytest.mark.newer_torch
def test_models_with_fp32_buffers_train_in_bf16(tmp_path):
    launch(PROGRAMS / "buffers.py", 2, tmp_path, "--preload=torch,torch._dynamo")
    assert passed_on(1, tmp_path) == [*checks_in(PROGRAMS / "buffers.py"), "end"]
