# shellcheck shell=bash
# Small tools that start as few processes as they can, and mean the same in bash and zsh.

_EZPZ_HOST=
_EZPZ_NEWLINE=$'\n'

# Sets _EZPZ_HOST. HOSTNAME will not do: jobs inherit the login node's.
_ezpz_find_host() { [[ -n $_EZPZ_HOST ]] || _EZPZ_HOST=$(exec uname -n); }

# Usage: _ezpz_has_our_short_name HOST
# Stricter than host_key in text.awk: launchers and schedulers do not take x1-hsn0 for x1.
_ezpz_has_our_short_name() { [[ ${1%%.*} == "${_EZPZ_HOST%%.*}" ]]; }

_ezpz_has() { command -v "$1" >/dev/null 2>&1; }

# Usage: _ezpz_done WORK, _ezpz_mark_done WORK
# These avoid repeating slow work, such as asking the scheduler, within one call of a public function.
# That function declares `local _EZPZ_DONE=:`, so the next call starts afresh.
_ezpz_done() { [[ ${_EZPZ_DONE-} == *":${1}:"* ]]; }
_ezpz_mark_done() { [[ -z ${_EZPZ_DONE-} ]] || _EZPZ_DONE+="${1}:"; }

# Usage: _ezpz_variable NAME    Sets REPLY to its value; fails if it is unset.
_ezpz_variable() {
  REPLY=
  [[ $1 == [A-Za-z_]* && $1 != *[!A-Za-z0-9_]* ]] && eval "[[ -n \${$1+set} ]] && REPLY=\$$1"
}

# Usage: _ezpz_any_set NAME...    Is any of these variables set, and not empty?
_ezpz_any_set() {
  local REPLY='' _ezpz_name=''
  for _ezpz_name in "$@"; do
    if _ezpz_variable "$_ezpz_name" && [[ -n $REPLY ]]; then return 0; fi
  done
  return 1
}

# Usage: _ezpz_expand TEXT    Sets REPLY, with $NAME and ${NAME} replaced where set, and $$ as $.
_ezpz_expand() {
  local rest="$1" text='' name word
  while [[ $rest == *'$'* ]]; do
    text+=${rest%%\$*}
    rest=${rest#*\$}
    name=${rest#\{}
    name=${name%%[!A-Za-z0-9_]*}
    word=$name
    [[ $rest != \{* ]] || word="{$name}"
    if [[ $rest == "$word"* ]] && _ezpz_variable "$name"; then
      text+=$REPLY rest=${rest#"$word"}
    else
      text+='$' rest=${rest#\$}
    fi
  done
  REPLY=$text$rest
}

# Usage: _ezpz_awk PROGRAM [NAME=VALUE]...    Sets REPLY to what it prints.
_ezpz_awk() {
  local program="$1"
  shift
  set -- LC_ALL=C "$@"
  # In zsh, exec would run a function of that name.
  REPLY=$(
    builtin export "${@?}"
    unset -f awk 2>/dev/null || :
    exec awk "$_EZPZ_AWK_TEXT$_EZPZ_NEWLINE$program"
  )
}

# Usage: _ezpz_ask COMMAND...    Runs a scheduler's or driver's command with a time limit.
# Sets REPLY to its stdout and stderr.
_ezpz_ask() {
  local limit="${EZPZ_SCHEDULER_TIMEOUT:-5}" name="$1" result=0
  REPLY=
  _ezpz_has "$name" || return
  if _ezpz_has timeout; then set -- timeout -k 1 "$limit" "$@"; fi
  REPLY=$(exec "$@" 2>&1 </dev/null) || result=$?
  if ((result == 124 || result == 137)); then
    _ezpz_warn "$name did not answer within $limit s (EZPZ_SCHEDULER_TIMEOUT)"
  fi
  return "$result"
}

# Usage: _ezpz_check_file FILE WHAT FIX [MOST_MB]    Fails, naming WHAT, unless FILE can be read whole.
_ezpz_check_file() {
  if [[ ! -e $1 ]]; then
    _ezpz_error "$2 does not exist" "$3"
  elif [[ ! -f $1 || ! -r $1 ]]; then
    _ezpz_error "$2 is not a readable, regular file" "$3"
  elif (($(command wc -c <"$1") > ${4:-64} * 1000000)); then
    _ezpz_error "$2 is past the limit of ${4:-64} MB" 'check that it is the right file, or shorten it'
  fi
}

# Usage: _ezpz_private_file NAME TEXT    Sets REPLY to a file of this user's that holds TEXT.
# An existing file with that text is reused and none is ever rewritten, so any number of shells
# and launches can share it.
_ezpz_private_file() {
  local folder="${TMPDIR-}" file found attempt=0 failures=0
  # The path ends up in DIST_LAUNCH, which is expanded unquoted.
  [[ $folder == /* && $folder != *[!A-Za-z0-9_./-]* && -d $folder && -w $folder ]] || folder=/tmp
  folder=${folder%/}/ezpz-hosts-$EUID
  [[ -d $folder ]] || command mkdir -m 700 "$folder" 2>/dev/null || :
  # Anybody can take that name first.
  if [[ -L $folder || (-e $folder && ! -O $folder) ]]; then
    found=$(command mktemp -d "$folder.XXXXXX" 2>/dev/null) && folder=$found
  fi
  while [[ -d $folder && -O $folder && ! -L $folder ]]; do
    file=$folder/$1.$((attempt += 1)) found=''
    if [[ ! -e $file ]] && ! (set -C && printf '%s\n' "$2" >"$file") 2>/dev/null; then
      (((failures += 1) < 20)) || break # a few may be races with other shells
    fi
    [[ ! -r $file ]] || IFS= read -r -d '' found <"$file" || :
    [[ $found == "$2"$'\n' ]] || continue
    REPLY=$file
    return
  done
  _ezpz_error "cannot write the list of hosts: $folder is full or read-only" \
    "set TMPDIR to a folder of your own"
}
