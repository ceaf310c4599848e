# shellcheck shell=bash
# The user's project, and whether the venv is in step with it. ezpz/project/ installs it.

# Usage: ezpz_sync [FLAGS]    Installs the working folder's project, on the base's torch.
ezpz_sync() {
  if _ezpz_wants_help "$@"; then
    _ezpz_usage ezpz_sync "$@"
    return
  fi
  local REPLY='' folder='' files='' _EZPZ_DONE="${_EZPZ_DONE:-:}"
  _ezpz_project_dir
  folder=$REPLY
  if _ezpz_project_files "$folder"; then
    files=$REPLY
  elif [[ ${*-} != *-r* ]] && ! _ezpz_has_only_code "$folder"; then
    _ezpz_error "$folder has no uv.lock, pyproject.toml, requirements.txt, environment.yml or setup.py to install from" \
      "cd to the project's top folder; for single packages, use ezpz_install"
    return
  fi
  _ezpz_prepare_python '' || return
  _ezpz_installer "$VENV_DIR" "$PYTHON_EXEC" ezpz.project.sync:sync "$folder" "$files" "$@" || return
  unset VIRTUAL_ENV # so that the activate script, which may have changed, is read again
  _ezpz_venv_activate "$VENV_DIR" && _ezpz_prepare_python '' || return
  command rm -f "$VENV_DIR/.ezpz-sync/unchecked" # the sync has just compared
  _ezpz_python_report
}

