# shellcheck shell=bash
# Launching from the shell: through the Python supervisor, or without it where it is not installed.

# Usage: ezpz_launch [FLAGS] [--] COMMAND...    The flags are those of `ezpz launch --help`.
ezpz_launch() {
  local _ezpz_python=''
  if _ezpz_has ezpz-env; then
    _ezpz_run_passing_signals ezpz-env launch "$@"
    return
  fi
  for _ezpz_python in python3 python; do
    if _ezpz_has "$_ezpz_python" && command "$_ezpz_python" -c 'import ezpz.cluster.library' 2>/dev/null; then
      _ezpz_run_passing_signals "$_ezpz_python" -m ezpz launch "$@"
      return
    fi
  done
  (_ezpz_launch_unsupervised "$@")
}

# Usage: launch COMMAND...    The old name. As `launch()`, an alias of it would be a syntax error.
function launch { ezpz_launch "$@"; }

# Usage: _ezpz_run_passing_signals COMMAND...
# Schedulers signal the job script, which would die and take the ranks' time to save with it. So
# while COMMAND runs, the signals that the script has no trap for go to COMMAND.
_ezpz_run_passing_signals() {
  local _ezpz_child='' _ezpz_name='' _ezpz_caught='' _ezpz_fatal='' _ezpz_status=0 _ezpz_lent
  if [[ $- == *i* ]] && ((${BASH_SUBSHELL:-${ZSH_SUBSHELL:-0}} == 0)); then
    command "$@"
    return
  fi
  _ezpz_lent=()
  if [[ -n ${ZSH_VERSION-} ]]; then
    setopt local_options local_traps no_monitor no_bg_nice
    _ezpz_lent=(USR1 USR2 TERM INT)
  else
    # A subshell, as in `ezpz_launch ... &`, has none of the script's traps. It still lists them,
    # until it changes one of its own.
    ((BASH_SUBSHELL == 0)) || trap - XFSZ
    _ezpz_caught=$(trap) # as sh, `trap -p` lists the signals with no trap too
    for _ezpz_name in USR1 USR2 TERM INT; do
      [[ $_ezpz_caught$'\n' == *"$_ezpz_name"$'\n'* ]] || _ezpz_lent+=("$_ezpz_name")
    done
  fi
  for _ezpz_name in ${_ezpz_lent[@]+"${_ezpz_lent[@]}"}; do
    # shellcheck disable=SC2064 # the name is meant to expand now
    trap "_ezpz_pass_signal $_ezpz_name" "$_ezpz_name"
  done
  # No braces: zsh loses the status of a `{ command & }` that ends at once.
  if { : <&0; } 2>/dev/null; then
    exec "$@" <&0 &
  else
    exec "$@" &
  fi
  _ezpz_child=$!
  # A trapped signal ends the wait, though not the command.
  while :; do
    wait "$_ezpz_child" && _ezpz_status=0 || _ezpz_status=$?
    ((_ezpz_status > 128)) || break
    kill -0 "$_ezpz_child" 2>/dev/null || break
  done
  for _ezpz_name in ${_ezpz_lent[@]+"${_ezpz_lent[@]}"}; do trap - "$_ezpz_name"; done
  # The script was told to end too, and now it may.
  [[ -z $_ezpz_fatal ]] || command sh -c 'kill -s "$1" "$PPID"' sh "$_ezpz_fatal"
  return "$_ezpz_status"
}

_ezpz_pass_signal() {
  [[ $1 == USR* ]] || _ezpz_fatal=$1
  # Ctrl-C reaches the command by itself.
  [[ $1 == INT ]] || kill -s "$1" "$_ezpz_child" 2>/dev/null || :
}
