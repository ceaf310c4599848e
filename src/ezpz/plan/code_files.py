"""Which files are a project's code and configuration.

Git is not asked: it does not follow links or clones, and ignores files that programs do read.
"""

import contextlib
import glob
import heapq
import itertools
import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from ezpz.common.files import read_text
from ezpz.common.layout import PACKAGE_PARENT
from ezpz.plan.code import is_foreign

PROGRAMS = (".py", ".sh", ".bash")
SETTINGS = (
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".env"),
    *(".json", ".jsonc", ".json5", ".j2", ".jinja", ".pbtxt"),
)
LARGEST_FILE, MOST_FILES, MOST_SECONDS = 8 << 20, 20_000, 10.0
# A folder is data if its first entries hold no code, or it has no code and many folders. The search
# goes so many levels down through folders without code, and through so many in all.
FIRST_ENTRIES, MOST_SUBFOLDERS, DEEPEST_BARE, MOST_BARE = 1000, 100, 4, 1000
MOST_SCRIPTS = 30  # of the current folder, that are read for what they put on the import path
_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".distcp", ".npz", ".h5")
_SAYS_SETTINGS = re.compile(r"conf|cfg|param|setting|flagfile|args|prompt|\bexp(s|eriments?)?\b")
_SAYS_RESULT = re.compile(
    r"result|metric|score|stat[es]|history|summary|progress|pred|cache|logs?\b"
    r"|vocab|token|label|annot|index|split|data|_file|-file"
)


class Listing(NamedTuple):
    files: list[str]  # absolute, and the nearest first; links in them are not resolved
    unsearched: list[str]  # folders, past the limits


def find_root() -> str:
    """Return the top of the current folder's repository, else of its package, else the folder."""
    here, home = Path.cwd(), Path(os.path.expanduser("~")).resolve()
    folders = list(itertools.takewhile(lambda each: each != home, (here, *here.parents)))
    for signs in ((".git",), ("pyproject.toml", "setup.py")):
        for folder in folders:
            if any(os.path.exists(folder / sign) for sign in signs):
                return str(folder)
    return str(here)


def list_code(commands: Iterable[list[str]]) -> Listing:
    """List the code that the commands may run. Their variables go among them, as NAME=VALUE."""
    pairs = dict.fromkeys(pair for words in commands for pair in itertools.pairwise(["", *words]))
    named = list(dict.fromkeys(file for pair in pairs for file in _named_files(*pair)))
    folders = [os.getcwd(), find_root(), *_import_folders(word for _, word in pairs)]
    scripts = [file for file in named if file.endswith(PROGRAMS)]
    folders += (os.path.dirname(os.path.realpath(script)) for script in scripts)
    # A module or a shell may run these.
    scripts += itertools.islice(glob.iglob("*.py"), MOST_SCRIPTS)
    for path in dict.fromkeys(path for script in scripts for path in _added_to_path(script)):
        (folders if os.path.isdir(path) else named).append(path)
    found = search(list(dict.fromkeys(folders)))
    values = (os.path.abspath(word.rpartition("=")[2]) for _, word in pairs)
    data = {file for file in values if file.endswith(".json")}  # unless it is among `named`
    files = [*named, *(file for file in found.files if file not in data)]
    return found._replace(files=list(dict.fromkeys(files)))


def _named_files(before: str, word: str) -> Iterator[str]:
    """Yield the programs and settings that a word names. Other files may be data, or output."""
    flag, _, value = word.rpartition("=")
    for name in {word, value, word.removeprefix("@")}:
        if not os.path.isfile(name):
            continue
        file, flag = os.path.basename(name), flag or (before if before.startswith("-") else "")
        is_text = file.endswith(".txt") or "." not in file
        is_said = word.startswith("@") or (is_text and _SAYS_SETTINGS.search(flag))
        is_script = "." not in file and read_text(name, 2) == "#!"
        if is_said or is_script or file.endswith(PROGRAMS) or _is_settings(file, flag, True):
            yield from _without_records([os.path.abspath(name)])


def _is_settings(name: str, place: str, is_beside_code: bool) -> bool:
    """Tell whether a file holds settings. JSON is as often data or results, so it needs a sign."""
    if not name.endswith(".json"):
        return name.endswith(SETTINGS)
    is_said = _SAYS_SETTINGS.search(f"{place}/{name}")
    return bool(is_said or (is_beside_code and not _SAYS_RESULT.search(f"{place}/{name}")))


def _without_records(files: list[str]) -> list[str]:
    """Leave out the JSON files that hold a list, which is data. Settings are an object."""
    return [f for f in files if not (f.endswith(".json") and read_text(f, 64).lstrip()[:1] == "[")]


