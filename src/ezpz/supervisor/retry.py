"""Whether to go on after a failed attempt, and on which hosts.

Nodes that vanish together, or that cannot take a staged copy, are replaced in one swap. A hardware
error has no signature, and so never counts as the same error coming back.
"""

from typing import NamedTuple

from ezpz.cluster.hosts import same_host
from ezpz.common.text import listing, plural
from ezpz.diagnosis.verdict import Outcome, Verdict
from ezpz.plan.limits import SETTLE
from ezpz.plan.plan import Asked

SECOND_PAUSE, LONGEST_PAUSE = 10, 60  # the first retry waits for nothing
SETTLE_BEFORE_RETRY = 0.1


class Next(NamedTuple):
    go_on: bool
    why: str = ""
    pause: float = 0
    swapped: bool = False


class Retries:
    def __init__(self, asked: Asked, hosts: list[str], job_hosts: list[str]) -> None:
        self.asked = asked
        self.hosts = list(hosts)
        self.spares = job_hosts[len(hosts) :] if asked.auto_retry else []
        self._order = {host: index for index, host in enumerate(job_hosts)}
        self._swaps_left = asked.max_failover_retries
        if self._swaps_left is None:
            self._swaps_left = len(self.spares)
        self._reruns = 0
        self._swapped_for = ""

    def settle(self) -> float:
        """A plain retry follows whoever else would have failed, so it hardly waits for them."""
        is_sure = self._reruns < self.asked.retries and not self.asked.auto_retry
        return SETTLE_BEFORE_RETRY if is_sure else SETTLE

    def after(self, verdict: Verdict) -> Next:
        if verdict.kind in (Outcome.SUCCESS, Outcome.STOPPED):
            return Next(False)
        why = ""
        if self.asked.auto_retry:
            if verdict.signature and verdict.signature == self._swapped_for:
                return Next(
                    False, "not retrying: the same error followed the program to other nodes"
                )
            why = self._why_not_swap(verdict)
            if not why:
                return self._swap(verdict)
        if self._reruns >= self.asked.retries:
            return Next(False, why and f"not swapping a node: {why}")
        self._reruns += 1
        retry = f"retry {self._reruns} of {self.asked.retries}"
        if self._reruns == 1:
            return Next(True, retry)
        pause = min(SECOND_PAUSE * 2 ** min(self._reruns - 2, 10), LONGEST_PAUSE)
        return Next(True, f"{retry} in {pause} s", pause)

    def _find(self, host: str) -> str | None:
        """A node may call itself by another name than the job's list does."""
        named = [name for name in self.hosts if same_host(name, host)]
        return host if host in self.hosts else named[0] if len(named) == 1 else None

    def _why_not_swap(self, verdict: Verdict) -> str:
        blamed = _blamed(verdict)
        if not self.spares:
            return "there is no spare left"
        if len(blamed) > len(self.spares):
            return f"{len(blamed):,} nodes are lost, which is more than there are spares"
        if not verdict.certain or not all(map(self._find, blamed)):
            return "the verdict does not name one host"
        return "" if self._swaps_left else "--max-failover-retries is used up"

    def _swap(self, verdict: Verdict) -> Next:
        bad = list(dict.fromkeys(filter(None, map(self._find, _blamed(verdict)))))
        spares, self.spares = self.spares[: len(bad)], self.spares[len(bad) :]
        # In the job's order, which is the only one that srun follows.
        self.hosts = sorted({*self.hosts, *spares} - {*bad}, key=self._order.__getitem__)
        self._swaps_left = (self._swaps_left or 1) - 1
        self._swapped_for = verdict.signature
        why = f"swapping {listing(bad)} for the {plural(len(bad), 'spare')} {listing(spares)}"
        return Next(True, why, 1, swapped=True)


def _blamed(verdict: Verdict) -> tuple[str, ...]:
    return verdict.lost_hosts or (verdict.host,)
