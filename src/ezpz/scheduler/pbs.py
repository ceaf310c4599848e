"""PBS and Torque: qsub, qstat, qselect and qdel."""

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence

from ezpz.scheduler.interface import (
    Explanation,
    JobFiles,
    ListedJob,
    NodeGpus,
    Scheduler,
    names_of,
    no_answer,
    user_name,
)
from ezpz.scheduler.jobs import (
    FORGOTTEN,
    End,
    JobPhase,
    JobStatus,
    array_of,
    seconds_in,
    without_server,
)

MOST_ENDED = 20  # each job that has left the queue costs the server a request of its own
_PHASES = {
    **dict.fromkeys("QHWTM", JobPhase.QUEUED),
    **dict.fromkeys("SU", JobPhase.SUSPENDED),
    **dict.fromkeys("FCX", JobPhase.ENDED),
}
# The numbers are those of OpenPBS's job.h: values of Exit_status, and then of substate.
_OVER_A_LIMIT = {-29: End.TIME, -26: End.MEMORY, -27: End.MEMORY, -31: End.MEMORY}
_LOST_A_NODE = (-14, -20)
_RERUN, _DELETED = ("60", "61", "62", "63"), "91"
# PBS also says "Can Never Run" until a file system is back, or a cloud has added its first node.
_NEVER_STARTS = re.compile(r"Can Never Run: (Not enough total|.*\(R: \w+ A: \w+ T: [1-9])")
_GPU_MODEL = r"(gpu|accelerator)_?(type|model|name|arch|cap|id)?"
_REJECTED = "rejected by all possible destinations"


class Pbs(Scheduler):
    submitter = "qsub"

    def status(self, job: str) -> JobStatus:
        return self._status(job, os.environ)

    def statuses(self, jobs: Sequence[str]) -> dict[str, JobStatus] | None:
        if (own := self.own_jobs()) is None:
            return None
        listed = {each.array for each in own}
        alive = [job for job in jobs if array_of(job) in listed]
        ended = [job for job in jobs if array_of(job) not in listed][-MOST_ENDED:]
        flags = ["-t"] if any("[]" in job for job in jobs) else []
        records = self._records([*alive, *ended], flags, os.environ)[0] if alive or ended else {}
        found = {job: _read(fields) for job, fields in records.items() if "[]" not in job}
        shown = set(map(array_of, found))
        lagging = (without_server(job) for job in alive if array_of(job) not in shown)
        return dict.fromkeys(lagging, JobStatus(JobPhase.QUEUED)) | found

    def files(self, job: str) -> JobFiles | None:
        for fields in self._records([job], [], {**os.environ, "QSCACHE_BYPASS": "1"})[0].values():
            return JobFiles(
                script=fields.get("submit_arguments") or fields.get("submit_args", ""),
                log=fields.get("output_path", "").partition(":")[2],
                host=fields.get("exec_host", "").partition("/")[0],
                start=_epoch(fields.get("stime") or fields.get("start_time", "")),
            )
        return None

    def own_jobs(self) -> list[ListedJob] | None:
        status, text = self.run("qselect", "-u", user_name(self.uid))
        return (
            list(map(ListedJob, re.findall(r"^\d+", text, re.MULTILINE))) if status == 0 else None
        )

    def status_from_inside(self, job: str) -> JobStatus:
        """Some sites' qstat answers from a copy that is seconds old, unless it is told not to."""
        return self._status(job, {**os.environ, "QSCACHE_BYPASS": "1"})

    def lacks_queue(self, queue: str) -> bool:
        return "Unknown queue" in self.run("qstat", "-Q", queue).text

    def gpus_of_nodes(self) -> list[NodeGpus]:
        """Sites define resources of their own for the model, such as gpu_type or gpu_model."""
        status, text = self.run("pbsnodes", "-a")
        nodes = []
        for host, record in re.findall(r"(?m)^(\S+)\n((?:[ \t]+\S.*\n?)+)", text * (status == 0)):
            fields = dict(re.findall(r"(?m)^\s+(?:resources_available\.)?(\w+) = (.*)", record))
            gpus = fields.get("ngpus") or fields.get("gpus", "")  # the second is Torque's
            kinds = [
                v for k, v in fields.items() if re.fullmatch(_GPU_MODEL, k) and not v.isdecimal()
            ]
            labels = [fields.get(name, "") for name in ("properties", "queue", "Qlist", "qlist")]
            number = int(gpus) if gpus.isdecimal() else 0
            nodes.append(NodeGpus(host, number, ",".join(kinds), ",".join(filter(None, labels))))
        return nodes

    def is_torque(self) -> bool:
        return self.run("qstat", "--version").text.lower().startswith("version:")

    def explain(self, said: str, script: str, job: str = "") -> Explanation:
        if "Unknown resource" in said and "filesystems" in said:
            return Explanation(fix="leave --filesystems out")
        if "Unknown queue" in said or "Access to queue" in said:
            queues = names_of(re.findall(r"^Queue: (\S+)", self.run("qstat", "-Qf").text, re.M))
            return Explanation(queues and f"the queues are {queues}", "give -q another one")
        if not re.search(rf"limit|{_REJECTED}", said):
            return Explanation()
        queue = re.findall(r"^#PBS -q (\S+)", script, re.MULTILINE)[-1:]
        queue = queue or re.findall(r"default_queue = (\S+)", self.run("qstat", "-Bf").text)
        text = self.run("qstat", "-Qf", *queue).text.replace("\n\t", "") if queue else ""
        limits = names_of(re.findall(r"^ +((?:resources_m|max_|route_dest).*)", text, re.MULTILINE))
        fix = "ask for what it allows with -t (the default is 1 h) and -N, or choose another -q"
        return Explanation(limits and f"the queue {queue[0]} has {limits}", fix)

    def cancel_command(self, *jobs: str) -> list[str]:
        return ["qdel", *jobs]

    def submit_command(self, after: Sequence[str]) -> list[str]:
        return ["qsub", "-W", ":".join(["depend=afterany", *after])] if after else ["qsub"]

    def _status(self, job: str, env: Mapping[str, str]) -> JobStatus:
        records, text = self._records([job], [], env)
        if records:
            return _read(next(iter(records.values())))
        if "Unknown Job Id" in text and ListedJob(array_of(job)) in (self.own_jobs() or ()):
            return JobStatus(JobPhase.QUEUED, is_undecided=True)  # qstat lags behind qsub
        return FORGOTTEN if "Unknown Job Id" in text or "use -x" in text else no_answer(text)

    def _records(
        self, jobs: Sequence[str], flags: Sequence[str], env: Mapping[str, str]
    ) -> tuple[dict[str, dict[str, str]], str]:
        """Return qstat's fields for each job, and all that it said."""
        text = self.run("qstat", *flags, "-f", *jobs, env=env).text
        if "use -x" in text:  # only then, since Torque's -x means XML
            text += self.run("qstat", "-x", *flags, "-f", *jobs, env=env).text
        records = {}
        for record in re.split(r"(?m)^Job Id: *", text.replace("\n\t", ""))[1:]:
            pairs = re.findall(r"^ +(\S+) = (.*)", record, re.MULTILINE)
            if "job_state" in (fields := {name.lower(): value for name, value in pairs}):
                records[without_server(record.split()[0])] = fields
        return records, text


