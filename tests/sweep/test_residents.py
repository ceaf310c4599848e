"""Trials that the sweep's one job step starts, on a real Slurm. One lab serves all."""

import json
import re

import pytest

from submit.scenes import FUNCTIONS
from support import lab

pytestmark = pytest.mark.lab

SCENES = r"""
scene() { mkdir "$top/$1"; cd "$top/$1"; printf '%s\n' "${@:2}" >trials.txt; }
sweep() { ezpz sweep "$@" trials.txt &>out && echo "status 0" >>out || echo "status $?" >>out; }
step() { srun -N1 -n1 printenv SLURM_STEP_ID; }
waits() { echo "sh -c 'echo \$PPID >$1.\$(uname -n); until [ -e go ]; do sleep 0.1; done; : $1'"; }
has() { compgen -G "$1" >/dev/null; }
top=$PWD

scene steps "env" "true "{1..11}
srun -N1 -n1 env >of-a-step
before=$(step); sweep; echo $(($(step) - before - 1)) >count

scene pairs "sh -c 'echo \$SLURM_PROCID/\$SLURM_NTASKS/\$RANK' "{1..3}
before=$(step); sweep -n 2; echo $(($(step) - before - 1)) >count

scene mpi "sh -c 'echo \$PMI_RANK/\$PMI_SIZE' "{1..2}
SLURM_MPI_TYPE=pmi2 sweep -n 2

scene kill "$(waits first)" "$(waits second)"
sweep & await has 'first.*'; await has 'second.*'
ezpz kill first >killed
await grep -q 'line 1 stopped' out; touch go; wait

scene term "sh -c 'trap \"touch saved; exit\" TERM; touch up; while sleep 0.1; do :; done'" true
sweep --at-once 1 & await test -e up
scancel --signal=TERM "$(squeue -hs -o %i | grep '\.[0-9]')"; wait

scene resident "$(waits first)" "true 2" "true 3"
sweep --at-once 1 & await has 'first.*'
kill -9 "$(ps -o ppid= -p "$(cat first.*)")"; wait

scene node "$(waits first)" "$(waits second)" "$(waits third)" "$(waits fourth)"
sweep & await has 'fourth.*'; await has 'first.*'; await has 'second.*'; await has 'third.*'
kill_node node002
await grep -q '2/4' out; touch go; wait
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("residents")
    (folder / "scenes.sh").write_text(FUNCTIONS + SCENES)
    lab("salloc -Q -N2 --ntasks-per-node=2 --no-kill bash -eu scenes.sh", folder, timeout=400)
    return folder


def test_a_sweep_of_one_rank_trials_is_one_step(folder):
    assert (folder / "steps/count").read_text() == "1\n"
    assert "12 done" in (folder / "steps/out").read_text()


def printed(folder):
    logs = (log.read_text() for log in folder.glob("outputs/runs/*/output.log"))
    return [sorted(re.findall(r"(?m)^\d*/.*", text)) for text in logs]


def test_larger_trials_share_it_too_unless_a_step_would_give_them_an_mpi_world(folder):
    assert (folder / "pairs/count").read_text() == "1\n"
    assert printed(folder / "pairs") == [["0/2/0", "1/2/1"]] * 3
    assert printed(folder / "mpi") == [["0/2", "1/2"]] * 2


def test_a_trial_has_the_sizes_and_ranks_that_a_step_of_its_own_would(folder):
    def sizes(text):
        names = "NNODES|NTASKS|NPROCS|PROCID|LOCALID|NODEID|STEP_NUM_NODES|JOB_NUM_NODES|JOB_ID"
        return dict(re.findall(rf"(?m)^SLURM_({names})=(.*)", text))

    logs = [log.read_text() for log in folder.glob("steps/outputs/runs/*/output.log")]
    (trial,) = filter(None, map(sizes, logs))
    assert trial == sizes((folder / "steps/of-a-step").read_text())


def test_ezpz_kill_ends_one_trial_and_no_other(folder):
    assert "1 done, 1 stopped" in (folder / "kill/out").read_text()


def test_term_for_the_step_reaches_the_trial_which_is_then_not_done(folder):
    assert (folder / "term/saved").exists()
    assert "line 1 stopped" in (folder / "term/out").read_text()


def test_trials_go_on_without_a_resident_that_was_killed(folder):
    said = (folder / "resident/out").read_text()
    assert "2 done, 1 failed" in said and "line 1 failed: vanished" in said


def test_a_lost_node_takes_only_its_own_trials(folder):
    verdicts = [json.loads(f.read_text()) for f in folder.glob("node/outputs/runs/*/verdict.json")]
    assert sorted(each["kind"] for each in verdicts) == ["lost", "lost", "success", "success"]
    assert {each["host"] for each in verdicts if each["kind"] == "lost"} == {"node002"}
