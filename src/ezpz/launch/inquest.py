"""What the agents' guards left in the run folder, when the launcher has killed the agents.

Hydra answers a lost node or an MPI_Abort so, without a word about where it was.
"""

import time
from collections.abc import Callable

from ezpz.launch import abort
from ezpz.launch.evidence import Evidence
from ezpz.launch.sweep import read_roll

PATIENCE, POLL = 5.0, 0.1
# A node is on the roll once its first guard has signed; the others are close behind.
STRAGGLERS = 2.0


def hold_inquest(
    evidence: Evidence, control_file: str, say: Callable[[str], None], seconds: float
) -> None:
    unheard = [rank for rank in evidence.running() if rank in evidence.reported_hosts]
    hosts, alive = set(map(evidence.host_of, unheard)), set[str]()
    deadline = time.monotonic() + PATIENCE
    while hosts and time.monotonic() < deadline:
        time.sleep(POLL)
        if not evidence.aborts and (words := abort.kept_words(control_file)):
            say(words.decode(errors="replace").rstrip())
            evidence.add_output(words, seconds)
            return
        alive = read_roll(control_file)
        if hosts <= alive:
            deadline = min(deadline, time.monotonic() + STRAGGLERS)
    if alive and len(hosts - alive) == 1:
        evidence.vanished.update(evidence.running_on(*(hosts - alive)))
