"""Starting a Weights & Biases run, without ever asking for a login."""

import contextlib
import netrc
import os
import sys
from typing import Any
from urllib.parse import urlsplit

from ezpz.common.env import is_switched_on
from ezpz.common.secrets import public
from ezpz.distributed.logs import get_logger
from ezpz.distributed.ranks import get_rank
from ezpz.extras import require


def setup_wandb(
    project_name: str | None = None,
    entity: str | None = None,
    config: Any = None,
    outdir: str | os.PathLike[str] | None = None,
    **kwargs: Any,
) -> Any:
    """Start a run on rank 0, if W&B is on and has credentials. Keywords go to `wandb.init`."""
    if get_rank() != 0 or not _can_start(kwargs.get("mode")):
        return None
    if outdir is not None:
        os.makedirs(outdir, exist_ok=True)
    project = project_name or os.environ.get("WB_PROJECT") or os.environ.get("WANDB_PROJECT")
    options = {"project": project, "entity": entity, "config": public(config), "dir": outdir}
    return require("wandb", "wandb").init(**options | kwargs)


def verify_wandb() -> bool:
    """Tell whether W&B is installed, on, and offline or logged in, without using the network."""
    return _can_start(None)


def live_wandb_run() -> Any:
    return getattr(sys.modules.get("wandb"), "run", None)


def _can_start(mode: str | None) -> bool:
    mode = (mode or os.environ.get("WANDB_MODE", "")).lower()
    if mode == "disabled" or is_switched_on("WANDB_DISABLED"):
        return False
    try:
        require("wandb", "wandb")
    except ModuleNotFoundError as error:
        get_logger(__name__).warning("W&B is off: %s", error)
        return False
    if mode not in ("offline", "dryrun") and not (live_wandb_run() or has_credentials()):
        get_logger(__name__).warning(
            "W&B is off: it has no credentials\n  fix: run `wandb login`, or set WANDB_MODE=offline"
        )
        return False
    return True


def has_credentials() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    server = urlsplit(os.environ.get("WANDB_BASE_URL", "")).netloc
    with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
        hosts = netrc.netrc(os.path.expanduser(os.environ.get("NETRC", "~/.netrc"))).hosts
        # Without WANDB_BASE_URL, any of W&B's servers may be the one that the user logged in to.
        return server in hosts if server else any("wandb" in host for host in hosts)
    return False
