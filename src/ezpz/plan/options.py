"""The flags of `ezpz launch`. Read by hand, since from the command's first word nothing is ours."""

import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ezpz.cluster.launchers import LAUNCHERS
from ezpz.common.python_command import SHELLS
from ezpz.errors import EzpzError

DEFAULT_GRACE, DEFAULT_SAVING_GRACE = 10.0, 30.0


class NoCommand(EzpzError):
    pass


class Options(NamedTuple):
    command: list[str]
    launcher_flags: list[str]
    env: dict[str, str]
    ranks: int | None = None
    ranks_per_node: int | None = None
    nodes: int | None = None
    hostfile: str = ""
    cpu_bind: str = ""
    launcher: str = ""
    container: str = ""
    preload: tuple[str, ...] = ()
    stage: bool = False
    timeout: float = 0
    stall_timeout: float = 0
    grace: float | None = None
    retries: int = 0
    resume_with: tuple[str, ...] = ()
    auto_retry: bool = False
    spare_nodes: int | None = None  # None leaves as spares whatever the launch does not use
    max_failover_retries: int | None = None
    label: bool = False
    log_ranks: bool = False
    stdin_rank: int = 0
    no_torchelastic: bool = False
    filter: str = ""
    quiet: bool = False
    dry_run: bool = False
    help: bool = False
    allow_in_rank: bool = False  # for `ezpz kill`, which does no harm if every rank runs it
    per_node: bool = False  # for a sweep's residents: one task on each node, with all of its GPUs


