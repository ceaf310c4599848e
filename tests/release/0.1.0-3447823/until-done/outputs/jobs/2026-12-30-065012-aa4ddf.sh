#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=1
#SBATCH --time=00:20:00
#SBATCH --partition=debug
#SBATCH --output=train-%j.log
#SBATCH --open-mode=append
#SBATCH --export=ALL
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@120
#SBATCH --no-requeue

trap '' USR1 # the wall-time warning is for the ranks
cd /tmp/release-sample/project || exit
[[ ${1-} == --inside ]] || exec /tmp/release-sample/project/.venv/bin/python -m ezpz.submit.until_done /tmp/release-sample/project/outputs/jobs/2026-12-30-065012-aa4ddf
source /tmp/release-sample/project/.venv/lib/python3.11/site-packages/ezpz/shell/ezpz.sh || exit
_ezpz_restore_site /tmp/release-sample/project/.venv || exit
_ezpz_venv_activate /tmp/release-sample/project/.venv || exit
ezpz_setup_job || exit
source /tmp/release-sample/project/outputs/jobs/2026-12-30-065012-aa4ddf.env || exit
/tmp/release-sample/project/.venv/bin/python -m ezpz.submit.project /tmp/release-sample/project/outputs/jobs/2026-12-30-065012-aa4ddf.digests

trap - USR1
ezpz_launch -n 1 -x GREETING -- python train.py 4
