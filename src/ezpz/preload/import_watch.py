"""Watching the preloaded modules as they are imported, for what forked ranks must not share.

The user's own code is stopped before it acts, because the ranks will then import it again.
Installed packages are judged by what they leave behind.
"""

import contextlib
import functools
import importlib
import os
import random
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from ezpz.as_submitted import ezpz_snapshot
from ezpz.common.layout import PACKAGE
from ezpz.preload.imported import Imported

_ACTIONS = (
    *("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink", "os.truncate"),
    *("os.chdir", "os.system", "os.fork", "os.exec", "os.posix_spawn", "os.kill"),
    *("os.putenv", "os.unsetenv"),
    *("subprocess.Popen", "socket.bind", "socket.connect", "socket.sendto", "sqlite3.connect"),
)
_VARYING_CALLS = (
    *("getpid", "getppid", "get_native_id", "urandom", "getrandom", "sched_getaffinity"),
    *("time", "time_ns", "monotonic", "perf_counter", "now", "utcnow", "today"),
    *("localtime", "gmtime", "strftime", "ctime", "alarm", "setitimer"),
)
# The generators that each forked rank seeds for itself, by module.
_GENERATORS: dict[str, Callable[[Any], object]] = {
    "random": lambda module: module.getstate(),
    "numpy.random": lambda module: [(state := module.get_state())[1].tobytes(), state[2:]],
    "torch": lambda module: module.default_generator.get_state().tolist(),
}
# These keep only `rank_zero_only.rank`, which `forked_program` sets again.
RANK_KEEPERS: dict[str, Callable[[Any], int]] = {
    "lightning.fabric.utilities.rank_zero": lambda module: module._get_rank() or 0,
    "lightning_fabric.utilities.rank_zero": lambda module: module._get_rank() or 0,
    "torchmetrics.utilities.prints": lambda _: int(os.environ["LOCAL_RANK"]),
}


class _Stop(BaseException):
    """Ends an import that must be left to the ranks."""


def is_installed(path: str) -> bool:
    """Tell whether a file is Python's or a package's, and so not the user's own."""
    return ezpz_snapshot.files.is_installed(path) or path.startswith(PACKAGE + os.sep)


