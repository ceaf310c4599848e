"""Which ranks hold up the others, and which wait for data, as far as the samples prove it.

A finding needs a victim and a loss. All members of a group leave a collective together, so the one
that waits least is the one that came last. On a GPU, a CPU's time is lost only if its GPU idles.
"""

import enum
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ezpz.diagnosis.slow.timed import Timed
from ezpz.protocol.messages import Activity, Spot

# Shares of the time. A smaller loss is no finding.
SMALLEST_HOLD_UP, SMALLEST_DATA_WAIT = 0.13, 0.15
# With fewer stretches, a rank may still be starting up. Then one line must recur so often, and for
# so many seconds.
FEWEST_STRETCHES, FEWEST_VISITS, FEWEST_SECONDS = 8, 3, 15.0
STARVED = 0.2  # a rank is short of CPU from this share of the time
# The ranks that stand for the rest are drawn evenly from all.
MOST_COMPARED = 8


class Loader(enum.Enum):
    WORKERS = enum.auto()  # the place is theirs
    NO_WORKERS = enum.auto()
    UNSEEN_WORKERS = enum.auto()  # they are idle, or were not forked; the place is the loop's


class Loss(NamedTuple):
    rank: int
    share: float
    seconds: float
    place: str  # empty if no one line stands out
    loader: Loader | None = None

    @property
    def for_data(self) -> bool:
        return self.loader is not None


def _loss(rank: Timed, share: float, spot: Spot | None) -> Loss:
    loss = Loss(rank.usage.rank, share, share * rank.seconds, spot.place if spot else "")
    if not spot or spot.activity != Activity.DATA:
        return loss
    if not spot.for_workers:
        return loss._replace(loader=Loader.NO_WORKERS)
    if rank.has_busy_workers():
        return loss._replace(place=rank.steps.worker, loader=Loader.WORKERS)
    return loss._replace(loader=Loader.UNSEEN_WORKERS)


def _is_in_its_steps(rank: Timed, spot: Spot | None) -> bool:
    if rank.steps.stretches >= FEWEST_STRETCHES:
        return True
    if not spot or rank.counted(spot) * rank.seconds < FEWEST_SECONDS:
        return False
    return spot.visits >= FEWEST_VISITS or (spot.for_workers and rank.has_busy_workers())


def stragglers(ranks: list[Timed]) -> list[Loss]:
    groups: dict[str, list[Timed]] = {}
    for rank in ranks:
        for label in rank.waits:
            groups.setdefault(label, []).append(rank)
    worst: dict[int, Loss] = {}
    for label, members in groups.items():
        members.sort(key=lambda rank: rank.waits[label])
        for loss in _in_group(label, members, len(ranks)):
            worst[loss.rank] = max(loss, worst.get(loss.rank, loss), key=lambda each: each.share)
    return list(worst.values())


