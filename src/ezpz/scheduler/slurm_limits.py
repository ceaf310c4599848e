"""Which of Slurm's limits a job has met, and how high it is."""

import re
from collections.abc import Mapping
from typing import Protocol

from ezpz.common.text import count, duration
from ezpz.scheduler.interface import Explanation, Reply, names_of, user_name
from ezpz.scheduler.jobs import seconds_in

_SHORTER = "give -t a shorter time (the default is 1 h), or choose another queue or QOS"
_SMALLER = (
    "ask for less with -N, --cpus-per-task, --gpus-per-node or --mem, or choose another queue"
)
_FEWER = "choose another QOS, or have fewer jobs and tasks in the queue"
# Part of a reason, the field of a QOS that holds its limit, and the advice. An association's
# field lacks the PU. The first row that matches counts.
_FIELDS = (
    ("MaxWall", "MaxWall", _SHORTER),
    ("MaxSubmit", "MaxSubmitPU", _FEWER),
    ("MaxJobs", "MaxJobsPU", _FEWER),
    (r"Grp(?!\w+Run)\w+Minutes", "GrpTRESMins", "ask the site for more hours, or use another -A"),
    (r"Grp(Cpu|Node|Mem|GRES|Billing)(Limit)?\b", "GrpTRES", _SMALLER),
    ("PerUser", "MaxTRESPU", _SMALLER),
    ("PerNode", "MaxTRESPerNode", _SMALLER),
    ("MinutesPerJob", "MaxTRESMins", _SHORTER),
    ("PerJob", "MaxTRES", _SMALLER),
    ("QOSMin", "MinTRES", _SMALLER),
)
_OF_THE_NODES = (
    r"Partition(NodeLimit|Config)|BadConstraints|node (count|configuration)|More processors"
)
_NO_CONTROLLER = r"Unable to contact slurm controller|establish a configuration source"


class SlurmCommands(Protocol):
    @property
    def uid(self) -> int: ...
    def ask(self, program: str, *args: str) -> Reply: ...
    def run(self, *command: str) -> Reply: ...


def explain(slurm: SlurmCommands, said: str, script: str, fields: Mapping[str, str]) -> Explanation:
    """`fields` are scontrol's, if the job was accepted."""

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, said, re.IGNORECASE))

    def sinfo(form: str, *flags: str) -> list[str]:
        status, text = slurm.ask("sinfo", "-h", *flags, "-o", form)
        return [
            line for line in text.splitlines() if status == 0 and not line.startswith("CLUSTER")
        ]

    asked = dict(re.findall(r"^#SBATCH --([\w-]+)[= ]?(\S*)", script, re.MULTILINE))
    if says(_NO_CONTROLLER):
        return Explanation(
            fix="submit from a login node; if this is one, try again when Slurm is up"
        )
    if says("invalid partition"):
        return Explanation(f"the partitions are {names_of(sinfo('%R'))}", "give -q one of them")
    if says("invalid account|account not (permitted|known)"):
        accounts = names_of([each["Account"] for each in _associations(slurm, "Account")])
        return Explanation(accounts and f"your accounts are {accounts}", "change -A or -q")
    queue = fields.get("Partition") or asked.get("partition")
    queue = queue or next((name[:-1] for name in sinfo("%P") if name.endswith("*")), "")
    if says("invalid qos|qos not (permitted|known)"):
        own = names_of(",".join(each["QOS"] for each in _associations(slurm, "QOS")).split(","))
        text = slurm.ask("scontrol", "show", "partition", queue).text
        rules = re.findall(r"(?:Allow|Deny)Qos=(?!ALL)\S+", text)
        limit = f", and the partition {queue} has ".join([f"your QOSes are {own}", *rules])
        return Explanation(own and limit, "change --qos or -q")
    if says("invalid job array"):
        size = re.findall(r"MaxArraySize *= (\d+)", slurm.ask("scontrol", "show", "config").text)
        return Explanation(
            "".join(f"an index must be below {each}" for each in size), "change --array"
        )
    if says("PartitionTimeLimit|time limit is invalid"):
        most = "".join(sinfo("%l", "-p", queue)[:1])
        return Explanation(_too_long(f"the partition {queue}", most, asked), _SHORTER)
    if says(_OF_THE_NODES):
        has = names_of(sinfo("%D x (%c CPUs, %m MB, %G) for jobs of %s nodes", "-p", queue))
        has = has.replace("(null)", "no GPU").replace(" for jobs of 1-infinite nodes", "")
        return Explanation(has and f"the partition {queue} has {has}", _SMALLER)
    row = next((row for row in _FIELDS if says(row[0])), None)
    job = {**asked, **fields, "Partition": queue}
    return (
        _against(_limits(slurm, row[1], says("Assoc"), job), *row[1:], job)
        if row
        else Explanation()
    )


