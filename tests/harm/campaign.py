"""`make harm`: a healthy job with one seeded trouble at a time, and healthy programs that are unusual."""

import itertools
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from campaigns import LAUNCHERS, make_parser, run_cases, select_kinds
from harm.comparison import PROGRAMS, Program, run_program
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


def run_case(folder, case):
    return (run_program if isinstance(case, Program) else run_trouble)(folder, case)


def main():
    parser = make_parser(__doc__, jobs=10)
    parser.add_argument("--bare", action="store_true", help="a control: the launchers without ezpz")
    options = parser.parse_args()
    kinds = select_kinds([*TROUBLES, *PROGRAMS], options)
    troubles = draw_cases([kind for kind in kinds if kind in TROUBLES], options.count, options.seed)
    cases = troubles + [Program(kind) for kind in kinds if kind in PROGRAMS][: options.count]
    if options.bare:
        local = [number for number, case in enumerate(troubles) if case.launcher == "local"]
        options.only = options.only or [n for n in range(len(cases)) if n not in local]
        cases = [case._replace(bare=True) for case in cases]
    results = [
        (case, not outcome.problems) for case, outcome in run_cases(run_case, cases, options)
    ]
    if unharmed := [is_well for case, is_well in results if isinstance(case, Case)]:
        long_ones = sum(isinstance(case, Case) and case.seconds >= LONG for case, _ in results)
        count = f"{sum(unharmed)} of {len(unharmed)}"
        print(f"{count} unharmed; {long_ones} troubles lasted {LONG} s or more")
    if same := [is_well for case, is_well in results if isinstance(case, Program)]:
        print(f"{sum(same)} of {len(same)} unusual programs gave the results of a bare srun")
    return not all(is_well for _, is_well in results)


if __name__ == "__main__":
    sys.exit(main())
