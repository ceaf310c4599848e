"""What differs between versions of Slurm and of the MPIs. No rank here imports torch."""

import os
import re

import pytest

from support import TOOLS, lab

pytestmark = pytest.mark.lab

INTEL = TOOLS / "intel-mpi"
# `seen LABEL JOB_FLAGS LAUNCH_FLAGS VARIABLE` prints the label and each rank's value.
SEEN = """
seen() {
  echo "$1" $(salloc -Q -N2 $2 ezpz launch --quiet $3 -- python -c "import os; print(os.getenv('$4'))" | sort)
}
"""
FAULTY = """import os, sys, time
if os.environ["RANK"] == "3":
    if sys.argv[1] == "raise":
        raise ValueError("loss is nan")
    if sys.argv[1] == "kill":
        os.kill(os.getpid(), 9)
    if sys.argv[1] == "agent":
        os.kill(os.getppid(), 9)
time.sleep(600)
"""
MPI_PROGRAM = """import sys
from mpi4py import MPI
world = MPI.COMM_WORLD
print("world", world.allgather(world.rank), flush=True)
world.barrier()
if world.rank == 3 and sys.argv[1:]:
    world.Abort(5)
world.barrier()
"""


def by_label(done):
    return {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines()}


@pytest.mark.every_slurm
def test_every_rank_can_choose_its_gpu_by_local_rank_unless_the_job_binds_them(tmp_path):
    script = """
        gpus() { seen "$1" "$2" "$3" CUDA_VISIBLE_DEVICES; }
        gpus torchrun-shape '--ntasks-per-node=1 --gpus-per-task=2 -c8' '-ppn 2'
        gpus preload '--ntasks-per-node=2 --gpus-per-task=1 -c2' --preload=json
        gpus fewer '--ntasks-per-node=2 --gpus-per-task=1' '-ppn 1'
        gpus exclusive '--exclusive --gres=gpu:1' ''
        gpus shared '--gres=gpu:1' ''
        gpus bound '--ntasks-per-node=2 --gpus-per-node=2 --gpu-bind=per_task:1' ''
        gpus bound-again '--ntasks-per-node=2 --gpus-per-task=1' '--gpus-per-task=1 --gpu-bind=per_task:1'
        gpus bound-preload '--ntasks-per-node=2 --gpus-per-node=2 --gpu-bind=per_task:1' --preload=json
        sbatch -Q -o /dev/null -N2 --ntasks-per-node=1 --gpus-per-task=2 -c8 --wrap 'sleep 100'
        until [[ -n $(squeue -h -t R) ]]; do sleep 0.1; done
        echo ssh $(lab-ssh node001 "cd $PWD; SLURM_CONF=$SLURM_CONF $(which ezpz) launch --quiet -ppn 2 printenv CUDA_VISIBLE_DEVICES")
    """
    done = lab(SEEN + script, tmp_path, gpus=2)
    assert by_label(done) == {
        **dict.fromkeys(("torchrun-shape", "preload", "exclusive", "ssh"), 4 * ["0,1"]),
        **dict.fromkeys(("bound", "bound-again", "bound-preload"), ["0", "0", "1", "1"]),  # noqa: RUF024
        "fewer": 2 * ["0,1"],
        "shared": 2 * ["0"],
    }, done.stderr
    assert "may never run" not in done.stderr


@pytest.mark.every_slurm
def test_a_step_asks_only_for_the_threads_of_a_core_that_it_may_use(tmp_path):
    script = """
        cpus() { seen "$1" "--exclusive --ntasks-per-node=2 $2" "$3" SLURM_CPUS_PER_TASK; }
        cpus all '' ''
        cpus hint '' --hint=nomultithread
        cpus flag '' '--threads-per-core 1'
        cpus job --threads-per-core=1 ''
        cpus job-and-hint --hint=nomultithread --hint=nomultithread
        launch="$(which ezpz) launch --quiet printenv SLURM_CPUS_PER_TASK"
        echo variable $(lab-batch -N2 --exclusive --ntasks-per-node=2 -c4 --wrap "SLURM_HINT=nomultithread $launch")
        sbatch -Q -o /dev/null -N2 --exclusive --ntasks-per-node=2 --threads-per-core=1 --wrap 'sleep 100'
        until [[ -n $(squeue -h -t R) ]]; do sleep 0.1; done
        echo ssh $(lab-ssh node001 "cd $PWD; SLURM_CONF=$SLURM_CONF $launch")
    """
    done = lab(SEEN + script, tmp_path, env={"LAB_THREADS": 2})
    halved = ("hint", "flag", "job", "job-and-hint", "variable", "ssh")
    assert by_label(done) == {"all": 4 * ["4"]} | {each: 4 * ["2"] for each in halved}, done.stderr


