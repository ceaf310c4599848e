"""From the record of usage to the few lines that say what wastes the job's time or will end it."""

from collections import Counter
from typing import NamedTuple

from ezpz.common.text import count, duration, plural, rough_duration, size
from ezpz.diagnosis.slow import waiting
from ezpz.diagnosis.slow.record import UsageRecord
from ezpz.diagnosis.slow.timed import FEWEST_READINGS, timed_ranks
from ezpz.protocol.messages import Activity, Gpu, Usage

MOST_OF_A_KIND = 3
# Growth is no finding if the memory would outlast both this many seconds and the job.
FAR_AWAY = 24 * 3600
# With no process, a GPU holds under so many MiB, or this share: an idle MI300X holds 284 MiB.
EMPTY_GPU, EMPTY_SHARE = 256, 0.002
# A process that opens a GPU adds at least so many MiB.
SMALLEST_PROCESS = 64


class UsageFinding(NamedTuple):
    kind: str  # slow, memory or idle
    text: str
    ranks: tuple[int, ...] = ()
    place: str = ""
    for_data: bool = False

    def line(self) -> str:
        return f"{self.kind:7} {self.text}"


class NodeMemory(NamedTuple):
    """A node's memory in MiB, and its growth in MiB a minute."""

    used: float
    limit: int
    growth: float
    is_jobs_limit: bool

    @property
    def seconds_left(self) -> float:
        if not (self.limit and self.growth):
            return float("inf")
        return 60 * max(self.limit - self.used, 0) / self.growth

    def show_limit(self) -> str:
        return f"the {'job' if self.is_jobs_limit else 'node'}'s {size(self.limit)}"

    def show_use(self) -> str:
        """Say how full it is. Where Slurm does not enforce --mem, a job can use more than that."""
        over = f"exceeded by {size(self.used - self.limit)}" if self.used > self.limit else ""
        return over or f"{self.used / self.limit:.0%} full"


def node_memory(ranks: list[Usage]) -> NodeMemory:
    """Sum the ranks up. Growth during loading counts only once half of the memory is taken."""
    limit = max(usage.limit for usage in ranks)
    used = max(usage.node_memory for usage in ranks) or sum(usage.memory for usage in ranks)
    growth = sum(usage.growth for usage in ranks if not usage.loading or 2 * used > limit)
    return NodeMemory(used, limit, growth, any(usage.is_jobs_limit for usage in ranks))


def find(record: UsageRecord) -> list[UsageFinding]:
    ranks = timed_ranks(record.nodes.values())
    stragglers = waiting.stragglers(ranks)
    named = {each.rank for each in stragglers}
    return [
        *_held_up(record, stragglers),
        *_waits_for_data(record, waiting.waits_for_data(ranks, named)),
        *leaks(record),
        *_idle_gpus(record),
    ]


def _verb(ranks: list[int], verb: str) -> str:
    return verb if len(ranks) > 1 else f"{verb}s"


def _held_up(record: UsageRecord, stragglers: list[waiting.Loss]) -> list[UsageFinding]:
    alike: dict[tuple[str, bool], list[waiting.Loss]] = {}
    for loss in sorted(stragglers, key=lambda loss: -loss.share):
        alike.setdefault((loss.place, loss.for_data), []).append(loss)
    findings = []
    for losses in list(alike.values())[:MOST_OF_A_KIND]:
        worst, ranks = losses[0], sorted(loss.rank for loss in losses)
        text = f"{record.name(ranks)} {_verb(ranks, 'hold')} up the others"
        text += f" for {worst.share:.0%} of the time"
        if worst.for_data:
            text += f", waiting for data{_loader_place(worst, ranks)}"
        elif worst.place:
            text += f", at {worst.place}"
        text += f"; {duration(worst.seconds)} lost"
        findings.append(UsageFinding("slow", text, tuple(ranks), worst.place, worst.for_data))
    return findings


def _waits_for_data(record: UsageRecord, losses: list[waiting.Loss]) -> list[UsageFinding]:
    if not losses:
        return []
    ranks = [loss.rank for loss in losses]
    ((place, _),) = Counter(loss.place for loss in losses).most_common(1)
    usual = next(loss for loss in losses if loss.place == place)
    share = sum(loss.share for loss in losses) / len(losses)
    text = f"{record.name(ranks)} {_verb(ranks, 'wait')} for data for {share:.0%} of the time"
    seconds = sum(loss.seconds for loss in losses) / len(losses)
    text += f"{_loader_place(usual, ranks)}; {duration(seconds)} lost"
    return [UsageFinding("slow", text, tuple(ranks), usual.place, for_data=True)]


