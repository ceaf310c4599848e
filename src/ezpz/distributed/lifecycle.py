"""Making and destroying the process groups: `setup_torch`, `init_distributed` and `cleanup`."""

import atexit
import contextlib
import importlib
import os
import socket
import sys
import warnings
from collections.abc import Iterator
from datetime import timedelta

import torch
import torch.distributed as dist

from ezpz.cluster import inherited, network
from ezpz.cluster.agent_link import tell_agent
from ezpz.cluster.identity import Identity, candidates
from ezpz.common.env import is_switched_on
from ezpz.distributed import devices, master
from ezpz.distributed.callbacks import run_cleanup_callbacks
from ezpz.distributed.collectives import all_gather_object, barrier, broadcast, let_threads_finish
from ezpz.distributed.logs import get_logger
from ezpz.distributed.machine import print_dist_setup
from ezpz.distributed.parallel import initialize_tensor_parallel
from ezpz.distributed.ranks import place
from ezpz.distributed.rendezvous import NodePlace, as_timeout, group_by_node, node_name, rendezvous
from ezpz.distributed.workers import prepare_for_workers
from ezpz.errors import EzpzError

FRAMEWORKS = ("ddp", "deepspeed")
EXIT_WAIT_SECONDS = 10  # for GPU work that is still queued when the program ends
LAZY_GLOO_RANKS = 256
# 2**32 over the golden ratio. Torch and NumPy keep 32 bits of a seed, and this spreads the ranks
# over those evenly, so that runs with nearby seeds share no stream either.
SEED_STRIDE = 2_654_435_769
# Torch's words, old and new, when `dist.barrier()` takes the current device.
_BARRIER_WARNING = r"No device id is provided via|barrier\(\): using the device under current"

# Each node's group, keyed by the default group: a program may replace that without telling us.
_local_groups: dict[dist.ProcessGroup | None, dist.ProcessGroup | None] = {}


def setup_torch(
    port: int | str | None = None,
    seed: int | None = None,
    timeout: int | str | None = None,
    verbose: bool = False,
    *,
    tensor_parallel_size: int = 1,
    pipeline_parallel_size: int = 1,
    context_parallel_size: int = 1,
    tensor_parallel_backend: str | None = None,
    pipeline_parallel_backend: str | None = None,
    context_parallel_backend: str | None = None,
    data_parallel_backend: str | None = None,
    device_id: devices.Device = None,
    backend: str | None = None,
) -> int:
    """Select this rank's device, join the other ranks, and return the rank.

    `timeout` is in seconds. `backend`, or a first argument, of "DDP" or "deepspeed" is accepted
    for older programs and changes nothing.
    """
    if str(port).lower() in FRAMEWORKS:
        port = None
    if backend is not None and backend.lower() not in FRAMEWORKS:
        raise ValueError(
            f"backend={backend!r} is neither 'DDP' nor 'deepspeed'\n"
            "  fix: leave it out; TORCH_BACKEND chooses torch's backend"
        )
    _start(port, as_timeout(timeout), device_id, cpu_too=False)
    sizes = (tensor_parallel_size, pipeline_parallel_size, context_parallel_size)
    if sizes != (1, 1, 1):
        initialize_tensor_parallel(
            *sizes,
            tensor_parallel_backend,
            pipeline_parallel_backend,
            context_parallel_backend,
            data_parallel_backend,
            timeout,
        )
    me = place()
    if seed is not None:
        devices.seed_everything(int(seed) + me.rank * SEED_STRIDE)
    if verbose:
        print_dist_setup()
    return me.rank


def setup(
    framework: str = "pytorch",
    backend: str = "DDP",
    port: int | str | None = None,
    seed: int | None = None,
    precision: str | None = None,
    ngpus: int | None = None,
) -> int:
    """Call `setup_torch`, for older programs. `precision` and `ngpus` are ignored."""
    if framework.lower() not in ("pytorch", "torch", "pt", "p"):
        raise ValueError(f"framework={framework!r} is not supported: ezpz sets up PyTorch only")
    return setup_torch(port, seed, backend=backend)


