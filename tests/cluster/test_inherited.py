"""A job that a rank queues: the shell and Python drop the same variables, and the job launches."""

import json
import os
import sys

import pytest

from support import LIBRARY, ezpz, lab, run

SHOW = "import json, os; print(json.dumps(dict(os.environ)))"
WAYS = {
    "python": [sys.executable, "-c", f"import ezpz; {SHOW}"],
    **{
        shell: [shell, "-euc", 'source "$0"; "$1" -I -c "$2"', LIBRARY, sys.executable, SHOW]
        for shell in ("bash", "zsh")
    },
}
each_way = pytest.mark.parametrize(
    "way", ["python", "bash", pytest.param("zsh", marks=pytest.mark.needs("zsh"))]
)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """The user's variables in a PBS job, and those of the second rank of a launch there."""
    folder = tmp_path_factory.mktemp("a launch")
    (folder / "nodes").write_text(f"{os.uname().nodename}\n")
    (long := folder / ("long" * 20)).mkdir()
    users = {
        "PYTHONPATH": "/mine",
        "TMPDIR": str(long),
        "I_MPI_HYDRA_BOOTSTRAP": "ssh",
        "SEED": "3",
    }
    job = {"PBS_JOBID": "1.pbs", "PBS_NODEFILE": folder / "nodes", "EZPZ_UNTIL_DONE": folder / "x"}
    rank = ["sh", "-c", '[ $RANK = 0 ] || "$0" -I -c "$1"', sys.executable, SHOW]
    done = ezpz("launch", "--launcher", "local", "-n", 2, *rank, cwd=folder, env=users | job)
    return users, json.loads(done.stdout)


def seen_by(way, env):
    return json.loads(run(WAYS[way], "/", env).stdout)


@each_way
def test_the_new_job_has_the_users_variables_and_none_of_the_launchs(launch, way):
    users, rank = launch
    assert rank["TMPDIR"] != users["TMPDIR"] and rank["PYTHONPATH"] != users["PYTHONPATH"]
    seen = seen_by(way, rank | {"PBS_JOBID": "2.pbs"})
    assert {name: seen.get(name) for name in users} == users
    left = seen.keys() - os.environ.keys() - users.keys() - {"_", "OLDPWD", "SHLVL", "LOGNAME"}
    # The library overwrites the first three, and knows by the others that they are not the user's.
    allowed = {"GPU_TYPE", "NGPU_PER_HOST", "WORKING_DIR", "EZPZ_JOB_KEY", "_EZPZ_OWN_NGPU"}
    assert {name for name in left if not name.startswith(("PBS_", "LC_"))} <= allowed


@each_way
def test_what_the_new_job_sets_is_kept(launch, way):
    own = {"PBS_JOBID": "2.pbs", "WORLD_SIZE": "3", "MASTER_PORT": "1234", "HOSTFILE": "/my hosts"}
    seen = seen_by(way, launch[1] | own)
    assert own.items() <= seen.items() and "RANK" not in seen
    # Its torchrun may give a rank the very numbers that the old rank had.
    seen = seen_by(way, launch[1] | {"PBS_JOBID": "2.pbs", "TORCHELASTIC_RUN_ID": "new"})
    assert (seen["RANK"], seen["WORLD_SIZE"]) == ("1", "2") and "EZPZ_RUN_DIR" not in seen


@each_way
@pytest.mark.parametrize("job", ["1.pbs", None])
def test_a_rank_keeps_its_variables_even_if_it_hides_its_job(launch, way, job):
    assert seen_by(way, launch[1] | {"PBS_JOBID": job})["RANK"] == "1"


@pytest.mark.lab
@pytest.mark.every_slurm
def test_jobs_of_other_sizes_launch_and_ezpz_kill_spares_them(tmp_path):
    (tmp_path / "show.sh").write_text('echo "$1 $RANK/$WORLD_SIZE $MASTER_ADDR" >>seen')
    (tmp_path / "plain.sh").write_text(
        """#!/bin/bash
        python -c 'import ezpz.cluster.identity as i; print("alone", *i.identity().rank_and_size)' >>seen
        echo $$ >up; until [[ -e go ]]; do sleep 0.1; done
        source "$EZPZ_LIB"; ezpz_setup_job && ezpz_launch sh show.sh plain
        """
    )
    (tmp_path / "rank.sh").write_text(
        """[ $RANK = 3 ] || exit 0
        sbatch -N1 --ntasks-per-node=3 -w node002 plain.sh
        ezpz submit -N 2 -- sh show.sh submitted
        exec sleep 300
        """
    )
    script = """
    sbatch -N2 --ntasks-per-node=2 --wrap 'ezpz launch sh rank.sh'
    until [[ -s up && $(squeue -h | wc -l) = 3 ]]; do sleep 0.2; done
    first=$(echo outputs/runs/*)
    ezpz kill --dry-run --run "$first" >listed
    touch go
    while [[ $(squeue -h -n plain.sh) ]]; do sleep 0.2; done
    ezpz kill --run "$first"
    while [[ $(squeue -h) ]]; do sleep 0.2; done
    """
    lab(script, tmp_path)
    listed = (tmp_path / "listed").read_text().split()
    assert "SIGTERM" in listed and (tmp_path / "up").read_text().strip() not in listed
    assert sorted((tmp_path / "seen").read_text().splitlines()) == [
        "alone 0 1",
        *(f"plain {rank}/3 127.0.0.1" for rank in range(3)),
        *(f"submitted {rank}/2 node001" for rank in range(2)),
    ]
