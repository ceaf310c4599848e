"""The program sees its own PYTHONPATH. What it starts gets the snapshot's folder there too."""

from __future__ import annotations

import os
import sys

from .files import OWN
from .stand_in import StandIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .stand_in import Call


NAME = "PYTHONPATH"


def serve_children() -> None:
    if not (snapshot := os.environ.get("EZPZ_SNAPSHOT")):
        return
    children, given = Children(snapshot), os.environ.get(NAME, "").split(os.pathsep)
    if given == [children.own]:
        del os.environ[NAME]
    elif children.own in given:
        os.environ[NAME] = os.pathsep.join(entry for entry in given if entry != children.own)
    children.inheriting()
    if type(os.execv).__name__ == StandIn.__name__:
        return
    for function in ("system", "execv"):
        StandIn(os, function, children.inheriting)
    for function in {"execve", "posix_spawn", "posix_spawnp"} & vars(os).keys():
        StandIn(os, function, children.executing)
    fork_exec = StandIn(__import__("_posixsubprocess"), "fork_exec", children.forking)
    if "_fork_exec" in (names := getattr(sys.modules.get("subprocess"), "__dict__", {})):
        names["_fork_exec"] = fork_exec


class Children:
    def __init__(self, snapshot: str) -> None:
        self._snapshot, self.own = snapshot, f"{snapshot}/{OWN}"

    def inheriting(self, *_: Any, **__: Any) -> None:
        """A child that is given no variables gets the process's, which `os.environ` only copies."""
        os.putenv(NAME, self._extended(os.environ.get(NAME, "")))

    def executing(self, path: Any, argv: Any, env: Any, **named: Any) -> Call | None:
        self.inheriting()
        return None if env is None else ((path, argv, self._served(env)), named)

    def forking(self, *args: Any) -> Call | None:
        """The sixth argument of subprocess's `fork_exec` has the variables."""
        self.inheriting()
        if args[5] is None:
            return None
        env = self._served(dict(entry.split(b"=", 1) for entry in args[5]))
        entries = [b"=".join(map(os.fsencode, pair)) for pair in env.items()]
        return (*args[:5], entries, *args[6:]), {}

    def _served(self, given: Any) -> dict[str, Any]:
        env = {os.fsdecode(name): value for name, value in given.items()}
        is_in_job = os.fsdecode(env.get("EZPZ_SNAPSHOT", "")) == self._snapshot
        return {**env, NAME: self._extended(env.get(NAME, ""))} if is_in_job else env

    def _extended(self, text: Any) -> str:
        is_there = self.own in os.fsdecode(text).split(os.pathsep)
        return os.pathsep.join(filter(None, ("" if is_there else self.own, os.fsdecode(text))))
