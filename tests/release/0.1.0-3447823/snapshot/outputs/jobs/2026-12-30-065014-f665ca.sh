#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --time=00:05:00
#SBATCH --partition=debug
#SBATCH --output=train-%j.log
#SBATCH --open-mode=append
#SBATCH --export=ALL
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1

cd /tmp/release-sample/project || exit
source /tmp/release-sample/project/.venv/lib/python3.11/site-packages/ezpz/shell/ezpz.sh || exit
_ezpz_restore_site /tmp/release-sample/project/.venv || exit
_ezpz_venv_activate /tmp/release-sample/project/.venv || exit
ezpz_setup_job || exit
export EZPZ_SNAPSHOT=/tmp/release-sample/project/outputs/jobs/2026-12-30-065014-f665ca.code

ezpz_launch -n 2 -- python -m train config.yaml
status=$?
echo "ezpz: job $SLURM_JOB_ID ended with status $status"
exit "$status"
