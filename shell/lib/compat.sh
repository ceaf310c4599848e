# shellcheck shell=bash
# Getters and wrappers that existing scripts call. A getter prints its value and changes nothing.

# Usage: log_message LEVEL TEXT...    LEVEL is DEBUG, INFO, WARN, ERROR or FATAL. A lone word is text.
function log_message {
  (($# != 1)) || set -- INFO "$1"
  local IFS=' ' level="${1:-INFO}"
  if _ezpz_is_logged "$level"; then printf '[%s] %s: %s\n' "$(ezpz_get_tstamp)" "$level" "${*:2}" >&2; fi
}

# Usage: _ezpz_print_export NAME [HOSTFILE]    Detects the job in a subshell, and prints one export.
_ezpz_print_export() (
  _ezpz_job_detect "${2-}" && _ezpz_variable "$1" && printf '%s\n' "$REPLY"
)

ezpz_get_num_gpus_per_host() { _ezpz_print_export NGPU_PER_HOST; }
ezpz_get_num_gpus_total() { _ezpz_print_export NGPUS; }
ezpz_get_tstamp() { command date +%Y-%m-%d-%H%M%S; }

ezpz_get_num_hosts() {
  if _ezpz_has_flag "$@"; then
    _ezpz_usage ezpz_get_num_hosts "$@"
    return
  fi
  _ezpz_print_export NHOSTS "${1-}"
}

ezpz_print_hosts() {
  if _ezpz_has_flag "$@"; then
    _ezpz_usage ezpz_print_hosts "$@"
    return
  fi
  (_ezpz_job_detect "${1-}" && command cat "$EZPZ_JOB_HOSTS")
}

ezpz_get_scheduler_type() {
  local scheduler=''
  scheduler=$(_ezpz_print_export EZPZ_JOB_SCHEDULER) && printf '%s\n' "${scheduler/none/unknown}"
}

ezpz_get_pbs_nodefile_from_hostname() (
  export HOSTFILE='' EZPZ_SCHEDULER=pbs
  _ezpz_job_detect || return
  [[ -n $EZPZ_JOB_ID ]] ||
    _ezpz_error "none of your PBS jobs runs on $_EZPZ_HOST" "see where they run: qstat -n1 -u \$USER" || return
  printf '%s\n' "$PBS_NODEFILE"
)

# Usage: ezpz_setup [VENV]    The job, the modules and a venv that exists; with none, ezpz_setup_env.
ezpz_setup() {
  if _ezpz_has_flag "$@"; then
    _ezpz_usage ezpz_setup "$@"
    return
  fi
  if [[ -z ${1-} ]]; then
    ezpz_setup_env
  else
    ezpz_load_modules && ezpz_activate_venv "$1" && ezpz_setup_job
  fi
}

# Usage: _ezpz_load_modules_of MACHINE    As sh, `NAME=VALUE function` would leave NAME set.
_ezpz_load_modules_of() {
  local -x EZPZ_MACHINE="$1"
  ezpz_load_modules
}

ezpz_load_modules_aurora() { _ezpz_load_modules_of aurora; }
ezpz_load_new_pt_modules_aurora() { _ezpz_load_modules_of aurora; }
ezpz_load_modules_sunspot() { _ezpz_load_modules_of sunspot; }
ezpz_load_modules_polaris() { _ezpz_load_modules_of polaris; }
ezpz_setup_xpu() { ezpz_load_modules; }
ezpz_setup_conda() { ezpz_load_modules; }
