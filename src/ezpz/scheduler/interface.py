"""What ezpz asks of a scheduler."""

import abc
import os
import pwd
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from ezpz.errors import EzpzError
from ezpz.scheduler.jobs import NO_ANSWER, JobStatus, without_server

TIMEOUT, NOT_FOUND = 120.0, 127
_SUBMITTED = re.compile(r"^(\d+(?:\[\])?(?:\.\S+)?)(?:;(\S+))?$\n?", re.MULTILINE)
# These would hide jobs, or send the question to another cluster.
_FILTERS = ("SQUEUE_", "SINFO_", "SLURM_CLUSTERS")
_TOO_MANY_JOBS = r"MaxSubmitJob|would exceed(?!.*'Q' state)|Maximum number of jobs"


class Unanswered(EzpzError):
    """A submission got no answer in time, so its job may or may not be queued."""


class Refused(EzpzError):
    def __init__(self, program: str, said: str) -> None:
        text = re.sub(rf"(?m)^{program}: (error: )?(Batch job submission failed: )?", "", said)
        super().__init__(f"{program} refused the job: {text}")
        self.said = said
        self.is_one_too_many = bool(re.search(_TOO_MANY_JOBS, said))


class Explanation(NamedTuple):
    """What stands behind a refusal, or behind a job's reason to wait."""

    limit: str = ""
    fix: str = ""
    is_final: bool = False  # the job breaks that limit all by itself


class ListedJob(NamedTuple):
    array: str
    script: str = ""  # if the scheduler tells it
    has_ended: bool = False  # Slurm can still requeue it


class JobFiles(NamedTuple):
    """What tells a job from another of its number. What the scheduler does not say is empty."""

    script: str  # under PBS, all of qsub's arguments
    log: str
    host: str  # that runs its script
    start: float
    is_array: bool = False


class NodeGpus(NamedTuple):
    host: str
    gpus: int  # 0 where the scheduler knows of none
    kind: str  # the site's name for them
    labels: str  # the node's features and partitions, which may name them too


class Reply(NamedTuple):
    status: int | None  # None if the command did not end
    text: str


class JobId(NamedTuple):
    scheduler: "Scheduler"
    id: str  # as the scheduler gave it

    @property
    def number(self) -> str:
        return without_server(self.id)

    def status(self) -> JobStatus:
        return self.scheduler.status(self.id)


@dataclass(frozen=True)
class Scheduler(abc.ABC):
    name: str
    cluster: str = ""  # unless it is this host's own
    owner: int | None = None  # of the jobs, unless it is this user
    timeout: float = TIMEOUT

    submitter: ClassVar[str]

    @abc.abstractmethod
    def status(self, job: str) -> JobStatus:
        """Ask about one job."""

    @abc.abstractmethod
    def status_from_inside(self, job: str) -> JobStatus:
        """Ask about the job that this process is part of, to learn whether it is being ended."""

    @abc.abstractmethod
    def statuses(self, jobs: Sequence[str]) -> dict[str, JobStatus] | None:
        """Ask about many jobs at once, the latest last. Return None if there is no answer.

        The keys are the ids that people see. An array has an entry for each task.
        """

    @abc.abstractmethod
    def files(self, job: str) -> JobFiles | None:
        """Ask for a job's script and log. Return None if it is unknown, or there is no answer."""

    @abc.abstractmethod
    def own_jobs(self) -> list[ListedJob] | None:
        """List the user's jobs that may yet run. Return None if there is no answer."""

    @abc.abstractmethod
    def lacks_queue(self, queue: str) -> bool:
        """Tell whether the scheduler says that there is no such queue."""

    @abc.abstractmethod
    def gpus_of_nodes(self) -> list[NodeGpus]:
        """Describe every node, once for each kind of its GPUs; none if there is no answer."""

    @abc.abstractmethod
    def explain(self, said: str, script: str, job: str = "") -> Explanation:
        """Look up the limit behind a refusal of this script's text, or behind a job's reason."""

    @abc.abstractmethod
    def cancel_command(self, *jobs: str) -> list[str]: ...

    @abc.abstractmethod
    def submit_command(self, after: Sequence[str]) -> list[str]: ...

    def cancel(self, *jobs: str) -> bool:
        return self.run(*self.cancel_command(*jobs)).status == 0

    def submit(
        self, script: str, env: Mapping[str, str], after: Sequence[str] = ()
    ) -> tuple[JobId, str]:
        """Queue a script, to start once the jobs `after` have ended in any way.

        Return the job, and whatever else the scheduler said.
        """
        status, text = self.run(*self.submit_command(after), script, env=env)
        if status == 0 and (found := _SUBMITTED.search(text)):
            job = JobId(replace(self, cluster=found[2] or self.cluster), found[1])
            return job, _SUBMITTED.sub("", text, 1).strip()
        if status == NOT_FOUND:
            raise EzpzError(text, "submit from a login node")
        if status is None or "timed out" in text.lower():
            raise Unanswered(text.strip(), "look at the queue before you try again")
        raise Refused(self.submitter, text.strip())

    def run(self, *command: str, env: Mapping[str, str] | None = None) -> Reply:
        """Run one of the scheduler's commands."""
        if env is None:
            env = {name: text for name, text in os.environ.items() if not name.startswith(_FILTERS)}
            env |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}  # seconds; whole ranges
        try:
            done = subprocess.run(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=self.timeout,
            )
        except OSError as error:
            return Reply(NOT_FOUND, f"cannot run {command[0]}: {error.strerror}")
        except subprocess.TimeoutExpired:
            return Reply(None, f"{command[0]} did not answer within {self.timeout:.0f} s")
        return Reply(done.returncode, done.stdout)

    @property
    def uid(self) -> int:
        return os.getuid() if self.owner is None else self.owner


def no_answer(text: str) -> JobStatus:
    return NO_ANSWER._replace(reason=text.strip().partition("\n")[0] or "no answer")


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def names_of(lines: Collection[str]) -> str:
    """Join the distinct names in a command's output."""
    return ", ".join(dict.fromkeys(filter(None, map(str.strip, lines))))
