"""What stops a program as it starts: a file that does not compile, or a module that is not found.

The program's own Python runs this file by path, so it needs only the standard library of 3.8. It
follows the imports through the project's files, in Python's order, and runs none of them.
"""

from __future__ import annotations

import os
import sys

# The project may have a token.py on PYTHONPATH, which the imports below must not run.
SEARCH = sys.path[:]
if __name__ == "__main__":
    sys.path[:] = [each for each in SEARCH if each.startswith(os.path.dirname(os.__file__))]

import ast
import functools
import gc
import importlib.machinery
import importlib.util
import json
import re
import tokenize
import types
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple, Optional, Tuple  # noqa: UP035

MARK = "ezpz-startup:"
MOST_PROCESSES = 4
PIPE_BUF = 4096  # a pipe never splits a write of this size, and no path is longer
# torch's own modules that need a package which torch does not bring.
SUBMODULES = {"torch.utils.tensorboard": "tensorboard"}
_EDITS_PATH = r"sys\.path|\.path\.(insert|append|extend)|meta_path|addsitedir|rootutils"
# Code with one of these may change what an import finds, or keep the import from being reached.
_TRICK = re.compile(
    rf"{_EDITS_PATH}|sys\.modules|\b(from sys import|import sys as)\b|__path__|__package__"
    r"|import_module|__import__|runpy|\bexec(_module)?\(|\bexit\(0?\)|\.install\w*\("
    r"|\b(import|from) pip\b|subprocess|\bos\.(system|popen|exec|spawn|replace)|\.py[\"']"
    r"|extractall|\bshutil\.(copy|move|unpack)|symlink|\.rename\(|\bhub\.load|cpp_extension"
)
_PROSE = re.compile(r'(?ms)^[ \t]*(#[^\n]*|r?"""(?:(?!""").)*"""$)')
_MAIN_BLOCK = re.compile(r"(?m)^if __name__ == .__main__.:\n(?:[ \t].*\n?|\n)*")
_MAKES_NAMES = r"import \*|__getattr__|(globals|locals|vars|setattr)\("
_BLOCKS = (ast.If, ast.Try, ast.With)
_DEFINITION = re.compile(r"^(?:async +def|def|class) +(\w+)", re.MULTILINE)

# The file and line of an import; None if the program can do without it.
Place = Optional[Tuple[str, int]]  # noqa: UP006, UP045


class Problem(NamedTuple):
    file: str  # empty for the module of `python -m`
    line: int
    module: str  # that is not found; or else
    error: str
    is_sure: bool
    after: dict[str, bool]  # the installed modules imported before it: does each edit the path?


