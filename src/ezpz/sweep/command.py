"""`ezpz sweep`: its flags, the table at its end, and its exit status."""

import re
from collections import Counter
from collections.abc import Mapping

from ezpz.as_submitted import ezpz_snapshot
from ezpz.common import messages
from ezpz.common.signals import ENDING
from ezpz.common.text import columns, count
from ezpz.errors import EzpzError
from ezpz.plan.code_snapshot import current_snapshot
from ezpz.plan.options import FLAGS, NoCommand, Options, parse_options
from ezpz.store.run_folder import TRIAL_LOG
from ezpz.store.submission import UNFINISHED
from ezpz.sweep.ledger import CHOICES, Ledger
from ezpz.sweep.packing import Layout, Packer
from ezpz.sweep.trial_process import Result
from ezpz.sweep.trials import Trial, chosen_gpus, read_trials

USAGE = "ezpz sweep [--at-once N] [--if-changed rerun|keep] [LAUNCH FLAGS] FILE"
HELP = f"""Usage: {USAGE}

Runs FILE's commands, one on each line, as many at once as there are free GPUs, or else CPUs.
Each is a launch of one rank, unless the flags size it. Run again, it skips what has succeeded.

  ezpz sweep --preload trials.txt

  --at-once N               run at most N trials at once
  --if-changed rerun|keep   what to do with trials that are done, if their code has changed"""
# Trials have no input, and the nodes that one does not use are the others', not spares.
UNSUITED = ("auto_retry", "spare_nodes", "max_failover_retries", "stdin_rank")


def run(args: list[str]) -> int:
    """Do what `ezpz sweep ARGS...` does, and return its exit status."""
    options, at_once, if_changed = parse_sweep_options(args)
    if options.help:
        print(HELP)
        for flag in (flag for flag in FLAGS if flag.help and flag.field not in UNSUITED):
            print(f"  {f'{flag.spellings.split()[0]} {flag.value}':26}{flag.help}")
        return 0
    (path,) = options.command
    if snapshot := current_snapshot():  # for the file, and for the code that the trials record
        ezpz_snapshot.install(snapshot.folder)
    trials = read_trials(path)
    ledger = Ledger(path, trials, options)
    waiting = ledger.left_to_run(if_changed)
    layout = Layout(options)
    for warning in layout.plan.warnings:
        messages.warn(warning)
    summary = f"{count(len(waiting), 'trial')} to run, {layout.summary()}"
    summary += f"; {len(ledger.results):,} done before" if ledger.results else ""
    if options.dry_run:
        messages.show(f"# {summary}", *(trial.shown() for trial, _ in waiting))
        return 0
    if not options.quiet:
        messages.info(summary)
    packer = Packer(layout, path, at_once, ledger)
    if waiting:
        packer.run(waiting)
    results = {trial.line: Result("not run") for trial in trials} | ledger.conclude(if_changed)
    messages.show(*_table(trials, results))
    return _conclude(results, packer.signal)


def parse_sweep_options(args: list[str]) -> tuple[Options, int | None, str]:
    """Return the launch's options, whose command is the file; --at-once; and --if-changed."""
    args = list(args)
    at_once = _take(args, "--at-once", r"0*[1-9]\d{0,8}", "a number above 0")
    if_changed = _take(args, "--if-changed", "rerun|keep", "rerun or keep")
    try:
        options = parse_options(args)
    except NoCommand:
        raise EzpzError("there is no file of commands", USAGE) from None
    if len(options.command) != 1 and not options.help:
        raise EzpzError("ezpz sweep takes one file, after its flags", USAGE)
    if options.auto_retry:
        raise EzpzError("a sweep has no spare nodes to swap in", "use --retries N")
    if options.stdin_rank:
        raise EzpzError("a trial gets no input", "leave out --stdin-rank")
    _check_shared_variables(options.env)
    return options, int(at_once) if at_once else None, if_changed


def _take(args: list[str], flag: str, form: str, wanted: str) -> str:
    """Remove a flag of the sweep's own, and return its value."""
    for index, word in enumerate(args):
        if word.partition("=")[0] == flag:
            value = word.partition("=")[2] if "=" in word else "".join(args[index + 1 : index + 2])
            if not re.fullmatch(form, value):
                raise EzpzError(f"cannot use {flag} {value!r}", f"give it {wanted}")
            del args[index : index + (1 if "=" in word else 2)]
            return value
    return ""


def _check_shared_variables(env: Mapping[str, str]) -> None:
    """Refuse a variable of -x that would give all trials what each needs for itself."""
    if mask := chosen_gpus(env):
        raise EzpzError(
            f"with -x {mask}, trials would share GPUs",
            f"to keep the sweep to some GPUs, set it for the whole: {mask}={env[mask]} ezpz sweep",
        )
    if "MASTER_PORT" in env:
        raise EzpzError("with -x MASTER_PORT, trials would share a port", "leave it out")


def _table(trials: list[Trial], results: dict[int, Result]) -> list[str]:
    rows = [["line", "state", "time", "run folder", "command"]]
    for trial in trials:
        result = results[trial.line]
        seconds = "-" if result.seconds is None else f"{result.seconds:,.1f} s"
        rows.append([str(trial.line), result.state, seconds, result.folder or "-", trial.shown()])
    lines, indent = [], max(len(row[0]) for row in rows) + 2
    for line, cause in zip(
        columns(rows), ["", *(results[t.line].cause for t in trials)], strict=True
    ):
        lines += [line, " " * indent + cause] if cause else [line]
    return lines


def _conclude(results: dict[int, Result], signal: int) -> int:
    states = Counter(result.state for result in results.values())
    counted = ", ".join(f"{number:,} {state}" for state, number in sorted(states.items()))
    if states["done"] == len(results):
        messages.info(counted)
        return 0
    if states["outdated"]:
        messages.error(f"{counted}; each run folder has its {TRIAL_LOG}", CHOICES)
    else:
        messages.say(
            f"{counted}; each run folder has its {TRIAL_LOG}. The same command runs these again"
        )
    if signal in ENDING:
        return 128 + signal
    return UNFINISHED if states["stopped"] or states["not run"] else 1
