import json
import sys

import pytest

from ezpz import utils
from ezpz.errors import EzpzError
from support import run

OPTIMIZER = {
    "type": "AdamW",
    "params": {"lr": "auto", "weight_decay": "auto", "torch_adam": True, "adam_w_mode": True},
}
WARMUP = ("warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps")
DEFAULT = {
    "gradient_accumulation_steps": 1,
    "gradient_clipping": "auto",
    "steps_per_print": 10,
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "wall_clock_breakdown": False,
    "wandb": {"enabled": True},
    "bf16": {"enabled": True},
    "flops_profiler": {
        "enabled": True,
        "profile_step": 1,
        "module_depth": -1,
        "top_modules": 1,
        "detailed": True,
    },
    "optimizer": OPTIMIZER,
    "scheduler": {"type": "WarmupDecayLR", "params": dict.fromkeys(WARMUP, "auto")},
}
PARSE = """
import json, sys
from deepspeed.runtime.config import DeepSpeedConfig
parsed = [DeepSpeedConfig(each) for each in json.loads(sys.stdin.read().replace('"auto"', "8"))]
print(json.dumps([[each.zero_optimization_stage, each.optimizer_name] for each in parsed]))
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(**options):
    return utils.get_deepspeed_config_json(save_config=False, **options)


def test_deepspeeds_own_parser_accepts_every_stage(tmp_path):
    configs = [build(stage=stage) for stage in range(4)]
    configs += [utils.write_deepspeed_zero12_auto_config(stage) for stage in range(3)]
    configs += [utils.write_deepspeed_zero3_auto_config()]
    switches = [name for name, default in vars(utils.ZeroConfig()).items() if default is None]
    everything = dict.fromkeys(switches, False) | {
        "offload_param": {"device": "cpu", "nvme_path": None},
        "offload_optimizer": {"device": "cpu"},
        "sub_group_size": 1e9,
        "zero_hpz_partition_size": 1,
    }
    configs += [build(stage=3, bf16=False, fp16=True, auto_config=False, **everything)]
    configs += [utils.write_generic_deepspeed_config(optimizer=OPTIMIZER)]
    env = {"DS_ACCELERATOR": "cpu", "HOME": tmp_path}
    done = run([sys.executable, "-c", PARSE], tmp_path, env, input=json.dumps(configs), timeout=400)
    stages = [0, 1, 2, 3, 0, 1, 2, 3, 3, 0]
    assert json.loads(done.stdout.splitlines()[-1]) == [[stage, "adamw"] for stage in stages]


def test_the_default_is_saved_where_it_is_loaded_from(tmp_path):
    assert utils.get_deepspeed_config_json() == DEFAULT == utils.load_ds_config()
    (saved,) = (tmp_path / "ds_configs").iterdir()
    assert saved.read_text() == json.dumps(DEFAULT, indent=4) + "\n"
    utils.get_deepspeed_config_json(output_file="a/b.json", output_dir="unused")
    utils.get_deepspeed_config_json(output_dir="c")
    assert utils.load_ds_config("a/b.json") == utils.load_ds_config("c/deepspeed_config.json")


def test_a_file_that_the_call_did_not_name_is_kept(tmp_path):
    (tmp_path / "deepspeed_config.json").write_text("mine")
    for _ in range(2):
        utils.get_deepspeed_config_json(output_dir=tmp_path)
    assert [file.read_text() for file in tmp_path.glob("*.*.json")] == ["mine"]


def test_the_generic_builder_writes_nothing_and_omits_none(tmp_path):
    config = utils.write_generic_deepspeed_config(fp16=utils.get_fp16_config_json())
    assert config == dict(list(DEFAULT.items())[:6]) | {"fp16": {"enabled": True}}
    assert not list(tmp_path.iterdir())


def test_zero_arguments_and_a_given_section():
    assert build(stage=2, overlap_comm=False)["zero_optimization"] == {
        "stage": 2,
        "allgather_bucket_size": 500_000_000,
        "overlap_comm": False,
        "reduce_scatter": True,
        "reduce_bucket_size": 500_000_000,
        "stage3_max_live_parameters": 1_000_000_000,
        "stage3_max_reuse_distance": 1_000_000_000,
        "stage3_prefetch_bucket_size": 500_000_000,
        "stage3_param_persistence_threshold": 1_000_000,
    }
    for stage in (0, 3):
        assert build(stage=stage, zero_optimization={"stage": 1})["zero_optimization"] == {
            "stage": 1
        }
    with pytest.raises(ValueError, match="not 4"):
        build(stage=4)


def test_auto_config_and_precision():
    config = build(auto_config=False, bf16=False, fp16=True, wandb=None)
    assert (config["optimizer"], config["scheduler"]) == (
        {"type": "AdamW"},
        {"type": "WarmupDecayLR"},
    )
    assert (config["bf16"], config["fp16"]) == (
        utils.get_bf16_config_json(False),
        {"enabled": True},
    )
    assert "wandb" not in config
    with pytest.raises(ValueError, match="bf16=False"):
        build(fp16=True)


def test_the_auto_files():
    config = utils.write_deepspeed_zero3_auto_config()
    assert config == utils.load_ds_config("ds_configs/deepspeed_zero3_auto_config.json")
    assert config.pop("zero_optimization") == {
        "stage": 3,
        "allgather_partitions": True,
        "allgather_bucket_size": 200000000,
        "overlap_comm": True,
        "reduce_scatter": True,
        "reduce_bucket_size": "auto",
        "contiguous_gradients": True,
    }
    assert config == DEFAULT | {"steps_per_print": 1, "wall_clock_breakdown": True}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("a.JSON", '{"lr":\t1e-4}'), ("a.yml", "lr: 1e-4\r\n")])
def test_files_load_however_they_were_saved(name, text, encoding, tmp_path):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert utils.load_ds_config(name) == {"lr": 0.0001}


@pytest.mark.parametrize(("name", "text"), [("a.json", "{"), ("a.yaml", "a: ["), ("a.yaml", "")])
def test_a_broken_file_is_named(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(EzpzError, match=name):
        utils.load_ds_config(name)


def test_a_file_without_end_is_refused():
    with pytest.raises(EzpzError, match="/dev/zero is past the limit of 16 MB"):
        utils.load_ds_config("/dev/zero")
