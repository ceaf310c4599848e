"""In a trial of a sweep: lists the files that it writes, and gives it a Hydra folder of its own."""

from __future__ import annotations

import os
import sys
import time

from . import audit
from .errors import guarded
from .files import Files, append

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .channel import Channel

# The variable has a name for the sweep's file, and the trial's id. In the run folder, the file
# lists what the trial has written from its beginning, each path ending in a NUL.
VARIABLE, WRITTEN = "EZPZ_RUN_TRIAL", "written"
# In a Hydra folder: whose it is. Another sweep's claim is void after so many seconds.
CLAIM, CLAIM_LASTS = ".ezpz-trial", 60


def install(channel: Channel | None, files: Files) -> None:
    written, leave = os.path.join(os.environ["EZPZ_RUN_DIR"], WRITTEN), os._exit

    def _exit(status: int) -> Any:
        if channel and not status:  # or the agent would think that it was killed
            channel.send("leaving")
        leave(status)

    os._exit = _exit
    if channel:
        audit.listen("os.exec", lambda *_: channel.send("leaving"))
    files.on_overwrite.append(lambda path: append(written, path))
    for module in ("hydra._internal.hydra", "hydra._internal.core_plugins.basic_launcher"):
        files.wrap_once_loaded(module, "run_job", _in_own_folder)
    guarded(_note_redirected_output, files)


def _note_redirected_output(files: Files) -> None:
    """Note the file that stdout overwrites, as after `sh -c 'python train.py >log'`."""
    with open("/proc/self/fdinfo/1") as about:
        flags = int(about.read().split("flags:")[1].split()[0], 8)
    if not flags & os.O_APPEND and os.path.isfile("/proc/self/fd/1"):
        files.note_overwritten(os.readlink("/proc/self/fd/1"))


def _in_own_folder(run_job: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap Hydra's `run_job`, whose folders clash between trials that start in one second."""

    def run(*args: Any, **named: Any) -> Any:
        if "config" in named and "job_dir_key" in named:
            settings = sys.modules["omegaconf"]
            config, key = named["config"], named["job_dir_key"]
            folder = os.path.abspath(str(settings.OmegaConf.select(config, key)))
            if not f"{os.getcwd()}/".startswith(f"{folder}/") and _is_taken(folder):
                with settings.read_write(config):
                    own = f"{folder}-{os.environ[VARIABLE].split()[1][:6]}"
                    settings.OmegaConf.update(config, key, own)
        return run_job(*args, **named)

    return run


def _is_taken(folder: str) -> bool:
    """Claim the folder, unless another trial has. All ranks of a trial get the same answer."""
    ours, claim = os.environ[VARIABLE], os.path.join(folder, CLAIM)
    draft = f"{claim}-{os.urandom(4).hex()}"
    try:
        os.makedirs(folder, exist_ok=True)
        with open(draft, "x") as file:
            file.write(ours)
        try:
            os.link(draft, claim)
        except FileExistsError:
            with open(claim) as file:
                theirs = file.read()
            is_recent = time.time() - os.path.getmtime(claim) < CLAIM_LASTS
            return theirs != ours and (is_recent or theirs.split()[:1] == ours.split()[:1])
        finally:
            os.remove(draft)
    except OSError:  # Hydra says what is wrong with the folder
        pass
    return False
