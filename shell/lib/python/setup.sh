# shellcheck shell=bash
# Choosing the base Python and the venv on top of it.

# Usage: ezpz_setup_python [VENV]    Makes the venv where needed, and activates it.
ezpz_setup_python() {
  if _ezpz_has_flag "$@"; then
    _ezpz_usage ezpz_setup_python "$@"
    return
  fi
  _ezpz_prepare_python "${1-}" && _ezpz_python_report
}

_ezpz_python_report() { _ezpz_venv_report "$VENV_DIR" && _ezpz_project_report "$VENV_DIR"; }

# Is a conda environment or a venv of the user's own active? If so, the site's modules are not loaded.
_ezpz_user_brought_python() {
  [[ -n ${CONDA_PREFIX-} ]] || { _ezpz_venv_is_usable "${VIRTUAL_ENV-}" && ! _ezpz_venv_is_ours "$VIRTUAL_ENV"; }
}

# Usage: _ezpz_prepare_python VENV [adding]    As ezpz_setup_python, without the summary.
_ezpz_prepare_python() {
  local REPLY _EZPZ_DONE="${_EZPZ_DONE:-:}" _ezpz_active='' _ezpz_home='' _ezpz_defaults _ezpz_activated="${_EZPZ_ACTIVATED-}"
  if [[ -z $1 ]] && _ezpz_venv_is_usable "${VIRTUAL_ENV-}"; then
    _ezpz_choose_defaults || return # finds the machine, which names a project's venv
    if _ezpz_venv_is_anothers "$VIRTUAL_ENV" "${2-}"; then
      _ezpz_home=$REPLY
      _ezpz_info venv "leaving $VIRTUAL_ENV, which is another project's"
      _ezpz_venv_leave
    else
      _ezpz_active=$VIRTUAL_ENV
    fi
  fi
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
    _ezpz_default_venv "$base" "$_ezpz_home" && _ezpz_venv_path "$REPLY" || return
    venv=$REPLY
  fi

  # The context is whatever decides which packages Python sees. The marker keeps it on one line.
  local context="$base ${PYTHONPATH-} ${PYTHONUSERBASE-} ${PYTHONNOUSERSITE-}"
  context=${context//$'\n'/ }
  if ! _ezpz_venv_is_current "$venv" "$context"; then
    # The next report compares the venv with the last sync, even if this shell is killed first.
    [[ ! -f $venv/.ezpz-sync/state ]] || true 2>/dev/null >|"$venv/.ezpz-sync/unchecked" || :
    _ezpz_installer "$venv" "$base" ezpz.installer.prepare:set_up "$base" "$context" || return
  fi
  _ezpz_venv_activate "$venv" || return
  # To go on with the active venv is not to choose it for this folder.
  [[ -z $_ezpz_active ]] || _EZPZ_ACTIVATED=$_ezpz_activated
}

# Usage: _ezpz_venv_is_anothers VENV [adding]    Has the user taken the active VENV along into another
# project? If so, sets REPLY to that project's folder.
_ezpz_venv_is_anothers() {
  local activated="${_EZPZ_ACTIVATED-}" here='' theirs=''
  _ezpz_venv_is_ours "$1" || [[ $activated == "$1":* ]] || return 1
  [[ ! ${activated#*:} -ef $PWD ]] || return 1
  _ezpz_venv_home && _ezpz_project_around "$REPLY" || return 1
  here=$REPLY
  if _ezpz_venv_home "${activated#*:}" && _ezpz_project_around "$REPLY" && [[ $REPLY -ef $here && -n $activated ]]; then
    return 1
  fi
  _ezpz_project_around "${1%/*}" && [[ ! $REPLY -ef $here ]] || return 1
  theirs=$REPLY
  if ! _ezpz_has_own_venv "$here"; then
    # This may be the checkout of a package to add, or a part of the venv's project.
    [[ -z $2 ]] || return 1
    [[ -f $here/uv.lock ]] || ! _ezpz_lies_in "$here" "$theirs" || return 1
  fi
  REPLY=$here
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

# Usage: _ezpz_default_venv PYTHON [PROJECT]    Sets REPLY to the venv's path.
_ezpz_default_venv() {
  local python="$1" prefix="${1%/*/*}" folder='' plain=''
  _ezpz_venv_home
  folder=${2:-$REPLY}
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
