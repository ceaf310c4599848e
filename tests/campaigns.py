"""What the campaigns share: their flags, and running many labs at once."""

import argparse
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

LAUNCHERS = ("srun", "openmpi", "hydra", "local")
# The last line of a lab's script. It lists the ranks and agents that outlive the launch by 5 s.
LIST_LEFTOVERS = (
    "for _ in {1..25}; do pgrep -af 'tests/[a-z]*/[a-z_]*[.]py|ezpz/[l]aunch/' >left || break;"
    " sleep 0.2; done"
)


def make_parser(description, jobs):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="how many runs to draw, if not one round")
    parser.add_argument("--kind", default="", help="draw only the kinds that match this regex")
    parser.add_argument("--only", type=int, nargs="+", help="make only the runs of these numbers")
    parser.add_argument("--jobs", type=int, default=jobs, help="how many labs run at once")
    return parser


def select_kinds(kinds, options):
    selected = [kind for kind in kinds if re.search(options.kind, kind)]
    if not selected:
        raise SystemExit(f"no kind matches {options.kind!r}; there are: {', '.join(kinds)}")
    return selected


def run_cases(run_case, cases, options):
    """Yield each case with its outcome, as they end. A run with problems keeps its folder."""

    def run(number, case):
        folder = Path(tempfile.mkdtemp(prefix=f"ezpz-campaign-{number}-"))
        return number, case, folder, run_case(folder, case)

    pool = ThreadPoolExecutor(options.jobs)
    try:
        chosen = [pair for pair in enumerate(cases) if not options.only or pair[0] in options.only]
        for future in as_completed([pool.submit(run, *pair) for pair in chosen]):
            number, case, folder, outcome = future.result()
            print(number, f"{case}: {outcome}", flush=True)
            if outcome.problems:
                print(*(f"    {line}" for line in [*outcome.problems, f"see {folder}"]), sep="\n")
            else:
                shutil.rmtree(folder)
            yield case, outcome
    finally:
        pool.shutdown(cancel_futures=True)