def init_distributed() -> None:
    """Set up like `setup_torch`, with a group that also takes CPU tensors."""
    _start(None, as_timeout(None), None, cpu_too=True)


def cleanup() -> None:
    """Destroy the process groups. It is safe to call twice, or without set-up.

    While an exception is being raised or handled, GPU groups are left standing. Destroying them
    would wait for ranks that wait for this one, and the exception would never be printed.
    """
    if _is_failing() and _destroy_can_block():
        run_cleanup_callbacks()
        return
    try:
        run_cleanup_callbacks()
    finally:
        let_threads_finish()
        _local_groups.clear()
        if dist.is_initialized():
            dist.destroy_process_group()


cleanup_distributed = cleanup


def get_local_group() -> dist.ProcessGroup | None:
    """Return the group of this node's ranks; None without a default group.

    If the program made the default group itself, all ranks must make the first call together.
    """
    if not dist.is_initialized():
        return None
    if dist.group.WORLD not in _local_groups:
        _adopt()
    return _local_groups[dist.group.WORLD]


def _start(
    port: int | str | None, timeout: timedelta, device_id: devices.Device, cpu_too: bool
) -> None:
    if dist.group.WORLD in _local_groups:
        if device_id is not None:
            devices.select_device(device_id)
    else:
        devices.refuse_unusable_gpus()
        prepare_for_workers()
        tell_agent("arrived")
        port_before = os.environ.get("MASTER_PORT")
        _join(port, timeout, device_id, cpu_too)
        inherited.write_record(["MASTER_PORT"] * (os.environ.get("MASTER_PORT") != port_before))
        tell_agent("joined")
    atexit.unregister(_cleanup_at_exit)
    atexit.register(_cleanup_at_exit, os.getpid())


def _join(
    port: int | str | None, timeout: timedelta, device_id: devices.Device, cpu_too: bool
) -> None:
    """Make the default group, unless the program has made it, and this node's group."""
    me = place()
    backend = None if dist.is_initialized() else _prepare_backend(me, cpu_too)
    if backend in (None, "mpi"):
        if me.local_size or device_id is not None:  # otherwise the local rank is unknown
            devices.select_device(device_id)
        if backend:
            dist.init_process_group(backend, timeout=timeout)
        _adopt()
        return
    _warn_of_unused_hardware(me)
    store, node = rendezvous(me, port, timeout)
    _export(me, node)
    devices.select_device(device_id)  # XPU hangs if the group comes first
    # No device_id: torch would then make every later group by splitting the whole world.
    with _groups_on_our_gpu():
        dist.init_process_group(
            backend, store=store, rank=me.rank, world_size=me.world_size, timeout=timeout
        )
        local = dist.group.WORLD
        if len(node.ranks) < me.world_size:
            local = dist.new_group(node.ranks, timeout, use_local_synchronization=True)
    _local_groups[dist.group.WORLD] = local
    # The current device is the right one, and the program cannot follow the warning's advice.
    warnings.filterwarnings("ignore", _BARRIER_WARNING, UserWarning)
    barrier()  # rank 0 holds the store, so it must not end while others still connect


@contextlib.contextmanager
def _groups_on_our_gpu() -> Iterator[None]:
    """Name this rank's GPU in LOCAL_RANK for a while, since it may be another than that.

    From torch 2.15, a new NCCL group takes its GPU from there, whatever the current device is.
    """
    device, local_rank = devices.get_device(), os.environ["LOCAL_RANK"]
    if device.type == "cuda":
        os.environ["LOCAL_RANK"] = str(device.index)
    try:
        yield
    finally:
        os.environ["LOCAL_RANK"] = local_rank


