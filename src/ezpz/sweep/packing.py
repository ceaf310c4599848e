"""Starting trials as slots become free, until all have run or the sweep is told to end."""

import contextlib
import os
import selectors
import sys
from collections import deque
from collections.abc import Callable

from ezpz.cluster.hosts import same_host
from ezpz.cluster.launchers import LAUNCHERS
from ezpz.cluster.library import Answer, ask
from ezpz.cluster.slurm import expand_counts
from ezpz.common import messages
from ezpz.common.processes import raise_open_files_limit, send_signal, signal_name
from ezpz.common.secrets import redact
from ezpz.common.signals import ENDING, job_signals
from ezpz.common.text import count
from ezpz.errors import EzpzError
from ezpz.plan import claims
from ezpz.plan.claims import Claim, Claims
from ezpz.plan.options import Options
from ezpz.plan.plan import Plan
from ezpz.plan.planning import make_plan
from ezpz.plan.slot_choice import Choice
from ezpz.protocol.config import RUN_COMMAND, RUN_DIR, SECRET, AgentConfig
from ezpz.stage.redirect import stage_for
from ezpz.store.run_folder import SweepLine
from ezpz.supervisor import address
from ezpz.supervisor.residents import Residents
from ezpz.sweep.ledger import Ledger
from ezpz.sweep.trial_process import Result, TrialLaunch, TrialProcess
from ezpz.sweep.trials import Trial

CLAIMS_POLL = 1.0  # another launch's slots become free without a word
RESIDENTS_TAKE = 60.0  # then trials start, each with a launcher of its own where a node has none


