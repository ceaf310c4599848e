"""Sums up the probe's samples of one rank: where its main thread spends its time.

Samples between two collectives make a stretch. A stretch that is much longer than most is a pause,
such as a checkpoint or an evaluation, and is kept apart from the regular time.
"""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from ezpz.diagnosis import stack as stacks
from ezpz.probe.ezpz_probe.awaited import WORLD
from ezpz.probe.ezpz_probe.sampler import (
    CALLS_WAIT,
    GROUP_MARKS,
    IN_FLIGHT,
    NEW_BATCH,
    SAME_BACKWARD,
)
from ezpz.protocol.messages import Activity, Place, Spot, Stack, Steps

# Start-up has ended when the rank has been seen to move on this often.
START_UP_STRETCHES = 6
# A pause is this many times as long as the stretch at this quantile of the latest ones.
PAUSE_FACTOR, USUAL_QUANTILE, REMEMBERED = 2.5, 0.7, 40
# A pause in which so many batches are fetched is a pass over a data set.
BATCHES_OF_A_PASS = 3
LONGEST_SAMPLE = 2.0  # seconds; the process was probably suspended
RECENT_SECONDS = 20.0
MOST_SPOTS, MOST_SPOTS_SENT, LONGEST_PLACE = 100, 6, 100
_SAVES = r"/torch/serialization\.py\t\d+\t\w*(?:save|__exit__)|/torch/distributed/checkpoint/"
_FILES = (
    r"/torch/serialization\.py|/torch/distributed/checkpoint/(?:filesystem|_fsspec)"
    r"|/python3[.\d]*/(?:shutil|pathlib|gzip|tarfile|zipfile)\b"
)
_TRAINS = r"/torch/(?:autograd/graph|autograd/__init__|optim/optimizer)\.py\t\d+\t(?!<)"


class Where(NamedTuple):
    place: str  # the user's line
    loads: bool
    for_workers: bool
    files: bool
    saves: bool
    trains: bool
    in_collective: bool
    may_wait: bool  # as in `backward`, where DDP waits for the gradients


def read_outline(text: str) -> Stack:
    fields = (line.split("\t") for line in text.splitlines())
    return stacks.trimmed(Place(file, int(line), name) for file, line, name in fields)


