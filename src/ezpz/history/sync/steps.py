"""Which updates of different ranks belong together.

Counting all calls would go wrong at the first `if rank == 0: history.update(...)`. So each rank
counts on separate tracks, one for each line that calls `update` and each set of related metrics.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ezpz.history.values import is_counter, is_epoch, is_step, numbers_in

Names = tuple[str, ...]
# An update's place on its track: (pass, step, repeat, collectives). A new pass begins when the step
# goes back, or, if there are no steps, when the epoch changes. Where there are no steps, the count
# of the rank's collectives stands in for them. `repeat` counts updates that are alike in all that.
Position = tuple[int, int, int, int]
NO_STEP = -1
MAX_STEP = 2**53
# A site is the source line that calls `update`, with the line that called that one.
# This is the site of updates that give `step=`, which match wherever they come from.
ANYWHERE = ""


class Update(NamedTuple):
    timestamp: float
    site: str
    step: int | None
    metrics: dict[str, Any]
    collectives: int = 0  # how many the rank had begun


class Record(NamedTuple):
    """The numbers of an update, and their place."""

    site: str
    names: Names
    position: Position
    values: list[float]


def measurements(names: Iterable[str]) -> set[str]:
    """Return the names that are measurements, as opposed to counters such as `step`."""
    return {name for name in names if not is_counter(name)}


class Tracks:
    """Numbers the tracks: updates from one site that have a metric in common share one."""

    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str], int] = {}
        self._by_layout: dict[tuple[str, Names], int] = {}

    def find(self, site: str, names: Names) -> int:
        track = self._by_layout.get((site, names))
        if track is None:
            keys = [(site, name) for name in measurements(names) or [""]]
            known = (self._by_name[key] for key in keys if key in self._by_name)
            track = self._by_layout[site, names] = min(known, default=len(self._by_layout))
            for key in keys:
                self._by_name.setdefault(key, track)
        return track


class StepCounter:
    def __init__(self) -> None:
        self._tracks = Tracks()
        self._layouts: dict[tuple[str, Names], tuple[int, str, str]] = {}
        self._last: dict[int, Position] = {}
        self._epochs: dict[int, int] = {}

    def place(self, update: Update) -> Record:
        numbers = numbers_in(update.metrics)
        site, names = update.site, tuple(numbers)
        layout = self._layouts.get((site, names))
        if layout is None:
            step_name, epoch_name = (min(filter(f, names), default="") for f in (is_step, is_epoch))
            layout = self._tracks.find(site, names), step_name, epoch_name
            self._layouts[site, names] = layout
        track, step_name, epoch_name = layout
        step = numbers.get(step_name) if update.step is None and step_name else update.step
        pass_number, before, repeat, earlier = self._last.get(track, (0, NO_STEP, -1, 0))
        collectives = update.collectives if step is None else 0
        epoch = numbers[epoch_name] if step is None and epoch_name else None
        if isinstance(epoch, int) and (passed := epoch - self._epochs.get(track, 0)):
            self._epochs[track] = epoch
            position = (pass_number + max(passed, 1), before, 0, collectives)
        elif step is None or step == before or step % 1 != 0 or abs(step) > MAX_STEP:
            repeat = repeat + 1 if collectives == earlier else 0
            position = (pass_number, before, repeat, collectives)
        else:
            position = (pass_number + 1 if step < before else pass_number, int(step), 0, 0)
        self._last[track] = position
        return Record(site, names, position, list(numbers.values()))
