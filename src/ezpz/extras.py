"""What is not there: optional packages, and the older ezpz's modules that this one leaves out."""

import importlib
from typing import Any

_JOB = "ezpz.get_num_nodes(), ezpz.get_gpus_per_node() and $HOSTFILE, or `ezpz launch`"
REPLACEMENTS = {
    "ezpz.jobs": _JOB,
    "ezpz.pbs": _JOB,
    "ezpz.slurm": _JOB,
    "ezpz.flops": "torch.utils.flop_counter",
    "ezpz.models": "a copy of the model in your project; ezpz.model_summary describes one",
    "ezpz.tinker": "that service's own package",
    "ezpz.plot": "History.finalize, or `ezpz plot`",
    "ezpz.tplot": "History.finalize, or `ezpz plot`",
    "ezpz.utils.tar_env": "`ezpz tar-env`",
    "ezpz.utils.yeet_env": "`ezpz stage`",
}


def why_left_out(module: str) -> str:
    """The end of an error's message; empty for a name that the older ezpz did not have."""
    if module not in REPLACEMENTS:
        return ""
    return f": this ezpz leaves it out; see docs/migrating.md\n  fix: use {REPLACEMENTS[module]}"


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the package behind `extra`."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ModuleNotFoundError(
            f"this needs {package}, from ezpz's '{extra}' extra\n"
            f"  fix: ezpz_install {package}    (or: python -m pip install {package})",
            name=package,
        ) from None
