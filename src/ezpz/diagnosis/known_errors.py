"""Errors that people meet often, each with what to do about it. The first that matches counts."""

import re
from typing import NamedTuple

from ezpz.cluster.gpu_builds import REFIT


class KnownError(NamedTuple):
    pattern: str  # searched in the whole message, or in the rank's last words
    hint: str
    source: str  # who writes these words
    hardware: bool = False  # the node's fault, however often it comes back
    ambiguous: bool = False  # or another GPU's, or the job's


KNOWN_ERRORS = (
    KnownError(
        r"uncorrectable (?:ECC|NVLink) error|fallen off the bus|GPU is lost",
        "the GPU is faulty: leave this node out, and tell the site",
        "cudaGetErrorString and nvmlErrorString",
        hardware=True,
    ),
    KnownError(
        r"busy or unavailable|CUDA driver initialization failed|or a hardware error",
        "this node's GPU cannot be used: another process holds it, it is faulty, "
        "or the job has none",
        "cudaGetErrorString, and torch's c10/cuda/CUDAFunctions.cpp",
        hardware=True,
        ambiguous=True,
    ),
    KnownError(
        r"HW Exception by GPU|_ERROR_DEVICE_LOST",
        "the GPU stopped answering: leave this node out, and tell the site",
        "ROCm's runtime, and Intel's Level Zero and Unified Runtime",
        hardware=True,
    ),
    KnownError(
        r"(?:CUDA|HIP|XPU) (?:error: )?out of memory|Cuda failure (?:2 )?'out of memory'",
        "the GPU's memory is full: use a smaller batch, activation checkpointing or FSDP. "
        "With ezpz.wrap_model, pass use_fsdp=True or dtype='bf16'",
        "torch's caching allocators, and NCCL's CUDACHECK",
    ),
    KnownError(
        r"no kernel image is available|NVIDIA driver on your system is too old"
        r"|hipErrorNoBinaryForGpu|driver version is insufficient",
        f"this torch, or an extension of it, was not built for this GPU or its driver. Unless "
        f"it is a container's, {REFIT}",
        "cudaGetErrorString, hipGetErrorName, and torch's c10/cuda/CUDAFunctions.cpp",
    ),
    KnownError(
        r"Torch not compiled with (?:CUDA|XPU) enabled",
        "this torch has no such GPU: without GPUs, make the program use the CPU; "
        f"with them, outside a container, {REFIT}",
        "torch's cuda/__init__.py and xpu/__init__.py",
    ),
    KnownError(
        r"Duplicate GPU detected|Multiple Ranks are using the same GPU",
        "two ranks chose one GPU: call torch.cuda.set_device(LOCAL_RANK) first, "
        "and start no more ranks on a node than it has GPUs",
        "NCCL's init.cc, before and from 2.30.3",
    ),
    KnownError(
        r"invalid device ordinal",
        "the rank cannot see that GPU: choose it by LOCAL_RANK, not RANK, and check "
        "CUDA_VISIBLE_DEVICES. If the job's other launches hold it, set EZPZ_NO_CLAIMS=1",
        "cudaGetErrorString",
    ),
    KnownError(
        r"device-side assert triggered",
        "often an index or a label is out of range; CUDA_LAUNCH_BLOCKING=1 shows the true line",
        "cudaGetErrorString",
    ),
    KnownError(
        r"Expected to have finished reduction in the prior iteration",
        "some parameters got no gradient: remove them, or give DDP find_unused_parameters=True",
        "torch's reducer.cpp",
    ),
    KnownError(
        r"[Nn]o socket interface found|Unable to find address for|connectFullMesh failed"
        r"|[Ss]ocket(?:Start|Poll)Connect",
        "the ranks may be using the wrong network interface: name the right one in "
        "NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME; `ezpz doctor` checks them",
        "NCCL's bootstrap.cc and socket.cc, and gloo's device.cc",
    ),
    KnownError(
        r"(?:Missing|Unexpected) key\(s\) in state_dict",
        "the checkpoint's keys are not the model's; if they differ by a prefix such as "
        "`module.`, save and load the model inside the wrapper",
        "torch.nn.Module.load_state_dict",
    ),
    KnownError(
        r"Weights only load failed",
        "torch.load takes only tensors and plain values from torch 2.6; "
        "for a file that you trust, pass weights_only=False",
        "torch.serialization",
    ),
    KnownError(
        r"ModuleNotFoundError: No module named '\w+'",
        "if that is a package, install it on a login node with ezpz_install or ezpz_sync, "
        "or in a container, add it to the image",
        "Python's importlib",
    ),
    KnownError(
        r"\bBdbQuit\b",
        "breakpoint() needs input, which only one rank gets: "
        "launch with --stdin-rank R, and stop only on rank R",
        "Python's bdb",
    ),
    KnownError(
        r"server socket has failed to listen.*(?:EADDRINUSE|ddress already in use)",
        "if the program starts its own ranks, as with mp.spawn, launch it once on each node: "
        "-ppn 1. Otherwise another program holds that port",
        "torch's c10d/socket.cpp",
    ),
    KnownError(
        r"\\r.?: (?:command not found|No such file)|\r.?: (?:not found|No such file)"
        r"|(?:\^M|\r): bad interpreter|ends in a carriage return",
        "the script has Windows line ends (CRLF): convert it with dos2unix",
        "bash, env and the agent",
    ),
    KnownError(
        r"Disk quota exceeded|No space left on device",
        "a disk or your quota is full: free some space, or write elsewhere",
        "strerror",
    ),
    KnownError(
        r"Read-only file system",
        "write elsewhere; in a container, mount that folder, as the image itself keeps nothing",
        "strerror",
    ),
    KnownError(
        r"PytorchStreamWriter failed writing|unexpected pos \d+ vs",
        "torch.save could not write its file, as when a disk or your quota is full",
        "torch's inline_container.cc",
    ),
    KnownError(
        r"insufficient shared memory|out of shared memory",
        "loader workers filled /dev/shm: use fewer workers or smaller batches, or enlarge it",
        "torch's DataLoader.cpp",
    ),
    KnownError(
        r"Too many open files",
        "raise the hard limit (ulimit -Hn), or use fewer loader workers",
        "strerror",
    ),
    KnownError(
        r"killed by SIGUSR[12]",
        "Slurm's --signal=USR1@N goes to every process, and this one has no handler; "
        "with --signal=B:USR1@N, ezpz passes it only to ranks that have one",
        "the agent",
    ),
)


def find_known_error(text: str) -> KnownError | None:
    return next((known for known in KNOWN_ERRORS if re.search(known.pattern, text)), None)
