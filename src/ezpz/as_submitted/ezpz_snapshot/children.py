"""The program sees its own PYTHONPATH. What it starts gets the snapshot's folder there too."""

from __future__ import annotations

import os
import sys

from .files import OWN, Submitted
from .stand_in import StandIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .stand_in import Call


NAME = "PYTHONPATH"


def serve_children(code: Submitted) -> None:
    children, given = Children(code), os.environ.get(NAME, "").split(os.pathsep)
    if given == [children.own]:
        del os.environ[NAME]
    elif children.own in given:
        os.environ[NAME] = os.pathsep.join(entry for entry in given if entry != children.own)
    children.inheriting()
    if type(os.execv).__name__ == StandIn.__name__:
        return
    StandIn(os, "system", children.in_shell)
    StandIn(os, "execv", children.inheriting)
    for function in {"execve", "posix_spawn", "posix_spawnp"} & vars(os).keys():
        StandIn(os, function, children.executing)
    fork_exec = StandIn(__import__("_posixsubprocess"), "fork_exec", children.forking)
    if "_fork_exec" in (names := getattr(sys.modules.get("subprocess"), "__dict__", {})):
        names["_fork_exec"] = fork_exec


class Children:
    def __init__(self, code: Submitted) -> None:
        self._code, self.own = code, f"{code.folder}/{OWN}"

    def in_shell(self, command: Any) -> Call:
        self.inheriting()
        return (self._words(["sh", "-c", command])[2],), {}

    def inheriting(self, *_: Any, **__: Any) -> None:
        """Set the process's own variable, which a child gets unless it is given others."""
        os.putenv(NAME, self._extended(os.environ.get(NAME, "")))

    def executing(self, path: Any, argv: Any, env: Any, **named: Any) -> Call | None:
        self.inheriting()
        return (path, self._words(argv), None if env is None else self._served(env, argv)), named

    def forking(self, *args: Any) -> Call | None:
        """Adjust subprocess's `fork_exec`, whose sixth argument has the variables."""
        self.inheriting()
        entries = args[5]
        if entries is not None:
            env = self._served(dict(entry.split(b"=", 1) for entry in entries), args[0])
            entries = [b"=".join(map(os.fsencode, pair)) for pair in env.items()]
        return (self._words(args[0]), *args[1:5], entries, *args[6:]), {}

    def _words(self, argv: Any) -> Any:
        """Note what the command writes, and keep a shell's Pythons served."""
        words = list(map(os.fsdecode, argv))
        is_shell = words[1:2] == ["-c"] and words[0].endswith("sh") and words[2:]
        if is_shell or os.path.basename("".join(words[:1])) in ("cp", "mv", "sed"):
            self._code.on_command(" ".join(words))
        if is_shell and f"{NAME}=" in words[2] and "EZPZ_SNAPSHOT" in os.environ:
            return [*words[:2], self._code.served_in(words[2]), *words[3:]]
        return argv

    def _served(self, given: Any, argv: Any) -> dict[str, Any]:
        env = {os.fsdecode(name): value for name, value in given.items()}
        if os.path.basename(os.fsdecode(argv[0])).startswith("python"):
            env.setdefault("EZPZ_SNAPSHOT", self._code.folder)
        is_in_job = os.fsdecode(env.get("EZPZ_SNAPSHOT", "")) == self._code.folder
        return {**env, NAME: self._extended(env.get(NAME, ""))} if is_in_job else env

    def _extended(self, text: Any) -> str:
        is_there = self.own in os.fsdecode(text).split(os.pathsep)
        return os.pathsep.join(filter(None, ("" if is_there else self.own, os.fsdecode(text))))
