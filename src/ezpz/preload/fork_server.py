"""`--preload`: one process on each node imports the modules, and forks that node's ranks.

It is the agent's child, so a slow import cannot silence the agent. It tells the agent each rank's
process id and status, as JSON lines on a pipe. The agent has blocked the signals that end a job.
"""

import contextlib
import encodings.idna  # noqa: F401  (or each rank would import it, to look up the master)
import gc
import importlib
import json
import os
import sys
import threading
import time
import warnings
from typing import NoReturn

from ezpz.agent import placement, spawn
from ezpz.agent.placement import RankSpec
from ezpz.as_submitted import ezpz_snapshot
from ezpz.common.processes import read_proc
from ezpz.preload import forked_program, script_settings
from ezpz.preload.import_watch import ImportWatch
from ezpz.protocol.config import SNAPSHOT, AgentConfig

# Their owners restart these after a fork.
FORK_SAFE_THREADS = ("jemalloc_bg_thd",)
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"


def main(descriptors: str, encoded_config: list[str]) -> None:
    """Fork the ranks, and report on them. Only a rank returns, when its program has run."""
    config = AgentConfig.decode(encoded_config)
    pipe, *numbers = json.loads(descriptors)
    streams = [spawn.Streams(*each) for each in numbers]
    for descriptor in (pipe, *(end for each in streams for end in each.descriptors())):
        os.set_inheritable(descriptor, False)
    specs = placement.specify_ranks(config)
    if ranks := fork_ranks(config, specs, pipe, streams, Preloaded(config, specs)):
        report_exits(ranks, pipe)


class Preloaded:
    """Imports the modules as the first rank would, and then puts this process back as it was."""

    def __init__(self, config: AgentConfig, specs: list[RankSpec]) -> None:
        command = config.python_command
        if snapshot := os.environ.get(SNAPSHOT):
            ezpz_snapshot.install(snapshot)
        forked_program.set_arguments(command, config.command)
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, forked_program.first_on_path(command))
        before, folder, cpus = dict(os.environ), os.getcwd(), os.sched_getaffinity(0)
        os.environ.update(specs[0].env)
        self.environ = dict(os.environ)
        # With this, asking whether there is a GPU does not start CUDA.
        os.environ.setdefault(NVML_CHECK, "1")
        start = dict(os.environ)
        differing = {name for spec in specs for name, _ in spec.env.items() - specs[0].env.items()}
        self.watch = ImportWatch({"RANK", "MASTER_ADDR", *differing})
        self.watch.run(list(config.preload), config.one_stream)
        if "torch" in sys.modules and not self.watch.obstacle:
            with contextlib.suppress(ImportError):  # what `setup_torch` needs; it keeps no state
                importlib.import_module("ezpz.distributed.lifecycle")
        self.obstacle = self.watch.obstacle or _unsafe_to_fork()
        self.variables = dict(os.environ.items() - start.items())  # that the imports have set
        os.environ.clear()
        os.environ.update(before)
        os.chdir(folder)
        os.sched_setaffinity(0, cpus)
        gc.freeze()  # or the collector would touch, and so copy, every shared page

    def difference(self, spec: RankSpec) -> str:
        """Name a variable that the imports read and that is different for this rank."""
        environ = os.environ | spec.env
        is_kept = any(self.environ.get("TMPDIR", "/tmp") in v for v in self.variables.values())
        if not is_kept and not any(each.is_own for each in self.watch.imported):
            # Each rank finds its folder again. It may be a link of its own agent's.
            environ["TMPDIR"] = self.environ.get("TMPDIR", "")
        for each in self.watch.imported:
            if name := each.difference({"TMPDIR": ""} | self.environ, {"TMPDIR": ""} | environ):
                return f"importing {each.name} reads {name}, which differs between the ranks"
        return ""


def fork_ranks(
    config: AgentConfig,
    specs: list[RankSpec],
    pipe: int,
    streams: list[spawn.Streams],
    preloaded: Preloaded,
    *private: int,
) -> dict[int, int]:
    """Fork the ranks, without the `private` descriptors, and return their numbers by pid."""
    program = forked_program.Program(config.python_command)
    obstacle = (
        preloaded.obstacle
        or next(filter(None, map(preloaded.difference, specs)), "")
        or script_settings.find_obstacle(preloaded.watch, program.command, program.script)
    )
    if obstacle:
        _tell(pipe, warning=f"not preloading, because {obstacle}")
    ranks: dict[int, int] = {}
    for spec in specs:
        own = streams.pop(0)
        if not (pid := fork()):
            for descriptor in (pipe, *private):
                os.close(descriptor)
            for other in streams:
                other.close()
            spawn.become_rank(spec, config, own)
            if obstacle:
                spawn.execute(config.command)
            os.environ.update(preloaded.variables)
            forked_program.make_fresh(preloaded.watch, preloaded.environ["OMP_NUM_THREADS"])
            program.run()
            # Only a rank gets here, when its program has run.
            return {}
        own.close()
        ranks[pid] = spec.number
        _tell(pipe, rank=spec.number, pid=pid, parent=os.getpid())
    return ranks


def report_exits(ranks: dict[int, int], pipe: int) -> NoReturn:
    """Tell each rank's status, and stay for as long as any child does, adopted or not."""
    os.closerange(0, 3)  # they are the first rank's
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid in ranks:
                _tell(pipe, rank=ranks.pop(pid), status=os.waitstatus_to_exitcode(status))
    os._exit(0)


def _tell(pipe: int, **news: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, json.dumps(news).encode() + b"\n")


def _unsafe_to_fork() -> str:
    torch = sys.modules.get("torch")
    for runtime in ("cuda", "xpu"):
        if torch and getattr(torch, runtime).is_initialized():
            return f"the imports started {runtime}"
    if "mpi4py.MPI" in sys.modules:
        return "the imports started MPI"
    if not _trial_fork_can_use_gpus():
        return "the imports asked the GPU's driver, which a forked rank could then not use"
    # OpenBLAS ends its pool before a fork, such as that one, and starts a new one on demand.
    if threading.active_count() > 1 or (_other_threads() and _other_threads(after=0.01)):
        return "the imports started threads, which a forked rank would lack"
    return ""


def _other_threads(after: float = 0) -> bool:
    time.sleep(after)
    pid = os.getpid()
    others = set(os.listdir("/proc/self/task")) - {str(pid)}
    names = (read_proc(pid, f"task/{thread}/comm") for thread in others)  # empty if it has ended
    return any(name and name.strip() not in FORK_SAFE_THREADS for name in names)


def _trial_fork_can_use_gpus() -> bool:
    """Ask a child, since counting the GPUs can spoil later forks without starting a runtime."""
    torch = sys.modules.get("torch")
    if not (pid := fork()):
        runtimes = [torch.cuda, torch.xpu] if torch else []
        os._exit(any(getattr(each, "_is_in_bad_fork", bool)() for each in runtimes))
    return not os.waitpid(pid, 0)[1]


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads, which we have checked
        return os.fork()
