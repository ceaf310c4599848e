"""Small helpers. Importing them does not import torch."""

# ruff: noqa: F403, F405
from ezpz.utils.debugging import *
from ezpz.utils.deepspeed import *
from ezpz.utils.formatting import *
from ezpz.utils.inspection import *
from ezpz.utils.timing import *
from ezpz.utils.tracking import *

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
