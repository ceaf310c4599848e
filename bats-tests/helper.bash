# shellcheck shell=bash
# shellcheck disable=SC2154 # bats sets status and output
# `load helper` gives each test a home, a project folder with a space in its name, and `shell`.

ROOT=$(cd "$BATS_TEST_DIRNAME/.." && pwd)
EZPZ_LIB=${EZPZ_LIB:-$ROOT/shell/ezpz.sh}
TEST_SHELL=$(command -v "${TEST_SHELL:-bash}")

# A file with a setup of its own calls this first.
sandbox() {
  T=$BATS_TEST_TMPDIR
  PROJECT="$T/my project"
  mkdir -p "$T"/{bin,home,tmp} "$PROJECT"
  cd "$PROJECT" || return
}

setup() { sandbox; }

# Usage: shell [NAME=VALUE]... SCRIPT
# Runs SCRIPT as a user would: in a fresh, strict $TEST_SHELL that has sourced the library.
# Sets $status, $output (stdout and stderr) and $lines.
shell() {
  local flags=(-c)
  [[ $TEST_SHELL != *zsh ]] || flags=(-f -c)
  run timeout "${TEST_TIMEOUT:-120}" env -i HOME="$T/home" TMPDIR="$T/tmp" USER=pbsuser T="$T" \
    PATH="$T/bin:${TEST_PATH:-/usr/bin:/bin}" EZPZ_LIB="$EZPZ_LIB" "${@:1:$#-1}" \
    "$TEST_SHELL" "${flags[@]}" "set -euo pipefail; source \"\$EZPZ_LIB\"; ${!#}" </dev/null
}

# Usage: fake NAME SCRIPT    Puts a program first on the PATH of `shell`.
fake() {
  printf '#!/bin/bash\n%s\n' "$2" >"$T/bin/$1"
  chmod +x "$T/bin/$1"
}

# Usage: on_host NAME [FULL_NAME]
on_host() {
  fake uname "[[ \$1 == -n ]] && echo $1 || exec $(command -v uname) \"\$@\""
  fake hostname "[[ \${1-} == -f ]] && echo ${2:-$1} || echo $1"
}

# Usage: table <YAML    Writes the user's machine table.
table() {
  mkdir -p "$T/home/.config/ezpz"
  cat >"$T/home/.config/ezpz/machines.yaml"
}

# Usage: succeeded [TEXT]..., failed [TEXT]...    The status, and texts that the output must hold.
succeeded() { expect $((status == 0)) "$@"; }
failed() { expect $((status != 0 && status != 124)) "$@"; }

# Usage: last_line_is TEXT    The script succeeded, and printed exactly this last.
last_line_is() {
  [[ $status == 0 && ${output##*$'\n'} == "$1" ]] || expect 0 "$1"
}

expect() {
  local ok=$1 text
  shift
  for text in "$@"; do [[ $output == *"$text"* ]] || ok=0; done
  ((ok)) && return
  printf 'wanted: %s\n' "$@"
  printf 'status: %s\n%s\n' "$status" "$output"
  return 1
}
