# shellcheck shell=bash
# What `ezpz submit` asks of the machine, and how its job scripts set up what was active.

_ezpz_answer_submit() {
  local REPLY='' reply key=''
  _ezpz_job_find 2>/dev/null || : # which job this is does not matter here
  _ezpz_machine_load || return
  _ezpz_say scheduler "$_EZPZ_SCHEDULER"
  _ezpz_say name "$_EZPZ_MACHINE"
  _ezpz_machine_get scheduler
  _ezpz_say table_scheduler "$REPLY"
  for key in required queue filesystems select options; do
    _ezpz_machine_list "submit.$key"
    _ezpz_say "$key" ${reply[@]+"${reply[@]}"}
  done
}

# Usage: _ezpz_restore_modules MODULEPATH NAME...    Some modules exist on login nodes only.
_ezpz_restore_modules() {
  local REPLY='' reply _ezpz_name='' _ezpz_folders="$1"
  shift
  for _ezpz_name in "$@"; do
    ! _ezpz_find_loaded "$_ezpz_name" || continue
    if _ezpz_has module || _ezpz_find_module_command; then
      [[ -z $_ezpz_folders ]] || export MODULEPATH="$_ezpz_folders${MODULEPATH:+:$MODULEPATH}"
      _ezpz_folders=''
      ! _ezpz_load_module "$_ezpz_name" || continue
    fi
    _ezpz_warn "module '$_ezpz_name' was loaded at submission, and does not load here"
  done
}

# Usage: _ezpz_restore_site VENV    The table's set-up, unless the user brought their own Python.
_ezpz_restore_site() {
  local REPLY='' reply _ezpz_name=''
  _ezpz_machine_load || return
  _ezpz_machine_list modules
  for _ezpz_name in ${reply[@]+"${reply[@]}"}; do
    _ezpz_find_loaded "$_ezpz_name" || _ezpz_venv_is_ours "$1" || {
      _ezpz_load_variables
      return
    }
  done
  ezpz_load_modules
}

# Usage: _ezpz_restore_conda PREFIX    As conda and micromamba activate, which a job may lack.
_ezpz_restore_conda() {
  local _ezpz_file=''
  [[ ${CONDA_PREFIX-} != "$1" ]] || return 0
  export CONDA_PREFIX="$1" PATH="$1/bin:$PATH"
  for _ezpz_file in "$1"/etc/conda/activate.d/*.sh; do
    # shellcheck source=/dev/null
    [[ ! -r $_ezpz_file ]] || source "$_ezpz_file"
  done
}
