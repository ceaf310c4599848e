"""Keeps the ranks' latest figures, writes the record of them, and warns before memory runs out."""

import functools
import json
import re
import time
from collections import deque

from ezpz.cluster.slurm import expand_counts
from ezpz.common.secrets import redact
from ezpz.common.text import size
from ezpz.common.watching import FIGURES, Watching
from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.slow import findings, record
from ezpz.diagnosis.slow.record import About, RankRow, UsageRecord
from ezpz.plan.plan import Plan
from ezpz.protocol.messages import Usage, usage_interval
from ezpz.store.run_folder import USAGE
from ezpz.supervisor.session import Session

# Memory that grows is warned of when it is half taken, and any memory when it is nearly full.
HALF_FULL, NEARLY_FULL = 0.5, 0.92
LONGEST_LINE, LONGEST_TAIL = 200, 2000
_CONTROL = r"\x1b\[[\d;?]*[A-Za-z]|[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f]"


class UsageKeeper:
    def __init__(self, session: Session, plan: Plan, evidence: Evidence) -> None:
        self._session, self._evidence, self._launched = session, evidence, evidence
        self._about = About(
            attempt=len(session.verdicts),
            began=round(time.time(), 1),
            hosts=evidence.hosts,
            counts=evidence.counts,
            in_job=bool(plan.job.id),
            job_end=float(plan.end or 0),
            cpus=max(expand_counts(plan.cpus), default=0),
            gpus=plan.job.gpus_per_host,
        )
        self._rows: dict[int, str] = {}
        self._nodes: dict[str, dict[int, Usage]] = {}  # only what tells of memory
        self._has_warned = False
        self._watching = Watching(FIGURES, session.warn)
        self._next_write = self._about.began + 1

    def add(self, usage: Usage, world: Evidence | None = None) -> None:
        with self._watching:
            if not self._follows(world or self._launched):
                return
            host = self._evidence.host_of(usage.rank)
            self._rows[usage.rank] = record.encode_row(RankRow(host, round(time.time(), 1), usage))
            node = self._nodes.setdefault(host, {})
            node[usage.rank] = usage._replace(recent=(), steps=None, gpus=())
            if usage.ended:
                del node[usage.rank]
            elif not self._has_warned:
                self._warn_of_memory(host, list(node.values()))

    def _follows(self, world: Evidence) -> bool:
        """Tell whether the record is of this world. Workers take the place of their launchers."""
        if world not in (self._evidence, self._launched) and world is self._launched.innermost:
            self._evidence, self._rows, self._nodes = world, {}, {}
            self._about = self._about._replace(hosts=world.hosts, counts=world.counts)
        return world is self._evidence

    def tend(self, step: tuple[int, float] | None) -> None:
        if (now := time.time()) >= self._next_write:
            age = now - self._about.began
            self._next_write = now + usage_interval(self._evidence.world_size, age)
            self._write(step, final=False)

    def finish(self, step: tuple[int, float] | None = None) -> None:
        self._write(step, final=True)

    def findings(self) -> list[findings.UsageFinding]:
        with self._watching:
            rows = (record.read_row(json.loads(row)) for row in self._rows.values())
            return findings.find(UsageRecord(self._about, rows))
        return []

    def _write(self, step: tuple[int, float] | None, final: bool) -> None:
        with self._watching:
            about = with_latest_output(self._about, self._session.output.latest)
            about = about._replace(step=step[0], step_time=round(step[1], 1)) if step else about
            self._about = about._replace(written=round(time.time(), 1), final=final)
            content = functools.partial(record.to_text, self._about, list(self._rows.values()))
            self._session.folder.write_latest(USAGE, content)

    def _warn_of_memory(self, host: str, ranks: list[Usage]) -> None:
        node, now = findings.node_memory(ranks), time.time()
        if not node.limit or node.used < HALF_FULL * node.limit:
            return
        about, text = self._about._replace(written=now), ""
        own = sum(usage.memory for usage in ranks)  # on a shared host, others may have filled it
        if node.growth and now + node.seconds_left < (about.job_end or now + findings.FAR_AWAY):
            rows = (RankRow(host, now, usage) for usage in ranks)
            text = "".join(leak.text for leak in findings.leaks(UsageRecord(about, rows)))
        elif node.used >= NEARLY_FULL * node.limit and 4 * own >= node.used:
            most = max(ranks, key=lambda usage: usage.memory)
            text = (
                f"{node.show_limit()} on {host} is {node.show_use()}; "
                f"rank {most.rank} holds the most, {size(most.memory)}"
            )
        if text:
            self._has_warned = True
            self._session.warn(f"memory may run out: {text}")


def with_latest_output(about: About, pieces: deque[tuple[float, int, bytes]]) -> About:
    """Take the last line from `pieces` of output, each with its time and rank."""
    for at, rank, piece in pieces.copy():
        text = piece[-LONGEST_TAIL:].decode(errors="replace")
        if len(piece) > LONGEST_TAIL:  # a secret must not lose the name that marks it
            text = "".join(text.splitlines(keepends=True)[1:])
        lines = [line.strip() for line in re.sub(_CONTROL, "", text).splitlines() if line.strip()]
        if lines and at >= about.began:
            line = redact(lines[-1])[:LONGEST_LINE]
            about = about._replace(line=line, line_rank=rank, line_time=round(at, 1))
    return about
