"""The child that imports torch: its version, and whether it can use this node's devices."""

import faulthandler
import importlib
import os
import re
import warnings
from typing import Any

import ezpz
from ezpz.cluster.devices import MASKS
from ezpz.cluster.gpu_builds import BUILDS
from ezpz.common.records import emit
from ezpz.common.text import count
from ezpz.doctor.checks.torch_import import refit, replace_torch, torch_home
from ezpz.doctor.finding import ERROR, OK, WARNING, CheckContext, Finding
from ezpz.installer import gpus, torch_builds

OLDEST = (2, 5)
TOOLS = {"NVIDIA": "nvidia-smi", "AMD": "amd-smi list || rocm-smi", "INTEL": "xpu-smi discovery"}


def main(context: CheckContext) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(context.import_limit, exit=True)
    try:
        torch = importlib.import_module("torch")  # by name, as the doctor may not import torch
        emit(finding=_check_version(str(torch.__version__)), doing="devices")
        emit(finding=check_build(torch, context) or _check_devices(torch, context), done=True)
    except Exception as error:
        emit(raised=f"{type(error).__name__}: {error}")
    os._exit(0)


def _check_version(version: str) -> Finding:
    what = f"{version} from {torch_home()}"
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        return Finding("torch", ERROR, f"{what} is older than 2.5", replace_torch())
    return Finding("torch", OK, what, facts={"torch": what})


def _wants_gpus(context: CheckContext) -> bool:
    wants_cpu = os.environ.get("TORCH_DEVICE", "").lower().startswith("cpu")
    # A login node has no GPUs, but its torch will have to suit the compute nodes'.
    return not wants_cpu and bool(context.gpus or (context.login and context.gpu_type))


def check_build(torch: Any, context: CheckContext) -> Finding | None:
    if not torch.distributed.is_available():
        return Finding("torch", ERROR, "it was built without torch.distributed", replace_torch())
    built = [vendor for vendor, (field, _) in BUILDS.items() if getattr(torch.version, field, 0)]
    if torch.xpu._is_compiled():  # torch 2.5 has no version.xpu
        built.append("INTEL")
    if not _wants_gpus(context) or (context.gpu_type in built if context.gpu_type else built):
        return None
    message = f"torch is a {BUILDS[built[0]][1] if built else 'CPU'} build, which cannot use "
    message += f"the {context.gpu_type} GPUs".replace("  ", " ")
    return Finding("devices", ERROR if context.remote else WARNING, message, refit())


def _check_nodes_gpus(torch: Any, context: CheckContext) -> Finding:
    """On a login node, hold the build against the GPUs that the scheduler knows of."""
    cuda, hip, xpu = (getattr(torch.version, name, "") or "" for name in ("cuda", "hip", "xpu"))
    flags = getattr(getattr(torch, "_C", None), "_cuda_getArchFlags", str)() or ""
    build, found = torch_builds.described(cuda, hip, xpu, flags), gpus.survey(context.gpu_type)
    if not (misfits := build.misfits(found)) or os.environ.get("TORCH_DEVICE") == "cpu":
        return Finding("devices", OK, "not tried outside a job's nodes")
    message = f"torch is built for {build.title}, and does not run on {gpus.names(misfits)}"
    if build.share(found) >= torch_builds.ENOUGH:
        return Finding("devices", OK, f"{message}, but does on most of the nodes' GPUs")
    return Finding("devices", WARNING, message, refit())


def _check_devices(torch: Any, context: CheckContext) -> Finding:
    with warnings.catch_warnings(record=True) as caught:  # they say why CUDA did not start
        try:
            kind, backend = ezpz.get_torch_device_type(), ezpz.get_torch_backend()
        except ValueError as error:
            return Finding("devices", ERROR, str(error).partition("\n")[0], "unset TORCH_DEVICE")
    # ccl comes with a package of its own, and cpu:gloo,cuda:nccl names several.
    is_plain = backend != "ccl" and ":" not in backend
    if is_plain and not torch.distributed.is_backend_available(backend):
        chosen = [name for name in ("TORCH_BACKEND", "TORCH_DEVICE") if os.environ.get(name)]
        remedy = f"unset {chosen[0]}" if chosen else replace_torch()
        return Finding("devices", ERROR, f"this torch has no {backend} backend", remedy)
    if context.login:
        return _check_nodes_gpus(torch, context)

    module = torch.get_device_module(kind)
    seen = module.device_count() if kind in ("cuda", "xpu") else 0
    if kind in ("cuda", "xpu") and not seen and not context.gpus:
        message = f"TORCH_DEVICE asks for {kind}, and there is no such device"
        return Finding("devices", ERROR, message, "unset TORCH_DEVICE")
    # The checks run as one task, and Slurm shows a task only its own share of the GPUs.
    expected = 1 if os.environ.get("SLURM_GPUS_PER_TASK") else context.gpus
    tool = TOOLS.get(context.gpu_type, TOOLS["NVIDIA"])
    if _wants_gpus(context) and seen < expected:
        clues = [f"{name}={os.environ[name]}" for name in MASKS if name in os.environ]
        clues += [str(warning.message) for warning in caught[:1]]
        message = f"torch sees {seen} of {count(context.gpus, 'GPU')}"
        remedy = refit() if any("too old" in clue for clue in clues) else tool
        return Finding("devices", ERROR, "; ".join([message, *clues]), remedy)
    for index in range(seen):
        try:
            (torch.ones(8, device=f"{kind}:{index}") * 2).sum().item()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            remedy = refit() if "no kernel image" in cause else tool
            return Finding("devices", ERROR, f"{kind}:{index} cannot compute: {cause}", remedy)
    models = " and ".join(sorted({module.get_device_name(index) for index in range(seen)}))
    what = f"{seen} x {models}" if seen else kind
    return Finding("devices", OK, f"{what}, with {backend}", facts={"devices": what})
