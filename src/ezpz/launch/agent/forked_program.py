"""Running the program in a forked rank, as a fresh interpreter would."""

import builtins
import importlib.machinery
import os
import pkgutil
import runpy
import signal
import sys
import types

from ezpz.launch.agent.environment import wants_probe
from ezpz.launch.agent.startup import ezpz_probe, sitecustomize
from ezpz.launch.python_command import PythonCommand

threads_at_import = ""


def set_arguments(command: PythonCommand, words: list[str]) -> None:
    """Before the imports, which may read them."""
    sys.argv = [command.target if command.mode == "script" else command.mode, *command.args]
    sys.orig_argv = words


def first_on_path(command: PythonCommand) -> str:
    if command.mode != "script":
        return os.getcwd() if command.mode == "-m" else ""
    if pkgutil.get_importer(command.target):  # a folder or a zip file with a __main__
        return os.path.abspath(command.target)
    return os.path.dirname(os.path.realpath(command.target))


class _RefuseMpi:
    """A forked rank shares its agent's place in MPI, so MPI_Init would make a wrong world."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "mpi4py.MPI":
            raise ImportError("MPI needs one task for each rank: launch without --preload")


def _make_fresh() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.meta_path.insert(0, _RefuseMpi)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
        threads = os.environ["OMP_NUM_THREADS"]
        if threads != threads_at_import:
            torch.set_num_threads(int(threads))
    if multiprocessing := sys.modules.get("multiprocessing"):
        multiprocessing.current_process().authkey = os.urandom(32)
    sitecustomize.unbuffer_output()
    if wants_probe():
        ezpz_probe.install()


def run(command: PythonCommand) -> None:
    _make_fresh()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    # What the interpreter itself calls for -m; the public run_module would not stay `__main__`.
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if command.mode == "-m":
        run_as_main(command.target)
    elif command.mode == "-c":
        exec(compile(command.target, "<string>", "exec"), vars(main))
    elif pkgutil.get_importer(command.target):
        run_as_main("__main__", False)
    else:
        _run_script(os.path.abspath(command.target), main)


def _run_script(path: str, main: types.ModuleType) -> None:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"{sys.executable}: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec"), vars(main))
