# shellcheck shell=bash
# Choosing the venv, and making it where needed.

# Usage: ezpz_setup_python [--dry-run] [--refit] [VENV]    Makes the venv where needed, and activates it.
ezpz_setup_python() {
  if _ezpz_has_flag "$@"; then
    _ezpz_set_up_with_flags ezpz_setup_python "$@"
    return
  fi
  _ezpz_prepare_python "${1-}" && _ezpz_python_report
}

# Usage: _ezpz_set_up_with_flags FUNCTION WORD...    Calls it with the other words, and the flags noted.
_ezpz_set_up_with_flags() {
  local _ezpz_function="$1" _ezpz_word='' _EZPZ_DRY_RUN='' _EZPZ_REFIT=''
  shift
  for _ezpz_word in "$@"; do
    shift
    case $_ezpz_word in
      --dry-run) _EZPZ_DRY_RUN=1 ;;
      --refit) _EZPZ_REFIT=1 ;;
      *) set -- "$@" "$_ezpz_word" ;;
    esac
  done
  if _ezpz_has_flag "$@"; then
    _ezpz_usage "$_ezpz_function" "$@"
  elif [[ -n $_EZPZ_DRY_RUN ]]; then
    (export EZPZ_LOG_LEVEL=INFO && _ezpz_prepare_python "${1-}")
  else
    "$_ezpz_function" "$@"
  fi
}

