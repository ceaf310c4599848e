import pytest

from campaigns import LAUNCHERS
from faults.scenario import Case, run_fault

pytestmark = [pytest.mark.lab, pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra")]

SEVEN = ("raise", "raise-busy", "kill", "hang", "absent", "import", "port")
MORE = ("crash", "exit", "leave", "ignore-term", "hang-timeout", "absent-timeout")
# Every fault meets every launcher. Preloading halves a case's cost, but on a busy machine its
# silent import would use up a short --timeout.
CASES = [
    (kind, launcher, (row + column) % 2 == 1 and kind not in ("hang", "absent"))
    for row, kind in enumerate(SEVEN)
    for column, launcher in enumerate(LAUNCHERS)
] + [(kind, LAUNCHERS[row % 4], True) for row, kind in enumerate(MORE)]


@pytest.mark.parametrize(("kind", "launcher", "preload"), CASES)
def test_the_verdict_names_rank_host_and_cause(tmp_path, kind, launcher, preload):
    outcome = run_fault(tmp_path, Case(kind, launcher, rank=3, preload=preload))
    assert not outcome.problems, outcome.output


@pytest.mark.newer_slurms
@pytest.mark.parametrize("kind", ["raise-busy", "kill", "hang-timeout"])
def test_the_verdict_holds_on_a_newer_slurm(tmp_path, kind):
    outcome = run_fault(tmp_path, Case(kind, "srun", rank=3, preload=True))
    assert not outcome.problems, outcome.output
