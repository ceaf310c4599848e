"""`make faults`: many seeded faults of random kind, launcher, rank and moment."""

import argparse
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from faults.scenario import FAULTS, LAUNCHERS, run_fault


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=104)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, times = random.Random(options.seed), []
    for number in range(options.count):
        kind, launcher = chance.choice(list(FAULTS)), chance.choice(LAUNCHERS)
        case = (kind, launcher, chance.randrange(4), chance.randrange(20), chance.random() < 0.5)
        with tempfile.TemporaryDirectory() as folder:
            outcome = run_fault(Path(folder), *case)
        print(number, *case, outcome.problems or f"right, {outcome.seconds:.1f} s", flush=True)
        if outcome.problems:
            print(outcome.output[-3000:])
        else:
            times.append(outcome.seconds)
    print(
        f"{len(times)} of {options.count} named rightly; the slowest ended {max(times, default=0):.1f} s late"
    )
    return len(times) != options.count


if __name__ == "__main__":
    sys.exit(main())
