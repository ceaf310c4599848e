"""A training run under --until-done, with a real one-minute limit and no human step.

Its first three jobs run out of time, a later one is preempted, and then its first node dies.
It must end with the weights of an undisturbed run. Slurm is real; PBS is fake_pbs.py.
"""

import argparse
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from submit import fake_pbs
from submit.scenes import FUNCTIONS, PREEMPTION, progress
from support import ezpz, lab, run

# The first jobs cannot take this many steps, however fast the machine is.
STEPS, PAUSE = 400, 1
TRAIN = f"python -m ezpz.examples.checkpoint --steps {STEPS}"
# In its second job the program ignores the time, so the scheduler has to kill it.
# Once the troubles are over, it no longer pauses.
PROGRAM = """
import pathlib, sys, ezpz, ezpz.examples.checkpoint as example
if len(list(pathlib.Path().glob("train-*.log"))) == 2:
    ezpz.should_stop = lambda margin: False
if pathlib.Path("hurry").exists():
    sys.argv += ["--pause", "0", "--save-every", "50"]
example.main()
"""
SCENE = f"""{FUNCTIONS}
await() {{ until "$@" 2>/dev/null; do kill -0 "$follow" || return; sleep 0.5; done; }}
# Is the Nth job, or a later one, training, with a save behind it? Sets n to its place in the run.
is_training() {{
  n=$1; while [[ $(job $((n + 1))) ]]; do n=$((n + 1)); done
  tail -n 1 "train-$(job $n | cut -d. -f1).log" | grep -q '^saved step'
}}
ezpz submit --until-done --max-jobs 20 -t 1 --follow $SIZE -- \\
  python train.py --steps {STEPS} --pause {PAUSE} --save-every 4 --margin 12 >followed 2>&1 &
follow=$!
"""
SLURM = """
await is_training 4; sbatch -Q -p urgent -N3 --exclusive -o /dev/null --wrap 'sleep 5'
await is_training $((n + 1)); kill_node "$(squeue -h -j "$(job $n)" -o %B)"; touch hurry
wait $follow || echo "status $?"
sleep 10; squeue -h
"""
PBS = """
await is_training 4; preempt "$(job $n)"
await grep -q "back in the queue" followed
await is_training $n; touch site/no-rerun; kill-node "$(job $n)"; touch hurry
wait $follow || echo "status $?"
sleep 10; qselect
"""
EXPECTED = {
    "slurm": ("preempted", "ended before its script did: it lost a node"),
    "pbs": ("was put back in the queue", "ended before its script did: it lost a node"),
}


def play(scheduler, folder):
    """Returns what was printed besides the run's output: a bad status, or jobs that are left."""
    (folder / "train.py").write_text(PROGRAM)
    if scheduler == "slurm":
        env = {"LAB_CONF": PREEMPTION, "SIZE": "-N 2"}
        return lab(SCENE + SLURM, folder, 3, env=env, timeout=3600, check=False).stdout
    env = fake_pbs.install(folder / "site") | {"SIZE": "--launcher local -n 2"}
    try:
        return run(["bash", "-uc", SCENE + PBS], folder, env, timeout=3600, check=False).stdout
    finally:
        fake_pbs.close(folder / "site")


def weights(printed):
    return re.findall(r"finished at step \d+ with weights (\w+)", printed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler", choices=EXPECTED, help="only this one")
    parser.add_argument("--keep", action="store_true", help="keep the folders of good runs too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as calm:
        flags = ("--launcher", "local", "-n", 2, "--", *TRAIN.split(), "--save-every", 0)
        (wanted,) = weights(ezpz("launch", *flags, cwd=calm, timeout=900).stdout)
    print(f"undisturbed: weights {wanted}", flush=True)
    failed = False
    for scheduler in [options.scheduler] if options.scheduler else EXPECTED:
        folder, began = Path(tempfile.mkdtemp(prefix=f"ezpz-long-{scheduler}-")), time.time()
        problems = play(scheduler, folder).splitlines()
        printed, record = (folder / "followed").read_text(), progress(folder)
        words = ("stopped for time; the run", "reached its time limit", *EXPECTED[scheduler])
        problems += [f"it never said {text!r}" for text in words if text not in printed]
        if set(weights(printed)) != {wanted} or record["outcome"] != "done":
            problems.append(f"it ended with {weights(printed)}: {record['cause']}")
        minutes = (time.time() - began) / 60
        print(f"{scheduler}: {record['cause']}, {minutes:.0f} min, weights {weights(printed)}")
        if problems or options.keep:
            print(*(f"    {line}" for line in [*problems, f"see {folder}"]), sep="\n", flush=True)
        else:
            shutil.rmtree(folder)
        failed = failed or bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
