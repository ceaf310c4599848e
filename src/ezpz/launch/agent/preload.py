"""Import once, then let each forked rank run the program as a fresh interpreter would."""

import builtins
import gc
import importlib
import importlib.machinery
import os
import pkgutil
import runpy
import signal
import sys
import threading
import types
from collections.abc import Callable

from ezpz.launch.agent.channel import Channel
from ezpz.launch.agent.hook import sitecustomize
from ezpz.launch.protocol import Orders
from ezpz.launch.python_command import PythonCommand, read_python_command

# Their owners restart these after a fork.
FORK_SAFE_THREADS = ("jemalloc_bg_thd",)


def prepare(orders: Orders, channel: Channel, rank: int) -> Callable[[], None] | None:
    """What a forked rank should call, or None if forking from here would not be right."""
    command = read_python_command(orders.command)
    assert command
    sys.argv = [command.target if command.mode == "script" else command.mode, *command.args]
    sys.orig_argv = orders.command
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, _first_on_path(command))
    obstacle = _import_all(orders.preload) or _unsafe_to_fork()
    if obstacle:
        channel.event(rank, "warning", text=f"not preloading, because {obstacle}")
        return None
    gc.freeze()  # or the collector would touch, and so copy, every shared page
    return lambda: _run(command)


def _first_on_path(command: PythonCommand) -> str:
    if command.mode != "script":
        return os.getcwd() if command.mode == "-m" else ""
    if pkgutil.get_importer(command.target):  # a folder or a zip file with a __main__
        return os.path.abspath(command.target)
    return os.path.dirname(os.path.realpath(command.target))


def _import_all(modules: list[str]) -> str:
    # With this, asking whether there is a GPU does not start CUDA.
    switch = "PYTORCH_NVML_BASED_CUDA_CHECK"
    preset = switch in os.environ
    os.environ.setdefault(switch, "1")
    try:
        for module in modules:
            importlib.import_module(module)
    except (Exception, SystemExit) as error:
        return f"importing {module} failed: {type(error).__name__}: {error}"
    finally:
        if not preset:
            del os.environ[switch]
    sys.stdout.flush()
    return ""


def _unsafe_to_fork() -> str:
    torch = sys.modules.get("torch")
    for runtime in ("cuda", "xpu"):
        if torch and getattr(torch, runtime).is_initialized():
            return f"the imports started {runtime}"
    if "mpi4py.MPI" in sys.modules:
        return "the imports started MPI"
    if threading.active_count() > 1 or (_other_threads() and _threads_survive_a_fork()):
        return "the imports started threads, which a forked rank would lack"
    return ""


def _other_threads() -> bool:
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/comm") as name:
                if int(thread) != os.getpid() and name.read().strip() not in FORK_SAFE_THREADS:
                    return True
        except OSError:  # it has just ended
            continue
    return False


def _threads_survive_a_fork() -> bool:
    """OpenBLAS ends its pool before a fork, and starts a new one on demand."""
    import time
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if not (pid := os.fork()):
            os._exit(0)
    os.waitpid(pid, 0)
    time.sleep(0.01)
    return _other_threads()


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
        if threads != _THREADS_AT_IMPORT:
            torch.set_num_threads(int(threads))
    if multiprocessing := sys.modules.get("multiprocessing"):
        multiprocessing.current_process().authkey = os.urandom(32)
    sitecustomize.install()


_THREADS_AT_IMPORT = os.environ.get("OMP_NUM_THREADS")


def _run(command: PythonCommand) -> None:
    _make_fresh()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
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
