# shellcheck shell=bash
# How many ranks go on which host. Counts for each host are run-length coded, as Slurm writes
# them (2(x3),1 is 2,2,2,1), so that ten thousand hosts cost no more than two.
#
# These functions share the locals of _ezpz_plan: ranks, per_host, nodes, counts, most, least.

# With no GPUs or tasks to go by, a job's host takes this many ranks, or one for each CPU.
_EZPZ_MOST_RANKS_UNASKED=16

# Usage: _ezpz_take_counts COUNTS MOST_HOSTS [MOST_RANKS]    Fills hosts in order, up to the limits.
_ezpz_take_counts() {
  local rest="$1," hosts_left="$2" ranks_left="${3:-999999999999}" run='' count=0 repeat=0
  counts='' nodes=0 ranks=0 most=0 least=0
  while [[ -n $rest ]] && ((hosts_left > 0 && ranks_left > 0)); do
    run=${rest%%,*} rest=${rest#*,}
    count=${run%%[!0-9]*} repeat=1
    [[ $run != *x* ]] || { repeat=${run#*x} && repeat=${repeat%?}; }
    ((count > 0 && repeat > 0)) || continue
    ((repeat <= hosts_left)) || repeat=$hosts_left
    if ((count > ranks_left)); then
      count=$ranks_left repeat=1
    elif ((count * repeat > ranks_left)); then
      repeat=$((ranks_left / count)) rest="$count,"
    fi
    counts+=${counts:+,}$count
    ((repeat == 1)) || counts+="(x$repeat)"
    nodes=$((nodes + repeat)) ranks=$((ranks + count * repeat))
    hosts_left=$((hosts_left - repeat)) ranks_left=$((ranks_left - count * repeat))
    ((count <= most)) || most=$count
    ((least > 0 && count >= least)) || least=$count
  done
}

# Usage: _ezpz_extreme most|least COUNTS    Sets REPLY, to 0 if COUNTS is empty.
_ezpz_extreme() {
  local counts='' nodes=0 ranks=0 most=0 least=0
  _ezpz_take_counts "$2" 999999999
  if [[ $1 == most ]]; then REPLY=$most; else REPLY=$least; fi
}

# Usage: _ezpz_check_size VALUE ORIGIN
_ezpz_check_size() {
  case $1 in
    0* | *[!0-9]* | ??????????*)
      _ezpz_error "$2 is '$1', which is not a count" 'give a whole number from 1 to 999999999'
      ;;
  esac
}

# Usage: _ezpz_resolve_sizes HOSTS    Completes ranks, per_host and nodes into counts.
_ezpz_resolve_sizes() {
  local available="$1" usual="${EZPZ_JOB_SLOTS-}" gpus="${NGPU_PER_HOST:-0}"
  _ezpz_check_size "$ranks" 'the number of ranks' &&
    _ezpz_check_size "$per_host" 'the number of ranks for each node' &&
    _ezpz_check_size "$nodes" 'the number of nodes' || return
  # Inside a rank, WORLD_SIZE describes the outer launch.
  if [[ -z $ranks$per_host$nodes${TORCHELASTIC_RUN_ID-} ]]; then
    ranks=${WORLD_SIZE-}
    _ezpz_check_size "$ranks" WORLD_SIZE || return
  fi
  if [[ -n $ranks && -n $per_host ]]; then
    if ((ranks != per_host * (${nodes:-ranks / per_host}))); then
      _ezpz_error "$ranks ranks are not $per_host on each of ${nodes:-a whole number of} nodes" \
        'give only one of -n and -ppn, or make the sizes agree'
      return
    fi
    nodes=$((ranks / per_host))
  fi
  if ((${nodes:-1} > available)); then
    _ezpz_error "the launch needs ${nodes:-1} nodes, and has $available" \
      'ask for fewer, or run it in a job with more nodes (a host file names them outside a job)'
    return
  fi

  if [[ -n $per_host ]]; then
    _ezpz_take_counts "$per_host(x$available)" "${nodes:-$available}"
  elif [[ -n $ranks ]]; then
    _ezpz_spread_ranks || return
  else
    if [[ -n $usual ]]; then
      :
    elif ((gpus > 0)); then
      usual="$gpus(x$available)"
    elif [[ $_EZPZ_HOSTS_FROM == local ]]; then
      usual=2
    else
      usual="1(x$available)"
    fi
    _ezpz_take_counts "$usual" "${nodes:-$available}"
  fi
  _ezpz_check_fit
}

# Places `ranks` when the user has not said how many go on a host.
_ezpz_spread_ranks() {
  local wanted="$ranks" hosts="$nodes"
  if [[ -z $hosts && $usual == *,* ]]; then
    _ezpz_take_counts "$usual" "$available" "$wanted"
    ((ranks != wanted)) || return 0
  fi
  if [[ -z $hosts ]]; then
    hosts=$wanted
    ((gpus == 0)) || hosts=$(((wanted + gpus - 1) / gpus))
    ((hosts <= available)) || hosts=$available
  elif ((hosts > wanted)); then
    _ezpz_error "$wanted ranks cannot cover $hosts nodes" 'ask for more ranks, or fewer nodes'
    return
  fi
  local each=$((wanted / hosts)) fuller=$((wanted % hosts))
  _ezpz_take_counts "$((each + 1))(x$fuller),$each(x$((hosts - fuller)))" "$hosts"
}

_ezpz_check_fit() {
  local REPLY='' room=0 what=CPUs
  [[ -n ${EZPZ_JOB_ID-} ]] || return 0
  _ezpz_extreme most "${EZPZ_JOB_SLOTS-}"
  ((most > REPLY)) || return 0
  if ((gpus > 0)) && [[ ${TORCH_DEVICE-} != cpu* ]]; then
    room=$gpus what=GPUs
  else
    ((REPLY > 0 || most > _EZPZ_MOST_RANKS_UNASKED)) || return 0
    _ezpz_extreme most "${EZPZ_JOB_CPUS-}"
    room=$REPLY
  fi
  ((room == 0 || most <= room)) ||
    _ezpz_error "the launch puts $most ranks on a node, where job $EZPZ_JOB_ID has $room $what" \
      "launch fewer ranks, or ask the scheduler for more $what"
}
