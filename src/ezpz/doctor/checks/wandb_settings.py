"""Whether a W&B run would start, from settings and files alone."""

import configparser
import contextlib
import importlib.util
import os
from collections.abc import Iterator

from ezpz.common.env import is_switched_on
from ezpz.doctor.finding import ERROR, OK, WARNING, CheckContext, Finding, setup_command
from ezpz.utils.tracking import has_credentials

ONLINE, OFFLINE = ("online", "run", "shared"), ("offline", "dryrun", "disabled")
# Sites install wandb for everybody, so its presence does not mean that this user wants it.
SIGNS_OF_USE = ("WANDB_MODE", "WANDB_PROJECT", "WB_PROJECT", "WANDB_ENTITY", "WANDB_API_KEY")
GO_OFFLINE = "export WANDB_MODE=offline"


def check_wandb(context: CheckContext) -> Iterator[Finding]:
    yield Finding("wandb", *_judge(context))


def _judge(context: CheckContext) -> tuple[str, str, str]:
    mode = "disabled" if is_switched_on("WANDB_DISABLED") else _mode(context.folder)
    wanted = any(map(os.environ.get, SIGNS_OF_USE))
    wanted = wanted or "wandb" in os.environ.get("EZPZ_TRACKER_BACKENDS", "")
    key = os.environ.get("WANDB_API_KEY", "")
    if mode not in ONLINE + OFFLINE:
        return ERROR, f"WANDB_MODE={mode} is not online, offline or disabled", GO_OFFLINE
    spec = importlib.util.find_spec("wandb")
    if mode != "disabled" and not (spec and spec.origin):
        if wanted:
            return WARNING, "set up, but not installed", f"{setup_command()} && ezpz_install wandb"
        return OK, "not installed, which is fine", ""
    if mode in OFFLINE:
        return OK, mode, ""
    if key != key.strip():
        return ERROR, "WANDB_API_KEY has white space around it", "unset WANDB_API_KEY; wandb login"
    if not has_credentials():
        if wanted:
            return WARNING, "set up, but not logged in", "wandb login"
        return OK, "not logged in, so not used", ""
    if context.remote and not _may_reach_internet():
        return WARNING, "online, but there is neither a default route nor a proxy", GO_OFFLINE
    return OK, "online, with credentials", ""


def _mode(folder: str) -> str:
    """Return WANDB_MODE, or else the mode that `wandb offline` writes in the settings files."""
    config = os.environ.get("WANDB_CONFIG_DIR") or os.path.expanduser("~/.config/wandb")
    settings = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error, UnicodeError):
        settings.read([f"{config}/settings", f"{os.getenv('WANDB_DIR', folder)}/wandb/settings"])
    return os.environ.get("WANDB_MODE") or settings.get("default", "mode", fallback="online")


def _may_reach_internet() -> bool:
    if any(map(os.environ.get, ("https_proxy", "HTTPS_PROXY", "WANDB_BASE_URL"))):
        return True
    with contextlib.suppress(OSError), open("/proc/net/route") as routes:
        return any(line.split()[1] == "00000000" for line in routes)
    return True
