# shellcheck shell=bash
# What `ezpz doctor` asks about the machine's entry.

# The entry in force, why it is, and which of its modules this shell has loaded.
_ezpz_answer_doctor() {
  local REPLY='' reply name=''
  _ezpz_machine_load || return
  _ezpz_say machine "$_EZPZ_MACHINE"
  _ezpz_machine_records $'name\t'
  for name in ${reply[@]+"${reply[@]}"}; do _ezpz_say reason "${name%%$'\t'*}"; done
  _ezpz_machine_list modules
  for name in ${reply[@]+"${reply[@]}"}; do
    if _ezpz_find_loaded "$name"; then _ezpz_say loaded "$REPLY"; else _ezpz_say unloaded "$name"; fi
  done
  _ezpz_machine_variables env
  _ezpz_say env ${reply[@]+"${reply[@]}"}
  # Whoever brings a Python of their own gets no modules from ezpz_setup_env.
  if [[ -n ${CONDA_PREFIX-} ]] || { _ezpz_venv_is_usable "${VIRTUAL_ENV-}" && ! _ezpz_venv_is_ours "$VIRTUAL_ENV"; }; then
    _ezpz_say own_python yes
  fi
}

# Loads the modules in this process alone, to see whether they would.
_ezpz_answer_doctor_modules() { ezpz_load_modules >&2 && _ezpz_say loaded "${LOADEDMODULES-}"; }
