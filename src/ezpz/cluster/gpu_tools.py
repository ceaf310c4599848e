"""What to ask the vendors' tools, how to read their tables, and which rows are the job's."""

import glob
import re
from collections.abc import Mapping
from typing import NamedTuple

from ezpz.cluster.devices import CUDA, INTEL

_FIELDS = "utilization.gpu,memory.used,memory.total"
# Each vendor's commands, newest first. The first that prints a table is used from then on.
_COMMANDS = {
    "NVIDIA": [f"nvidia-smi --query-gpu=index,uuid,{_FIELDS} --format=csv"],
    "AMD": [
        "amd-smi metric --usage --mem-usage --csv",
        "rocm-smi --showuse --showmeminfo vram --csv",
    ],
    "INTEL": [
        f"xpu-smi --query-gpu=index,{_FIELDS} --format=csv",  # from 2.0
        "xpu-smi dump -d -1 -m 0,18 -n 2",  # it needs a first round to compare its counters with
    ],
}
_NUMBERS = ("index", "gpu", "device", "DeviceId")
# For each figure, the headings of its column, with what turns them into % or MiB.
_COLUMNS: dict[str, dict[str, float]] = {
    "use": {
        "utilization.gpu [%]": 1,  # nvidia-smi
        "gfx_activity": 1,  # amd-smi from ROCm 6.1
        "gfx_usage": 1,  # amd-smi of ROCm 6.0
        "GPU use (%)": 1,  # rocm-smi
        "utilization.gpu (%)": 1,  # xpu-smi 2
        "Average % utilization of all GPU Engines": 1,  # xpu-smi 1.3
        "GPU Utilization (%)": 1,  # xpu-smi 1.2
    },
    "memory": {
        "memory.used [MiB]": 1,
        "used_vram": 1,
        "VRAM Total Used Memory (B)": 2**-20,
        "memory.used (MiB)": 1,
        "GPU Memory Used (MiB)": 1,
    },
    "total": {
        "memory.total [MiB]": 1,
        "total_vram": 1,
        "VRAM Total Memory (B)": 2**-20,
        "memory.total (MiB)": 1,
    },
}


class Figures(NamedTuple):
    """One GPU's reading. -1 is unknown, such as the use of a GPU that MIG has divided."""

    names: tuple[str, ...]  # its number and its UUID, either of which a mask may give
    use: float
    memory: float
    total: float


def commands(environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the commands to try in turn, each behind its vendor."""
    known = environ.get("GPU_TYPE", "")
    vendors = [known] if known in _COMMANDS else _COMMANDS
    return [(vendor, command) for vendor in vendors for command in _COMMANDS[vendor]]


def read_table(text: str) -> list[Figures]:
    """Read the CSV of any of the tools. Warnings may stand around it."""
    headings: list[str] = []
    found: dict[str, Figures] = {}
    for line in text.splitlines():
        # amd-smi has lists in quotes, which hold commas and nothing that we need.
        cells = [cell.strip() for cell in re.sub(r'"[^"]*"', "", line).split(",")]
        if any(name in cells for name in _NUMBERS):
            headings = cells
        elif headings and len(cells) == len(headings):
            row = dict(zip(headings, cells, strict=True))
            number = next(row[name] for name in _NUMBERS if name in row).removeprefix("card")
            if number.isdecimal():
                figures = (_figure(row, columns) for columns in _COLUMNS.values())
                found[number] = Figures((number, row.get("uuid", "")), *figures)
    return list(found.values())


def _figure(row: dict[str, str], columns: dict[str, float]) -> float:
    for heading, unit in columns.items():
        if number := re.match(r"\d+(?:\.\d+)?(?:e[-+]\d\d)?", row.get(heading, "")):
            return float(number[0]) * unit
    return -1


def own_gpus(
    vendor: str, listed: list[Figures], count: int, environ: Mapping[str, str], root: str = ""
) -> list[Figures]:
    """Pick the job's `count` devices from all that the tool lists, or none if in doubt."""
    if vendor == "INTEL":
        return _own_cards(listed, count, environ, root)
    if len(listed) <= count:
        return listed
    # AMD's tools number the GPUs in another order than its masks do, so a mask tells nothing.
    mask = set(environ.get(CUDA, "").split(",")) - {""} if vendor == "NVIDIA" else set()
    named = [gpu for gpu in listed if mask & set(gpu.names)]
    return named if len(named) <= count else []


def _own_cards(
    listed: list[Figures], count: int, environ: Mapping[str, str], root: str
) -> list[Figures]:
    """Pick the cards of which the job has every tile. Intel's tool sums up a card's tiles."""
    cards = f"{root}/sys/class/drm/card*"
    divided = len(glob.glob(f"{cards}/gt/gt1") + glob.glob(f"{cards}/device/tile1"))
    tiles = 2 if divided else 1
    counts_cards = environ.get("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE"
    if len(listed) * (1 if counts_cards else tiles) <= count:
        return listed
    # The tool goes by PCI address, which the ranks are only sure to do with this variable.
    if environ.get("ZE_ENABLE_PCI_ID_DEVICE_ORDER") != "1" or 0 < divided < len(listed):
        return []
    mask = set(environ.get(INTEL, "").split(","))

    def is_whole(card: int) -> bool:
        if counts_cards:
            return str(card) in mask or all(f"{card}.{tile}" in mask for tile in range(tiles))
        return all(str(card * tiles + tile) in mask for tile in range(tiles))

    named = [gpu for gpu in listed if is_whole(int(gpu.names[0]))]
    return named if len(named) * (1 if counts_cards else tiles) <= count else []
