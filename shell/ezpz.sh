# shellcheck shell=bash
# The ezpz shell library, for bash 3.2 and later and for zsh:
#
#   source ezpz.sh && ezpz_setup_env
#   ezpz_launch python train.py
#
# This file holds the entry point and loads the rest from lib/.

# >>> loader: `make dist` replaces this block with the files that it loads
if [[ -n ${BASH_VERSION-} ]]; then _EZPZ_DIR=${BASH_SOURCE[0]}; else _EZPZ_DIR=$0; fi
[[ $_EZPZ_DIR == /* ]] || _EZPZ_DIR=$PWD/$_EZPZ_DIR
_EZPZ_DIR=${_EZPZ_DIR%/*}
for _ezpz_file in "$_EZPZ_DIR"/lib/*.sh; do
  # shellcheck source=/dev/null
  source "$_ezpz_file" || return
done
unset _ezpz_file
# <<< loader

# Usage: ezpz_setup_env [VENV [HOSTFILE]]    Sets up Python, then the job.
ezpz_setup_env() {
  ezpz_setup_python "${1-}" && ezpz_setup_job "${2-}"
}
