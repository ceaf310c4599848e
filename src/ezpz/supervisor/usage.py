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
_STEP = r"(?i)(?<![a-z/])(?:step|iter|iteration)\b['\"]?[ =:]+\[?(\d{1,12})\b(?!\.\d)"
_PROGRESS_BAR = r"\| *(\d{1,12})/\d+ \["
_CONTROL = r"\x1b\[[\d;?]*[A-Za-z]|[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f]"


class UsageKeeper:
    def __init__(self, session: Session, plan: Plan, evidence: Evidence) -> None:
        self._session, self._evidence = session, evidence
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

    def add(self, usage: Usage) -> None:
        with self._watching:
            host = self._evidence.host_of(usage.rank)
            self._rows[usage.rank] = record.encode_row(RankRow(host, round(time.time(), 1), usage))
            node = self._nodes.setdefault(host, {})
            node[usage.rank] = usage._replace(recent=(), steps=None, gpus=())
            if usage.ended:
                del node[usage.rank]
            elif not self._has_warned:
                self._warn_of_memory(host, list(node.values()))

    def tend(self) -> None:
        if (now := time.time()) >= self._next_write:
            age = now - self._about.began
            self._next_write = now + usage_interval(self._evidence.world_size, age)
            self._write(final=False)

    def finish(self) -> None:
        self._write(final=True)

    def findings(self) -> list[findings.UsageFinding]:
        with self._watching:
            rows = (record.read_row(json.loads(row)) for row in self._rows.values())
            return findings.find(UsageRecord(self._about, rows))
        return []

    def _write(self, final: bool) -> None:
        with self._watching:
            about = with_latest_output(self._about, self._session.output.latest)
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
                f"{node.show_limit()} on {host} is {node.used / node.limit:.0%} full; "
                f"rank {most.rank} holds the most, {size(most.memory)}"
            )
        if text:
            self._has_warned = True
            self._session.warn(f"memory may run out: {text}")


def with_latest_output(about: About, pieces: deque[tuple[float, int, bytes]]) -> About:
    """Take the last line and step from `pieces` of output, each with its time and rank."""
    for at, rank, piece in pieces.copy():
        text = piece[-LONGEST_TAIL:].decode(errors="replace")
        if len(piece) > LONGEST_TAIL:  # a secret must not lose the name that marks it
            text = "".join(text.splitlines(keepends=True)[1:])
        lines = [line.strip() for line in re.sub(_CONTROL, "", text).splitlines() if line.strip()]
        if lines and at >= about.began:
            line = redact(lines[-1])[:LONGEST_LINE]
            about = about._replace(line=line, line_rank=rank, line_time=round(at, 1))
            text = "\n".join(lines)
            if steps := re.findall(_STEP, text) or re.findall(_PROGRESS_BAR, text):
                about = about._replace(step=int(steps[-1]), step_time=round(at, 1))
    return about
