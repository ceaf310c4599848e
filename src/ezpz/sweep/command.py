"""`ezpz sweep`: its flags, the table at its end, and its exit status."""

from collections import Counter
from collections.abc import Mapping

from ezpz.common import messages
from ezpz.common.text import columns, count, without_escapes
from ezpz.errors import EzpzError
from ezpz.launch.options import FLAGS, Options, parse_options
from ezpz.launch.signals import ENDING
from ezpz.sweep import record
from ezpz.sweep.packing import Layout, Packer
from ezpz.sweep.trial_process import LOG, Result
from ezpz.sweep.trials import Trial, chosen_gpus, read_trials

USAGE = "ezpz sweep [--at-once N] [LAUNCH FLAGS] FILE"
HELP = f"""Usage: {USAGE}

Runs FILE's commands, one on each line, as many at once as there are free GPUs, or else CPUs.
Each is a launch of one rank, unless the flags size it. Run again, it skips what has succeeded.

  ezpz sweep --preload trials.txt

  --at-once N               run at most N trials at once"""
# Trials have no input, and the nodes that one does not use are the others', not spares.
UNSUITED = ("auto_retry", "spare_nodes", "max_failover_retries", "stdin_rank")
UNFINISHED = 75  # sysexits.h's "try again later"


def run(args: list[str]) -> int:
    """Do what `ezpz sweep ARGS...` does, and return its exit status."""
    options, at_once = parse_sweep_options(args)
    if options.help:
        print(HELP)
        for flag in (flag for flag in FLAGS if flag.field not in UNSUITED):
            print(f"  {f'{flag.spellings.split()[0]} {flag.value}':26}{flag.help}")
        return 0
    (path,) = options.command
    trials = read_trials(path)
    pairs = list(zip(trials, record.trial_ids(path, trials, options), strict=True))
    earlier = record.succeeded()
    results = {t.line: Result("done", earlier[key]) for t, key in pairs if key in earlier}
    waiting = [(trial, key) for trial, key in pairs if key not in earlier]
    layout = Layout(options)
    for warning in layout.plan.warnings:
        messages.warn(warning)
    summary = f"{count(len(waiting), 'trial')} to run, {layout.summary()}"
    summary += f"; {len(results):,} done before" if results else ""
    if options.dry_run:
        print(f"# {summary}", *(trial.shown() for trial, _ in waiting), sep="\n")
        return 0
    if not options.quiet:
        messages.info(summary)
    packer = Packer(layout, path, at_once)
    if waiting:
        packer.run(waiting)
    results = {t.line: Result("not run") for t in trials} | results | packer.results
    print(*map(without_escapes, _table(trials, results)), sep="\n", flush=True)
    return _conclude(results, packer.signal)


def parse_sweep_options(args: list[str]) -> tuple[Options, int | None]:
    """The launch's options, whose command is the file; and --at-once."""
    args, at_once = list(args), None
    for index, word in enumerate(args):
        if word.partition("=")[0] == "--at-once":
            value = word.partition("=")[2] if "=" in word else "".join(args[index + 1 : index + 2])
            if not (value.isdecimal() and len(value) < 10 and int(value)):
                raise EzpzError(f"cannot use --at-once {value!r}", "give it a number above 0")
            del args[index : index + (1 if "=" in word else 2)]
            at_once = int(value)
            break
    try:
        options = parse_options(args)
    except EzpzError as error:
        if error.fix.startswith("ezpz launch"):
            raise EzpzError("there is no file of commands", USAGE) from None
        raise
    if len(options.command) != 1 and not options.help:
        raise EzpzError("ezpz sweep takes one file, after its flags", USAGE)
    if options.auto_retry:
        raise EzpzError("a sweep has no spare nodes to swap in", "use --retries N")
    if options.stdin_rank:
        raise EzpzError("a trial gets no input", "leave out --stdin-rank")
    _check_shared_variables(options.env)
    return options, at_once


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
    messages.say(f"{counted}; each run folder has its {LOG}. The same command runs these again")
    if signal in ENDING:
        return 128 + signal
    return UNFINISHED if states["stopped"] or states["not run"] else 1
