"""The shell library in a real Slurm, and PBS's node files under real MPI launchers."""

import pytest

from support import FIRST_JOB, ROOT, lab

pytestmark = pytest.mark.lab

# Prints a label, the job's shape, and how many ranks DIST_LAUNCH really starts on each host.
PROBE = """#!/bin/bash
set -euo pipefail
source "$(dirname "$0")/library"
ezpz_setup_job 2>>"$(dirname "$0")/log"
placed=$($DIST_LAUNCH hostname </dev/null | sort | uniq -c | awk '{ print $2 "=" $1 }' | paste -sd,)
echo "$1 $EZPZ_JOB_SLOTS|$EZPZ_JOB_CPUS|$NGPU_PER_HOST $placed"
"""
HELPERS = """
printf 'export SLURM_CONF=%q; source %q' "$SLURM_CONF" "$EZPZ_LIB" >library
probe=$PWD/probe
wait_for() { timeout 100 bash -c "until $1; do sleep 0.1; done"; }
batch() { label=$1; shift; sbatch -Q -o "$label.out" "$@" --wrap "$probe $label"; }
"""


def scenario(script, folder, **options):
    (folder / "probe").write_text(PROBE)
    (folder / "probe").chmod(0o755)
    done = lab(HELPERS + script, folder, timeout=300, **options)
    return dict(line.split(" ", 1) for line in done.stdout.splitlines() if line.strip())


@pytest.mark.needs("script")
@pytest.mark.every_slurm
def test_every_way_into_a_job_finds_what_it_holds(tmp_path):
    script = """
salloc -Q -N2 $probe bare
salloc -Q -N2 -n4 $probe uneven
salloc -Q -N2 -n5 -m cyclic --exclusive $probe cyclic
salloc -Q -N2 --exclusive $probe exclusive
salloc -Q -N2 --gpus=3 $probe three-gpus
salloc -Q -N2 --ntasks-per-node=2 --gpus-per-task=1 srun -N1 -n1 $probe step
script -qec "srun -Q -N1 --gpus=2 -c4 --pty $probe pty" /dev/null | sed 's/^.*pty /pty /; s/\\r//'
batch no-export --export=NONE -N2 --ntasks-per-node=1 --gpus-per-node=2
sbatch -Q -o parent.out -N2 --ntasks-per-node=2 --gpus-per-node=1 \
  --mem=100 --wrap "sbatch -Q -o child.out -N1 --mem-per-cpu=50 --wrap '$probe child'"
wait_for '[[ -e child.out && -z $(squeue -h) ]]'
cat *.out
"""
    assert scenario(script, tmp_path, gpus=2) == {
        "bare": "|1(x2)|0 node001=1,node002=1",
        "uneven": "3,1|3,1|0 node001=3,node002=1",
        "cyclic": "3,2|8(x2)|2 node001=3,node002=2",
        "exclusive": "|8(x2)|2 node001=2,node002=2",
        "three-gpus": "|1(x2)|1 node001=1,node002=1",
        "step": "2(x2)|2(x2)|2 node001=2,node002=2",
        "pty": "|4|2 node001=2",
        "no-export": "1(x2)|1(x2)|2 node001=1,node002=1",
        "child": "|1|0 node001=1",
    }
    assert "from 1 to 2 GPUs" in (tmp_path / "log").read_text()


@pytest.mark.needs("mpiexec.hydra")
def test_ranks_get_the_gpus_that_an_exclusive_job_holds_without_asking(tmp_path):
    script = """
seen() { salloc -Q -N2 --exclusive $2 ezpz launch --quiet $3 printenv CUDA_VISIBLE_DEVICES | xargs echo $1; }
seen bare '' ''
seen gres --gres=gpu:1 ''
seen per-node --gpus-per-node=1 ''
seen hydra '' --launcher=hydra
"""
    labels = ("bare", "gres", "per-node", "hydra")
    assert scenario(script, tmp_path, gpus=2) == dict.fromkeys(labels, "0,1 0,1 0,1 0,1")