def _against(
    limits: Mapping[str, str], field: str, fix: str, job: Mapping[str, str]
) -> Explanation:
    """Set the limits beside what the job asks for. `job` has directives and scontrol's fields."""
    if field == "MaxWall":
        return Explanation(", ".join(_too_long(*each, job) for each in limits.items()), fix)
    needs = job.get("ReqTRES") or job.get("TRES", "")
    text = ", ".join(f"{owner} has {field} {limit}" for owner, limit in limits.items())
    is_shared = field in ("MaxTRESPU", "GrpTRES", "MaxJobsPU")
    is_final = is_shared and bool(limits) and all(_exceeds(needs, each) for each in limits.values())
    if text and needs and "TRES" in field and "Mins" not in field:
        needs = count(int(job["nodes"]), "whole node") if "exclusive" in job else needs
        text += f", and the job asks for {needs}"
    return Explanation(text, fix, is_final)


def _limits(
    slurm: SlurmCommands, field: str, of_account: bool, job: Mapping[str, str]
) -> dict[str, str]:
    """Return a limit wherever it is set for this job: on its account, or on either of its QOSes."""
    account, own = job.get("Account") or job.get("account"), field.removesuffix("PU")
    rows = _associations(slurm, "Account", "DefaultQOS", *([own] if of_account else []))
    rows = [row for row in rows if account in (None, row["Account"])]
    if of_account:
        return {f"your account {row['Account']}": row[own] for row in rows if row[own]}
    names = {job.get("QOS") or job.get("qos") or (rows and rows[0]["DefaultQOS"]) or "normal"}
    names.update(
        re.findall(
            r"\bQoS=(\S+)", slurm.ask("scontrol", "show", "partition", job["Partition"]).text
        )
    )
    rows = _table(slurm, ["qos"], "Name", field)
    return {
        f"the QOS {row['Name']}": row[field] for row in rows if row["Name"] in names and row[field]
    }


def _associations(slurm: SlurmCommands, *names: str) -> list[dict[str, str]]:
    return _table(slurm, ["assoc", f"user={user_name(slurm.uid)}"], *names)


def _table(slurm: SlurmCommands, what: list[str], *names: str) -> list[dict[str, str]]:
    status, text = slurm.run("sacctmgr", "-nP", "show", *what, f"format={','.join(names)}")
    rows = [line.split("|") for line in text.splitlines() if status == 0]
    return [dict(zip(names, row, strict=True)) for row in rows if len(row) == len(names)]


def _too_long(owner: str, most: str, asked: Mapping[str, str]) -> str:
    """sinfo leaves the hours out of a time below one."""
    allowed, wanted = seconds_in(most) or seconds_in(f"0:{most}"), seconds_in(asked.get("time", ""))
    text = f"{owner} allows {duration(allowed)}, and the job asks for {duration(wanted)}"
    return text if allowed and wanted else ""


def _exceeds(needs: str, limit: str) -> bool:
    """Compare lists such as `cpu=4,node=2`. A limit of 0 jobs lets nothing start."""
    counts = [dict(re.findall(r"([\w/:]+)=(\d+)(?:,|$)", each)) for each in (needs, limit)]
    return limit == "0" or any(int(counts[0].get(k, 0)) > int(n) for k, n in counts[1].items())