def imports_in(body: list[ast.stmt]) -> Iterator[tuple[int, int, str, list[str]]]:
    """Yield each import outside any function, `if` or `try`: line, level, module and names."""
    for node in body:
        if isinstance(node, ast.Import):
            yield from ((node.lineno, 0, alias.name, []) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.lineno, node.level, node.module or "", [each.name for each in node.names]


class Ran:
    """The code that has run so far. It is searched only when there is a problem to judge."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._named: set[str] = set()  # the words of the statements; "" stands for a trick
        self._means: dict[str, set[str]] = {}  # those of each function, class and alias

    def has_trick(self) -> bool:
        """A trick in a function counts once a statement names that, or what leads to it."""
        code, self.lines = _PROSE.sub("", "\n".join(self.lines)), []
        for statement in re.split(r"\n(?=[^\s)\]}])", code):
            words = set(re.findall(r"\w+", statement)) | (
                {""} if _TRICK.search(statement) else set()
            )
            defined = _DEFINITION.match(statement)
            names = []
            if defined and not _TRICK.search(statement.partition("def ")[0]):
                names = [defined[1]]
            elif statement.startswith(("import ", "from ")) and ";" not in statement:
                bound = r"(?:\bimport|\bas|,)[\s(]+(\w+)" if "" in words else r"\bas\s+(\w+)"
                names = re.findall(bound, statement)
            else:
                self._named |= words
            for name in names:
                self._means.setdefault(name, set()).update(words)
        while reached := self._named & self._means.keys():
            self._named.update(*map(self._means.pop, reached))
        return "" in self._named


class Walk:
    def __init__(self, roots: list[str], target: str, compile_file: Callable[[str], None]) -> None:
        self.compile_file = compile_file
        self.mains = (target, f"{target}.__main__")
        self.roots = tuple(map(_real_folder, roots))
        self.problems: list[Problem] = []
        self.installed: dict[str, bool] = {}
        self.preloaded = {*sys.modules, "distutils"}  # a search for that imports setuptools
        self.specs: dict[str, importlib.machinery.ModuleSpec | None] = {}
        self.texts: dict[str, str] = {}
        self.read: set[tuple[str, bool]] = set()
        self.ran = Ran()

    def start(self, mode: str, target: str) -> None:
        if mode != "-m":
            self.run(target, "", is_needed=True, is_main=True)
        elif (spec := self.load(target, ("", 0))) and spec.submodule_search_locations:
            self.load(f"{target}.__main__", ("", 0))

    def run(self, file: str, package: str, is_needed: bool, is_main: bool) -> None:
        """Follow a file's imports. If the program can do without it, only its tricks count."""
        if {(file, True), (file, is_needed)} & self.read:
            return
        self.read.add((file, is_needed))
        try:
            self.compile_file(file)
            text = self.texts[file] = _text_of(file)
        except (SyntaxError, ValueError) as error:
            at = (file, getattr(error, "lineno", 0) or 1) if is_needed else None
            return self.note(at, error=f"{type(error).__name__}: {getattr(error, 'msg', error)}")
        run = text if is_main else _MAIN_BLOCK.sub(lambda found: "\n" * found[0].count("\n"), text)
        lines, done = run.split("\n"), 0
        for node in _head(text):
            self.ran.lines += lines[done : node.end_lineno]
            done = node.end_lineno or done
            is_block = isinstance(node, _BLOCKS)
            inner = (
                [each for each in ast.walk(node) if isinstance(each, ast.stmt)]
                if is_block
                else [node]
            )
            for line, level, module, names in imports_in(inner):
                at = (file, line) if is_needed and not is_block else None
                self.follow("." * level + module, names, package, at)
        self.ran.lines += lines[done:]

    def follow(self, module: str, names: list[str], package: str, at: Place) -> None:
        """Follow one statement. In `from PACKAGE import NAME`, NAME may be a module too."""
        try:
            module = importlib.util.resolve_name(module, package)
        except (ImportError, ValueError):
            return self.note(
                at, error="a relative import works only inside a package; see python -m"
            )
        spec = self.load(module, at)
        for name in SUBMODULES.keys() & {module, *(f"{module}.{each}" for each in names)}:
            self.load(SUBMODULES[name], at)
        if spec and spec.submodule_search_locations and names != ["*"]:
            text = "" if at and at[0] == spec.origin else self.texts.get(spec.origin or "", "")
            words = {""} if re.search(_MAKES_NAMES, text) else set(re.findall(r"\w+", text))
            for name in names:
                may_define = name[:2] == "__" or name in words or "" in words
                self.load(f"{module}.{name}", None if may_define else at)

    def load(self, name: str, at: Place) -> importlib.machinery.ModuleSpec | None:
        """Import a module on paper. Return its spec, unless it is missing or somebody else's."""
        parent = name.rpartition(".")[0]
        if name.partition(".")[0] in self.preloaded or (parent and not self.load(parent, at)):
            return None
        spec = self.find(name)
        if not spec:
            self.note(at, module=name)
        elif self.is_own(spec):
            package = name if spec.submodule_search_locations else parent
            self.run(spec.origin or "", package, bool(at), name in self.mains)
        elif spec.origin:  # it may make up its submodules, which a namespace package cannot
            if name not in self.installed:
                is_source = spec.origin.endswith(".py") and os.path.isfile(spec.origin)
                self.installed[name] = is_source and bool(
                    re.search(_EDITS_PATH, _text_of(spec.origin))
                )
            return None
        return spec

    def find(self, name: str) -> importlib.machinery.ModuleSpec | None:
        if name not in self.specs:
            parent = name.rpartition(".")[0]
            is_in_module = parent and not hasattr(sys.modules[parent], "__path__")
            spec = self.specs[name] = None if is_in_module else importlib.util.find_spec(name)
            if spec and (not spec.origin or self.is_own(spec)):
                # With this stand-in, find_spec does not run the package to search it.
                sys.modules[name] = module = types.ModuleType(name)
                if spec.submodule_search_locations is not None:
                    module.__path__ = list(spec.submodule_search_locations)
        return self.specs[name]

    def is_own(self, spec: importlib.machinery.ModuleSpec) -> bool:
        file = spec.origin or ""
        is_installed = re.search(r"/(site|dist)-packages/|/lib(64)?/python3[.\d]*t?/", file)
        is_inside = not is_installed and _real_folder(os.path.dirname(file)).startswith(self.roots)
        return is_inside and file.endswith(".py")

    def note(self, at: Place, module: str = "", error: str = "") -> None:
        if at:
            self.problems.append(
                Problem(*at, module, error, not self.ran.has_trick(), {**self.installed})
            )


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _real_folder(folder: str) -> str:
    return os.path.join(os.path.realpath(folder), "")


def _compile(file: str) -> None:
    """This is quick if Python has cached the file's bytecode."""
    importlib.machinery.SourceFileLoader("", file).get_code("")


class Compilers:
    """Processes that compile files while the walk goes on, since that takes most of the time."""

    def __init__(self) -> None:
        queue, self._queue = os.pipe()
        self._children = []
        for _ in range(min(os.cpu_count() or 1, MOST_PROCESSES)):
            if not (child := os.fork()):
                try:
                    os.close(self._queue)
                    while file := os.read(queue, PIPE_BUF):
                        _compile(os.fsdecode(file.rstrip(b"\0")))
                    os._exit(0)
                finally:
                    os._exit(1)
            self._children.append(child)
        os.close(queue)

    def add(self, file: str) -> None:
        os.write(self._queue, os.fsencode(file).ljust(PIPE_BUF, b"\0"))

    def all_compiled(self) -> bool:
        os.close(self._queue)
        return not any(os.waitpid(child, 0)[1] for child in self._children)


def _text_of(file: str) -> str:
    with tokenize.open(file) as stream:
        return stream.read()


def _head(text: str) -> list[ast.stmt]:
    """Parse as far as the first definition after the last import, since parsing is slow."""
    rest = _DEFINITION.search(text, max(text.rfind("\nimport "), text.rfind("\nfrom "), 0))
    try:
        return ast.parse(f"{text[: rest.start()]}def _(): pass" if rest else text).body
    except SyntaxError:  # that was inside a string
        return ast.parse(text).body


def main(mode: str, target: str, *roots: str) -> None:
    """Print the problems of `python SCRIPT` or `python -m MODULE` as JSON."""
    warnings.simplefilter("ignore")
    gc.disable()
    sys.dont_write_bytecode = True
    sys.setrecursionlimit(10_000)
    first = os.getcwd() if mode == "-m" else os.path.dirname(os.path.realpath(target))
    sys.path[:] = SEARCH if getattr(sys.flags, "safe_path", False) else [first, *SEARCH[1:]]
    modules = set(sys.modules)
    try:
        compilers = Compilers()
        walk = Walk([first, *roots], target, compilers.add)
        walk.start(mode, target)
        is_whole = compilers.all_compiled()
    except (OSError, SyntaxError, ValueError):
        is_whole = False
    if not is_whole:  # only a walk that compiles as it goes can tell whether that file is needed
        for name in sys.modules.keys() - modules:
            del sys.modules[name]
        walk = Walk([first, *roots], target, _compile)
        walk.start(mode, target)
    print(f"\n{MARK}{json.dumps(walk.problems)}", flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