# Usage: _ezpz_project_dir [DIR]
# Sets REPLY to DIR (default: the working folder), or to a folder above it whose uv.lock covers it.
# The search stops below the home folder, and below any folder that the user cannot write to.
# In somebody else's folder, a lock covers only the members of its workspace.
_ezpz_project_dir() {
  _ezpz_working_dir
  REPLY=${1:-$REPLY}
  local here="$REPLY" folder="$REPLY" inner=''
  while [[ ! -f $folder/uv.lock || ! -f $folder/pyproject.toml ]]; do
    if [[ -z $inner ]] && { [[ -e $folder/.git ]] || _ezpz_project_files "$folder"; }; then inner=$folder; fi
    REPLY=$here
    folder=${folder%/*}
    [[ $folder == /* && -w $folder && ! $folder -ef ${HOME-} ]] || return 0
  done
  if [[ -n $inner ]]; then # a project or a repository of its own
    if _ezpz_is_workspace_member "$folder/uv.lock" "${inner#"$folder"/}"; then REPLY=$folder; fi
  elif [[ -O $folder ]]; then
    REPLY=$folder
  fi
}

# Usage: _ezpz_is_workspace_member LOCK RELATIVE_PATH
_ezpz_is_workspace_member() {
  local line='' workspace=''
  [[ -r $1 ]] || return 1
  while IFS= read -r line; do
    case $line in
      'members = ['*) workspace=1 ;;
      '[[package]]'*) [[ -n $workspace ]] || return 1 ;;
      "source = { editable = \"$2\""* | "source = { virtual = \"$2\""*) return 0 ;;
    esac
  done <"$1"
  return 1
}

# Usage: _ezpz_venv_home [DIR]    Sets REPLY to the folder of the default venv for DIR (default: the
# working folder). That is the project's folder, unless DIR has a venv.
_ezpz_venv_home() {
  _ezpz_working_dir
  local here="${1:-$REPLY}" home=''
  REPLY=$here
  [[ ! -e $here/.venv && ! -e $here/.venv-ezpz && ! -e $here/venvs ]] || return 0
  _ezpz_project_dir "$here"
  home=$REPLY
  # A project without a lock counts from a subfolder once it has a venv.
  if _ezpz_project_around "$home" && [[ -O $REPLY ]] && _ezpz_has_own_venv "$REPLY"; then
    here=$REPLY
    if _ezpz_project_files "$here"; then home=$here; fi
  fi
  REPLY=$home
}

# Usage: _ezpz_project_around DIR    Sets REPLY to the nearest folder, from DIR up to but not into the
# home folder, that has a venv, a repository or a project's files. Fails if there is none.
_ezpz_project_around() {
  local folder="$1"
  [[ ! $folder -ef ${HOME-} ]] || _ezpz_has_own_venv "$folder" || return 1
  until _ezpz_has_own_venv "$folder" || [[ -e $folder/.git || -f $folder/.venv/pyvenv.cfg ]] || _ezpz_project_files "$folder"; do
    folder=${folder%/*}
    [[ $folder == /* && ! $folder -ef ${HOME-} ]] || return 1
  done
  REPLY=$folder
}

# Usage: _ezpz_has_own_venv DIR    Has a set-up in DIR left a venv there?
_ezpz_has_own_venv() {
  [[ -d $1/.venv-ezpz || -f $1/.venv/.ezpz-venv || (-n ${_EZPZ_MACHINE-} && -d $1/venvs/${_EZPZ_MACHINE-}) ]]
}

# Usage: _ezpz_lies_in DIR TOP    Is DIR at or below TOP, by whatever path TOP is named?
_ezpz_lies_in() {
  local folder="$1"
  until [[ $folder -ef $2 ]]; do
    folder=${folder%/*}
    [[ $folder == /* ]] || return 1
  done
}

# Usage: _ezpz_project_files DIR    Sets REPLY to the names of the files to install from; fails without any.
_ezpz_project_files() {
  REPLY=''
  if [[ -f $1/uv.lock && -f $1/pyproject.toml ]]; then
    REPLY='uv.lock'
    return 0
  fi
  local lists='' name=''
  if _ezpz_has_pyproject "$1"; then
    REPLY=pyproject.toml
  elif _ezpz_file_has "$1/setup.py" setuptools distutils skbuild; then # else it is just a script
    REPLY=setup.py
  elif [[ ! -f $1/setup.py ]] && _ezpz_file_has "$1/setup.cfg" '[options'; then
    REPLY=setup.cfg
  fi
  for name in requirements.txt environment.yml environment.yaml; do
    if [[ -f $1/$name ]]; then lists=$name && break; fi
  done
  # Beside dependencies for pip, conda's file is another way to install the same.
  if [[ $lists == environment.* && $REPLY == pyproject.toml ]] && _ezpz_file_has "$1/$REPLY" dependencies; then lists=''; fi
  [[ -z $lists ]] || REPLY="${REPLY:+$REPLY and }$lists"
  for name in pylock.toml poetry.lock pdm.lock; do
    if [[ -f $1/$name && (-n $REPLY || $name == pylock.toml) ]]; then REPLY="${REPLY:+$REPLY and }$name" && break; fi
  done
  [[ -n $REPLY ]]
}

# Usage: _ezpz_has_pyproject DIR    Many a pyproject.toml holds only the settings of linters.
_ezpz_has_pyproject() { _ezpz_file_has "$1/pyproject.toml" '[project]' '[build-system]' '[tool.poetry'; }

# Usage: _ezpz_file_has FILE TEXT...    Does a line of FILE hold one of the texts?
_ezpz_file_has() {
  local file="$1" line='' text=''
  shift
  [[ -f $file && -r $file ]] || return 1
  while IFS= read -r line || [[ -n $line ]]; do
    for text in "$@"; do
      if [[ $line == *"$text"* ]]; then return 0; fi
    done
  done <"$file"
  return 1
}

# Usage: _ezpz_has_only_code DIR    Has it Python files, and no project around it that lists its needs?
_ezpz_has_only_code() {
  local REPLY=''
  if _ezpz_project_around "$1" && _ezpz_project_files "$REPLY"; then return 1; fi
  [[ -n $(command find "$1/" -maxdepth 3 -name '.?*' -prune -o -name '*.py' -print -quit 2>/dev/null) ]]
}

# Usage: _ezpz_plain_venv DIR    Sets REPLY to the venv's name, on a machine that has no entry.
# In a project .venv belongs to uv, which removes from it whatever the lock does not name.
_ezpz_plain_venv() {
  REPLY=.venv-ezpz
  if [[ -d $1/.venv-ezpz ]]; then
    return 0
  elif [[ -f $1/.venv/.ezpz-venv || -x $1/.venv/bin/ezpz-env ]]; then
    REPLY=.venv
  elif [[ ! -f $1/uv.lock ]] && { [[ -e $1/.venv ]] || ! _ezpz_has_pyproject "$1"; }; then
    REPLY=.venv
  fi
}

# Usage: _ezpz_project_state VENV    Sets reply to (STATE TEXT COMMAND); fails if there is no project.
# STATE is synced, changed, unsynced, or uv's for a venv that the user keeps with `uv sync`.
_ezpz_project_state() {
  local record="$1/.ezpz-sync" REPLY='' line='' here='' folder='' files='' found='' changed='' again=ezpz_sync copy=0
  _ezpz_project_dir
  here=$REPLY
  if [[ -r $record/state ]]; then
    while IFS= read -r line; do
      case $line in
        format=*) [[ $line == format=1 ]] || return 1 ;;
        folder=*) folder=${line#*=} ;;
        files=*) files=${line#*=} found=${line#*=} ;;
        found=*) found=${line#*=} ;;
        command=*) again=${line#*=} ;;
        input=*) _ezpz_same_file "${line#*=}" "$record/$((copy += 1))" || changed=${changed:-${line##*/}} ;;
      esac
    done <"$record/state"
  fi
  if [[ -z $folder ]] || { [[ ! $folder -ef $here ]] && _ezpz_project_files "$here"; }; then
    _ezpz_project_files "$here" || return
    reply=(unsynced "$REPLY here" ezpz_sync)
    [[ $here -ef $PWD ]] || reply=(unsynced "$REPLY in $here" ezpz_sync)
    if [[ $REPLY == uv.lock && $1 -ef $here/.venv ]] && ! _ezpz_venv_is_ours "$1"; then
      reply=("uv's" "uv sync removes the packages that ezpz needs from this venv" 'uv sync --inexact')
    fi
    return 0
  fi
  _ezpz_project_files "$folder" || [[ -z $found ]] || return
  [[ $REPLY == "$found" ]] || changed=${changed:-$REPLY}
  [[ $folder -ef $here ]] || again="cd $(printf %q "$folder") && $again"
  reply=(synced "in step with $files" "$again")
  [[ $again != *' --loose'* ]] || reply=(synced "as near to $files as --loose came" "$again")
  if [[ -r $record/differs ]] && IFS= read -r line <"$record/differs"; then
    reply=(changed "the venv is out of step with $files: $line" "$again")
  fi
  [[ ! -e $record/unchecked ]] || reply=(changed "the venv has changed, and has not been compared with $files" "$again")
  [[ -z $changed ]] || reply=(changed "$changed has changed since the last ezpz_sync" "$again")
  [[ ! -e $record/unfinished ]] || reply=(changed 'the last ezpz_sync has not finished' "$again")
}