def _in_group(label: str, members: list[Timed], compared: int) -> Iterator[Loss]:
    """Compare each member with the half that waits most, or else with the quarter."""

    def victims(first: int) -> list[Timed]:
        some = members[first :: math.ceil((len(members) - first) / MOST_COMPARED)]
        return some if 2 * some[0].waits[label] >= SMALLEST_HOLD_UP else []

    half, quarter = victims(len(members) // 2), victims(len(members) * 3 // 4)
    for rank in members:
        if half and (loss := _hold_up(rank, half, compared)):
            yield loss
        elif quarter and (loss := _hold_up(rank, quarter, compared**2)):
            # A few that wait for most may be servers. Loaders that most wait for have a finding.
            is_plain = loss.place and not loss.for_data
            if is_plain and _does_the_work_of(rank, quarter[0]):
                yield loss


def _does_the_work_of(rank: Timed, other: Timed) -> bool:
    theirs = {spot.place: other.at(spot.place) for spot in other.working_spots()}
    common = sum(min(share, rank.at(place)) for place, share in theirs.items())
    return 2 * common > sum(theirs.values())


def _hold_up(rank: Timed, others: list[Timed], compared: int) -> Loss | None:
    own_wait, their_wait = rank.waits_with(others[0]), others[0].waits_with(rank)
    share = their_wait - own_wait
    if share < SMALLEST_HOLD_UP:
        return None
    share = min(share, rank.works() - _median(other.works() for other in others))
    spots = rank.working_spots()
    usual = {spot: _median(other.at(spot.place) for other in others) for spot in spots}
    excess = {spot: rank.counted(spot) - usual[spot] for spot in spots}
    if rank.usage.on_gpu:
        share = min(share, max(excess.values(), default=0))
    # The more ranks there are, the further one of them strays by chance.
    error = math.sqrt(_variance(own_wait, rank) + _variance(their_wait, others[0]) / 2)
    least = max(SMALLEST_HOLD_UP, error * (2.3 + math.sqrt(math.log(compared))))
    if share < least or share - _starved_excess(rank, others) < least * 0.75:
        return None
    spot = _odd_spot(rank, excess, share)
    if rank.usage.on_gpu and not _lets_its_gpu_idle(rank, others, spot, share):
        return None
    return _loss(rank, share, spot) if _is_in_its_steps(rank, spot) else None


def _lets_its_gpu_idle(rank: Timed, others: list[Timed], spot: Spot | None, share: float) -> bool:
    """Tell a late rank from one in `.item()`, which only keeps level with its GPU."""
    if spot and 2 * rank.stalled(spot) >= share * rank.seconds:
        return True
    # The GPUs of the ranks that wait count as busy, since a collective's kernel spins.
    theirs = [other.gpu.usual for other in others if other.gpu]
    if rank.gpu and theirs and not rank.gpu.is_shared:
        return _median(theirs) - rank.gpu.least >= share / 2
    # So does a thread that waits for a GPU. If theirs do, one that sleeps waits for something else.
    sleeps = _median(map(_awake, others)) - _awake(rank) >= share / 2
    return sleeps or bool(spot and spot.activity != Activity.COMPUTE)


def _awake(rank: Timed) -> float:
    return rank.usage.running + rank.usage.starved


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


def _variance(share: float, rank: Timed) -> float:
    return share * (1 - share) / rank.steps.samples


def waits_for_data(ranks: list[Timed], named: set[int]) -> list[Loss]:
    """Find the ranks that wait for data. If only a few do, the `named` stragglers are left out."""
    lost = {rank: _lost_to_data(rank) for rank in ranks}
    usual = sorted(lost.values())[(len(ranks) - 1) // 2] if ranks else 0
    if _is_sure(usual, SMALLEST_DATA_WAIT, sum(rank.steps.samples for rank in ranks)):
        waiting = [rank for rank in ranks if 2 * lost[rank] >= usual]
    else:  # one rank's figure is less sure than the middle one's
        least = 2 * SMALLEST_DATA_WAIT
        waiting = [rank for rank in ranks if _is_sure(lost[rank], least, rank.steps.samples)]
        waiting = [rank for rank in waiting if rank.usage.rank not in named]
    return [_loss(rank, lost[rank], rank.loader_spot()) for rank in waiting]


def _lost_to_data(rank: Timed) -> float:
    share, spot = rank.share(Activity.DATA), rank.loader_spot()
    if not _is_in_its_steps(rank, spot):
        return 0
    stalled = rank.stalled(spot) / rank.seconds if spot else 0
    if spot and spot.for_workers and not rank.has_busy_workers():
        # On a busy node even a ready batch is slow to come.
        share = max(share - rank.usage.starved, stalled)
    if not rank.usage.on_gpu:
        return share
    # A GPU that is busy meanwhile loses nothing. If its use is not known, only stalls are sure.
    return min(share, max(1 - rank.gpu.mean if rank.gpu else 0, stalled))


def _is_sure(share: float, least: float, samples: int) -> bool:
    """Tell whether it is large enough, and too large to be a chance reading of half of that."""
    return share >= least and share >= least / 2 + 3 * math.sqrt(least / 2 / samples)


def _median(values: Iterable[float]) -> float:
    """Return the median without `statistics`, which is too slow to import for every launch."""
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
