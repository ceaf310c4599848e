"""The variables that choose which GPUs a process sees.

On AMD, ROCR's mask applies first. HIP's then chooses among what is left, or else CUDA's does.
"""

from collections.abc import Mapping

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
INTEL = "ZE_AFFINITY_MASK"
MASKS = (CUDA, ROCR, HIP, INTEL)


def _last_masks(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Return the masks that the runtime applies last. Of those that are set, the first counts."""
    vendor = environ.get("GPU_TYPE")
    if vendor == "INTEL":
        return (INTEL,)
    if vendor == "AMD" or (vendor != "NVIDIA" and (ROCR in environ or HIP in environ)):
        return HIP, CUDA
    return (CUDA,)


def has_order(environ: Mapping[str, str]) -> bool:
    """Say whether the mask can renumber the devices. Intel's can only hide some."""
    return INTEL not in _last_masks(environ)


def _entries(environ: Mapping[str, str], *masks: str) -> list[str] | None:
    """Return the entries of the first of these masks that is set; None if it hides nothing."""
    text = next((environ[name] for name in masks if name in environ), "all")
    if text == "all" or (not text and INTEL in masks):
        return None
    return [entry.strip() for entry in text.split(",")] if text else []


def _visible(environ: Mapping[str, str]) -> dict[str, str]:
    """Map each visible device's name in the last mask to its name on the node."""
    masks = _last_masks(environ)
    last = _entries(environ, *masks)
    first = _entries(environ, ROCR) if HIP in masks else None
    if first is None:
        everything = map(str, range(int(environ.get("NGPU_PER_HOST") or 0)))
        return {name: name for name in (everything if last is None else last)}
    numbered = {str(number): name for number, name in enumerate(first)}
    # Slurm may give the node's own numbers to all masks, although the last counts within ROCR's.
    if last is None or (last == first and not set(last) <= set(numbered)):
        return numbered
    return {name: numbered.get(name, name) for name in last}


def visible(environ: Mapping[str, str]) -> list[str]:
    """Return the node's names for the visible devices, in the order that a program counts them."""
    return list(_visible(environ).values())


def mask_for(positions: list[int], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that leave only these of the visible devices, in this order."""
    names = list(_visible(environ))
    if max(positions) >= len(names):  # the launcher has bound devices, or the user has hidden them
        return {}
    # AMD gets two: torch ignores CUDA's mask beside ROCR's, and other programs read only CUDA's.
    return dict.fromkeys(_last_masks(environ), ",".join(names[at] for at in positions))
