"""Slurm: sbatch, scontrol, squeue and sacct, and what it writes in a job's log."""

import os
import re
from collections.abc import Mapping, Sequence

from ezpz.scheduler import slurm_limits
from ezpz.scheduler.interface import (
    Explanation,
    JobFiles,
    ListedJob,
    NodeGpus,
    Reply,
    Scheduler,
    no_answer,
)
from ezpz.scheduler.jobs import FORGOTTEN, End, JobPhase, JobStatus, array_of, tasks_in

_ENDS = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": End.CANCELLED,
    "TIMEOUT": End.TIME,
    "DEADLINE": End.TIME,
    "NODE_FAIL": End.NODE,
    "BOOT_FAIL": End.NODE,
    "PREEMPTED": End.PREEMPTED,
    "OUT_OF_MEMORY": End.MEMORY,
}
_ENDING = {"TimeLimit": End.TIME, "NodeDown": End.NODE}  # the reasons of a COMPLETING job
_REASONS = {
    "None": "",
    "launch failed requeued held": "held since a node failed; scontrol release frees it",
}
# gpu:4, gpu:a100:4(S:0-1) or gpu:(null):no_consume:4
_GPUS = re.compile(r"(?:^|,)gpu:(?:([^,:]+):)?(?:no_consume:)?(\d+)(?=$|[,(])")
_WAITS = re.compile(r"PENDING|REQUEUE\w*|RESV_DEL_HOLD|SPECIAL_EXIT")
_LIMITED = re.compile(r"(Partition|QOS|Assoc|Account|Invalid|BadCon|DependencyNever|Job's).*")
# Reasons that no waiting cures, as opposed to limits on all of a user's jobs together.
_NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|DependencyNeverSatisfied"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+|(QOS|Account)NotAllowed|.* use this partition.*"
)
_NOTICE = re.compile(r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ (?:DUE (?:TO|to) (\w+).*)?\*\*\*")
_NOTICED = {
    "": End.CANCELLED,
    "SIGNAL": End.CANCELLED,
    "TIME": End.TIME,
    "PREEMPTION": End.PREEMPTED,
    "JOB": End.REQUEUED,
    "NODE": End.NODE,
}


class Slurm(Scheduler):
    submitter = "sbatch"

    def status(self, job: str) -> JobStatus:
        fields, text = self._show(job)
        if "JobState" not in fields and "Invalid job id" not in text:
            return no_answer(text)
        # Minutes after its end only the accounting knows a job, and only that says who cancelled.
        if fields.get("JobState") in (None, "CANCELLED"):
            fields |= self._accounted([job]).get(job, {})
        return self._read(fields) if "JobState" in fields else FORGOTTEN

    def statuses(self, jobs: Sequence[str]) -> dict[str, JobStatus] | None:
        if (listed := self._list("%i %T|%S|%e|%N|%r")) is None:
            return None
        names = ("JobState", "StartTime", "EndTime", "NodeList", "Reason")
        records = {job: dict(zip(names, rest.split("|"), strict=False)) for job, rest in listed}
        ended = self._accounted([job for job in jobs if job not in records])
        # The accounting keeps ranges that are out of date, so whatever else names a task counts.
        ordered = [*sorted(ended.items(), key=lambda pair: "[" not in pair[0]), *records.items()]
        read = ((job, self._read(fields)) for job, fields in ordered)
        return {task: status for job, status in read for task in tasks_in(job)}

    def files(self, job: str) -> JobFiles | None:
        fields, text = self._show(job)
        if "JobState" not in fields:
            return None
        paths = dict(re.findall(r"(?m)^ +(Command|StdOut)=(.*)", text))  # they may hold spaces
        script, log = paths.get("Command", ""), paths.get("StdOut", "")
        start, is_array = _epoch(fields.get("StartTime", "")), fields.get("ArrayJobId") == job
        return JobFiles(script, log, fields.get("BatchHost", ""), start, is_array)

    def own_jobs(self) -> list[ListedJob] | None:
        if (listed := self._list("%i %T %o")) is None:
            return None
        rows = ((job, *rest.partition(" ")) for job, rest in listed)
        return [ListedJob(array_of(job), script, state in _ENDS) for job, state, _, script in rows]

    def status_from_inside(self, job: str) -> JobStatus:
        """A job that Slurm is ending is only COMPLETING, and every job ends that way."""
        fields, text = self._show(job)
        status = self._read(fields) if "JobState" in fields else no_answer(text)
        if status.end or fields.get("JobState") not in ("COMPLETING", "PENDING"):
            return status
        is_again = fields.get("Restarts", "0") != os.environ.get("SLURM_RESTART_COUNT", "0")
        return status._replace(end=End.REQUEUED if is_again else End.CANCELLED)

    def lacks_queue(self, queue: str) -> bool:
        return self.ask("sinfo", "-h", "-p", queue, "-o", "%P") == (0, "")

    def gpus_of_nodes(self) -> list[NodeGpus]:
        status, text = self.ask("sinfo", "-h", "-N", "-o", "%N|%G|%f|%R")
        nodes: dict[str, list[str]] = {}
        for fields in (line.split("|") for line in text.splitlines() if status == 0):
            if len(fields) == 4:  # a node has a line for each of its partitions
                nodes.setdefault(fields[0], fields[1:3]).append(fields[3])
        return [
            NodeGpus(host, int(gpus), kind, ",".join(labels))
            for host, (gres, *labels) in nodes.items()
            for kind, gpus in _GPUS.findall(gres) or [("", 0)]
        ]

    def srun_ports(self) -> str:
        config = self.ask("scontrol", "show", "config").text
        return "".join(re.findall(r"(?m)^SrunPortRange\s*=\s*(\S+)", config))

    def explain(self, said: str, script: str, job: str = "") -> Explanation:
        return slurm_limits.explain(self, said, script, self._show(job)[0] if job else {})

    def cancel_command(self, *jobs: str) -> list[str]:
        return self._command("scancel", *jobs)

    def submit_command(self, after: Sequence[str]) -> list[str]:
        dependency = ["--dependency", ":".join(["afterany", *after])] if after else []
        return self._command("sbatch", "--parsable", *dependency)

    def ask(self, program: str, *args: str) -> Reply:
        return self.run(*self._command(program, *args))

    def _command(self, program: str, *args: str) -> list[str]:
        return [program, "-M", self.cluster, *args] if self.cluster else [program, *args]

    def _show(self, job: str) -> tuple[dict[str, str], str]:
        text = self.ask("scontrol", "show", "job", job).text
        # The first of a name counts: a command or a comment may look like a field.
        return dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", text))), text

    def _list(self, form: str) -> list[tuple[str, str]] | None:
        status, text = self.ask("squeue", "-h", "--all", "-t", "all", f"-u{self.uid}", "-o", form)
        return re.findall(r"^(\d\S*) (.*)", text, re.MULTILINE) if status == 0 else None

    def _accounted(self, jobs: Sequence[str]) -> dict[str, dict[str, str]]:
        """Return the accounting's records of those jobs that have ended, in scontrol's terms."""
        if not jobs:
            return {}
        # With the owner, since a job of that id on a neighbouring cluster is someone else's.
        flags = ("-nXP", "-o", "jobid,state,exitcode,end,nodelist", "-u", str(self.uid))
        text = self.ask("sacct", *flags, "-j", ",".join(jobs)).text
        line = rf"^(\d\S*?)\|({'|'.join(_ENDS)})(?: by (\d+))?\|(.*)\|(.*)\|(?:None assigned|(.*))$"
        names = ("JobState", "By", "ExitCode", "EndTime", "NodeList")
        rows = re.findall(line, text, re.MULTILINE)
        return {job: dict(zip(names, rest, strict=True)) for job, *rest in rows}

    def _read(self, fields: Mapping[str, str]) -> JobStatus:
        state, reason = fields["JobState"], fields.get("Reason", "None").replace("_", " ")
        start = _epoch(fields.get("StartTime", ""))
        if _WAITS.fullmatch(state):
            # With several partitions, the reason may be that of one which the job does not need.
            has_choice = "," in fields.get("Partition", "")
            return JobStatus(
                JobPhase.QUEUED,
                reason=_REASONS.get(reason, reason),
                start=0 if "held" in reason.lower() else start,
                is_undecided=reason in ("None", "Priority"),
                is_limited=bool(_LIMITED.fullmatch(reason)),
                never_starts=bool(_NEVER_STARTS.fullmatch(reason)) and not has_choice,
            )
        # A job that ends by itself within its grace time has only this to show for it.
        was_preempted = _epoch(fields.get("PreemptTime", "")) >= max(start, 1)
        end = End.PREEMPTED if was_preempted else _ENDS.get(state)
        if state not in _ENDS:
            phase = JobPhase.SUSPENDED if state in ("SUSPENDED", "STOPPED") else JobPhase.RUNNING
            return JobStatus(phase, end or (_ENDING.get(reason) if state == "COMPLETING" else None))
        code, number = map(int, fields.get("ExitCode", "0:0").split(":"))
        status = code or (128 + number if number else 0) or int(state != "COMPLETED")
        by_owner = fields.get("By") == str(self.uid) != "0"  # Slurm itself acts as root
        had_nodes = fields.get("NodeList", "") not in ("", "(null)")
        by_site = state == "CANCELLED" and had_nodes and not by_owner
        ended = _epoch(fields.get("EndTime", ""))
        return JobStatus(JobPhase.ENDED, end, status, ended=ended, by_site=by_site)


def end_in_log(text: str) -> End | None:
    """Read Slurm's last notice in a job's log, which outlasts its own memory of the job."""
    causes = _NOTICE.findall(text)
    return _NOTICED.get(causes[-1]) if causes else None


def _epoch(text: str) -> int:
    return int(text) if text.isdecimal() else 0