def test_heterogeneous_jobs_ssh_two_jobs_and_a_job_that_has_ended(tmp_path):
    script = """
hold() { sbatch --parsable -o /dev/null "$@"; }
printf '#!/bin/sh\\nsleep 300\\n' >plain.sh
printf '#!/bin/sh\\n#SBATCH --no-kill\\nsleep 300\\n' >tolerant.sh
first=$(hold -N2 --ntasks-per-node=2 --gpus-per-node=1 -t 10 plain.sh)
wait_for "[[ -n \\$(squeue -h -t R -j $first) ]]"
lab-ssh node002 $probe ssh
second=$(hold -w node002 -n3 tolerant.sh)
wait_for "[[ -n \\$(squeue -h -t R -j $second) ]]"
lab-ssh node002 $probe two || echo two refused
lab-ssh node002 SLURM_JOB_ID=$second $probe chosen
lab-ssh node001 $probe other-node
(
  source library
  for id in $first $second; do
    export SLURM_JOB_ID=$id
    _ezpz_job_survives_node_loss && outcome=0 || outcome=$?
    _ezpz_job_end
    echo "job$((id - first + 1)) $outcome $((REPLY - $(SLURM_TIME_FORMAT=%s squeue -h -j $id -o %S)))"
  done
)
scancel $first $second
wait_for '[[ -z $(squeue -h) ]]'
SLURM_JOB_ID=$first $probe ended || echo ended refused
SLURM_JOB_ID=999 $probe unknown || echo unknown refused
salloc -Q -N1 -n2 : -N2 --gpus-per-node=2 $probe het
"""
    assert scenario(script, tmp_path, nodes=3, gpus=2) == {
        "ssh": "2(x2)|2(x2)|1 node001=2,node002=2",
        "two": "refused",
        "chosen": "3|3|0 node002=3",
        "other-node": "2(x2)|2(x2)|1 node001=2,node002=2",
        "job1": "2 600",
        "job2": "0 3600",
        "ended": "refused",
        "unknown": "refused",
        "het": "2|2|0 node001=2",
    }
    log = (tmp_path / "log").read_text()
    assert "several of your jobs run on node002" in log
    assert f"job {FIRST_JOB} (from SLURM_JOB_ID) is CANCELLED" in log and "knows no job 999" in log
    assert "heterogeneous (0: node001; 1: node[002-003])" in log


@pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra")
def test_captured_pbs_jobs_run_across_nodes_under_open_mpi_and_hydra(tmp_path):
    script = r"""
named=$(sed -E 's/ (node[0-9]+)$/ \1.lab.test \1/' /etc/hosts) && echo "$named" >/etc/hosts
mkdir bin
printf '#!/bin/sh\ncat "$CAPTURE/qstat-f"\n' >bin/qstat && chmod +x bin/qstat
ln -s "$(command -v lab-ssh)" bin/ssh
for capture in "$CAPTURES"/*/; do
  for launcher in openmpi hydra; do
    mapfile -t job < <(grep ^PBS_ "$capture/env")
    printf '%q ' exec env "${job[@]}" PBS_NODEFILE="$capture/nodefile" CAPTURE="$capture" \
      PATH="$PWD/bin:$PATH" EZPZ_LAUNCHER=$launcher HYDRA_LAUNCHER=ssh HYDRA_LAUNCHER_EXEC=lab-ssh \
      "$probe" "$(basename "$capture")/$launcher" >job.sh
    lab-ssh node001 bash "$PWD/job.sh"
  done
done
"""
    placed = {
        "array": "node001=1",
        "no-mpiprocs": "node001=1,node002=1",
        "packed-chunks": "node001=1,node002=1",
        "torque-syntax": "node001=4,node002=4",
        "two-nodes": "node001=2,node002=2",
        "uneven": "node001=3,node002=1",
    }
    found = scenario(script, tmp_path, env={"CAPTURES": ROOT / "bats-tests/fixtures/pbs"})
    assert {label: line.split()[-1] for label, line in found.items()} == {
        f"{job}/{launcher}": hosts
        for job, hosts in placed.items()
        for launcher in ("openmpi", "hydra")
    }