# Usage: _ezpz_uv_would_strip VENV    Is it ezpz's venv, and also where uv installs the project?
# If so, sets reply to (TEXT COMMAND). The first `uv sync` writes the lock, so it is not waited for.
_ezpz_uv_would_strip() {
  local REPLY='' other=.venv-ezpz
  _ezpz_project_dir
  [[ $1 -ef $REPLY/.venv && -z ${UV_PROJECT_ENVIRONMENT-} ]] && _ezpz_venv_is_ours "$1" || return 1
  [[ -f $REPLY/uv.lock ]] || { _ezpz_has_pyproject "$REPLY" && _ezpz_has uv; } || return 1
  [[ $REPLY -ef $PWD ]] || printf -v other %q "$REPLY/$other"
  reply=("uv sync would strip this venv and cover the base's torch, since uv takes .venv for its own"
    "ezpz_setup_env $other && ezpz_sync")
}

# Usage: _ezpz_same_file FILE COPY    The copy has the time of the file, so cmp is seldom needed.
_ezpz_same_file() {
  [[ -f $1 && -f $2 ]] && { [[ ! $1 -nt $2 && ! $1 -ot $2 ]] || command cmp -s "$1" "$2"; }
}

# Usage: _ezpz_project_report VENV
_ezpz_project_report() {
  local reply REPLY=''
  if [[ -e $1/.ezpz-sync/unchecked && -w $1/.ezpz-sync ]]; then
    _ezpz_installer "$1" "$1/bin/python" ezpz.project.pins:compare || :
  fi
  _ezpz_project_state "$1" || return 0
  set -- "$1" "${reply[@]}"
  case $2 in
    synced) _ezpz_info project "$3" ;;
    changed) _ezpz_warn "$3; fix: $4" ;;
    unsynced) _ezpz_info project "to install the $3, with no second torch, run: $4" ;;
    *) _ezpz_info project "$3, and the next set-up puts them back; $4 keeps them" ;;
  esac
  _ezpz_uv_would_strip "$1" || return 0
  set -- "${reply[@]}"
  _ezpz_warn "$1; fix: $2"
}