# Usage: ezpz_doctor [FLAGS]    Runs `ezpz doctor`; before there is one, says what a set-up would do.
ezpz_doctor() {
  local REPLY='' plan='' fix=ezpz_setup_env lack='there is no python3 on PATH'
  if _ezpz_has ezpz-env; then
    ezpz-env doctor "$@"
    return
  fi
  _ezpz_base_python ''
  [[ -z $REPLY ]] || lack="python3 is $("$REPLY" -V 2>&1 </dev/null || :) at $REPLY"
  if plan=$(ezpz_setup_env --dry-run 2>&1); then
    lack="ezpz is not set up in this shell, and $lack"
  else
    lack="the set-up would fail, and $lack" fix='ezpz_setup_env --dry-run'
  fi
  if [[ " $* " == *' --json '* ]]; then
    lack=${lack//[\\\"[:cntrl:]]/?} plan=${plan//$'\n'/; } && plan=${plan//[\\\"[:cntrl:]]/?}
    printf '[{"name": "python", "status": "error", "message": "%s", "remedy": "%s"}' "$lack; ${plan//ezpz: /}" "$fix"
    printf ',\n {"name": "%s", "status": "warning", "message": "not checked, after an error", "remedy": "ezpz doctor"}' \
      scheduler hostfile mpi torch wandb
    echo ']'
  else
    printf '%s\n\nerror   python      %s\n%19s fix: %s\n' "$plan" "${lack//[[:cntrl:]]/?}" '' "$fix"
  fi
  return 1
}

_ezpz_python_report() {
  ! typeset -f python >/dev/null 2>&1 ||
    _ezpz_warn "python is a function in this shell, and hides the venv's; if it runs a container, launch with --container IMAGE"
  _ezpz_venv_report "$VENV_DIR" && _ezpz_project_report "$VENV_DIR"
}

# Is a conda environment or a venv of the user's own active? If so, the site's modules are not loaded.
_ezpz_user_brought_python() {
  [[ -n ${CONDA_PREFIX-} ]] || { _ezpz_venv_is_usable "${VIRTUAL_ENV-}" && ! _ezpz_venv_is_ours "$VIRTUAL_ENV"; }
}

# Usage: _ezpz_prepare_python VENV [adding]    As ezpz_setup_python, without the summary.
_ezpz_prepare_python() {
  local REPLY _EZPZ_DONE="${_EZPZ_DONE:-:}" _ezpz_active='' _ezpz_home='' _ezpz_defaults _ezpz_activated="${_EZPZ_ACTIVATED-}"
  local _EZPZ_CHOSEN_MODULES='' _EZPZ_CHOSEN_PYTHON='' _EZPZ_CHOSEN_AGAIN='' _EZPZ_OWN_MODULES='' _EZPZ_MODULE_PATH="${MODULEPATH-}"
  _ezpz_check_wishes || return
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
  _ezpz_relaxed _ezpz_release_modules "${1:-$_ezpz_active}"
  local _ezpz_loaded="${LOADEDMODULES-}"
  if _ezpz_user_brought_python; then
    _ezpz_load_variables || return
  else
    ezpz_load_modules || return
  fi

  if [[ -n ${_EZPZ_DRY_RUN-} && ${LOADEDMODULES-} != "$_ezpz_loaded" ]]; then
    _ezpz_machine_get modules && _ezpz_info modules "would load $REPLY, as the entry for $_EZPZ_MACHINE says"
  fi

  local _ezpz_venv="${1:-$_ezpz_active}" _ezpz_searched=''
  if [[ -z $_ezpz_venv ]]; then
    _ezpz_base_python '' && _ezpz_default_venv "$REPLY" "$_ezpz_home" || return
    _ezpz_venv=$REPLY
  fi
  _ezpz_venv_path "$_ezpz_venv" && _ezpz_venv=$REPLY && _ezpz_choose_base "$_ezpz_venv" || return
  local venv="$_ezpz_venv" base="$REPLY"
  if [[ -n $_ezpz_searched && -n $_EZPZ_CHOSEN_MODULES$_EZPZ_CHOSEN_PYTHON && ! -e $venv ]]; then venv=$_ezpz_searched; fi
  [[ -z ${_EZPZ_LOADED-} || -n ${_EZPZ_LOADED_FOR-} ]] || export _EZPZ_LOADED_FOR="$venv"
  if [[ -n ${_EZPZ_DRY_RUN-} ]]; then
    [[ -n $base || -e $venv ]] || { _ezpz_info venv "would make $venv on it, and then choose a build of torch" && return; }
    _ezpz_installer "$venv" "$base" ezpz.installer.preview:preview "$base"
    return
  fi

  # The context is whatever decides which packages Python sees. The marker keeps it on one line.
  local context="$base ${PYTHONPATH-} ${PYTHONUSERBASE-} ${PYTHONNOUSERSITE-}"
  context=${context//$'\n'/ }
  if [[ -n ${_EZPZ_REFIT-}$_EZPZ_CHOSEN_AGAIN ]] || ! _ezpz_venv_is_current "$venv" "$context"; then
    # The next report compares the venv with the last sync, even if this shell is killed first.
    [[ ! -f $venv/.ezpz-sync/state ]] || true 2>/dev/null >|"$venv/.ezpz-sync/unchecked" || :
    _ezpz_installer "$venv" "$base" ezpz.installer.prepare:set_up "$base" "$context" || return
    # This very library may have lain in a venv that is now on another Python.
    if [[ -n ${_EZPZ_DIR-} && ! -d $_EZPZ_DIR ]]; then
      _EZPZ_DIR=$("$venv/bin/python" -I -c 'import ezpz; print(ezpz.__path__[0])')/shell
    fi
  fi
  _ezpz_venv_activate "$venv" || return
  # To go on with the active venv is not to choose it for this folder.
  [[ -z $_ezpz_active ]] || _EZPZ_ACTIVATED=$_ezpz_activated
}

# Usage: _ezpz_venv_is_anothers VENV [adding]    Has the user taken the active VENV along into another
# project? If so, sets REPLY to that project's folder. The answer is no for a venv that the user made
# and activated by hand, or chose in this project; and if the venv or this folder lies in no project.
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

# Usage: _ezpz_default_venv PYTHON [PROJECT]    Sets REPLY to the venv's path. On a machine in the table,
# it also sets _ezpz_searched to the path for a venv whose base is searched for, which cannot name it.
_ezpz_default_venv() {
  local python="$1" prefix="${1%/*/*}" folder='' plain='' named=''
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
  _ezpz_searched=${REPLY%-"${prefix##*/}"}
  [[ ! -d $REPLY ]] || return 0
  named=$REPLY
  if [[ -d $_ezpz_searched ]] && ! _ezpz_has_other_python "$_ezpz_searched" "$1"; then
    named=$_ezpz_searched
  elif _ezpz_venv_is_ours "$plain" && _ezpz_venv_says "$plain" "context=$1 "; then
    named=$plain # it was made before the machine had an entry, and holds the user's packages
  fi
  REPLY=$named
}

# Usage: _ezpz_has_other_python VENV PYTHON    Is PYTHON the user's own choice, and not that venv's base?
_ezpz_has_other_python() {
  ! _ezpz_venv_says "$1" "context=$2 " || return 1
  _ezpz_user_brought_python && return
  _ezpz_own_modules && _ezpz_python_module "$REPLY" && ! _ezpz_venv_says "$1" "beside=$REPLY" || return 1
  local name="$REPLY"
  _ezpz_venv_value "$1" modules && [[ " $REPLY " != *" $name "* ]]
}
