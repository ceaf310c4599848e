# shellcheck shell=bash
# Which machine this is, and what its entry in the machine table says.

_EZPZ_MACHINE=
_EZPZ_ENTRY=

# Sets REPLY to the tables that follow the built-in one, one a line.
_ezpz_table_files() {
  local file files=''
  for file in "${_EZPZ_ROOT-}/etc/ezpz/machines.yaml" "${XDG_CONFIG_HOME:-${HOME-}/.config}/ezpz/machines.yaml"; do
    [[ -e $file ]] || continue
    _ezpz_check_file "$file" "the machine table '$file'" "make it readable, or remove it" 1 || return
    files+=$file$'\n'
  done
  if [[ -n ${EZPZ_MACHINES-} ]]; then
    _ezpz_check_file "$EZPZ_MACHINES" "the machine table '$EZPZ_MACHINES' (from EZPZ_MACHINES)" \
      "name a YAML file, or unset EZPZ_MACHINES" 1 || return
    files+=$EZPZ_MACHINES
  fi
  REPLY=$files
}

# Usage: _ezpz_read_tables FILES ENTRY    Sets REPLY to the records that machine.awk describes.
_ezpz_read_tables() {
  local nodefile=''
  if [[ -f ${PBS_NODEFILE-} && -r $PBS_NODEFILE ]]; then
    nodefile=$PBS_NODEFILE
    _ezpz_check_file "$nodefile" "the host file '$nodefile' (from PBS_NODEFILE)" 'unset it' 64 || return
  fi
  _ezpz_find_host
  _ezpz_awk "$_EZPZ_AWK_YAML$_EZPZ_NEWLINE$_EZPZ_AWK_TABLE$_EZPZ_NEWLINE$_EZPZ_AWK_MACHINE" \
    ezpz_builtin="$_EZPZ_BUILTIN_TABLE" ezpz_files="$1" ezpz_entry="$2" EZPZ_MACHINE="${EZPZ_MACHINE-}" \
    ezpz_host="$_EZPZ_HOST" ezpz_nodefile="$nodefile" ezpz_launchers="$_EZPZ_LAUNCHERS" ezpz_name_only="${ezpz_name_only-}"
}

# Sets _EZPZ_MACHINE to the name of the entry in force, or to nothing.
_ezpz_machine_load() {
  local REPLY
  _ezpz_done machine && return
  _EZPZ_MACHINE='' _EZPZ_ENTRY=''
  _ezpz_table_files && _ezpz_read_tables "$REPLY" '' || return
  _EZPZ_ENTRY=$'\n'$REPLY$'\n'
  _ezpz_machine_get name
  _EZPZ_MACHINE=$REPLY
  _ezpz_mark_done machine
}

# Usage: _ezpz_machine_records PREFIX    Sets the array reply to the rest of each such record.
_ezpz_machine_records() {
  local rest="$_EZPZ_ENTRY" start=$'\n'"$1" before record
  reply=()
  while [[ $rest == *"$start"* ]]; do
    # Cutting by length, since ${rest#*"$start"} takes quadratic time.
    before=${rest%%"$start"*}
    rest=${rest:$((${#before} + ${#start}))}
    record=${rest%%$'\n'*}
    reply+=("${record//$'\036'/$_EZPZ_NEWLINE}")
  done
}

# Usage: _ezpz_machine_list KEY    Sets the array reply.
_ezpz_machine_list() {
  local record REPLY
  _ezpz_machine_records "$1"$'\t'
  set -- "$1" ${reply[@]+"${reply[@]}"}
  reply=()
  for record in "${@:2}"; do
    REPLY=${record#*$'\t'}
    case $1 in scratch | module_paths | wrapper) _ezpz_expand "$REPLY" ;; esac
    reply+=("$REPLY")
  done
}

# Usage: _ezpz_machine_get KEY    Sets REPLY, to nothing if the entry has no such key.
_ezpz_machine_get() {
  local -a reply
  _ezpz_machine_list "$1"
  REPLY=${reply[*]-}
}

# Usage: _ezpz_machine_variables KEY    Sets the array reply to that map's NAME=VALUE pairs.
_ezpz_machine_variables() {
  local record REPLY
  _ezpz_machine_records "$1."
  set -- ${reply[@]+"${reply[@]}"}
  reply=()
  for record in "$@"; do
    _ezpz_expand "${record#*$'\t'*$'\t'}"
    reply+=("${record%%$'\t'*}=$REPLY")
  done
}

# Usage: ezpz_get_machine_name    Prints the entry's name, or else the host's, in lower case.
ezpz_get_machine_name() {
  _ezpz_machine_load || return
  printf '%s\n' "${_EZPZ_MACHINE:-$_EZPZ_HOST}" | command tr '[:upper:]' '[:lower:]'
}