class ImportWatch:
    def __init__(self, rank_variables: set[str]) -> None:
        self.obstacle = ""
        self.imported: list[Imported] = []
        self.output = {1: b"", 2: b""}  # by descriptor
        self.missing: set[str] = set()  # modules that were looked for
        self.files: set[str] = set()  # that the user's code read
        self.reads_arguments = False
        self.unseeded: dict[int, random.Random] = {}
        self._rank_variables = rank_variables
        self._module, self._is_own, self._is_audited = "", False, False  # the code that runs now
        self._listed: dict[bytes | str, object] = {}
        self._temporary: dict[str, str] = {}  # who made each path
        self._states = {"random": _GENERATORS["random"](random)}

    def run(self, modules: list[str], one_stream: bool) -> None:
        """Import the modules, and their packages first. Sets `obstacle` if ranks cannot share."""
        names = [m.rsplit(".", n)[0] for m in modules for n in range(m.count("."), -1, -1)]
        with self._own_streams(one_stream) as printed, self._hooks():
            for name in dict.fromkeys(names):
                if not self.obstacle and name not in sys.modules:
                    before = printed()
                    self._import(name)
                    self.imported[-1].printed = printed() > before
        for path in filter(os.path.exists, self._temporary):
            self._decline(f"{self._temporary[path]} makes {path}, which the ranks would share")
            shutil.rmtree(path, ignore_errors=True) if os.path.isdir(path) else os.remove(path)

    def _import(self, name: str) -> None:
        self.imported.append(Imported(name))
        held, libraries = _holdings()
        try:
            importlib.import_module(name)
        except (Exception, SystemExit, _Stop) as error:
            self._decline(f"importing {name} failed: {type(error).__name__}: {error}")
        now_held, now_libraries = _holdings()
        self.imported[-1].libraries = now_libraries - libraries
        for what in sorted(now_held - held):
            self._decline(f"importing {name} leaves {what}, which the ranks would share")
        for module, state in self._states.items():
            if module in sys.modules and _GENERATORS[module](sys.modules[module]) != state:
                self._decline(f"importing {name} seeds or uses the random numbers of {module}")

    def _decline(self, why: str) -> None:
        self.obstacle = self.obstacle or why

    def _stop(self, does: str) -> None:
        self._decline(f"{self._module} {does} as it is imported, which each rank must do itself")
        raise _Stop

    @contextlib.contextmanager
    def _own_streams(self, one_stream: bool) -> Iterator[Callable[[], int]]:
        """Keep what is printed, and the real input. Yield a count of the bytes printed."""

        def printed() -> int:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
            return sum(os.lseek(file, 0, os.SEEK_CUR) for file in files[1:])

        saved, files = list(map(os.dup, range(3))), [_file_in_memory() for _ in range(3)]
        os.pwrite(files[0], b"\n", 0)
        for standard in range(3):
            os.dup2(files[1 if standard and one_stream else standard], standard)
        try:
            yield printed
            if os.lseek(files[0], 0, os.SEEK_CUR):
                self._decline("the imports read standard input")
            self.output = {number: os.pread(files[number], printed(), 0) for number in (1, 2)}
        finally:
            for standard in range(3):
                os.dup2(saved[standard], standard)
            for descriptor in (*saved, *files):
                os.close(descriptor)

    @contextlib.contextmanager
    def _hooks(self) -> Iterator[None]:
        """Hook these functions for the block. A hook gets the real one, then its arguments."""
        hooks: list[tuple[Any, str, Callable[..., Any]]] = [
            (sys.modules["importlib._bootstrap"], "_load_unlocked", self._on_load),
            (sys.modules["importlib._bootstrap"], "_find_spec", self._on_search),
            (type(os.environ), "__getitem__", self._on_variable),
            (type(os.environ), "__setitem__", self._on_variable),
            (type(os.environ), "__iter__", self._on_listing),
            (random.Random, "seed", self._on_seed),
            (random, "_urandom", self._on_entropy),
            (tempfile, "mkdtemp", self._on_temporary),
            (tempfile, "_mkstemp_inner", self._on_temporary),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, hook in hooks:
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, self._hooked(getattr(owner, name), hook))
            yield

    def _hooked(self, real: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def call(*args: Any, **options: Any) -> Any:
            # A module may keep this function, and call it in a rank.
            is_watched = self._module or hook == self._on_load
            return hook(real, *args, **options) if is_watched else real(*args, **options)

        return call

    def _on_load(self, load: Callable[..., Any], spec: ModuleSpec) -> Any:
        outer = self._module, self._is_own
        self._enter(spec.name, spec.has_location and not is_installed(str(spec.origin)))
        # rich draws only the first id for a terminal's links.
        state = random.getstate() if spec.name == "rich.style" else None
        try:
            module = load(spec)
            if state:
                random.setstate(state)
            if spec.name in _GENERATORS and not self._is_own:
                self._states[spec.name] = _GENERATORS[spec.name](module)
            return module
        finally:
            self._enter(*outer)

    def _enter(self, module: str, is_own: bool) -> None:
        if is_own and not self._is_audited:  # no sooner, since the hook can never be removed
            self._is_audited = True
            sys.addaudithook(self._on_event)
        if is_own != self._is_own:
            sys.setprofile(self._on_call if is_own else None)
        self._module, self._is_own = module, is_own
        self.imported[-1].is_own |= is_own

    def _on_search(self, find: Callable[..., Any], name: str, *args: Any, **options: Any) -> Any:
        if (spec := find(name, *args, **options)) is None:
            self.missing.add(name)
        return spec

    def _on_variable(self, real: Callable[..., Any], environ: Any, key: Any, *value: Any) -> Any:
        if value or self._listed.get(key) is not key:  # else it is one of all, as in `copy()`
            name, imported = os.fsdecode(key), self.imported[-1]
            (imported.renewed if self._module in RANK_KEEPERS else imported.read).add(name)
            if self._is_own and name in self._rank_variables:
                self._stop(f"uses {name}")
        return real(environ, key, *value)

    def _on_listing(self, real: Callable[..., Any], environ: Any) -> Iterator[Any]:
        """Take a package that goes through all variables to want those named after it."""
        package = self._module.partition(".")[0]
        self.imported[-1].prefixes.add("" if self._is_own else f"{package.upper()}_")
        keys = list(real(environ))
        self._listed = {key: key for key in keys}
        return iter(keys)

    def _on_seed(
        self, seed: Callable[..., Any], generator: Any, a: Any = None, version: int = 2
    ) -> None:
        self.unseeded.pop(id(generator), None)
        if a is None:
            if self._is_own:
                self._stop("makes a random generator")
            self.unseeded[id(generator)] = generator
        seed(generator, a, version)

    def _on_entropy(self, real: Callable[[int], bytes], size: int) -> bytes:
        """Decline if a module draws a seed. NumPy's generators get theirs here, and may."""
        if not self._module.startswith("numpy."):
            self._decline(f"{self._module} draws a random seed, which the ranks would share")
        return real(size)

    def _on_temporary(self, make: Callable[..., Any], *args: Any, **options: Any) -> Any:
        made = make(*args, **options)
        # Some versions of torch make a folder for code that they generate, the same in each rank.
        if not self._module.startswith("torch."):
            self._temporary[made[1] if isinstance(made, tuple) else made] = self._module
        return made

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and self._is_own and function.__name__ in _VARYING_CALLS:
            self._stop(f"calls {function.__name__}()")
        self.reads_arguments |= event == "call" and "argv" in frame.f_code.co_names

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._is_own or (event != "open" and event not in _ACTIONS):
            return
        if sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
            return
        if event != "open":
            self._stop(f"calls {event}")
        elif not isinstance(args[0], int) and (path := os.fsdecode(args[0])) != os.devnull:
            if args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
                self._stop(f"writes {path}")
            if path.startswith(("/proc/self/", "/dev/urandom", "/dev/random")):
                self._stop(f"reads {path}")
            self.files.add(os.path.abspath(path))


def _holdings() -> tuple[set[str], set[str]]:
    """Return in words what this process has that a fork would not copy; and its libraries."""
    held = {f"the folder {os.getcwd()}", f"a binding to CPUs {sorted(os.sched_getaffinity(0))}"}
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # one was the listing's own
            if not stat.S_ISCHR(os.stat(link := f"/proc/self/fd/{number}").st_mode):
                held.add(f"{os.readlink(link)} open as descriptor {number}")
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        held.add("a child process")
    libraries = set()
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        for line in maps:
            _, mode, _, _, _, *path = line.rstrip("\n").split(maxsplit=5)
            if mode[1::2] == "ws":
                held.add(f"the shared memory {''.join(path)}")
            elif mode[2] == "x" and path and path[0].startswith("/"):
                libraries.add(path[0])
    return held, libraries


def _file_in_memory() -> int:
    """Open a file with no name. `tempfile` would be an import that the program had not made."""
    if hasattr(os, "memfd_create"):  # many of conda's Pythons lack it
        return os.memfd_create("ezpz")
    path = f"/dev/shm/ezpz-{os.urandom(8).hex()}"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return descriptor
