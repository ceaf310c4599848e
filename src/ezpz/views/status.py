"""What `ezpz status` knows of a run, as plain data. `status_screen.py` draws it."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ezpz.common.text import name_ranks, size
from ezpz.diagnosis.slow import findings
from ezpz.diagnosis.slow.findings import UsageFinding
from ezpz.diagnosis.slow.record import UsageRecord
from ezpz.diagnosis.slow.waiting import STARVED
from ezpz.protocol.messages import Activity, Usage, usage_interval
from ezpz.store.launch import Launch
from ezpz.store.readings import Metric, for_json
from ezpz.store.runs import Run
from ezpz.views.usage import mean_cores

FORMAT = 1
# Figures are old when so many of their intervals, and so many seconds more, have passed.
STALE_INTERVALS, STALE_SECONDS = 3, 10
# A rank is odd if it holds this many times the middle rank's memory, and this many MiB more.
ODD_FACTOR, ODD_MEMORY = 1.5, 512
NEARLY_FULL = 0.9


class NodeFigures(NamedTuple):
    """While the run lives these are its latest figures, and afterwards those of the whole run."""

    host: str
    ranks: list[int]
    age: float | None  # seconds since its oldest figures; None if it has sent none
    is_stale: bool = False  # then it has no figures
    cores: float | None = None
    memory_mib: float | None = None
    memory_limit_mib: float | None = None
    gpu_percent: float | None = None
    gpu_memory_mib: float | None = None  # of its fullest GPU
    time: dict[str, float] | None = None  # the share of each Activity
    notes: tuple[str, ...] = ()  # on what is odd here


class Status(NamedTuple):
    run: str
    command: str
    job: str
    state: str
    cause: str
    ranks: int
    seconds_used: float
    seconds_left: float | None = None  # of the job's time
    attempt: int = 0
    is_current: bool = False  # else the nodes' figures are of the whole run
    on_gpu: bool = False
    step: int | None = None
    step_age: float | None = None
    collectives_per_second: float | None = None
    line: str = ""
    line_rank: int | None = None
    line_age: float | None = None
    nodes: tuple[NodeFigures, ...] = ()
    findings: tuple[UsageFinding, ...] = ()
    epoch: float | None = None
    metrics: Mapping[str, Metric] = MappingProxyType({})  # of its latest attempt

    def to_json(self) -> dict[str, Any]:
        nodes = [node._asdict() for node in self.nodes]
        found = [finding._asdict() for finding in self.findings]
        metrics = {
            name: {
                "last": for_json(each.last),
                "lowest": each.lowest,
                "highest": each.highest,
                "source": each.source,
            }
            for name, each in self.metrics.items()
        }
        return {
            "format": FORMAT,
            **self._asdict(),
            "nodes": nodes,
            "findings": found,
            "metrics": metrics,
        }


def of_a_job(run: Run) -> Status:
    """Describe a job that has no launch."""
    return Status("", run.command(), ", ".join(run.jobs()), *run.state(), ranks=0, seconds_used=0)


def describe(launch: Launch, record: UsageRecord | None, now: float) -> Status:
    state, info = Run([launch]).state(), launch.info
    seconds = round(launch.seconds(), 1)
    status = Status(
        str(launch.folder), info.command, launch.job_in_words(), *state, info.ranks, seconds
    )
    if read := launch.readings.get(record.about.attempt if record else 0):
        status = status._replace(epoch=read.epoch, metrics=read.metrics)
    if not record:
        return status
    about, is_running = record.about, state.name == "running"
    is_current, found = is_running and not about.final, findings.find(record)
    nodes = _nodes(record, found, now, is_current)
    fresh = [record.nodes[node.host] for node in nodes if is_current and node.cores is not None]
    live = [usage for ranks in fresh for usage in ranks if not usage.ended]
    paces = [usage.pace for usage in live if usage.entered and usage.steps and usage.recent]
    return status._replace(
        seconds_left=max(round(about.job_end - now), 0) if about.job_end and is_running else None,
        attempt=about.attempt,
        is_current=is_current,
        on_gpu=any(usage.on_gpu for usage in record.ranks),
        step=about.step,
        step_age=None if about.step is None else _age(about.step_time, now),
        collectives_per_second=middle(paces),
        line=about.line,
        line_rank=about.line_rank if about.line else None,
        line_age=_age(about.line_time, now) if about.line else None,
        nodes=tuple(nodes),
        findings=tuple(found),
    )


def middle(values: Iterable[float | None]) -> float | None:
    known = sorted(value for value in values if value is not None)
    return known[len(known) // 2] if known else None


def _age(then: float, now: float) -> float:
    return round(max(now - then, 0), 1)


def _nodes(
    record: UsageRecord, found: list[UsageFinding], now: float, is_current: bool
) -> list[NodeFigures]:
    about = record.about
    interval = usage_interval(record.world_size, now - about.began)
    stale_after = STALE_INTERVALS * interval + STALE_SECONDS
    is_due = not is_current or now - about.began > stale_after
    notes = _odd_ranks(record, found, is_current)
    members: dict[str, list[int]] = {}
    first = 0
    for planned, count in zip(about.hosts, about.counts, strict=True):
        ranks, first = range(first, first + count), first + count
        # A node may know itself by another name than the scheduler does.
        name = next((record.rows[rank].host for rank in ranks if rank in record.rows), planned)
        for rank in ranks:
            members.setdefault(record.rows[rank].host if rank in record.rows else name, []).append(
                rank
            )
    nodes = []
    for host, numbers in members.items():
        usages = record.nodes.get(host, [])
        live = [usage for usage in usages if not (is_current and usage.ended)]
        heard = [record.rows[usage.rank].heard for usage in live or usages]
        node = NodeFigures(host, numbers, _age(min(heard), now) if heard else None)
        said = _node_notes(numbers, notes)
        if node.age is None:
            node = node._replace(is_stale=is_due)
        elif is_current and live and node.age > stale_after:
            node = node._replace(is_stale=True)
        elif any(usage.peak for usage in live):  # else they have not been read yet
            node = _with_figures(node, live, is_current)
            if is_current and node.memory_limit_mib:
                memory = findings.node_memory(live)
                if memory.used >= NEARLY_FULL * memory.limit:
                    said.append(f"memory is {memory.show_use()}")
        nodes.append(node._replace(notes=tuple(said)))
    return nodes


def _with_figures(node: NodeFigures, ranks: list[Usage], is_current: bool) -> NodeFigures:
    gpus = [gpu for usage in ranks for gpu in usage.gpus]
    if is_current:
        cores, memory = [usage.cores for usage in ranks], [usage.memory for usage in ranks]
        uses = [float(gpu.use) for gpu in gpus if gpu.use >= 0]
        gpu_memory = [gpu.memory for gpu in gpus if gpu.memory >= 0]
        shares = [dict(zip(Activity, usage.recent, strict=False)) for usage in ranks]
    else:
        cores, memory = list(map(mean_cores, ranks)), [usage.peak for usage in ranks]
        uses = [gpu.summed_use / gpu.readings for gpu in gpus if gpu.readings]
        gpu_memory = [gpu.peak for gpu in gpus if gpu.peak >= 0]
        shares = list(map(findings.shares, ranks))
    shares = [each for each in shares if each]
    return node._replace(
        cores=round(sum(cores), 2),
        memory_mib=sum(memory),
        memory_limit_mib=findings.node_memory(ranks).limit or None,
        gpu_percent=round(sum(uses) / len(uses)) if uses else None,
        gpu_memory_mib=max(gpu_memory, default=None),
        time={
            each.name.lower(): round(sum(rank[each] for rank in shares) / len(shares), 2)
            for each in Activity
        }
        if shares
        else None,
    )


def _odd_ranks(
    record: UsageRecord, found: list[UsageFinding], is_current: bool
) -> dict[int, list[str]]:
    """Return the notes on each rank that stands out. What holds for most ranks makes none odd."""
    odd: dict[str, list[int]] = {}
    for finding in found:
        odd.setdefault("slow" if finding.kind == "slow" else "growing", []).extend(finding.ranks)
    memory = {usage.rank: usage.memory if is_current else usage.peak for usage in record.ranks}
    usual = middle(memory.values()) or 0
    for usage in record.ranks:
        if is_current and usage.ended:
            odd.setdefault("ended", []).append(usage.rank)
        elif memory[usage.rank] > max(ODD_FACTOR * usual, usual + ODD_MEMORY):
            odd.setdefault(size(memory[usage.rank]), []).append(usage.rank)
        if usage.starved >= STARVED:
            odd.setdefault("short of CPU", []).append(usage.rank)
    notes: dict[int, list[str]] = {}
    for text, ranks in odd.items():
        if text == "ended" or 2 * len(ranks) <= record.world_size:
            for rank in set(ranks):
                notes.setdefault(rank, []).append(text)
    return notes


def _node_notes(ranks: list[int], notes: dict[int, list[str]]) -> list[str]:
    alike: dict[str, list[int]] = {}
    for rank in ranks:
        if rank in notes:
            alike.setdefault(", ".join(notes[rank]), []).append(rank)
    return [f"{name_ranks(each, 3)}: {text}" for text, each in alike.items()]