def _adopt() -> None:
    """Learn the layout of a default group that somebody else made."""
    me = place()
    names, hosts = zip(*all_gather_object((node_name(me), socket.gethostname())), strict=True)
    nodes = group_by_node(names)
    os.environ.setdefault("MASTER_ADDR", hosts[0] if len(nodes) > 1 else network.LOOPBACK)
    os.environ.setdefault("MASTER_PORT", str(broadcast(master.master_port(me, None))))
    _export(me, nodes[node_name(me)])
    local = dist.group.WORLD
    if len(nodes) > 1:
        with _groups_on_our_gpu(), devices.unbound_default_group():
            local, _ = dist.new_subgroups_by_enumeration([node.ranks for node in nodes.values()])
    _local_groups[dist.group.WORLD] = local


def _export(me: Identity, node: NodePlace) -> None:
    """Set torchrun's variables for this rank."""
    # If the launcher gave no local size, a local rank of 0 may be only our default.
    trusted = me.local_size is not None or me.local_rank > 0
    os.environ.update(
        RANK=str(me.rank),
        WORLD_SIZE=str(me.world_size),
        LOCAL_RANK=str(me.local_rank if trusted else node.ranks.index(me.rank)),
        LOCAL_WORLD_SIZE=str(len(node.ranks)),
        GROUP_RANK=str(node.number if me.node_index is None else me.node_index),
    )


def _prepare_backend(me: Identity, cpu_too: bool) -> str:
    """Import what the backend needs, and return its name for `init_process_group`."""
    # Only the launcher's own task may start MPI, not a rank forked by --preload or torchrun.
    outer = [each.rank_and_size for each in candidates(os.environ) if each.launcher != "torchrun"]
    if is_switched_on("EZPZ_MPI_FIRST") and me.rank_and_size in outer:
        with contextlib.suppress(ImportError):
            importlib.import_module("mpi4py.MPI")
            for setting in os.environ.get("EZPZ_MPI_ENV", "").split():
                os.environ.setdefault(*setting.partition("=")[::2])
    backend, kind = devices.get_torch_backend(), devices.get_device().type
    if backend == "ccl":
        with contextlib.suppress(ImportError):
            importlib.import_module("oneccl_bindings_for_pytorch")  # registers the backend
    if ":" not in backend and not dist.is_backend_available(backend):
        raise EzpzError(
            f"torch {torch.__version__} has no {backend} backend",
            "set TORCH_BACKEND to one that it has, such as gloo, or load the site's PyTorch",
        )
    if cpu_too and kind in devices.INDEXED and not os.environ.get("TORCH_BACKEND"):
        if me.world_size >= LAZY_GLOO_RANKS:
            # By default gloo connects every pair of ranks at once, used or not.
            os.environ.setdefault("TORCH_GLOO_LAZY_INIT", "1")
        return f"cpu:gloo,{kind}:{backend}"
    return backend


def _warn_of_unused_hardware(me: Identity) -> None:
    sizes = (os.environ.get(name, "") for name in ("SLURM_NTASKS", "SLURM_JOB_NUM_NODES", "NHOSTS"))
    if me.launcher == "none" and any(size not in ("", "1") for size in sizes):
        get_logger(__name__).warning(
            "this job has room for more ranks, but no launcher started this process, so it runs "
            "alone; to use the whole job: ezpz_launch python ..."
        )
    if me.world_size > 1 and torch.backends.mps.is_available() and not os.getenv("TORCH_DEVICE"):
        get_logger(__name__).warning("several ranks cannot share mps, so they use the CPU")


def _destroy_can_block() -> bool:
    """Tell whether destroying the groups may wait for other ranks, as NCCL's do."""
    return dist.is_initialized() and dist.get_world_size() > 1 and dist.get_backend() != "gloo"


def _is_failing() -> bool:
    """Tell whether an exception is in flight, or has ended the program. `sys.exit(0)` is none."""
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None


def _cleanup_at_exit(owner: int) -> None:
    if os.getpid() != owner:  # a forked child
        return
    if not _destroy_can_block():
        cleanup()
        return
    # An exit handler cannot see the exit code, so this rank may be leaving by sys.exit(1) while
    # the others wait for it. Leave the groups standing, and only let a last collective finish.
    run_cleanup_callbacks()
    if not _is_failing():
        devices.wait_for_queued_work(EXIT_WAIT_SECONDS)
