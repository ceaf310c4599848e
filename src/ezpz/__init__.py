"""Start PyTorch on a Slurm or PBS cluster, and learn why it stopped.

Importing this loads next to nothing else: each name is loaded on its first use.
"""

import os

__version__ = "0.2.0"

_SUBMODULES = "configs data dist distributed history launch log profile tp utils"
_EXPORTS = {
    "distributed.collectives": """
        PeerFailed all_gather_object all_reduce barrier broadcast broadcast_object gather_object
        scatter_objects
    """,
    "distributed.devices": """
        get_device get_memory_metrics get_torch_backend get_torch_device get_torch_device_type
        seed_everything synchronize
    """,
    "distributed.lifecycle": """
        cleanup cleanup_distributed get_local_group init_distributed setup setup_torch
    """,
    "distributed.logs": "get_logger",
    "distributed.machine": """
        get_dist_info get_gpus_per_node get_machine get_num_nodes get_scheduler print_dist_setup
    """,
    "distributed.ordering": """
        do_in_local_order do_in_order on_local_rank_0 on_rank_0 print0 printl0
    """,
    "distributed.ranks": """
        get_hostname get_local_rank get_node_index get_rank get_world_size query_environment
    """,
    "distributed.stopping": "should_stop time_left",
    "distributed.tensors": "all_gather_into_new broadcast_tensors",
    "distributed.wrapping": "init_device_mesh_safe wrap_model wrap_model_for_ddp",
    "history": "History",
    "utils": """
        DistributedPdb ForkedPdb breakpoint ZeroConfig get_bf16_config_json
        get_deepspeed_adamw_optimizer_config_json get_deepspeed_config_json
        get_deepspeed_warmup_decay_scheduler_config_json get_deepspeed_zero_config_json
        get_flops_profiler_config_json get_fp16_config_json load_ds_config
        write_deepspeed_zero3_auto_config write_deepspeed_zero12_auto_config
        write_generic_deepspeed_config DummyTqdmFile format_pair get_timestamp summarize_dict
        get_max_memory_allocated get_max_memory_reserved grab_tensor model_summary timeitlogit
        setup_wandb verify_wandb
    """,
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if "_EZPZ_OF_LAUNCH" in os.environ:  # in a rank, or in a job that a rank has queued
    from ezpz.cluster import inherited as _inherited

    if _inherited.is_from_another_job(os.environ):
        _inherited.drop(os.environ, in_new_job=True)

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from ezpz import configs as configs
    from ezpz import data as data
    from ezpz import dist as dist
    from ezpz import distributed as distributed
    from ezpz import history as history
    from ezpz import launch as launch
    from ezpz import log as log
    from ezpz import profile as profile
    from ezpz import tp as tp
    from ezpz import utils as utils
    from ezpz.distributed.collectives import PeerFailed as PeerFailed
    from ezpz.distributed.collectives import all_gather_object as all_gather_object
    from ezpz.distributed.collectives import all_reduce as all_reduce
    from ezpz.distributed.collectives import barrier as barrier
    from ezpz.distributed.collectives import broadcast as broadcast
    from ezpz.distributed.collectives import broadcast_object as broadcast_object
    from ezpz.distributed.collectives import gather_object as gather_object
    from ezpz.distributed.collectives import scatter_objects as scatter_objects
    from ezpz.distributed.devices import get_device as get_device
    from ezpz.distributed.devices import get_memory_metrics as get_memory_metrics
    from ezpz.distributed.devices import get_torch_backend as get_torch_backend
    from ezpz.distributed.devices import get_torch_device as get_torch_device
    from ezpz.distributed.devices import get_torch_device_type as get_torch_device_type
    from ezpz.distributed.devices import seed_everything as seed_everything
    from ezpz.distributed.devices import synchronize as synchronize
    from ezpz.distributed.lifecycle import cleanup as cleanup
    from ezpz.distributed.lifecycle import cleanup_distributed as cleanup_distributed
    from ezpz.distributed.lifecycle import get_local_group as get_local_group
    from ezpz.distributed.lifecycle import init_distributed as init_distributed
    from ezpz.distributed.lifecycle import setup as setup
    from ezpz.distributed.lifecycle import setup_torch as setup_torch
    from ezpz.distributed.logs import get_logger as get_logger
    from ezpz.distributed.machine import get_dist_info as get_dist_info
    from ezpz.distributed.machine import get_gpus_per_node as get_gpus_per_node
    from ezpz.distributed.machine import get_machine as get_machine
    from ezpz.distributed.machine import get_num_nodes as get_num_nodes
    from ezpz.distributed.machine import get_scheduler as get_scheduler
    from ezpz.distributed.machine import print_dist_setup as print_dist_setup
    from ezpz.distributed.ordering import do_in_local_order as do_in_local_order
    from ezpz.distributed.ordering import do_in_order as do_in_order
    from ezpz.distributed.ordering import on_local_rank_0 as on_local_rank_0
    from ezpz.distributed.ordering import on_rank_0 as on_rank_0
    from ezpz.distributed.ordering import print0 as print0
    from ezpz.distributed.ordering import printl0 as printl0
    from ezpz.distributed.ranks import get_hostname as get_hostname
    from ezpz.distributed.ranks import get_local_rank as get_local_rank
    from ezpz.distributed.ranks import get_node_index as get_node_index
    from ezpz.distributed.ranks import get_rank as get_rank
    from ezpz.distributed.ranks import get_world_size as get_world_size
    from ezpz.distributed.ranks import query_environment as query_environment
    from ezpz.distributed.stopping import should_stop as should_stop
    from ezpz.distributed.stopping import time_left as time_left
    from ezpz.distributed.tensors import all_gather_into_new as all_gather_into_new
    from ezpz.distributed.tensors import broadcast_tensors as broadcast_tensors
    from ezpz.distributed.wrapping import init_device_mesh_safe as init_device_mesh_safe
    from ezpz.distributed.wrapping import wrap_model as wrap_model
    from ezpz.distributed.wrapping import wrap_model_for_ddp as wrap_model_for_ddp
    from ezpz.history import History as History
    from ezpz.utils import *  # noqa: F403
else:
    __all__ = list(_HOMES)

    def __getattr__(name):
        from importlib import import_module

        if name in _SUBMODULES.split():
            return import_module(f"ezpz.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'ezpz' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"ezpz.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return sorted({*__all__, *_SUBMODULES.split(), "__version__"})