class Profile:
    def __init__(self, directory: str, is_alone: bool = False) -> None:
        self._directory, self._is_alone = directory, is_alone
        self.on_gpu = False
        self.collectives = -1  # until the rank has a process group
        self.recent = [0.0] * len(Activity)  # seconds, which fade
        self.pace = 0.0  # collectives a second, of late
        self._has_fallen = False  # sends are numbered apart, and then the count has no pace
        self._worker_places: dict[str, float] = {}  # seconds
        self._last: Where | None = None
        self._at_stretch = 0  # collectives
        self._restart()

    @property
    def is_training(self) -> bool:
        return self._stretches > START_UP_STRETCHES

    def add_samples(
        self, outlines: list[str], samples: str, device: str, groups: Sequence[str] = ()
    ) -> None:
        self.on_gpu = device == "gpu"
        known, before, spent = list(map(self._read, outlines)), self.collectives, 0.0
        added = [0.0] * len(Activity)
        for sample in samples.split(","):
            elapsed, index, state, entered, marks = sample.split(" ")
            where, seconds = known[int(index)], min(float(elapsed), LONGEST_SAMPLE)
            activity = self._activity(where, state, marks)
            if self._has_moved(where, int(entered), marks):
                self._end_stretch()
            self._add(activity, where, seconds, NEW_BATCH in marks)
            waits = activity is Activity.RANKS or (self.on_gpu and IN_FLIGHT in marks)
            for mark, label in zip(GROUP_MARKS, groups or [WORLD], strict=False):
                self._stretch_waits[label] += seconds * (waits and (mark in marks or not groups))
            added[activity] += seconds
            spent += float(elapsed)
        kept = max(1 - spent / RECENT_SECONDS, 0)
        self.recent = [old * kept + new for old, new in zip(self.recent, added, strict=True)]
        if before >= 0 and spent:
            latest = 0 if self._has_fallen else (self.collectives - before) / spent
            self.pace += (latest - self.pace) * min(spent / sum(self.recent), 1)

    def add_worker_sample(self, outline: str, seconds: float) -> None:
        places = self._worker_places
        if self.is_training and (place := self.show(read_outline(outline))):
            if len(places) > MOST_SPOTS:
                del places[min(places, key=places.__getitem__)]
            places[place] = places.get(place, 0) + min(seconds, LONGEST_SAMPLE)

    def steps(self) -> Steps | None:
        """Return the sums since start-up, or None during it."""
        if not self._samples:
            return None
        largest = sorted(self._spots.values(), key=_size, reverse=True)[:MOST_SPOTS_SENT]
        workers = self._worker_places
        return Steps(
            samples=self._samples,
            stretches=self._stretches - START_UP_STRETCHES - 1,
            spent=tuple(round(seconds, 1) for seconds in self._spent),
            regular=tuple(round(seconds, 1) for seconds in self._regular),
            spots=tuple(
                spot._replace(
                    regular=round(spot.regular, 1),
                    paused=round(spot.paused, 1),
                    longest=round(spot.longest, 1),
                )
                for spot in largest
            ),
            worker=max(workers, key=workers.__getitem__, default=""),
            worker_busy=round(sum(workers.values()), 1),
            groups=tuple((label, round(seconds, 1)) for label, seconds in self._waits.items()),
        )

    def _restart(self) -> None:
        self._samples = self._stretches = 0
        self._spent, self._regular = [0.0] * len(Activity), [0.0] * len(Activity)
        self._spots: dict[tuple[Activity, str], Spot] = {}
        self._waits: dict[str, float] = defaultdict(float)
        self._stretch_waits: dict[str, float] = defaultdict(float)
        self._lengths: deque[float] = deque(maxlen=REMEMBERED)
        self._stretch: dict[tuple[Activity, str, bool], float] = {}
        self._stretch_samples = self._batches = 0

    def show(self, stack: Stack) -> str:
        place = stacks.user_place(stack)
        return stacks.show_place(place, self._directory)[-LONGEST_PLACE:] if place else ""

    def _read(self, outline: str) -> Where:
        stack = read_outline(outline)
        return Where(
            place=self.show(stack),
            loads="/torch/utils/data/dataloader.py" in outline,
            for_workers="\t_try_get_data" in outline,
            files=bool(re.search(_FILES, outline)),
            saves=bool(re.search(_SAVES, outline)),
            trains=bool(re.search(_TRAINS, outline)) and "<frozen importlib" not in outline,
            in_collective=bool(stack) and stack[-1].file.endswith("/distributed_c10d.py"),
            may_wait=stacks.is_waiting(stack),
        )

    def _activity(self, where: Where, state: str, marks: str) -> Activity:
        if where.loads:
            return Activity.DATA
        if where.files:
            return Activity.FILES
        if self.on_gpu:  # a thread that waits for a GPU spins, and in any call
            waits = IN_FLIGHT in marks
        else:  # gloo finishes collectives out of order, and records no sends
            calls_wait = CALLS_WAIT in marks and self.collectives >= 0
            waits = state in "S?" and (where.may_wait or calls_wait)
        if waits or where.in_collective:
            return Activity.RANKS
        return Activity.FILES if state == "D" else Activity.COMPUTE

    def _has_moved(self, where: Where, entered: int, marks: str) -> bool:
        last, self._last = self._last, where
        if entered >= 0 > self.collectives:
            self._restart()  # what came before the process group was start-up
        if entered > 0 and not self._is_alone:
            self._has_fallen |= entered < self.collectives
            self.collectives = entered
            if SAME_BACKWARD in marks:  # its many collectives would make the rest of a step a pause
                return False
            before, self._at_stretch = self._at_stretch, entered
            return entered != before
        # Without a record of collectives, the stack must show the steps.
        self.collectives = max(self.collectives, entered)
        is_in_step = where.trains or where.in_collective
        return NEW_BATCH in marks or (is_in_step and where != last)

    def _add(self, activity: Activity, where: Where, seconds: float, is_new_batch: bool) -> None:
        is_named = not where.saves and len(self._stretch) < MOST_SPOTS
        key = (activity, where.place if is_named else "", is_named and where.for_workers)
        self._stretch[key] = self._stretch.get(key, 0) + seconds
        self._stretch_samples += 1
        self._batches += is_new_batch

    def _end_stretch(self) -> None:
        length = sum(self._stretch.values())
        if self._stretches > 1:  # the first ones may hold all of the start-up
            self._lengths.append(length)
        if self.is_training:
            usual = sorted(self._lengths)[int(len(self._lengths) * USUAL_QUANTILE)]
            self._samples += self._stretch_samples
            for label, seconds in self._stretch_waits.items():
                self._waits[label] += seconds
            for (activity, place, for_workers), seconds in self._stretch.items():
                self._spent[activity] += seconds
                if place:
                    spot = Spot(activity, place, for_workers)
                    self._count(spot, seconds, is_pause=length > PAUSE_FACTOR * usual)
        self._stretches += 1
        self._stretch_waits.clear()
        self._stretch, self._stretch_samples, self._batches = {}, 0, 0

    def _count(self, new: Spot, seconds: float, is_pause: bool) -> None:
        key = (new.activity, new.place)
        if key not in self._spots and len(self._spots) >= MOST_SPOTS:
            del self._spots[min(self._spots.values(), key=_size)[:2]]
        spot = self._spots.get(key, new)
        spot = spot._replace(for_workers=spot.for_workers or new.for_workers)
        if not is_pause:
            self._regular[new.activity] += seconds
            spot = spot._replace(regular=spot.regular + seconds, visits=spot.visits + 1)
        elif self._batches < BATCHES_OF_A_PASS:
            shorter, longest = sorted((seconds, spot.longest))
            spot = spot._replace(
                paused=spot.paused + shorter, pauses=spot.pauses + 1, longest=longest
            )
        self._spots[key] = spot


def _size(spot: Spot) -> float:
    return spot.regular + spot.paused + (spot.longest if spot.for_workers else 0)
