"""Small helpers. Importing them does not import torch."""

from ezpz.utils.debugging import DistributedPdb, ForkedPdb, breakpoint
from ezpz.utils.deepspeed import (
    ZeroConfig,
    get_bf16_config_json,
    get_deepspeed_adamw_optimizer_config_json,
    get_deepspeed_config_json,
    get_deepspeed_warmup_decay_scheduler_config_json,
    get_deepspeed_zero_config_json,
    get_flops_profiler_config_json,
    get_fp16_config_json,
    load_ds_config,
    write_deepspeed_zero3_auto_config,
    write_deepspeed_zero12_auto_config,
    write_generic_deepspeed_config,
)
from ezpz.utils.formatting import DummyTqdmFile, format_pair, get_timestamp, summarize_dict
from ezpz.utils.inspection import (
    get_max_memory_allocated,
    get_max_memory_reserved,
    grab_tensor,
    model_summary,
)
from ezpz.utils.timing import timeitlogit
from ezpz.utils.tracking import setup_wandb, verify_wandb

__all__ = [
    "DistributedPdb",
    "DummyTqdmFile",
    "ForkedPdb",
    "ZeroConfig",
    "breakpoint",
    "format_pair",
    "get_bf16_config_json",
    "get_deepspeed_adamw_optimizer_config_json",
    "get_deepspeed_config_json",
    "get_deepspeed_warmup_decay_scheduler_config_json",
    "get_deepspeed_zero_config_json",
    "get_flops_profiler_config_json",
    "get_fp16_config_json",
    "get_max_memory_allocated",
    "get_max_memory_reserved",
    "get_timestamp",
    "grab_tensor",
    "load_ds_config",
    "model_summary",
    "setup_wandb",
    "summarize_dict",
    "timeitlogit",
    "verify_wandb",
    "write_deepspeed_zero3_auto_config",
    "write_deepspeed_zero12_auto_config",
    "write_generic_deepspeed_config",
]
