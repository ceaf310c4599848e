"""DeepSpeed configurations, as plain dicts.

DeepSpeed's parser fails on a null or on a bare `true` for a section, so whatever is None is left
out. Only the Hugging Face Trainer fills in "auto"; with DeepSpeed alone, give numbers.
"""

import dataclasses
import inspect
import json
import os
import re
import zlib
from pathlib import Path
from typing import Any

from ezpz.common import messages
from ezpz.common.files import read_whole, write_atomically
from ezpz.errors import EzpzError

Section = dict[str, Any]
Size = int | str | None
AnyPath = str | os.PathLike[str] | None


@dataclasses.dataclass
class ZeroConfig:
    """The `zero_optimization` section, under DeepSpeed's own key names."""

    stage: int = 0
    allgather_partitions: bool | None = None
    allgather_bucket_size: Size = 500_000_000
    overlap_comm: bool | None = None
    reduce_scatter: bool | None = True
    reduce_bucket_size: Size = 500_000_000
    contiguous_gradients: bool | None = None
    offload_param: Section | None = None
    offload_optimizer: Section | None = None
    stage3_max_live_parameters: Size = 1_000_000_000
    stage3_max_reuse_distance: Size = 1_000_000_000
    stage3_prefetch_bucket_size: Size = 500_000_000
    stage3_param_persistence_threshold: Size = 1_000_000
    sub_group_size: Size = None
    elastic_checkpoint: bool | None = None
    stage3_gather_16bit_weights_on_model_save: bool | None = None
    ignore_unused_parameters: bool | None = None
    round_robin_gradients: bool | None = None
    zero_hpz_partition_size: Size = None
    zero_quantized_weights: bool | None = None
    zero_quantized_gradients: bool | None = None
    log_trace_cache_warnings: bool | None = None


def get_bf16_config_json(enabled: bool = True) -> Section:
    return {"enabled": enabled}


def get_fp16_config_json(enabled: bool = True) -> Section:
    return {"enabled": enabled}


def get_flops_profiler_config_json(
    enabled: bool = True,
    profile_step: int = 1,
    module_depth: int = -1,
    top_modules: int = 1,
    detailed: bool = True,
) -> Section:
    return _without_none(locals())


def get_deepspeed_adamw_optimizer_config_json(auto_config: bool = True) -> Section:
    params = {"lr": "auto", "weight_decay": "auto", "torch_adam": True, "adam_w_mode": True}
    return {"type": "AdamW", "params": params} if auto_config else {"type": "AdamW"}


def get_deepspeed_warmup_decay_scheduler_config_json(auto_config: bool = True) -> Section:
    """Return the section. Without `auto_config`, add `total_num_steps` under "params"."""
    names = ("warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps")
    params = dict.fromkeys(names, "auto") if auto_config else None
    return _without_none({"type": "WarmupDecayLR", "params": params})


def get_deepspeed_zero_config_json(zero_config: ZeroConfig) -> Section:
    if zero_config.stage not in range(4):
        raise ValueError(f"the ZeRO stage is 0, 1, 2 or 3, not {zero_config.stage!r}")
    fields = _without_none(dataclasses.asdict(zero_config))
    return {key: int(size) if isinstance(size, float) else size for key, size in fields.items()}


def write_generic_deepspeed_config(
    gradient_accumulation_steps: int | str = 1,
    gradient_clipping: float | str = "auto",
    steps_per_print: int = 10,
    train_batch_size: Size = "auto",
    train_micro_batch_size_per_gpu: Size = "auto",
    wall_clock_breakdown: bool = False,
    wandb: Section | bool | None = None,
    bf16: Section | bool | None = None,
    fp16: Section | bool | None = None,
    flops_profiler: Section | None = None,
    optimizer: Section | None = None,
    scheduler: Section | None = None,
    zero_optimization: Section | None = None,
) -> Section:
    """Return each argument under its own name. Despite the name, it writes no file."""
    config = _without_none(locals())
    for name in ("wandb", "bf16", "fp16"):
        if name in config and not isinstance(config[name], dict):
            config[name] = {"enabled": config[name]}
    if all(config.get(name, {}).get("enabled") is True for name in ("bf16", "fp16")):
        raise ValueError("DeepSpeed refuses bf16 and fp16 together\n  fix: pass bf16=False")
    return config


