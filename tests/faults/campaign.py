"""`make faults`: many seeded faults of random kind, launcher, rank and moment."""

import collections
import itertools
import random
import sys
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent))

from campaigns import LAUNCHERS, make_parser, run_cases, select_kinds
from faults.kinds import FAULTS
from faults.scenario import Case, run_fault


class Family(NamedTuple):
    title: str
    repeats: int  # of each kind, in one round
    preload_share: float  # imports are most of a campaign's cost


FAMILIES = {
    "": Family("a bare gloo loop", 4, 0.5),
    "ddp": Family("DDP with loader workers", 4, 0.9),
    "lightning": Family("Lightning", 1, 1),
    "trainer": Family("Hugging Face's Trainer", 1, 1),
    "fake-nccl": Family("fake NCCL ranks, counted apart", 3, 0.5),
}
FAKE = FAMILIES["fake-nccl"]
SHARE_RIGHT = 0.95


def family_of(kind):
    return FAMILIES[kind.rpartition("/")[0]]


def draw_cases(kinds, count, seed):
    """Every kind comes once before any comes again. Without a count, one round is drawn."""
    chance = random.Random(seed)
    turns = [(n, chance.random(), kind) for kind in kinds for n in range(family_of(kind).repeats)]
    launchers = {kind: itertools.cycle(chance.sample(LAUNCHERS, len(LAUNCHERS))) for kind in kinds}
    return [
        Case(
            kind,
            next(launchers[kind]),
            rank=chance.randrange(4),
            moment=chance.randrange(20),
            preload=chance.random() < family_of(kind).preload_share and not FAULTS[kind].wrapper,
        )
        for *_, kind in itertools.islice(itertools.cycle(sorted(turns)), count or len(turns))
    ]


def report(title, outcomes):
    """Print one row of counts, and return whether it meets the target."""
    grades = collections.Counter(outcome.grade for outcome in outcomes)
    if outcomes:
        counts = [len(outcomes), grades["right"], grades["unclear"], grades["wrong"]]
        slowest = max(outcome.seconds for outcome in outcomes)
        print("", title, *counts, f"{slowest:.1f} s |", sep=" | ", flush=True)
    return not grades["wrong"] and grades["right"] >= SHARE_RIGHT * len(outcomes)


def main():
    options = make_parser(__doc__, jobs=4).parse_args()
    cases = draw_cases(select_kinds(FAULTS, options), options.count, options.seed)
    by_family = {family: [] for family in FAMILIES.values()}
    for case, outcome in run_cases(run_fault, cases, options):
        by_family[family_of(case.kind)].append(outcome)
    fakes = by_family.pop(FAKE)
    print(" | | runs | right | unclear | wrong | slowest end |\n |---|---|---|---|---|---|")
    for family, outcomes in by_family.items():
        report(family.title, outcomes)
    real = list(itertools.chain(*by_family.values()))
    return not all([report("all real ranks", real), report(FAKE.title, fakes)])


if __name__ == "__main__":
    sys.exit(main())
