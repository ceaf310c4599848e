# shellcheck shell=bash
# Messages. Everything for people goes to stderr, so that a getter prints only its value.

# The characters that steer a terminal. A message may quote a file's name, or another program.
_EZPZ_STEERING=$'\a\b\r\016\017\033'

# Usage: _ezpz_tell TEXT    Prints a message, with a question mark for each of those.
_ezpz_tell() { printf 'ezpz: %s\n' "${1//[$_EZPZ_STEERING]/?}" >&2; }

# Usage: _ezpz_error CAUSE FIX    Always returns 1.
_ezpz_error() {
  _ezpz_tell "$1"$'\n'"  fix: $2"
  return 1
}

_ezpz_warn() { _ezpz_tell "warning: $1"; }

# Usage: _ezpz_info TOPIC TEXT    One line of the summary; a log level above INFO hides it.
_ezpz_info() {
  if _ezpz_is_logged INFO; then printf 'ezpz: %-8s %s\n' "$1" "${2//[$_EZPZ_STEERING]/?}" >&2; fi
}

# Usage: _ezpz_is_logged LEVEL    Is a message of this level shown?
_ezpz_is_logged() {
  local REPLY='' threshold=''
  _ezpz_level_number "${EZPZ_LOG_LEVEL:-${LOG_LEVEL-}}"
  threshold=$REPLY
  _ezpz_level_number "$1"
  ((REPLY >= threshold))
}

# Usage: _ezpz_level_number NAME_OR_NUMBER    Sets REPLY to the level's number in Python's logging.
# Anything else counts as INFO. ezpz/common/messages.py has the same rule.
_ezpz_level_number() {
  local level="${1// /}"
  case $level in
    [Dd][Ee]*) REPLY=10 ;;
    [Ww][Aa]*) REPLY=30 ;;
    [Ee][Rr]*) REPLY=40 ;;
    [Ff][Aa]* | [Cc][Rr]*) REPLY=50 ;;
    '' | *[!0-9]*) REPLY=20 ;;
    *) REPLY=$((10#$level)) ;;
  esac
}
