# shellcheck shell=bash
# Choosing the base Python and the venv on top of it.

# Usage: ezpz_setup_python [VENV]    Makes the venv where needed, and activates it.
ezpz_setup_python() {
  if _ezpz_has_flag "$@"; then
    _ezpz_usage ezpz_setup_python "$@"
    return
  fi
  _ezpz_prepare_python "${1-}" && _ezpz_venv_report "$VENV_DIR"
}

_ezpz_prepare_python() {
  local REPLY _EZPZ_DONE="${_EZPZ_DONE:-:}" _ezpz_active=''
  if _ezpz_venv_is_usable "${VIRTUAL_ENV-}"; then _ezpz_active=$VIRTUAL_ENV; fi
  if [[ -z ${CONDA_PREFIX-} ]] && { [[ -z $_ezpz_active ]] || _ezpz_venv_is_ours "$_ezpz_active"; }; then
    ezpz_load_modules || return
  else
    _ezpz_load_variables || return
  fi

  local venv="${1:-$_ezpz_active}" base=''
  if [[ -n $venv ]]; then
    _ezpz_venv_path "$venv" || return
    venv=$REPLY
  fi
  _ezpz_base_python "$venv"
  base=$REPLY
  if [[ -z $venv ]]; then
    _ezpz_default_venv "$base" && _ezpz_venv_path "$REPLY" || return
    venv=$REPLY
  fi

  # Whatever decides which packages Python sees, on one line.
  local context="$base ${PYTHONPATH-} ${PYTHONUSERBASE-} ${PYTHONNOUSERSITE-}"
  context=${context//$'\n'/ }
  if ! _ezpz_venv_is_current "$venv" "$context"; then
    _ezpz_installer "$venv" "$base" setup "$context" || return
  fi
  _ezpz_venv_activate "$venv"
}

# Usage: _ezpz_base_python VENV    Sets REPLY to the first Python on PATH that is neither
# VENV's nor in a venv that we made; empty if there is none.
_ezpz_base_python() {
  local rest="${PATH-}:" folder
  while [[ -n $rest ]]; do
    folder=${rest%%:*} rest=${rest#*:}
    folder=${folder%/}
    [[ $folder == /* && -x $folder/python3 && ! $folder -ef ${1:+$1/bin} ]] || continue
    _ezpz_venv_is_ours "${folder%/*}" && continue
    REPLY=$folder/python3
    return 0
  done
  REPLY=''
}

# Usage: _ezpz_default_venv PYTHON    Sets REPLY to the venv's folder, from the working folder.
_ezpz_default_venv() {
  local python="$1" prefix="${1%/*/*}"
  if [[ -z ${_EZPZ_MACHINE-} ]]; then
    REPLY=.venv
    return 0
  fi
  # Python finds its prefix the same way: a venv is its own, anything else follows the link.
  if [[ ! -f $prefix/pyvenv.cfg && (-L $python || -L ${python%/*}) ]]; then
    python=$(command readlink -f "$python") && prefix=${python%/*/*}
  fi
  _ezpz_working_dir || return
  local folder="$REPLY"
  REPLY=venvs/$_EZPZ_MACHINE/${folder##*/}-${prefix##*/}
  # One from before the machine had an entry holds the user's packages.
  if [[ ! -d $folder/$REPLY ]] && _ezpz_venv_is_ours "$folder/.venv" &&
    _ezpz_venv_says "$folder/.venv" "context=$1 "; then
    REPLY=.venv
  fi
}
