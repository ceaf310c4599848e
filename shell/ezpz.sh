# shellcheck shell=bash
# The ezpz shell library, for bash 3.2 and later and for zsh:
#
#   source ezpz.sh && ezpz_setup_env
#   ezpz_launch python train.py
#
# This file holds the entry point and loads the rest from lib/:
#
#   core/     messages and small tools       python/   the venv
#   machine/  the machine table and modules  launch/   sizes, and the launcher's line
#   job/      the job's hosts and GPUs       answers.sh, compat.sh: for Python, and for old scripts
#
# A private function takes arguments, and answers in REPLY or in the array reply.
# Under bash 3.2, the caller's IFS must not be empty.

case ${BASH_VERSION-}${ZSH_VERSION-} in '') # in words that any sh can read
  printf 'ezpz: %s\n  fix: %s\n' 'this library needs bash or zsh, and this shell is neither' \
    "start the script with #!/bin/bash; with sbatch --wrap, write --wrap 'bash job.sh'" >&2
  return 1
  ;;
esac

# >>> loader: `make dist` replaces this block with the files that it loads
if [[ -n ${BASH_VERSION-} ]]; then _EZPZ_DIR=${BASH_SOURCE[0]}; else _EZPZ_DIR=$0; fi
[[ $_EZPZ_DIR == /* ]] || _EZPZ_DIR=$PWD/$_EZPZ_DIR
_EZPZ_DIR=${_EZPZ_DIR%/*}
if [[ ! -r $_EZPZ_DIR/lib/core/log.sh ]]; then
  printf 'ezpz: %s\n  fix: %s\n' "this ezpz.sh needs the lib folder beside it, and $_EZPZ_DIR has none" \
    'source it by its path in the checkout, or use the single file that make dist writes' >&2
  return 1
fi
# The files are listed by name, since a glob obeys the user's options.
for _ezpz_file in answers compat core/log core/usage core/util machine/machine machine/modules \
  job/gpus job/inherited job/job job/restore job/scheduler python/base python/install python/project python/setup python/venv \
  launch/choose launch/environment launch/launch launch/launchers launch/plan launch/sizes launch/unsupervised; do
  # shellcheck source=/dev/null
  source "$_EZPZ_DIR/lib/$_ezpz_file.sh" || return
done
unset _ezpz_file
# bash 3.2 cannot change case without a process, so each name is spelt out. `read` fails at the end.
IFS= read -r -d '' _EZPZ_AWK_HOSTS <"$_EZPZ_DIR/lib/job/hosts.awk" || :
IFS= read -r -d '' _EZPZ_AWK_JOB <"$_EZPZ_DIR/lib/job/job.awk" || :
IFS= read -r -d '' _EZPZ_AWK_MACHINE <"$_EZPZ_DIR/lib/machine/machine.awk" || :
IFS= read -r -d '' _EZPZ_AWK_PBS <"$_EZPZ_DIR/lib/job/pbs.awk" || :
IFS= read -r -d '' _EZPZ_AWK_SLURM <"$_EZPZ_DIR/lib/job/slurm.awk" || :
IFS= read -r -d '' _EZPZ_AWK_TABLE <"$_EZPZ_DIR/lib/machine/table.awk" || :
IFS= read -r -d '' _EZPZ_AWK_TEXT <"$_EZPZ_DIR/lib/core/text.awk" || :
IFS= read -r -d '' _EZPZ_AWK_YAML <"$_EZPZ_DIR/lib/machine/yaml.awk" || :
IFS= read -r -d '' _EZPZ_BUILTIN_TABLE <"$_EZPZ_DIR/machines.yaml" || :
# <<< loader

_ezpz_drop_inherited

# Usage: ezpz_setup_env [--dry-run] [--refit] [VENV [HOSTFILE]]    Sets up Python, then the job.
ezpz_setup_env() {
  if _ezpz_has_flag "$@"; then
    _ezpz_set_up_with_flags ezpz_setup_env "$@"
    return
  fi
  local _EZPZ_DONE=:
  # A bad host file should fail before a venv is built, and after ssh the job names the machine.
  _ezpz_job_detect "${2-}" && ezpz_setup_python "${1-}" && ezpz_setup_job "${2-}"
}