class Layout:
    """The size of one trial, and the slots that trials can take."""

    def __init__(self, options: Options) -> None:
        for name in ("MASTER_ADDR", "MASTER_PORT"):  # each trial has its own
            os.environ.pop(name, None)
        is_sized = options.ranks or options.ranks_per_node or options.nodes
        options = options if is_sized else options._replace(ranks=1)
        if not options.ranks:
            options = options._replace(nodes=options.nodes or 1)
        self.options = options._replace(command=[sys.executable, "-c", ""])
        self.plan = make_plan(self.options)
        self.on_copy: Callable[[Plan], Plan] = lambda plan: plan  # with --stage
        self._serves_mpi = not LAUNCHERS[self.plan.launcher].is_slurm_step  # until residents tell
        self.claims, self.counts = Claims(self.plan), expand_counts(self.plan.counts)
        self.hosts = claims.hosts_open_to(self.plan, options)
        slots = self.claims.slots
        most = max(len(slots[host]) for host in self.hosts)
        if not (options.ranks_per_node or options.nodes) and self.plan.world_size <= most:
            self.counts = [self.plan.world_size]
        for host in self.hosts if max(self.counts) > most else ():  # one trial overfills a node
            slots[host] = (slots[host] * max(self.counts))[: max(self.counts)]
        self._is_overfull, self._cpus = max(self.counts) > most, claims.cpus_of(self.plan)
        if self.plan.job.scheduler == "slurm":
            # Or the srun inside an mpiexec would wait for every other step of the job.
            os.environ["SLURM_OVERLAP"] = "1"
            # Or srun would bind every trial of a node to the same few CPUs.
            os.environ.pop("SLURM_CPUS_PER_TASK", None)

    def placed(self, plan: Plan, claim: Claim) -> Plan:
        slots = self.claims.slots
        held = {host: own.held for host, own in claim.items()}
        shares = (max(self._cpus[h] * len(at) // len(slots[h]), 1) for h, at in held.items())
        is_masked = self.claims.are_gpus and not self._is_overfull
        devices = tuple(Choice(at, seen=at) for at in held.values()) if is_masked else ()
        return plan._replace(devices=devices, cpus=",".join(map(str, shares)))

    def summary(self) -> str:
        slots = sum(len(self.claims.slots[host]) for host in self.hosts)
        held = count(slots, "GPU" if self.claims.are_gpus else "CPU slot")
        size = count(sum(self.counts), "rank")
        return f"{size} each, on {held} of {count(len(self.hosts), 'node')}"

    def prepare_nodes(self, path: str) -> Residents | None:
        """Stage, and start the residents, once for all trials."""
        options = self.options._replace(per_node=True, preload=())
        plan = make_plan(options, counts=f"1(x{len(self.hosts)})")
        if self.options.stage:
            self.on_copy = stage_for(plan)
        plan = self.on_copy(plan)
        if not (plan.per_node and self.needs_no_step(self.plan)):
            return None
        if not (listener := address.listen(plan)).socket:
            return None
        config = AgentConfig([], plan.launcher, plan.counts, addresses=listener.addresses)
        # `ezpz kill` spares what has no command, so that the trials can end in their own time.
        env = plan.env | {RUN_DIR: path, RUN_COMMAND: "", SECRET: os.urandom(16).hex()}
        residents = Residents(plan, config, env, listener, os.open(os.devnull, os.O_RDONLY))
        residents.all_came.wait(RESIDENTS_TAKE)
        self._serves_mpi = residents.serves_mpi
        if not self.needs_no_step(self.plan):
            residents.close()
            return None
        return residents

    def needs_no_step(self, plan: Plan) -> bool:
        """Tell whether a resident can start the trial.

        Only a step of their own gives ranks an MPI world, and any program may turn out to use that.
        """
        is_plain = not (self.options.launcher_flags or self.options.cpu_bind or plan.container)
        loses_nothing = not plan.uses_mpi and (plan.world_size == 1 or not self._serves_mpi)
        starts_tasks = LAUNCHERS[plan.launcher].starts_tasks
        return bool(plan.preload) or (is_plain and starts_tasks and loses_nothing)


class Packer:
    def __init__(self, layout: Layout, path: str, at_once: int | None, ledger: Ledger) -> None:
        self._ledger, self._finished = ledger, set[int]()
        self.signal = 0  # after one, no trial starts
        self._layout, self._path, self._at_once = layout, os.path.abspath(path), at_once
        self._running: dict[TrialProcess, tuple[Trial, str, Claim]] = {}
        self._waiting: deque[tuple[Trial, str]] = deque()
        self._has_lost_gpus = False
        self._residents: Residents | None = None
        self._answers: dict[object, Answer] = {}
        self._total = 0
        self._start_id = os.urandom(4).hex()  # so that a report can count the trials that started

    def run(self, trials: list[tuple[Trial, str]]) -> None:
        """Run these trials, each of which comes with its id."""
        raise_open_files_limit()
        self._residents = self._layout.prepare_nodes(self._path)
        self._signals = job_signals()
        self._lifeline = os.pipe()  # trials end when it closes, however the sweep has ended
        with contextlib.ExitStack() as stack:
            stack.callback(self._signals.close)
            stack.callback(self._layout.claims.close)
            if self._residents:
                stack.callback(self._residents.close)
            for end in self._lifeline:
                stack.callback(os.close, end)
            self._waiting.extend(trials)
            self._loop()

    def _loop(self) -> None:
        waiting = self._waiting  # a trial whose GPU is broken comes back to it
        self._total = len(waiting)
        with selectors.PollSelector() as selector:
            selector.register(self._signals, selectors.EVENT_READ)
            while self._running or (waiting and not self.signal):
                self._pass_signals()
                claim = self._free_slots() if waiting and not self.signal else None
                if not (claim or self._running):
                    return
                if claim:
                    process = self._start(*waiting.popleft(), claim)
                    selector.register(process.pipe, selectors.EVENT_READ, process)
                for key, _ in selector.select(CLAIMS_POLL if self._running and not claim else 0):
                    if key.data:
                        selector.unregister(key.fd)
                        self._finish(*self._running.pop(key.data), key.data.finish())

    def _pass_signals(self) -> None:
        for number in self._signals.take():
            if not self.signal:
                messages.say(f"starting no more trials, on {signal_name(number)}")
            self.signal = self.signal if self.signal in ENDING else number
            for process in self._running:
                send_signal(process.pid, number)

    def _free_slots(self) -> Claim | None:
        layout = self._layout
        if len(self._running) == self._at_once:
            return None
        claim = layout.claims.take(layout.counts, layout.hosts)
        if claim or self._running:
            return claim
        claim = layout.claims.take(layout.counts, layout.hosts, alone=True)
        if not claim and self._has_lost_gpus:
            messages.say("starting no more trials, as too few GPUs work")
            return None
        messages.warn_once("too few slots of this job are free, so trials share, one at a time")
        # Nodes of unequal size may have no room for the trial even then.
        places = zip(layout.hosts, layout.counts, strict=False)
        return claim or {
            host: Choice([at % len(layout.claims.slots[host]) for at in range(ranks)], seen=[])
            for host, ranks in places
        }

    def _start(self, trial: Trial, trial_id: str, claim: Claim) -> TrialProcess:
        layout, refusal = self._layout, None
        options = layout.options._replace(command=trial.command)
        try:
            options = options._replace(env=options.env | trial.env)
            ranks = dict(zip(claim, layout.counts, strict=False))
            plan = layout.on_copy(claims.plan_on(options, layout.plan, ranks, self._ask_once))
        except (EzpzError, OSError) as error:
            refusal = error if isinstance(error, EzpzError) else EzpzError(str(error))
            asked = layout.plan.asked._replace(command=trial.command, quiet=True)
            plan = layout.plan._replace(command=trial.command, asked=asked)
        variables = {
            name: redact(f"{name}={text}").partition("=")[2] for name, text in trial.env.items()
        }
        line = SweepLine(self._path, trial_id, variables, trial.line, self._start_id, self._total)
        launch = TrialLaunch(
            plan=layout.placed(plan, claim)._replace(trial=line),
            residents=self._residents if layout.needs_no_step(plan) else None,
            sources=self._ledger.sources.of(trial),
            refusal=refusal,
        )
        process = TrialProcess(launch, self._lifeline[0], self._leave_the_sweep)
        self._running[process] = trial, trial_id, claim
        return process

    def _ask_once(self, *words: str, environ: dict[str, str]) -> Answer:
        """Share a launcher's line among trials, as it costs more to ask for than a short trial."""
        settings = {**environ, RUN_COMMAND: ""}
        key = words, hash(frozenset(settings.items()))
        if key not in self._answers:
            self._answers[key] = ask(*words, environ=environ)
        return self._answers[key]

    def _leave_the_sweep(self) -> None:
        self._signals.close()
        os.close(self._lifeline[1])
        if self._residents:
            self._residents.leave()

    def _finish(self, trial: Trial, trial_id: str, claim: Claim, result: Result) -> None:
        result = self._ledger.add(trial.line, result)
        self._finished.add(trial.line)
        broken = {host: own for host, own in claim.items() if same_host(host, result.broken_host)}
        if broken and self._layout.claims.are_gpus:  # they stay held, so that nothing takes them
            claim = {host: own for host, own in claim.items() if host not in broken}
            self._has_lost_gpus = True
            self._waiting.appendleft((trial, trial_id))
            where = claims.describe(list(broken), broken.values())
            messages.warn(
                f"no more trials go to {where}, and line {trial.line} runs again elsewhere"
            )
        self._layout.claims.give_back(claim)
        if result.is_time_up and self._waiting and not self.signal:
            messages.say("starting no more trials, as the job's time is up")
            self._waiting.clear()
        if not self._layout.options.quiet:
            progress = f"[{len(self._finished)}/{self._total}] line {trial.line} {result.state}"
            messages.info(f"{progress}: {result.cause or trial.shown()}")