def _read(fields: Mapping[str, str]) -> JobStatus:
    letter, comment = fields["job_state"], fields.get("comment", "")
    phase = _PHASES.get(letter, JobPhase.RUNNING)
    if phase is JobPhase.QUEUED:
        reason = "" if comment.startswith("Job run at") else comment  # that is of an earlier start
        if letter == "H" and not reason:
            reason = "Dependency" if "depend" in fields else "held"
        return JobStatus(
            phase,
            reason=reason,
            start=_epoch(fields.get("estimated.start_time", "")),
            is_undecided=not reason,
            is_limited="Can Never Run" in reason or "limit reached" in reason,
            never_starts=bool(_NEVER_STARTS.match(reason)),
        )
    # A job that runs again still shows the status of its earlier start.
    has_status = "exit_status" in fields and (phase is JobPhase.ENDED or letter == "E")
    code = int(fields["exit_status"]) if has_status else None
    return JobStatus(
        phase,
        end=_end(fields, code),
        # A negative one is a failure of PBS itself. It writes signal N as 256 + N.
        status=code and (1 if code < 0 else code - 128 if code > 256 else code),
        reason=comment if _REJECTED in comment else "",
        start=_epoch(fields.get("stime") or fields.get("start_time", "")),
        ended=_epoch(fields.get("obittime") or fields.get("comp_time", "")),
        limit=seconds_in(fields.get("resource_list.walltime", "")),
        never_starts=_REJECTED in comment,
    )


def _end(fields: Mapping[str, str], code: int | None) -> End | None:
    comment, substate = fields.get("comment", ""), fields.get("substate")
    if code in _OVER_A_LIMIT:
        return _OVER_A_LIMIT[code]
    if substate in _RERUN:
        return End.REQUEUED
    if "terminated by Scheduler@" in comment:
        return End.PREEMPTED
    if "and terminated" in comment or (substate == _DELETED and code not in _LOST_A_NODE):
        return End.CANCELLED
    return End.NODE if code in _LOST_A_NODE else None


def _epoch(text: str) -> float:
    with contextlib.suppress(ValueError):
        return time.mktime(time.strptime(text))
    return 0
