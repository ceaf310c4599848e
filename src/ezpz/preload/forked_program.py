"""Running the program in a forked rank, as a fresh interpreter would."""

import builtins
import contextlib
import importlib.machinery
import os
import pkgutil
import runpy
import signal
import sys
import tempfile
import types

from ezpz.agent.environment import wants_probe
from ezpz.as_submitted import ezpz_snapshot
from ezpz.common.python_command import PythonCommand
from ezpz.preload.import_watch import RANK_KEEPERS, ImportWatch
from ezpz.probe import ezpz_lightning, ezpz_probe, sitecustomize
from ezpz.protocol.config import SNAPSHOT


def set_arguments(command: PythonCommand, words: list[str]) -> None:
    """Set sys.argv, before the imports, which may read it."""
    sys.argv = [command.target if command.mode == "script" else command.mode, *command.args]
    sys.orig_argv = words


def first_on_path(command: PythonCommand) -> str:
    if command.mode != "script":
        return os.getcwd() if command.mode == "-m" else ""
    if pkgutil.get_importer(command.target):  # a folder or a zip file with a __main__
        return os.path.abspath(command.target)
    return os.path.dirname(os.path.realpath(command.target))


class _RefuseMpi:
    """Refuses mpi4py. A forked rank shares its agent's place in MPI, so its world is wrong."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "mpi4py.MPI":
            raise ImportError("MPI needs one task for each rank: launch without --preload")


def make_fresh(watch: ImportWatch, threads_at_import: str) -> None:
    """Give this rank its own copy of what the imports made, and of what they printed."""
    if not callable(signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.meta_path.insert(0, _RefuseMpi)
    vars(tempfile)["tempdir"] = None  # it may be another agent's link to TMPDIR
    for generator in watch.unseeded.values():
        generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
        threads = os.environ["OMP_NUM_THREADS"]
        if threads != threads_at_import:
            torch.set_num_threads(int(threads))
    if multiprocessing := sys.modules.get("multiprocessing"):
        multiprocessing.current_process().authkey = os.urandom(32)
    for name, find_rank in RANK_KEEPERS.items():
        if module := sys.modules.get(name):
            module.rank_zero_only.rank = find_rank(module)
    for descriptor, text in watch.output.items():
        while text:
            text = text[os.write(descriptor, text) :]
    sitecustomize.unbuffer_output()
    if wants_probe():
        ezpz_lightning.install()
        ezpz_probe.install()


class Program:
    """A script is read once, for all ranks. `script` is None for any other kind of program."""

    def __init__(self, command: PythonCommand) -> None:
        self.command, self.script = command, None
        self._path = os.path.abspath(command.target)
        is_file = command.mode == "script" and os.path.isfile(self._path)
        if is_file and not pkgutil.get_importer(command.target):
            with contextlib.suppress(OSError), open(self._path, "rb") as file:
                self.script = file.read()

    def run(self) -> None:
        if snapshot := os.environ.get(SNAPSHOT):
            ezpz_snapshot.serve_children(ezpz_snapshot.install(snapshot))
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins)
        if sys.version_info < (3, 14):
            vars(main).update(__annotations__={})
        # What the interpreter itself calls for -m; the public run_module would not stay `__main__`.
        run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
        if self.script is not None:
            loader = importlib.machinery.SourceFileLoader("__main__", self._path)
            vars(main).update(__file__=self._path, __cached__=None, __loader__=loader)
            exec(compile(self.script, self._path, "exec"), vars(main))
        elif self.command.mode == "-m":
            run_as_main(self.command.target)
        elif self.command.mode == "-c":
            exec(compile(self.command.target, "<string>", "exec"), vars(main))
        else:
            run_as_main("__main__", False)
