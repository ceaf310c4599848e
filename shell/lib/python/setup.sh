# shellcheck shell=bash
# Choosing the base Python and the venv on top of it.

# Usage: ezpz_setup_python [VENV]    Makes the venv where needed, and activates it.
ezpz_setup_python() {
  if _ezpz_has_flag "$@"; then
    _ezpz_usage ezpz_setup_python "$@"
    return
  fi
  _ezpz_prepare_python "${1-}" && _ezpz_venv_report "$VENV_DIR" && _ezpz_project_report "$VENV_DIR"
}

# Is a conda environment or a venv of the user's own active? If so, the site's modules are not loaded.
_ezpz_user_brought_python() {
  [[ -n ${CONDA_PREFIX-} ]] || { _ezpz_venv_is_usable "${VIRTUAL_ENV-}" && ! _ezpz_venv_is_ours "$VIRTUAL_ENV"; }
}

# Usage: _ezpz_prepare_python VENV    As ezpz_setup_python, without the summary.
_ezpz_prepare_python() {
  local REPLY _EZPZ_DONE="${_EZPZ_DONE:-:}" _ezpz_active=''
  if _ezpz_venv_is_usable "${VIRTUAL_ENV-}"; then _ezpz_active=$VIRTUAL_ENV; fi
  if _ezpz_user_brought_python; then
    _ezpz_load_variables || return
  else
    ezpz_load_modules || return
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

  # The context is whatever decides which packages Python sees. The marker keeps it on one line.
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

# Usage: _ezpz_default_venv PYTHON    Sets REPLY to the venv's path.
_ezpz_default_venv() {
  local python="$1" prefix="${1%/*/*}" folder='' plain=''
  _ezpz_venv_home
  folder=$REPLY
  _ezpz_plain_venv "$folder"
  plain=${folder%/}/$REPLY
  if [[ -z ${_EZPZ_MACHINE-} ]]; then
    REPLY=$plain
    return
  fi
  # Find the prefix as Python does: a venv is its own prefix, and any other link is followed.
  if [[ ! -f $prefix/pyvenv.cfg && (-L $python || -L ${python%/*}) ]]; then
    python=$(command readlink -f "$python") && prefix=${python%/*/*}
  fi
  REPLY=${folder%/}/venvs/$_EZPZ_MACHINE/${folder##*/}-${prefix##*/}
  # Keep using a venv that was made before the machine had an entry: it holds the user's packages.
  if [[ ! -d $REPLY ]] && _ezpz_venv_is_ours "$plain" && _ezpz_venv_says "$plain" "context=$1 "; then
    REPLY=$plain
  fi
}
