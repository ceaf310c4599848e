"""The environment and limits that all of an agent's ranks share."""

import contextlib
import os
from collections.abc import Iterator

from ezpz.common.env import is_switched_on
from ezpz.common.files import LONGEST_TMPDIR
from ezpz.common.layout import IN_IMAGE_FOLDER
from ezpz.protocol.config import SET_PREFIX, SNAPSHOT, AgentConfig


def adopt_environment(config: AgentConfig) -> None:
    os.environ.update(config.env)
    if "HOSTNAME" in os.environ:
        os.environ["HOSTNAME"] = os.uname().nodename
    if not os.path.isdir(os.environ.get("TMPDIR", "/")):
        del os.environ["TMPDIR"]  # the launch host's own
    for name in [name for name in os.environ if name.startswith(SET_PREFIX)]:
        os.environ[name.removeprefix(SET_PREFIX)] = os.environ.pop(name)
    if config.folder_in_image:
        search = [os.environ.get("PYTHONPATH"), IN_IMAGE_FOLDER]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    if snapshot := os.environ.get(SNAPSHOT):  # for as_submitted/sitecustomize.py
        own, given = f"{snapshot}/.ezpz", os.environ.get("PYTHONPATH", "").split(os.pathsep)
        others = [folder for folder in given if folder != own and any(given)]
        os.environ["PYTHONPATH"] = os.pathsep.join([own, *others])


def wants_probe() -> bool:
    return not is_switched_on("EZPZ_NO_PROBE")


def masters_warnings(config: AgentConfig, world_size: int, limit: int) -> Iterator[str]:
    """Yield what only rank 0's agent warns of. `limit` is that of its open files."""
    if limit < (needed := world_size + 100):  # for torch's store
        yield f"rank 0 may need {needed:,} open files, and its hard limit (ulimit -Hn) is {limit:,}"
    if (folder := config.folder_in_image) and not os.path.isdir(folder):
        yield (
            f"{folder} is not mounted in the container, so the ranks start in {os.getcwd()}; "
            "mount it (in a .toml file, add it to `mounts`, and set `workdir`)"
        )


def shorten_tmpdir() -> str:
    """Point TMPDIR at a short link to itself, if sockets would not fit in it. Return the link."""
    folder, link = os.environ.get("TMPDIR", ""), f"/tmp/ezpz-{os.urandom(8).hex()}"
    # PBS and PALS make such long ones, and loader workers then fail with "AF_UNIX path too long".
    if len(os.fsencode(folder)) > LONGEST_TMPDIR:
        with contextlib.suppress(OSError):
            os.symlink(os.path.abspath(folder), link)
            os.environ["TMPDIR"] = link
            return link
    return ""