def get_deepspeed_config_json(
    auto_config: bool = True,
    gradient_accumulation_steps: int | str = 1,
    gradient_clipping: float | str = "auto",
    steps_per_print: int = 10,
    train_batch_size: Size = "auto",
    train_micro_batch_size_per_gpu: Size = "auto",
    wall_clock_breakdown: bool = False,
    wandb: bool | None = True,
    bf16: bool | None = True,
    fp16: bool | None = None,
    flops_profiler: Section | None = None,
    optimizer: Section | None = None,
    scheduler: Section | None = None,
    zero_optimization: Section | None = None,
    stage: int = 0,
    allgather_partitions: bool | None = None,
    allgather_bucket_size: Size = 500_000_000,
    overlap_comm: bool | None = None,
    reduce_scatter: bool | None = True,
    reduce_bucket_size: Size = 500_000_000,
    contiguous_gradients: bool | None = None,
    offload_param: Section | None = None,
    offload_optimizer: Section | None = None,
    stage3_max_live_parameters: Size = 1_000_000_000,
    stage3_max_reuse_distance: Size = 1_000_000_000,
    stage3_prefetch_bucket_size: Size = 500_000_000,
    stage3_param_persistence_threshold: Size = 1_000_000,
    sub_group_size: Size = None,
    elastic_checkpoint: bool | None = None,
    stage3_gather_16bit_weights_on_model_save: bool | None = None,
    ignore_unused_parameters: bool | None = None,
    round_robin_gradients: bool | None = None,
    zero_hpz_partition_size: Size = None,
    zero_quantized_weights: bool | None = None,
    zero_quantized_gradients: bool | None = None,
    log_trace_cache_warnings: bool | None = None,
    save_config: bool = True,
    output_file: AnyPath = None,
    output_dir: AnyPath = None,
) -> Section:
    """Return a configuration, and save it to `output_file`, or in `output_dir`."""
    given = dict(locals())
    zero = ZeroConfig(**{field.name: given[field.name] for field in dataclasses.fields(ZeroConfig)})
    defaults = {
        "flops_profiler": get_flops_profiler_config_json(),
        "optimizer": get_deepspeed_adamw_optimizer_config_json(auto_config),
        "scheduler": get_deepspeed_warmup_decay_scheduler_config_json(auto_config),
        "zero_optimization": get_deepspeed_zero_config_json(zero) if stage else None,
    }
    names = inspect.signature(write_generic_deepspeed_config).parameters
    chosen: Section = {n: defaults.get(n) if given[n] is None else given[n] for n in names}
    config = write_generic_deepspeed_config(**chosen)
    if save_config:
        path = Path(output_file or Path(output_dir or "ds_configs", "deepspeed_config.json"))
        _save(config, path, is_named=bool(output_file))
    return config


def write_deepspeed_zero12_auto_config(zero_stage: int = 1, output_dir: AnyPath = None) -> Section:
    """Write deepspeed_zero<stage>_auto_config.json, for the Hugging Face Trainer, and return it."""
    config = get_deepspeed_config_json(
        steps_per_print=1,
        wall_clock_breakdown=True,
        stage=zero_stage,
        zero_optimization={
            "stage": zero_stage,
            "allgather_partitions": True,
            "allgather_bucket_size": 200_000_000,
            "overlap_comm": True,
            "reduce_scatter": True,
            "reduce_bucket_size": "auto",
            "contiguous_gradients": True,
        },
        save_config=False,
    )
    name = f"deepspeed_zero{zero_stage}_auto_config.json"
    _save(config, Path(output_dir or "ds_configs", name), is_named=False)
    return config


def write_deepspeed_zero3_auto_config(zero_stage: int = 3, output_dir: AnyPath = None) -> Section:
    """Call `write_deepspeed_zero12_auto_config`, with another default stage."""
    return write_deepspeed_zero12_auto_config(zero_stage, output_dir)


def load_ds_config(fpath: AnyPath = None) -> Section:
    """Read a JSON or YAML file; by default the one that `get_deepspeed_config_json` saves."""
    import yaml

    path = Path(fpath or "ds_configs/deepspeed_config.json")
    try:
        content = read_whole(path, 16)  # both parsers then know a byte order mark
        is_json = path.suffix.lower() == ".json"
        config = json.loads(content) if is_json else yaml.load(content, _yaml_loader())
    except (ValueError, yaml.YAMLError) as error:
        raise EzpzError(f"cannot read {path}: {error}", "correct the file") from None
    if not isinstance(config, dict):
        raise EzpzError(f"{path} holds no mapping of settings", "name a DeepSpeed configuration")
    return config


def _yaml_loader() -> Any:
    """Make a loader that reads 1e-4 and 5e8 as numbers. PyYAML takes them for text."""
    import yaml

    loader: Any = type("Loader", (yaml.SafeLoader,), {})
    exponent = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
    loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent, list("-+.0123456789"))
    return loader


def _without_none(section: Section) -> Section:
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in section.items()
        if value is not None
    }


def _save(config: Section, path: Path, is_named: bool) -> None:
    """Write the file in one step, since one rank may write it while another reads it."""
    text = json.dumps(config, indent=4) + "\n"
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not is_named and path.exists() and (earlier := path.read_bytes()) != text.encode():
        kept = path.with_suffix(f".{zlib.crc32(earlier):08x}.json")  # the same on every rank
        write_atomically(kept, earlier, mode=path.stat().st_mode & 0o777)
        messages.say(f"the earlier {path.name} is kept as {kept}")
    write_atomically(path, text, mode=0o666)