def _whole(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ValueError("a whole number")
    if len(text) > 9:
        raise ValueError("a number of at most 9 digits")
    return int(text)


def _count(text: str) -> int | None:
    if text == "-1":  # old scripts' way to leave a size open
        return None
    if not _whole(text):
        raise ValueError("a number above 0, or leave it out; NGPUS is 0 where there are no GPUs")
    return int(text)


def read_seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ValueError("a number of seconds")
    if len(text) > 12:
        raise ValueError("a number of at most 12 digits")
    return float(text)


def _spares(text: str) -> int | None:
    return None if text == "auto" else _whole(text)


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not (name.isidentifier() and name.isascii()):
        raise ValueError("NAME=VALUE, or the name of a variable")
    if not has_value and name not in os.environ:
        raise ValueError(f"a value, as {name} is not exported here")
    return name, value if has_value else os.environ[name]


def _modules(text: str) -> tuple[str, ...]:
    modules = tuple(name.strip() for name in text.split(","))
    if not all(part.isidentifier() for name in modules for part in name.split(".")):
        raise ValueError("module names with commas between them")
    return modules


def _words(text: str) -> tuple[str, ...]:
    try:
        if words := shlex.split(text):
            return tuple(words)
    except ValueError:
        pass
    raise ValueError("the program's arguments as one quoted text, such as '--resume last'")


class Flag(NamedTuple):
    field: str
    spellings: str
    help: str
    value: str = ""  # empty for a switch
    read: Callable[[str], Any] = str


FLAGS = (
    Flag("ranks", "-n -np --n --np --nproc --nprocs --world_size", "ranks in all", "N", _count),
    Flag(
        "ranks_per_node",
        "-ppn --ppn --nproc_per_node --nproc-per-node -npernode",
        "ranks on each node",
        "N",
        _count,
    ),
    Flag("nodes", "--nhosts -nh --nh --nhost --nnode --nnodes", "nodes", "N", _count),
    Flag("hostfile", "--hostfile", "launch on these hosts", "FILE"),
    Flag("env", "-x", "set a variable in every rank; repeatable", "NAME[=VALUE]", _variable),
    Flag("cpu_bind", "--cpu-bind", "none, cores, depth:8, list:0-7:8-15, ...", "HOW"),
    Flag("launcher", "--launcher", ", ".join(LAUNCHERS), "NAME"),
    Flag("container", "--container", "run the command in this image", "IMAGE"),
    Flag("preload", "--preload", "import torch (or =a,b) once on each node, then fork the ranks"),
    Flag("stage", "--stage", "copy the environment to each node's own disk, and run from there"),
    Flag(
        "timeout", "--timeout", "fail with status 124 after S seconds of silence", "S", read_seconds
    ),
    Flag(
        "stall_timeout",
        "--stall-timeout",
        "fail with status 124 when ranks have waited S seconds in one collective",
        "S",
        read_seconds,
    ),
    Flag(
        "grace",
        "--grace",
        "time between SIGTERM and SIGKILL (10; 30 when told to end)",
        "S",
        read_seconds,
    ),
    Flag("retries", "--retries", "run again after a failure, up to N times", "N", _whole),
    Flag(
        "resume_with",
        "--resume-with",
        "add these to the command at each later start",
        "ARGS",
        _words,
    ),
    Flag("auto_retry", "--auto-retry", "swap the failing node for a spare, and run again"),
    Flag("spare_nodes", "--spare-nodes", "nodes to keep back as spares", "N|auto", _spares),
    Flag("max_failover_retries", "--max-failover-retries", "swap at most N nodes", "N", _whole),
    Flag("label", "--label", "start each line of output with its rank"),
    Flag("log_ranks", "--log-ranks", "also keep a log for each rank in the run folder"),
    Flag("stdin_rank", "--stdin-rank", "send input to this rank, not to rank 0", "R", _whole),
    Flag(
        "no_torchelastic",
        "--no-torchelastic",
        "leave TORCHELASTIC_RUN_ID unset, so that no framework takes the launch for torchrun's",
    ),
    Flag("filter", "--filter", "", "TEXT"),
    Flag("quiet", "--quiet", "do not print the launch line"),
    Flag("dry_run", "--dry-run", "print the launch line, and start nothing"),
    Flag("help", "--help -h", "show this text"),
)
SPELLINGS = {spelling: flag for flag in FLAGS for spelling in flag.spellings.split()}

TORCHRUN_ADVICE = {
    **dict.fromkeys(
        ("--rdzv", "--standalone", "--node-rank"), "leave it out: ezpz has no need of it"
    ),
    "--master-": "leave it out, or export MASTER_ADDR and MASTER_PORT",
    "--max-restarts": "use --retries",
}


def parse_options(args: list[str]) -> Options:
    values: dict[str, Any] = {"env": {}}
    foreign: list[str] = []
    rest = list(args)
    while rest and rest[0] != "--" and (foreign or rest[0].startswith("-")):
        if rest[0].partition("=")[0] in SPELLINGS:
            _read_flag(rest, values)
        elif rest[0] in ("-m", "-c") and not (foreign or _is_sruns(rest)):
            break
        elif "--" in rest and not rest[0].replace("_", "-").startswith(tuple(TORCHRUN_ADVICE)):
            foreign.append(rest.pop(0))
        else:
            raise _unknown_flag(rest[0])
    command = rest[1:] if rest[:1] == ["--"] else rest
    if command[:1] in (["-m"], ["-c"]):
        command = [sys.executable, *command]
    if not command and not values.get("help"):
        raise NoCommand("there is no command to launch", "ezpz launch [FLAGS] [--] python train.py")
    if values.get("resume_with") and _drops_arguments(command):
        raise EzpzError(
            f"--resume-with adds arguments, and the text after {command[0]} -c takes none",
            'end its command with "$@", and put the word sh after the text',
        )
    if values.get("spare_nodes") or values.get("max_failover_retries"):
        values["auto_retry"] = True
    return Options(command, foreign, **values)


def _drops_arguments(command: list[str]) -> bool:
    is_text = len(command) == 3 and re.fullmatch(r"-\w*c", command[1])
    return bool(is_text) and os.path.basename(command[0]) in SHELLS


def _is_sruns(rest: list[str]) -> bool:
    """-m and -c stand for `python -m` and `python -c`, but are also two of srun's flags."""
    return "--" in rest and bool(re.fullmatch(r"\d+|(block|cyclic|plane|\*)([:=,].*)?", rest[1]))


def _read_flag(rest: list[str], values: dict[str, Any]) -> None:
    spelling, has_value, text = rest.pop(0).partition("=")
    flag = SPELLINGS[spelling]
    if flag.value and not has_value:
        if not rest or rest[0] == "--":
            raise EzpzError(f"{spelling} has no value", f"write {spelling} {flag.value}")
        text = rest.pop(0)
    try:
        if flag.field == "preload":
            values["preload"] = _modules(text) if has_value else ("torch",)
        elif flag.field == "env":
            values["env"].update([flag.read(text)])
        elif flag.value:
            values[flag.field] = flag.read(text)
        elif has_value:
            raise ValueError("no value")
        else:
            values[flag.field] = True
    except ValueError as wanted:
        shown = text.partition("=")[0] if flag.field == "env" else text  # a value may be secret
        raise EzpzError(f"cannot use {spelling} {shown!r}", f"give it {wanted}") from None


def _unknown_flag(word: str) -> EzpzError:
    import difflib

    name = word.partition("=")[0]
    for start, advice in TORCHRUN_ADVICE.items():
        if name.replace("_", "-").startswith(start):
            return EzpzError(f"{name} is torchrun's flag", advice)
    near = difflib.get_close_matches(name, SPELLINGS, n=1, cutoff=0.75)
    guess = f"did you mean {near[0]}? " if near else ""
    return EzpzError(
        f"unknown flag {name}", f"{guess}to pass it to the launcher, put -- before the command"
    )


def help_text() -> str:
    lines = [
        "Usage: ezpz launch [FLAGS] [--] COMMAND...",
        "",
        "Runs COMMAND on every rank of this job, or on local ranks outside one, and exits with its",
        "status. By default there is one rank for each task of the job, or else for each GPU.",
        "Unknown flags before -- go to the launcher.",
        "",
        "  ezpz launch -n 8 -x NCCL_DEBUG=INFO python train.py --lr 0.1",
        "",
    ]
    lines += [
        f"  {f'{flag.spellings.split()[0]} {flag.value}':26}{flag.help}"
        for flag in FLAGS
        if flag.help
    ]
    return "\n".join(lines)
