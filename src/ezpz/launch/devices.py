"""The variables that choose which GPUs a process sees."""

from collections.abc import Mapping

MASKS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


def _last_mask(environ: Mapping[str, str]) -> str:
    """The one that the runtime applies last. AMD's apply ROCR's first, and then HIP's or CUDA's."""
    vendor = environ.get("GPU_TYPE")
    if vendor == "INTEL":
        return "ZE_AFFINITY_MASK"
    if vendor != "NVIDIA" and "HIP_VISIBLE_DEVICES" in environ:
        return "HIP_VISIBLE_DEVICES"
    return "CUDA_VISIBLE_DEVICES"


def visible(environ: Mapping[str, str]) -> list[str]:
    """The devices, as that mask names them."""
    mask = environ.get(_last_mask(environ)) or "all"
    if mask == "all":
        return [str(number) for number in range(int(environ.get("NGPU_PER_HOST") or 0))]
    return [name.strip() for name in mask.split(",")]


def mask_for(positions: list[int], only_these: bool, environ: Mapping[str, str]) -> dict[str, str]:
    """Make these of the visible devices the first ones, which local ranks 0, 1, ... take.

    The others stay visible behind them, for a rank that uses several. Intel's mask has no order.
    """
    name, names = _last_mask(environ), visible(environ)
    if max(positions) >= len(names):  # the launcher has bound devices to this task
        return {}
    first = [names[position] for position in positions]
    if only_these or name == "ZE_AFFINITY_MASK":
        return {name: ",".join(first)}
    return {name: ",".join(dict.fromkeys([*first, *names]))}
