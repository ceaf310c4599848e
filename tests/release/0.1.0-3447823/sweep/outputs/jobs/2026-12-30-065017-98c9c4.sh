#!/bin/bash
#SBATCH --job-name=trials
#SBATCH --nodes=1
#SBATCH --time=00:05:00
#SBATCH --partition=debug
#SBATCH --output=trials-%j.log
#SBATCH --open-mode=append
#SBATCH --export=ALL
#SBATCH --exclusive

cd /tmp/release-sample/project || exit
source /tmp/release-sample/project/.venv/lib/python3.11/site-packages/ezpz/shell/ezpz.sh || exit
_ezpz_restore_site /tmp/release-sample/project/.venv || exit
_ezpz_venv_activate /tmp/release-sample/project/.venv || exit
ezpz_setup_job || exit
/tmp/release-sample/project/.venv/bin/python -m ezpz.submit.project /tmp/release-sample/project/outputs/jobs/2026-12-30-065017-98c9c4.digests

_ezpz_sweep -- trials.txt
status=$?
echo "ezpz: job $SLURM_JOB_ID ended with status $status"
exit "$status"
