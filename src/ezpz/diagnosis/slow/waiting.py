"""Which ranks hold up the others, and which wait for data, as far as the samples prove it.

All ranks leave a collective together. So the one that waits least is the one that came last.
"""

import enum
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from ezpz.protocol.messages import Activity, Spot, Steps, Usage

# Shares of the time. A smaller loss is no finding.
SMALLEST_HOLD_UP, SMALLEST_DATA_WAIT = 0.13, 0.15
FEWEST_SAMPLES, FEWEST_STRETCHES = 30, 8
# Pauses count if there are so many, and if they are at most so many seconds apart.
FEWEST_PAUSES, LONGEST_GAP = 6, 30.0
# A line is rare in under this share of the stretches, and a visit long from so many samples.
RARE_VISITS, LONG_VISIT = 0.2, 1.5
# A brief checkpoint looks like a part of every step, and only its function's name tells.
_OCCASIONAL = r"(?i)(?<![a-z])(?:save|checkpoint|ckpt|eval|validation)"
# A loader's worker is busy, and a rank is short of CPU, from these shares of the time.
BUSY_WORKER, STARVED = 0.6, 0.2
# The ranks that stand for the rest are drawn evenly from all.
MOST_COMPARED = 8


class Loader(enum.Enum):
    WORKERS = enum.auto()  # the place is theirs
    NO_WORKERS = enum.auto()
    UNSEEN_WORKERS = enum.auto()  # they are idle, or were not forked; the place is the loop's


class Loss(NamedTuple):
    rank: int
    share: float
    place: str  # empty if no one line stands out
    loader: Loader | None = None

    @property
    def for_data(self) -> bool:
        return self.loader is not None


class Timed:
    """One rank's time since start-up, in shares."""

    def __init__(self, usage: Usage, steps: Steps) -> None:
        self.usage, self.steps = usage, steps
        self.seconds = sum(steps.spent)
        self.waits = steps.spent[Activity.RANKS] / self.seconds

    def counted(self, spot: Spot) -> float:
        return (spot.regular + self._correction(spot)) / self.seconds

    def share(self, *activities: Activity) -> float:
        """Return their share of the time, without what happens only now and then."""
        spots = [spot for spot in self.steps.spots if spot.activity in activities]
        regular = sum(self.steps.regular[activity] for activity in activities)
        return (regular + sum(map(self._correction, spots))) / self.seconds

    def works(self) -> float:
        return self.share(Activity.COMPUTE, Activity.DATA, Activity.FILES)

    def at(self, place: str) -> float:
        """Return its share at a line. A GPU's rank may run ahead, so its waits there count."""
        spots = [spot for spot in self.steps.spots if spot.place == place]
        own = [spot for spot in spots if self.usage.on_gpu or spot.activity != Activity.RANKS]
        return sum(spot.regular + spot.paused for spot in own) / self.seconds

    def has_busy_workers(self) -> bool:
        return self.steps.worker_busy >= BUSY_WORKER * self.seconds

    def lost_to_data(self, gpu_use: float) -> float:
        share, spot = self.share(Activity.DATA), self.loader_spot()
        if spot and spot.for_workers and not self.has_busy_workers():
            share -= self.usage.starved  # on a busy node even a ready batch is slow to come
        # A GPU that is busy meanwhile loses nothing.
        return min(share, 1 - gpu_use) if self.usage.on_gpu else share

    def loader_spot(self) -> Spot | None:
        spots = [spot for spot in self.steps.spots if spot.activity == Activity.DATA]
        return max(spots, key=self.counted, default=None)

    def loss(self, share: float, spot: Spot | None) -> Loss:
        rank = self.usage.rank
        if not spot or spot.activity != Activity.DATA:
            return Loss(rank, share, spot.place if spot else "")
        if not spot.for_workers:
            return Loss(rank, share, spot.place, Loader.NO_WORKERS)
        if self.has_busy_workers():
            return Loss(rank, share, self.steps.worker, Loader.WORKERS)
        return Loss(rank, share, spot.place, Loader.UNSEEN_WORKERS)

    def _correction(self, spot: Spot) -> float:
        """Return the seconds to add to a spot's regular time, or to take from it.

        What rank 0 does now and then is a checkpoint or an evaluation, unless it waits for
        busy workers, which deliver in bursts.
        """
        if self.usage.rank or (spot.for_workers and self.has_busy_workers()):
            is_frequent = spot.pauses >= max(FEWEST_PAUSES, self.seconds / LONGEST_GAP)
            return spot.paused if is_frequent else 0
        if re.search(_OCCASIONAL, spot.place.rpartition(" in ")[2]):
            return -spot.regular
        # A line that lasts several samples would be seen in every step, if it ran in every step.
        samples = spot.regular * self.steps.samples / self.seconds
        is_rare = spot.visits < RARE_VISITS * self.steps.stretches
        return -spot.regular if is_rare and samples >= LONG_VISIT * spot.visits else 0


