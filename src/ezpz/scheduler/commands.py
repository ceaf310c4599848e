"""Talking to sbatch, qsub and the commands that query their jobs."""

import os
import pwd
import re
import subprocess
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ezpz.cluster import inherited, unfinished
from ezpz.common.secrets import is_secret_name
from ezpz.errors import EzpzError
from ezpz.protocol.config import SNAPSHOT

TIME_LIMIT = 120
# The script already holds these flags, with any SBATCH_ variable that ezpz honours applied.
IN_THE_SCRIPT = ("job-name", "account", "partition", "time", "output", "error", "export", "wait")
# SBATCH_MEM_PER_CPU outranks a script's --mem-per-cpu, and so on; these are spelt otherwise.
SBATCH_NAMES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}
# Slurm's reasons that no waiting cures, as opposed to its limits on all of a user's jobs together.
NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|DependencyNeverSatisfied"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+|(QOS|Account)NotAllowed"
)
NO_CONTROLLER = re.compile(r"Unable to contact slurm controller|establish a configuration source")
SLURM_ENDS = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
    *("OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"),
)
PBS_WALL_TIME = "-29"  # as an Exit_status
# What Slurm sets in a job, or may.
_OF_A_JOB = re.compile(r"SLURMD?_.*|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|TMPDIR")
# Of those, the ones that a new job would take for its own, or that sbatch reads as options.
_OF_ITS_SHAPE = re.compile(
    r"SLURM_((JOB|ARRAY|NTASKS|CPUS|GPUS|TRES|MEM_PER|HET)\w*|NPROCS|RESTART_COUNT|THREADS_PER_CORE)"
    r"|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
PBS_STATES = {
    "Q": "queued",
    "H": "held",
    "W": "waiting",
    "T": "being moved",
    "R": "running",
    "S": "suspended",
    "E": "exiting",
    "F": "finished",
    "C": "finished",
}


class State(NamedTuple):
    text: str
    ended: bool = False
    status: int | None = None  # where the scheduler knows it
    cannot_start: bool = False  # the scheduler says that it cannot start as it is
    undecided: bool = False  # Slurm may not have checked it against its limits yet


FORGOTTEN = State("over", ended=True)


class QueuedJob(NamedTuple):
    scheduler: str
    id: str
    cluster: str = ""

    @property
    def number(self) -> str:
        return self.id.partition(".")[0]

    @property
    def cancel_command(self) -> str:
        return " ".join(self._command("scancel" if self.scheduler == "slurm" else "qdel", self.id))

    def cancel(self) -> bool:
        return _run(*self.cancel_command.split())[0] == 0

    def _command(self, program: str, *args: str) -> list[str]:
        return [program, "-M", self.cluster, *args] if self.cluster else [program, *args]

    def state(self) -> State:
        return self._slurm_state() if self.scheduler == "slurm" else self._pbs_state()

    def slurm_record(self) -> str:
        """What scontrol says of the job. Minutes after its end, only the accounting knows it."""
        _, text = _run(*self._command("scontrol", "show", "job", self.id))
        if "Invalid job id" not in text:
            return text
        _, state = _run(*self._command("sacct", "-nXP", "-o", "state", "-j", self.id))
        return f"JobState={state}"

    def _slurm_state(self) -> State:
        _, text = _run(*self._command("scontrol", "show", "job", self.id))
        found = re.search(r"JobState=(\w+) Reason=(\S+).*? ExitCode=(\d+):(\d+)", text, re.DOTALL)
        if not found:
            return FORGOTTEN if "Invalid job id" in text else _unknown(text)
        state, reason, code, number = found.groups()
        # With several partitions, the reason may be that of one which the job does not need.
        cannot_start = bool(NEVER_STARTS.fullmatch(reason)) and not re.search(
            r" Partition=\S+,", text
        )
        text = state.lower().replace("_", " ").replace("timeout", "it reached its time limit")
        if state not in SLURM_ENDS:
            if reason != "None":
                text += f" ({reason})"
            pending = state == "PENDING"
            undecided = pending and reason in ("None", "Priority")
            return State(text, cannot_start=cannot_start and pending, undecided=undecided)
        status = int(code) or (128 + int(number) if int(number) else 0)
        if not status and state != "COMPLETED":
            status = 1
        return State(text, ended=True, status=status)

    def pbs_fields(self) -> tuple[dict[str, str], str]:
        """What qstat says of the job: by field, and as text."""
        _, text = _run("qstat", "-f", self.id)
        if "use -x" in text:
            text += _run("qstat", "-x", "-f", self.id)[1]
        pairs = re.findall(r"^ +(\S+) = (.*)", text.replace("\n\t", ""), re.MULTILINE)
        return {name.lower(): value for name, value in pairs}, text

    def _pbs_state(self) -> State:
        fields, text = self.pbs_fields()
        if "job_state" not in fields:
            return FORGOTTEN if "use -x" in text or "Unknown Job Id" in text else _unknown(text)
        text = PBS_STATES.get(fields["job_state"], f"in state {fields['job_state']}")
        if text != "finished":
            why = fields.get("comment", "") if text in ("queued", "held") else ""
            return State(f"{text} ({why})" if why else text, cannot_start="Can Never Run" in why)
        if "exit_status" not in fields:
            return State(text, ended=True)
        status = int(fields["exit_status"])
        if fields["exit_status"] == PBS_WALL_TIME:
            text = "it reached its time limit"
        if status < 0:  # a failure of PBS itself
            status = 1
        elif status > 256:  # PBS writes signal N as 256 + N, and a shell as 128 + N
            status -= 128
        return State(text, ended=True, status=status)


def send(
    scheduler: str,
    script: str,
    given: Collection[str],
    after: str = "",
    env: Mapping[str, str] | None = None,
) -> tuple[QueuedJob, str]:
    """Submit the script. Returns the job, and whatever else the scheduler said.

    `given` are the user's own directives. The job waits for the job `after` to end in any way.
    """
    command = ["sbatch", "--parsable"] if scheduler == "slurm" else ["qsub"]
    if after:
        wait = f"afterany:{after}"
        command += ["--dependency", wait] if scheduler == "slurm" else ["-W", f"depend={wait}"]
    # A job that is submitted from another is no part of that one's run.
    unset = {*_overrides(given), unfinished.VARIABLE, SNAPSHOT}
    status, text = _run(*command, script, unset=unset, env=env or users_environment())
    pattern = re.compile(r"^(\d+(?:\[\])?(?:\.\S+)?)(?:;(\S+))?$\n?", re.MULTILINE)
    found = pattern.search(text)
    if status is None:
        raise EzpzError(text, "submit from a login node, and look at the queue before trying again")
    if status or not found:
        fix = f"see the directives in {script}; -q, -A, -t, -N and --option change them"
        if "invalid partition" in text.lower():
            fix = "give -q one of the partitions that `sinfo -s` lists"
        elif NO_CONTROLLER.search(text):
            fix = "submit from a login node; if this is one, Slurm may be down, so try again later"
        raise EzpzError(f"{command[0]} refused the job: {text.strip()}", fix)
    return QueuedJob(scheduler, found[1], found[2] or ""), pattern.sub("", text, 1).strip()


def _overrides(given: Collection[str]) -> set[str]:
    """The variables that sbatch must not see, as they would outrank the script."""
    flags = [*IN_THE_SCRIPT, *re.findall(r"(?:^| )--([\w-]+)", " ".join(given))]
    if any(re.fullmatch(r"mem(-per-\w+)?", flag) for flag in flags):  # they exclude each other
        flags += ["mem", "mem-per-cpu", "mem-per-gpu"]
    return {f"SBATCH_{SBATCH_NAMES.get(flag, flag)}".upper().replace("-", "_") for flag in flags}


def users_environment() -> dict[str, str]:
    """This process's variables, less those that describe the launch and the job that it is in."""
    env = dict(os.environ)
    inherited.drop(env, in_new_job=False)
    if "SLURM_JOB_ID" not in env:
        return env
    return {name: value for name, value in env.items() if not _OF_ITS_SHAPE.fullmatch(name)}


def job_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The variables of `env` that Slurm may set in a job. Its token is not one."""
    return {
        name: value
        for name, value in env.items()
        if _OF_A_JOB.fullmatch(name) and not is_secret_name(name)
    }


def own_jobs(scheduler: str) -> str | None:
    """A line for each job of this user that may yet run: its id, and Slurm's state and script."""
    if scheduler == "slurm":
        command = ["squeue", "-h", "--all", "-t", "all", "-u", str(os.getuid()), "-o", "%F %T %o"]
    else:
        command = ["qselect", "-u", pwd.getpwuid(os.getuid()).pw_name]
    return _list_jobs(command)


def job_states(scheduler: str) -> dict[str, str] | None:
    """`queued`, `running` or one of SLURM_ENDS for each of the user's jobs; None if no answer.

    The ids are those that people see, without a server's name: `7`, `7_1`, `7_[2-9]` or `7[1]`.
    """
    states = {}
    if scheduler == "slurm":
        command = ["squeue", "-h", "--all", "-t", "all", "-u", str(os.getuid()), "-o", "%i %T"]
        if (text := _list_jobs(command)) is None:
            return None
        for job, state in re.findall(r"^(\d\S*) (\w+)$", text, re.MULTILINE):
            is_over = state in SLURM_ENDS
            states[job] = state if is_over else "queued" if state == "PENDING" else "running"
        return states
    command = ["qselect", "-u", pwd.getpwuid(os.getuid()).pw_name]
    for state, letters in (("queued", "QHWT"), ("running", "RES")):
        subjobs = ["-T"] if scheduler == "pbs" else []
        if (text := _list_jobs([*command, *subjobs, "-s", letters])) is None:
            return None
        states |= dict.fromkeys(re.findall(r"^\d[^.\s]*", text, re.MULTILINE), state)
    return states


def _list_jobs(command: list[str]) -> str | None:
    filters = {name for name in os.environ if name.startswith("SQUEUE_")} | {"SLURM_CLUSTERS"}
    status, text = _run(*command, unset=filters)
    return text if status == 0 else None


def is_torque() -> bool:
    return _run("qstat", "--version")[1].lower().startswith("version:")


def lacks_queue(scheduler: str, queue: str) -> bool:
    """Does the scheduler say that there is no such queue?"""
    if scheduler == "slurm":
        return _run("sinfo", "-h", "-p", queue, "-o", "%P") == (0, "")
    return "Unknown queue" in _run("qstat", "-Q", queue)[1]


def _unknown(text: str) -> State:
    complaint = text.strip().partition("\n")[0]
    return State(f"in an unknown state ({complaint or 'no answer'})")


def _run(
    *command: str, unset: Collection[str] = (), env: Mapping[str, str] = os.environ
) -> tuple[int | None, str]:
    """Run a command, and return its status and output. The status is None if it did not end."""
    env = {name: value for name, value in env.items() if name not in unset}
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=TIME_LIMIT,
        )
    except OSError as error:
        return None, f"cannot run {command[0]}: {error.strerror}"
    except subprocess.TimeoutExpired:
        return None, f"{command[0]} did not answer within {TIME_LIMIT} s"
    return done.returncode, done.stdout
