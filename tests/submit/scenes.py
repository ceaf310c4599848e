"""What the tests and the campaign of --until-done share."""

import json

# A partition whose jobs preempt the others, as most sites set it up.
PREEMPTION = """PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=urgent Nodes=ALL PriorityTier=2"""
# `job N` prints the id of the run's Nth job. `kill_node` is for the lab, and Slurm learns at once.
FUNCTIONS = r"""
await() { for _ in {1..900}; do "$@" 2>/dev/null && return; sleep 0.1; done; echo "never: $*"; false; }
job() { tr -d ' \n' <outputs/jobs/*.progress | sed 's/.*"jobs":\[//; s/\].*/,/; s/"//g' | cut -d, -f"$1"; }
is_idle() { [[ -z $(squeue -h "$@") ]]; }
kill_node() { lab-kill-node "$1"; scontrol update nodename="$1" state=down reason=dead; }
"""


def progress(folder):
    (file,) = folder.glob("outputs/jobs/*.progress")
    return json.loads(file.read_text())
