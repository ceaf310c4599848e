"""`make harm`: many seeded runs of a healthy job, each with one trouble that must not harm it."""

import itertools
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from campaigns import LAUNCHERS, make_parser, run_cases, select_kinds
from harm.job import LONG, Case
from harm.scenario import run_trouble
from harm.troubles import TROUBLES

CAN_LAST = ("stopped-node", "network-cut", "suspended-job", "slow-reader")


def draw_cases(troubles, count, seed):
    """Every trouble meets every launcher, and those that can last do so once more for 70 s or more."""
    chance = random.Random(seed)
    grid = [
        (trouble, launcher, is_long)
        for trouble, launcher, is_long in itertools.product(troubles, LAUNCHERS, (False, True))
        if (trouble in CAN_LAST or not is_long)
        and (trouble, launcher) != ("dead-controller", "local")
    ]
    chance.shuffle(grid)
    # Each trouble takes turns with and without --preload.
    preloads = {name: itertools.cycle(chance.sample([False, True], 2)) for name in troubles}
    cases = [
        Case(
            trouble,
            launcher,
            preload=next(preloads[trouble]),
            seconds=(LONG if is_long else 8) + chance.randrange(5),
            batch=launcher != "local" and chance.random() < 0.5,
            # Ranks that end during a long cut lose output under a bare srun, and hang a bare Hydra.
            ends_meanwhile=chance.random() < 0.4 and not (is_long and trouble == "network-cut"),
            seed=chance.randrange(1 << 30),
        )
        for trouble, launcher, is_long in itertools.islice(
            itertools.cycle(grid), count or len(grid)
        )
    ]
    return sorted(cases, key=lambda case: case.seconds < LONG)  # the long ones start first


def main():
    parser = make_parser(__doc__, jobs=10)
    parser.add_argument("--bare", action="store_true", help="a control: the launchers without ezpz")
    options = parser.parse_args()
    cases = draw_cases(select_kinds(TROUBLES, options), options.count, options.seed)
    if options.bare:
        options.only = options.only or [n for n, c in enumerate(cases) if c.launcher != "local"]
        cases = [case._replace(bare=True) for case in cases]
    results = list(run_cases(run_trouble, cases, options))
    unharmed = sum(not outcome.problems for _, outcome in results)
    long_ones = sum(case.seconds >= LONG for case, _ in results)
    print(f"{unharmed} of {len(results)} unharmed; {long_ones} troubles lasted {LONG} s or more")
    return unharmed != len(results)


if __name__ == "__main__":
    sys.exit(main())
