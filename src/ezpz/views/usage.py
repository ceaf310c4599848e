"""The report's lines on what a launch used."""

import math

from ezpz.common.text import count, size
from ezpz.diagnosis.slow import findings
from ezpz.diagnosis.slow.findings import UsageFinding
from ezpz.diagnosis.slow.record import UsageRecord
from ezpz.diagnosis.slow.waiting import STARVED
from ezpz.diagnosis.verdict import Outcome
from ezpz.errors import EzpzError
from ezpz.protocol.messages import Activity, Usage
from ezpz.store.launch import Launch

# What to ask for is what was used, with this much to spare.
MARGIN = 1.25
SHORTEST_RUN = 2  # seconds; memory is read about once a second
ACTIVITIES = {
    Activity.COMPUTE: "computing",
    Activity.DATA: "waiting for data",
    Activity.RANKS: "waiting for other ranks",
    Activity.FILES: "in file I/O",
}


def report_lines(launch: Launch) -> list[str]:
    try:
        usage = launch.usage()
    except EzpzError as error:
        return ["", f"its usage cannot be read: {error.cause}"]
    if not usage or not any(rank.peak for rank in usage.ranks):
        return []
    found = findings.find(usage)
    # A run that broke off during start-up shows nothing of what it needs.
    is_measured = any(rank.seconds >= SHORTEST_RUN for rank in usage.ranks)
    advise = usage.about.in_job and (
        any(rank.steps for rank in usage.ranks)
        or (is_measured and launch.verdict is not None and launch.verdict.kind is Outcome.SUCCESS)
    )
    was_killed = launch.status == 137
    facts = {
        "memory": _memory(usage, advise and not was_killed, found),
        "cpu": _cpu(usage, advise and not any(finding.for_data for finding in found)),
        "gpu": _gpu(usage, advise),
        "time": _time(usage),
    }
    lines = [f"{name:9} {text}" for name, text in facts.items() if text]
    return [*lines, *([""] if found else []), *(finding.line() for finding in found)]


def mean_cores(usage: Usage) -> float:
    return usage.cpu / max(usage.seconds, 1)


def show_cores(cores: float) -> str:
    return f"{cores:.{2 if cores < 1 else 1}f}"


def _memory(usage: UsageRecord, advise: bool, found: list[UsageFinding]) -> str:
    largest = max(usage.ranks, key=lambda rank: rank.peak)
    host, ranks = max(usage.nodes.items(), key=lambda node: sum(rank.peak for rank in node[1]))
    peak, node = sum(rank.peak for rank in ranks), findings.node_memory(ranks)
    text = f"peak {size(largest.peak)} (rank {largest.rank}); {size(peak)} on {host}"
    if node.limit:
        text += f", of {node.show_limit()}"
    if advise and not any(finding.kind == "memory" for finding in found):
        text += f"; next time ask for {math.ceil(peak * MARGIN / 1024) or 1:,} GiB a node"
    return text


def _cpu(usage: UsageRecord, advise: bool) -> str:
    used = {host: sum(map(mean_cores, ranks)) for host, ranks in usage.nodes.items()}
    host, asked = max(used, key=used.__getitem__), usage.about.cpus
    ranks = usage.nodes[host]
    text = f"{show_cores(used[host])} cores busy on {host}"
    if asked and usage.about.in_job:
        text += f", of the job's {asked:,}"
    starved = max(usage.ranks, key=lambda rank: rank.starved)
    if starved.starved >= STARVED:
        share = min(starved.starved, 1)
        return f"{text}; rank {starved.rank} waited for a free core for {share:.0%} of the time"
    if advise:
        # Start-up lowers the mean, so the latest figures count too.
        busiest = max(used[host], sum(rank.cores for rank in ranks))
        wanted = max(math.ceil(busiest * MARGIN), len(ranks))
        text += f"; next time ask for {count(wanted, 'core')} a node" if wanted != asked else ""
    return text


def _gpu(usage: UsageRecord, advise: bool) -> str:
    nodes = [[gpu for rank in ranks for gpu in rank.gpus] for ranks in usage.nodes.values()]
    gpus = [gpu for node in nodes for gpu in node]
    if not gpus:
        asked = usage.about.gpus
        return f"no figures for the job's {count(asked, 'GPU')} a node" if asked else ""
    seen = max(map(len, nodes))
    parts = [f"{count(seen, 'GPU')} a node"]
    if seen < usage.about.gpus:
        parts[0] += f" seen, of the job's {usage.about.gpus}"
    if uses := [gpu.summed_use / gpu.readings for gpu in gpus if gpu.readings]:
        spread = f" (from {min(uses):.0f}% to {max(uses):.0f}%)" if len(uses) > 1 else ""
        parts.append(f"{sum(uses) / len(uses):.0f}% busy{spread}")
    fullest = max(gpus, key=lambda gpu: gpu.peak)
    if fullest.peak >= 0:
        total = f" of {size(fullest.total)}" if fullest.total > 0 else ""
        parts.append(f"peak memory {size(fullest.peak)}{total}")
    needed = max(sum(not findings.never_used(gpu) for gpu in node) for node in nodes)
    wanted = "as many" if needed == seen else f"{count(needed, 'GPU')} a node" if needed else "none"
    advice = f"; next time ask for {wanted}" if advise and seen == usage.about.gpus else ""
    return ", ".join(parts) + advice


def _time(usage: UsageRecord) -> str:
    """Say where the time went. A GPU may be at work while its rank seems to wait."""
    shares = [each for each in map(findings.shares, usage.ranks) if each]
    if not shares:
        return ""
    names = dict(ACTIVITIES)
    if any(rank.on_gpu for rank in usage.ranks):
        names[Activity.RANKS] = "with a collective in flight"
        names[Activity.DATA] = "in the loader"
    means = {each: sum(rank[each] for rank in shares) / len(shares) for each in Activity}
    parts = [f"{mean:.0%} {names[each]}" for each, mean in means.items() if mean >= 0.005]
    return f"after start-up, {', '.join(parts)}"
