"""Python stacks: reading them from text, finding the user's line, and telling what one shows."""

import os
import re
from collections.abc import Iterable

from ezpz.common.layout import PACKAGE
from ezpz.protocol.messages import Place, Stack

DEEPEST = 60
_FRAME = r'File "(.+)", line (\d+)(?:,? in (.+))?'
_NOT_THE_PROGRAMS = r"/ezpz/(?:launch/entry|preload/|probe/)|^<frozen import"
_INSTALLED = r"/(?:site|dist)-packages/|/lib(?:64)?/python3[.\d]*/|^<frozen "
_NO_FILE = r"^<.*>$"  # the code of exec, or of python -c
_RUNTIME = r"/torch/|/lib(?:64)?/python3[.\d]*/(?!site-|dist-)|^<frozen "
_OURS = rf"(?:-packages/ezpz|^{re.escape(PACKAGE)})/(?!examples/)"
_IN_A_COLLECTIVE = (
    r"/torch/distributed/(?!checkpoint/(?:filesystem|_fsspec))|/torch/nn/parallel/"
    r"|/ezpz/distributed/"
)
# With collectives in flight, a rank waits for them here too.
_WAITS_FOR_DEVICE = r"/torch/(?:autograd/|(?:cuda|xpu)/(?:__init__|streams))|/ezpz/history/"
# Work that cannot be a wait for the GPU: loading data, and reading or writing files.
_HOST_WORK = (
    r"/torch/utils/data/|/torch/distributed/checkpoint/(?:filesystem|_fsspec)"
    r"|/lib(?:64)?/python3[.\d]*/(?:shutil|pathlib|gzip|tarfile|zipfile|subprocess|ssl|http)\b"
)
_MAIN_FUNCTIONS = ("<module>", "_run_module_as_main")
_RENDEZVOUS = ("init_process_group", "setup_torch", "init_distributed")


def trimmed(places: Iterable[Place]) -> Stack:
    """Drop the agent's frames, and the middle of a deep stack, where the user's code is not."""
    kept = [place for place in places if not re.search(_NOT_THE_PROGRAMS, place.file)]
    kept[DEEPEST // 2 : -DEEPEST // 2] = []
    return tuple(kept)


def read_traceback(text: str) -> Stack:
    return trimmed(Place(file, int(line), name) for file, line, name in re.findall(_FRAME, text))


def read_dump(text: str, crashed: bool) -> Stack:
    """Read faulthandler's text, which has the innermost frame first and the main thread last."""
    text = text.partition("Current thread's C stack trace")[0]  # Python 3.14 adds this
    threads = re.split(r"^(?=Current thread|Thread 0x)", text, flags=re.MULTILINE)
    current = [thread for thread in threads if crashed and thread.startswith("Current thread")]
    return read_traceback((current or threads)[-1])[::-1]


def user_place(stack: Stack) -> Place | None:
    """Return the innermost frame of the user's own code, else of a package that is not torch."""
    theirs = [place for place in stack if not re.search(_OURS, place.file)]
    for foreign in (f"{_INSTALLED}|{_NO_FILE}", _INSTALLED, _RUNTIME):
        for place in reversed(theirs):
            if not re.search(foreign, place.file):
                return place
    return stack[-1] if stack else None


def show_place(place: Place, directory: str = "") -> str:
    file = place.file.rpartition("-packages/")[2]
    file = file.removeprefix(directory + os.sep) if directory else file
    return f"{file}:{place.line} in {place.function}" if place.function else f"{file}:{place.line}"


def is_in_collective(stack: Stack) -> bool:
    if len(stack) > 1 and stack[-2].function == "wait_tensor":  # DTensor's, which is an operator
        stack = stack[:-1]
    return bool(stack and re.search(_IN_A_COLLECTIVE, stack[-1].file))


def is_waiting(stack: Stack) -> bool:
    return is_in_collective(stack) or bool(stack and re.search(_WAITS_FOR_DEVICE, stack[-1].file))


def is_host_work(stack: Stack) -> bool:
    return any(re.search(_HOST_WORK, place.file) for place in stack)


def is_at_rendezvous(stack: Stack) -> bool:
    return any(place.function in _RENDEZVOUS for place in stack)


def is_leaving(stack: Stack) -> bool:
    """Tell whether the rank destroys its process group, or runs its exit handlers."""
    destroys = any(place.function == "destroy_process_group" for place in stack)
    return destroys or (bool(stack) and not any(map(is_main, stack)))


def is_main(place: Place) -> bool:
    return place.function in _MAIN_FUNCTIONS