def stragglers(usages: list[Usage]) -> list[Loss]:
    ranks = _timed(usages)
    if len(ranks) < 2:
        return []
    # The half that waits more, so that up to half of the ranks can be slow.
    others = sorted(ranks, key=lambda rank: rank.waits)[len(ranks) // 2 :]
    others = others[:: math.ceil(len(others) / MOST_COMPARED)]
    found = (_hold_up(rank, others, len(ranks)) for rank in ranks)
    return [loss for loss in found if loss]


def _hold_up(rank: Timed, others: list[Timed], compared: int) -> Loss | None:
    measure = others[0]  # the middle rank
    share = measure.waits - rank.waits
    if share < SMALLEST_HOLD_UP:
        return None
    share = min(share, rank.works() - _median(other.works() for other in others))
    spots = [spot for spot in rank.steps.spots if spot.activity != Activity.RANKS]
    usual = {spot: _median(other.at(spot.place) for other in others) for spot in spots}
    excess = {spot: rank.counted(spot) - usual[spot] for spot in spots}
    if rank.usage.on_gpu:
        share = min(share, max(excess.values(), default=0))
    # The more ranks there are, the further one of them strays by chance.
    error = math.sqrt(_variance(rank) + _variance(measure) / 2)
    chance = error * (2.3 + math.sqrt(math.log(compared)))
    own_doing = share - _starved_excess(rank, others)
    if share < max(SMALLEST_HOLD_UP, chance) or own_doing < max(SMALLEST_HOLD_UP, chance) * 0.75:
        return None
    return rank.loss(share, _odd_spot(rank, excess, share))


def _odd_spot(rank: Timed, excess: dict[Spot, float], share: float) -> Spot | None:
    """Return where it loses the time. A line at which the others hardly are counts for more."""
    large = {spot: more for spot, more in excess.items() if 4 * more >= share}
    rarity = {spot: more / rank.counted(spot) for spot, more in large.items()}
    # A sample that waits for a CPU and for the GIL lands on a later line, which all ranks pass.
    sure = [spot for spot in large if rarity[spot] >= 0.5 or rank.usage.starved < STARVED]
    return max(sure, key=lambda spot: large[spot] * rarity[spot], default=None)


def _starved_excess(rank: Timed, others: list[Timed]) -> float:
    """Return how far it would lag the others with their work, only for want of a free CPU."""
    usual_work = _median(other.usage.running for other in others)
    scale = min(usual_work / rank.usage.running, 1) if rank.usage.running else 1
    return max(rank.usage.starved * scale - _median(other.usage.starved for other in others), 0)


def _variance(rank: Timed) -> float:
    return rank.waits * (1 - rank.waits) / rank.steps.samples


def waits_for_data(usages: list[Usage], named: set[int], gpu_use: dict[int, float]) -> list[Loss]:
    """Find the ranks that wait for data, apart from `named` stragglers. `gpu_use` is 0 to 1."""
    ranks = _timed(usages)
    lost = {rank: rank.lost_to_data(gpu_use[rank.usage.rank]) for rank in ranks}
    usual = _median(lost.values()) if ranks else 0
    samples = sum(rank.steps.samples for rank in ranks)
    if _is_sure(usual, SMALLEST_DATA_WAIT, samples) and 2 * len(named) < len(ranks):
        waiting = [rank for rank in ranks if 2 * lost[rank] >= usual]
    else:  # one rank's figure is less sure than the middle one's
        least = 2 * SMALLEST_DATA_WAIT
        waiting = [rank for rank in ranks if _is_sure(lost[rank], least, rank.steps.samples)]
        waiting = [rank for rank in waiting if rank.usage.rank not in named]
    return [rank.loss(rank.share(Activity.DATA), rank.loader_spot()) for rank in waiting]


def _is_sure(share: float, least: float, samples: int) -> bool:
    """Tell whether it is large enough, and too large to be a chance reading of half of that."""
    return share >= least and share >= least / 2 + 3 * math.sqrt(least / 2 / samples)


def _timed(usages: list[Usage]) -> list[Timed]:
    return [
        Timed(usage, steps)
        for usage in usages
        if (steps := usage.steps)
        and steps.samples >= FEWEST_SAMPLES
        and steps.stretches >= FEWEST_STRETCHES
        and sum(steps.spent)
    ]


def _median(values: Iterable[float]) -> float:
    """Return the median without `statistics`, which is too slow to import for every launch."""
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