def _loader_place(loss: waiting.Loss, ranks: list[int]) -> str:
    whose = "their" if len(ranks) > 1 else "its"
    if loss.loader is waiting.Loader.WORKERS:
        return f"; {whose} workers are at {loss.place}"
    if loss.loader is waiting.Loader.NO_WORKERS:
        return f"; {whose} loader has no workers, and is at {loss.place}"
    return f", at {loss.place}" if loss.place else ""


def leaks(record: UsageRecord) -> list[UsageFinding]:
    about = record.about
    horizon = max(FAR_AWAY, about.job_end - about.written)
    nodes = {host: node_memory(ranks) for host, ranks in record.nodes.items()}
    at_risk = [host for host, node in nodes.items() if node.seconds_left < horizon]
    if not at_risk:
        return []
    first = nodes[min(at_risk, key=lambda host: nodes[host].seconds_left)]
    growing = [usage for host in at_risk for usage in record.nodes[host]]
    fastest = max(usage.growth for usage in growing)
    growing = [usage for usage in growing if 4 * usage.growth >= fastest]
    ranks = sorted(usage.rank for usage in growing)
    rate = size(sum(usage.growth for usage in growing) / len(growing))
    text = f"{record.name(ranks)} {_verb(ranks, 'grow')} by {rate} a minute"
    text += " each" if len(ranks) > 1 else ""
    outlasts_job = about.job_end and about.written + first.seconds_left > about.job_end
    if first.used >= first.limit:
        text += f", and {'have' if len(ranks) > 1 else 'has'} reached {first.show_limit()}"
    else:
        is_over = about.final or all(usage.ended for usage in growing)
        text += f", and {'would' if is_over or outlasts_job else 'will'} reach"
        text += f" {first.show_limit()} in about {rough_duration(first.seconds_left)}"
    known = max(growing, key=lambda usage: (bool(usage.container), usage.growth))
    if known.container_place:
        text += f"; {known.container_place} keeps adding to {known.container}"
    elif known.container:
        text += f"; {known.container} keeps growing"
    return [UsageFinding("memory", text, tuple(ranks), known.container_place)]


def never_used(gpu: Gpu) -> bool:
    """Tell whether no reading since the launch has shown use, or a process's memory."""
    if gpu.early_readings + gpu.readings < FEWEST_READINGS or gpu.early_use or gpu.summed_use:
        return False
    has_grown = gpu.first >= 0 and gpu.peak - gpu.first >= SMALLEST_PROCESS
    return 0 <= gpu.peak < max(EMPTY_GPU, EMPTY_SHARE * gpu.total) and not has_grown


def _idle_gpus(record: UsageRecord) -> list[UsageFinding]:
    """Find the GPUs that a job holds and has never used, once its start-up is over."""
    counts: dict[str, tuple[int, int]] = {}
    for host, ranks in record.nodes.items():
        gpus = [gpu for usage in ranks for gpu in usage.gpus]
        idle = sum(map(never_used, gpus))
        if idle and record.about.in_job and not all(usage.loading for usage in ranks):
            counts[host] = (idle, len(gpus))
    if not counts:
        return []
    idle, total = (sum(figures) for figures in zip(*counts.values(), strict=True))
    if len(counts) == 1:
        where = next(iter(counts))
    elif len(counts) == len(record.about.hosts) and len(set(counts.values())) == 1:
        (idle, total), where = next(iter(counts.values())), "each node"
    else:
        where = f"{count(len(counts), 'node')}, from {next(iter(counts))},"
    which = f"the {plural(total, 'GPU')}" if idle == total else f"{idle:,} of the {total:,} GPUs"
    return [UsageFinding("idle", f"{which} of {where} {'was' if idle == 1 else 'were'} never used")]


def shares(usage: Usage) -> dict[Activity, float]:
    """Return each activity's share of the time since start-up; nothing during start-up."""
    spent = usage.steps.spent if usage.steps else ()
    return {each: spent[each] / sum(spent) for each in Activity} if sum(spent) else {}
