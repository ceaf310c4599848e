import re
import sys
from pathlib import Path

import pytest
import torch

from ezpz.data.distributed import TPBroadcastDataLoader, equal_steps
from support import launch, run

PROGRAM = Path(__file__).with_name("rank_checks.py")


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (tmpdir := folder / ("pbs.1234567." + "long-server-name." * 6)).mkdir()
    env = {"TMPDIR": tmpdir, "HF_HUB_OFFLINE": 1, "HF_DATASETS_CACHE": folder / "cache"}
    preload = "--preload=torch,datasets,pytest"
    return folder, launch(PROGRAM, 4, folder, preload, env=env, check=False)


@pytest.mark.parametrize("check", re.findall(r"def (check_\w+)", PROGRAM.read_text()))
def test_on_four_ranks(launched, check):
    folder, done = launched
    assert len(list(folder.glob(f"{check}.*"))) == 4, done.stderr


def test_a_lone_process_passes_its_batches_through():
    batch = torch.ones(3)
    (step,) = equal_steps(TPBroadcastDataLoader([batch], None))
    assert step.batch is batch and (step.samples, step.weight) == (3, 1)


def test_the_package_is_lazy_and_a_missing_extra_is_named(tmp_path):
    program = """if True:
        import sys, ezpz.data.arguments
        assert "torch" not in sys.modules
        sys.modules["datasets"] = None
        ezpz.data.hf.load_hf_texts("wikitext", "train", "text", 0)
    """
    done = run([sys.executable, "-c", program], tmp_path, check=False)
    assert done.stderr.endswith("pip install datasets)\n")
