"""`make slow`: many seeded jobs with a slow rank, a slow loader, a leak, or nothing wrong."""

import itertools
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from campaigns import LAUNCHERS, make_parser, run_cases, select_kinds
from slow.scenario import FAULTY, HEALTHY, Case, run_job

LOSSES = (0.1, 0.25, 0.3, 0.4, 0.6)
STRENGTHS = {
    "slow-rank": LOSSES * 2 + (0.22, 0.22),
    "busy-rank": (0.25, 0.3, 0.4, 0.5),
    "slow-loader": LOSSES * 2 + (0.25, 0.3, 0.5, 0.5),
    "leak": (200, 300, 500, 1000) * 2,  # each would fill the job's memory within its time
    "plain": (0,) * 3,
    "uneven": (0,) * 3,
    "checkpoint": (0.1, 0.15, 0.2, 0.3, 0.4),
    "evaluation": (0.1, 0.2, 0.2, 0.3, 0.3, 0.4),
    "slow-start": (0,) * 3,
    "cache": (0,) * 2,
    "stalls": (0.6, 0.8),
    "slow-teammate": (0.25, 0.4),
    "slow-stage": (0.3, 0.5),
    "gpu-slow-rank": (0.3, 0.4, 0.6),
    "gpu-slow-loader": (0.3, 0.4, 0.6),
    "accumulation": (0,) * 3,
    "pipeline": (0,) * 3,
    "teams": (0,) * 3,
    "gpu-item": (0,) * 3,
    "gpu-loader": (0.4, 0.6, 0.8),
}


def draw_case(chance, kind, strength):
    world = 4 if "team" in kind else chance.choice((2, 4, 4))
    one, everyone = (chance.randrange(world),), tuple(range(world))
    choices = {
        "slow-rank": [one, one, one, everyone[world // 2 :]],  # the last is a whole node
        "slow-loader": [one, everyone],
        "leak": [one, one, everyone],
        "evaluation": [(0,), (0,), everyone],
        "slow-start": [one],
        "stalls": [everyone],
        "gpu-slow-loader": [one, everyone],
    } | dict.fromkeys(("busy-rank", "slow-teammate", "slow-stage", "gpu-slow-rank"), (one,))
    case = Case(
        kind,
        strength,
        ranks=chance.choice(choices.get(kind, [()])),
        step=chance.choice((0.05, 0.1, 0.1, 0.2, 0.4)),
        seconds=chance.choice((20, 24)),
        world=world,
        workers=chance.choice((0, 1, 2, 4) if kind == "slow-loader" else (0, 0, 2)),
        every=chance.choice((15, 20, 30)),
        bucket=chance.choice((25, 0.001)),
        backward=chance.choice((0, 0.6)),
        launcher=chance.choice(LAUNCHERS),
        preload=world > 2,  # it halves the imports, which are most of the campaign's work
        seed=chance.randrange(1 << 30),
    )
    if kind == "stalls":  # eight workers deliver together, every 8 or 16 s
        return case._replace(step=0.4, workers=8, seconds=64, world=2, ranks=(0, 1))
    if kind in ("accumulation", "gpu-item"):
        case = case._replace(accumulation=chance.choice((2, 4, 8)))
    if kind in ("pipeline", "slow-stage") or kind.startswith("gpu-"):
        case = case._replace(step=chance.choice((0.25, 0.4)), workers=0)
    return case._replace(launcher="local") if kind.startswith("gpu-") else case


def draw_cases(kinds, count, seed):
    chance = random.Random(seed)
    grid = [(kind, strength) for kind in kinds for strength in STRENGTHS[kind]]
    chance.shuffle(grid)
    drawn = itertools.islice(itertools.cycle(grid), count or len(grid))
    return [draw_case(chance, *each) for each in drawn]


def main():
    options = make_parser(__doc__, jobs=4).parse_args()
    cases = draw_cases(select_kinds((*FAULTY, *HEALTHY), options), options.count, options.seed)
    results = list(run_cases(run_job, cases, options))
    due = [(case, outcome) for case, outcome in results if outcome.must_be_named]
    named = [case for case, outcome in due if not outcome.problems]
    healthy = [outcome for case, outcome in results if case.kind in HEALTHY]
    untrue = sum(bool(outcome.wrong) for _, outcome in results)
    print(
        f"{len(results)} jobs. {len(named)} of {len(due)} that lose a fifth of their time or leak "
        "were named. "
        f"{sum(bool(outcome.said) for outcome in healthy)} of {len(healthy)} healthy ones drew a "
        f"finding. {untrue} jobs failed or drew an untrue finding."
    )
    return bool(untrue) or len(named) < 0.95 * len(due)


if __name__ == "__main__":
    sys.exit(main())
