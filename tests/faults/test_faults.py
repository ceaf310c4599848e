import pytest

from campaigns import LAUNCHERS
from faults.scenario import Case, run_fault

pytestmark = [pytest.mark.lab, pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra")]

# Every launcher meets a rank that dies, and every other fault meets one launcher. `make faults`
# runs each under all four. Preloading halves a case's cost, but on a busy machine its silent
# import would use up a short --timeout.
CASES = [
    *(("kill", launcher, True) for launcher in LAUNCHERS),
    ("raise", "srun", False),
    ("raise-busy", "openmpi", True),
    ("hang", "hydra", False),
    ("absent", "local", False),
    ("import", "openmpi", False),
    ("port", "hydra", False),
    ("crash", "srun", True),
    ("exit", "openmpi", True),
    # Even without ezpz, torch 2.5 can deadlock in `destroy_process_group` after a collective.
    pytest.param("leave", "hydra", True, marks=pytest.mark.newer_torch),
    ("ignore-term", "local", True),
    ("hang-timeout", "srun", True),
    ("absent-timeout", "openmpi", True),
]


@pytest.mark.parametrize(("kind", "launcher", "preload"), CASES)
def test_the_verdict_names_rank_host_and_cause(tmp_path, kind, launcher, preload):
    outcome = run_fault(tmp_path, Case(kind, launcher, rank=3, preload=preload))
    assert not outcome.problems, outcome.output


@pytest.mark.newer_slurms
@pytest.mark.parametrize("kind", ["raise-busy", "kill", "hang-timeout"])
def test_the_verdict_holds_on_a_newer_slurm(tmp_path, kind):
    outcome = run_fault(tmp_path, Case(kind, "srun", rank=3, preload=True))
    assert not outcome.problems, outcome.output