def _import_folders(words: Iterable[str]) -> Iterator[str]:
    """Yield the user's own folders among those of PYTHONPATH and of editable installs."""
    given = [word.partition("=")[2] for word in words if word.startswith("PYTHONPATH=")]
    folders = [*os.pathsep.join(given).split(os.pathsep), *sys.path[1:]]
    for packages in (folder for folder in sys.path if folder.endswith("-packages")):
        for record in Path(packages).glob("*.dist-info/direct_url.json"):
            with contextlib.suppress(OSError, ValueError, KeyError):
                origin = json.loads(record.read_bytes())
                if origin["dir_info"]["editable"]:
                    folders.append(unquote(urlparse(origin["url"]).path))
    library = os.path.realpath(os.path.dirname(os.__file__))
    for folder in map(os.path.realpath, filter(None, folders)):
        is_ezpz = os.path.realpath(PACKAGE_PARENT) in (folder, os.path.join(folder, "src"))
        is_installed = folder.endswith("-packages") or folder.startswith(library)
        if os.access(folder, os.W_OK) and not (is_ezpz or is_installed or folder == os.sep):
            yield folder


def _added_to_path(script: str) -> Iterator[str]:
    """Yield the folders that the script's own lines may put on the import path."""
    here, source = os.path.dirname(os.path.realpath(script)), read_text(script)
    for line in re.findall(r"(?:sys\.path|addsitedir|PYTHONPATH=).*", source):
        ups = max(len(re.findall(r"\.parent\b|dirname|pardir", line)) - 1, 0)
        ups += sum(map(int, re.findall(r"parents\[(\d)\]", line)))
        parts = [text for _, text in re.findall(r"""(["'])(.*?)\1""", line)]
        for start in (os.getcwd(), os.path.join(here, *[os.pardir] * ups)):
            folder = os.path.realpath(os.path.join(start, *parts))
            if os.getcwd().startswith(os.path.join(folder, "")):
                # A folder above ours may hold many projects, so take only what the script imports.
                names = re.findall(r"(?m)^\s*(?:from|import) +(\w+)", source)
                paths = (os.path.join(folder, name + end) for name in names for end in ("", ".py"))
                yield from filter(os.path.exists, paths)
            elif os.path.isdir(folder):
                yield folder


def search(
    roots: list[str], more: Iterable[str] = (), seconds: float = MOST_SECONDS, most: int = 0
) -> Listing:
    """Search for code: first in folders that have some, then in those that may lead to some."""
    files, seen, bare = list[str](), set[str](), 0
    deadline, order = time.monotonic() + seconds, itertools.count()
    queue = [(0, next(order), root, "") for root in roots]
    queue += [(0, next(order), each, os.path.basename(each)) for each in more]
    while queue and len(files) < (most or MOST_FILES) and time.monotonic() < deadline:
        depth, _, folder, place = heapq.heappop(queue)
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        own, inner = _look_into(folder, place)
        files += own
        bare += not own
        if own or not place or (len(inner) <= MOST_SUBFOLDERS and depth < DEEPEST_BARE):
            below = 0 if own else depth + 1
            for each in inner if own or bare < MOST_BARE else ():
                heapq.heappush(queue, (below, next(order), each, place + each[len(folder) :]))
    return Listing(files, [folder for _, _, folder, _ in queue if folder not in seen])


def _look_into(folder: str, place: str) -> tuple[list[str], list[str]]:
    """Return a folder's files of code, and its folders. `place` is its path from the root."""
    is_root = not place
    is_package = os.path.exists(f"{folder}/__init__.py")
    may_be_foreign = not (is_root or is_package)
    if may_be_foreign and is_foreign(folder):
        return [], []
    try:
        with os.scandir(folder) as scan:
            entries = list(itertools.islice(scan, FIRST_ENTRIES))
            is_near = place.count(os.sep) <= 1  # such as data/, with its images and its loader
            if is_near or is_package or any(each.name.endswith(".py") for each in entries):
                entries += itertools.islice(scan, 30 * FIRST_ENTRIES)
        inner = sorted(each.path for each in entries if each.name[0] != "." and each.is_dir())
        names = sorted(each.name for each in entries if each.name.endswith((*PROGRAMS, *SETTINGS)))
    except OSError:
        return [], []
    if may_be_foreign and is_foreign(folder, entries):
        return [], []
    has_code = is_root or any(each.endswith(".py") for each in names)
    # What lies beside a checkpoint was written with it.
    is_saved = not has_code and any(each.name.endswith(_WEIGHTS) for each in entries)
    files = [
        os.path.join(folder, each)
        for each in names
        if each.endswith(PROGRAMS) or (not is_saved and _is_settings(each, place, has_code))
    ]
    return _without_records(files), inner
