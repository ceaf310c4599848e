"""One rank's time since its start-up: what it does in every step, and which pauses count."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ezpz.protocol.messages import Activity, Spot, Steps, Usage

FEWEST_SAMPLES, FEWEST_READINGS = 30, 3
# Pauses count if there are so many. Stalls of so many seconds count if they come back at all, and
# no GPU's queue holds enough work to hide one.
FEWEST_PAUSES, LONG_STALL = 6, 5.0
# A line is rare in under this share of the stretches, and a visit long from so many samples.
RARE_VISITS, LONG_VISIT = 0.2, 1.5
# A brief checkpoint looks like a part of every step, and only its function's name tells.
_OCCASIONAL = r"(?i)(?<![a-z])(?:save|checkpoint|ckpt|eval|validation)"
BUSY_WORKER = 0.6  # of the time


class GpuUse(NamedTuple):
    """How busy the GPUs of a node's ranks have been since start-up, from 0 to 1."""

    least: float
    usual: float
    mean: float
    is_shared: bool  # by several ranks


def gpu_use(node: list[Usage]) -> GpuUse | None:
    """Return None if it is not known. No rank names its GPU, so the busiest stand for theirs."""
    gpus = [gpu for usage in node for gpu in usage.gpus if gpu.readings >= FEWEST_READINGS]
    uses = sorted(gpu.summed_use / gpu.readings / 100 for gpu in gpus)[-len(node) :]
    if not uses:
        return None
    return GpuUse(uses[0], uses[len(uses) // 2], sum(uses) / len(uses), len(uses) < len(node))


class Timed:
    """Its figures are shares of `seconds`."""

    def __init__(self, usage: Usage, steps: Steps, gpu: GpuUse | None) -> None:
        self.usage, self.steps, self.gpu = usage, steps, gpu
        self.seconds = sum(steps.spent)
        groups = steps.groups or (("", steps.spent[Activity.RANKS]),)
        self.waits = {label: seconds / self.seconds for label, seconds in groups}

    def waits_with(self, other: "Timed") -> float:
        """Return its waits in the groups that the two share."""
        return min(sum(share for label, share in self.waits.items() if label in other.waits), 1)

    def counted(self, spot: Spot) -> float:
        return (spot.regular + self._correction(spot)) / self.seconds

    def share(self, *activities: Activity) -> float:
        """Return their share of the time, without what is meant to happen now and then."""
        spots = [spot for spot in self.steps.spots if spot.activity in activities]
        regular = sum(self.steps.regular[activity] for activity in activities)
        return (regular + sum(map(self._correction, spots))) / self.seconds

    def works(self) -> float:
        return self.share(Activity.COMPUTE, Activity.DATA, Activity.FILES)

    def working_spots(self) -> list[Spot]:
        return [spot for spot in self.steps.spots if spot.activity != Activity.RANKS]

    def at(self, place: str) -> float:
        """Return its share at a line. A GPU's rank may run ahead, so its waits there count."""
        spots = self.steps.spots if self.usage.on_gpu else self.working_spots()
        own = (spot for spot in spots if spot.place == place)
        return sum(spot.regular + _recurring(spot) for spot in own) / self.seconds

    def has_busy_workers(self) -> bool:
        """Tell whether they work for most of the time, or of the time of its recurring stalls."""
        spots = (spot for spot in self.steps.spots if spot.for_workers and _has_stalls(spot))
        seconds = min(map(_recurring, spots), default=self.seconds)
        return self.steps.worker_busy >= BUSY_WORKER * seconds

    def loader_spot(self) -> Spot | None:
        spots = [spot for spot in self.steps.spots if spot.activity == Activity.DATA]
        return max(spots, key=self.counted, default=None)

    def stalled(self, spot: Spot) -> float:
        """Return the seconds of its long stalls. Even one counts, if busy workers caused it."""
        if spot.longest < LONG_STALL:
            return 0
        if spot.for_workers and self.has_busy_workers():
            return spot.paused + spot.longest
        return _recurring(spot) if _has_stalls(spot) else 0

    def _correction(self, spot: Spot) -> float:
        """Return the seconds to add to a spot's regular time, or to take from it.

        What rank 0 does now and then is a checkpoint or an evaluation, unless its loader stalls, or
        it waits for busy workers, which deliver in bursts.
        """
        paused = self.stalled(spot) or (_recurring(spot) if spot.pauses >= FEWEST_PAUSES else 0)
        is_burst = spot.for_workers and self.has_busy_workers()
        if is_burst or (spot.activity == Activity.DATA and self.stalled(spot)):
            return paused
        if re.search(_OCCASIONAL, spot.place.rpartition(" in ")[2]):
            return 0 if self.usage.rank else -spot.regular
        if self.usage.rank:
            return paused
        # A line that lasts several samples would be seen in every step, if it ran in every step.
        samples = spot.regular * self.steps.samples / self.seconds
        is_rare = spot.visits < RARE_VISITS * self.steps.stretches
        return -spot.regular if is_rare and samples >= LONG_VISIT * spot.visits else 0


def _has_stalls(spot: Spot) -> bool:
    return min(spot.longest, spot.paused) >= LONG_STALL


def _recurring(spot: Spot) -> float:
    """Return its pauses. The longest may be a compilation, and counts no more than the rest."""
    return spot.paused + min(spot.longest, spot.paused)


def timed_ranks(nodes: Iterable[list[Usage]]) -> list[Timed]:
    """Return the ranks that have been sampled enough."""
    ranks = []
    for node in nodes:
        gpu = gpu_use(node)
        for usage in node:
            if (steps := usage.steps) and steps.samples >= FEWEST_SAMPLES and sum(steps.spent):
                ranks.append(Timed(usage, steps, gpu))
    return sorted(ranks, key=lambda rank: rank.usage.rank)