@pytest.mark.debian
def test_a_job_that_is_cancelled_under_pmix_is_stopped_and_not_retried(tmp_path):
    script = """
        job=$(sbatch --parsable -o log -N2 --wrap \
          "exec ezpz launch --mpi=pmix --retries 1 -- sh -c 'echo up; exec sleep 600'")
        until [[ $(grep -cs ^up log) == 2 ]]; do sleep 0.1; done
        scancel "$job"
        until [[ -z $(squeue -h) ]]; do sleep 0.1; done
        cat log
    """
    said = lab(script, tmp_path, env={"LAB_DEBIAN": "trixie"}).stdout
    assert "ezpz: stopped by" in said and said.count("up\n") == 2, said


@pytest.mark.debian
@pytest.mark.parametrize(
    "launcher",
    ["srun", "openmpi", pytest.param("intel", marks=pytest.mark.needs(f"{INTEL}/bin/mpiexec"))],
)
def test_todays_launchers_start_a_world_and_its_faults_are_named(tmp_path, launcher):
    """Slurm 24.11 with PMIx, Open MPI 5 and Intel MPI."""
    (tmp_path / "faulty.py").write_text(FAULTY)
    (tmp_path / "world.py").write_text(MPI_PROGRAM)
    env = {"LAB_DEBIAN": "trixie", "MPI4PY_MPIABI": "openmpi", "OMPI_MCA_btl": "tcp,self"}
    flags = {"srun": "--mpi=pmix", "openmpi": "--launcher openmpi", "intel": "--launcher hydra"}
    if launcher == "intel":
        env |= {"PATH": f"{INTEL}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": INTEL / "lib"}
        env |= {"MPI4PY_MPIABI": "mpich", "I_MPI_FABRICS": "ofi", "FI_PROVIDER": "tcp"}
    script = f"""
        launch() {{
          salloc -Q -N2 --ntasks-per-node=2 ezpz launch {flags[launcher]} "${{@:2}}" >$1 2>&1 || echo "$1 $?"
        }}
        module() {{ echo "module on $(hostname)"; }}; export -f module
        launch function -- bash -c module
        launch world -- python world.py
        launch abort -- python world.py abort
        launch raise -- python faulty.py raise
        launch kill -- python faulty.py kill
        launch agent -- python faulty.py agent
        launch hang --timeout 3 -- python faulty.py hang
        sleep 0.2; ! pgrep -f 'fault[y].py (raise|kill|agent|hang)$|entr[y].py'
    """
    statuses = by_label(lab(script, tmp_path, env=env))
    said = {file.name: file.read_text() for file in tmp_path.iterdir() if file.is_file()}
    assert statuses.pop("abort") not in (["0"], ["143"]), said["abort"]
    assert statuses == {"raise": ["1"], "kill": ["137"], "agent": ["137"], "hang": ["124"]}, said
    assert said["function"].count("module on node002") == 2
    assert said["world"].count("world [0, 1, 2, 3]") == 4
    blamed = "ezpz: first failure: rank 3 on node002: "
    aborted = blamed + "(it aborted MPI|exit code 5)"
    if launcher == "srun":  # Slurm's kill may outrun the rank's own end
        aborted += "|Slurm killed the step"
    if launcher == "intel":  # on a busy node, so may Hydra's outrun the rank's last words
        aborted += "|the launcher ended with status 5 "
    assert re.search(aborted, said["abort"])
    assert blamed + "ValueError: loss is nan" in said["raise"]
    assert blamed + "vanished" in said["agent"]
    assert blamed + "killed by SIGKILL" in said["kill"]
    assert re.search(r"ranks 0-3 on node001 and node002: .*faulty.py:9", said["hang"])
