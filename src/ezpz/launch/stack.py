"""Python stacks: reading them from text, and finding the line that the user wrote."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

_FRAME = re.compile(r'File "(.+)", line (\d+)(?:,? in (.+))?')
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_AGENT = os.path.join(_PACKAGE, "launch", "agent", "")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python3[.\d]*/|^<frozen ")
_RUNTIME = re.compile(r"/torch/|/lib(?:64)?/python3[.\d]*/(?!site-|dist-)|^<frozen ")
_OURS = re.compile(rf"(?:-packages/ezpz|^{re.escape(_PACKAGE)})/(?!examples/)")
# Where a rank sits while it waits for the others.
_WAITING = re.compile(
    r"/torch/(?:distributed/|nn/parallel/|autograd/|(?:cuda|xpu)/__init__)|/ezpz/distributed/"
)
DEEPEST = 60


class Place(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        file = self.file.rpartition("-packages/")[2].removeprefix(os.getcwd() + os.sep)
        return f"{file}:{self.line}" + (f" in {self.function}" if self.function else "")


Stack = tuple[Place, ...]  # outermost first


def read_traceback(text: str) -> Stack:
    found = (Place(file, int(line), name) for file, line, name in _FRAME.findall(text))
    places = [place for place in found if not place.file.startswith((_AGENT, "<frozen import"))]
    # The user's own frames are the outer ones, so a deep stack loses its middle.
    places[DEEPEST // 2 : -DEEPEST // 2] = []
    return tuple(places)


def read_dump(text: str, crashed: bool) -> Stack:
    """From faulthandler, which lists the innermost frame first and the main thread last."""
    threads = re.split(r"^(?=Current thread|Thread 0x)", text, flags=re.MULTILINE)
    current = [thread for thread in threads if crashed and thread.startswith("Current thread")]
    return read_traceback((current or threads)[-1])[::-1]


def as_stack(places: Sequence[Sequence[str | int]]) -> Stack:
    return tuple(Place(str(file), int(line), str(name)) for file, line, name in places)


def user_place(stack: Stack) -> Place | None:
    """The innermost frame of the user's own code, else of a package that is not torch."""
    theirs = [place for place in stack if not _OURS.search(place.file)]
    for foreign in (_INSTALLED, _RUNTIME):
        for place in reversed(theirs):
            if not foreign.search(place.file):
                return place
    return stack[-1] if stack else None


def is_waiting_for_others(stack: Stack) -> bool:
    return bool(stack and _WAITING.search(stack[-1].file))
