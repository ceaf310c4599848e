# shellcheck shell=bash
# Messages. Everything for people goes to stderr, so that a getter prints only its value.

# Usage: _ezpz_error CAUSE FIX    Always returns 1.
_ezpz_error() {
  printf 'ezpz: %s\n  fix: %s\n' "$1" "$2" >&2
  return 1
}

_ezpz_warn() { printf 'ezpz: warning: %s\n' "$1" >&2; }

# Usage: _ezpz_info TOPIC TEXT    One line of the summary; a log level above INFO hides it.
_ezpz_info() {
  case ${EZPZ_LOG_LEVEL:-${LOG_LEVEL-}} in
    [Ww][Aa]* | [Ee][Rr]* | [Cc][Rr]* | [Ff][Aa]*) ;;
    *) printf 'ezpz: %-8s %s\n' "$1" "$2" >&2 ;;
  esac
}

# Usage: _ezpz_say KEY VALUE...    Part of an _ezpz_answer_* function's reply to Python.
_ezpz_say() {
  local key="$1" value
  shift
  for value in "$@"; do printf '%s=%s\0' "$key" "$value"; done
}
