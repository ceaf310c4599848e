# shellcheck shell=bash
# How many ranks go on which host.
#
# COUNTS is the number of ranks on each host in Slurm's run-length code: 2(x3),1 is 2,2,2,1. So ten
# thousand hosts cost no more than two. A size that the user left open is an empty string.

# A job that asked for neither GPUs nor tasks takes this many ranks on a host, however few CPUs it has.
_EZPZ_MOST_RANKS_UNASKED=16

# Usage: _ezpz_measure COUNTS    Sets REPLY to "NODES RANKS LEAST MOST"; the last two are per host.
_ezpz_measure() {
  local rest="${1:+$1,}" run='' count=0 repeat=0 nodes=0 ranks=0 least=0 most=0
  while [[ -n $rest ]]; do
    run=${rest%%,*} rest=${rest#*,}
    count=${run%%[!0-9]*} repeat=1
    if [[ $run == *x* ]]; then repeat=${run#*x} repeat=${repeat%?}; fi
    ((count > 0 && repeat > 0)) || continue
    nodes=$((nodes + repeat)) ranks=$((ranks + count * repeat))
    if ((count > most)); then most=$count; fi
    if ((least == 0 || count < least)); then least=$count; fi
  done
  REPLY="$nodes $ranks $least $most"
}

# Usage: _ezpz_take_counts COUNTS MOST_HOSTS [MOST_RANKS]
# Sets REPLY to the start of COUNTS: its hosts are filled in order until either limit is reached.
_ezpz_take_counts() {
  local rest="$1," hosts_left="$2" ranks_left="${3:-999999999999}" run='' count=0 repeat=0
  REPLY=''
  while [[ -n $rest ]] && ((hosts_left > 0 && ranks_left > 0)); do
    run=${rest%%,*} rest=${rest#*,}
    count=${run%%[!0-9]*} repeat=1
    if [[ $run == *x* ]]; then repeat=${run#*x} repeat=${repeat%?}; fi
    ((count > 0 && repeat > 0)) || continue
    if ((repeat > hosts_left)); then repeat=$hosts_left; fi
    if ((count > ranks_left)); then
      count=$ranks_left repeat=1
    elif ((count * repeat > ranks_left)); then
      repeat=$((ranks_left / count)) rest="$count," # one more host takes the remainder
    fi
    REPLY+=${REPLY:+,}$count
    if ((repeat > 1)); then REPLY+="(x$repeat)"; fi
    hosts_left=$((hosts_left - repeat)) ranks_left=$((ranks_left - count * repeat))
  done
}

# Usage: _ezpz_check_count VALUE ORIGIN    VALUE must be empty, or a whole number above 0.
_ezpz_check_count() {
  case $1 in
    0* | *[!0-9]* | ??????????*)
      _ezpz_error "$2 is '$1', which is not a count" 'give a whole number from 1 to 999999999'
      ;;
  esac
}

# Usage: _ezpz_check_sizes RANKS PER_HOST NODES
# Fails if the sizes contradict each other. Sets REPLY to the number of nodes, if they imply one.
# This needs no job, so `ezpz submit` can ask before the job waits in the queue.
_ezpz_check_sizes() {
  local ranks="$1" per_host="$2" nodes="$3"
  _ezpz_check_count "$ranks" 'the number of ranks' &&
    _ezpz_check_count "$per_host" 'the number of ranks for each node' &&
    _ezpz_check_count "$nodes" 'the number of nodes' || return
  REPLY=$nodes
  [[ -n $ranks ]] || return 0
  if [[ -n $per_host ]]; then
    REPLY=${nodes:-$((ranks / per_host))}
    if ((ranks != per_host * REPLY)); then
      _ezpz_error "$ranks ranks are not $per_host on each of ${nodes:-a whole number of} nodes" \
        'give only one of -n and -ppn, or make the sizes agree'
    fi
  elif ((${nodes:-1} > ranks)); then
    _ezpz_error "$ranks ranks cannot cover $nodes nodes" 'ask for more ranks, or fewer nodes'
  fi
}

# Usage: _ezpz_place_ranks RANKS PER_HOST NODES AVAILABLE_HOSTS    Sets REPLY to COUNTS.
_ezpz_place_ranks() {
  local ranks="$1" per_host="$2" nodes="$3" available="$4"
  # WORLD_SIZE is the default size, except inside a rank, where it describes the outer launch.
  if [[ -z $ranks && -z $per_host && -z $nodes && -z ${TORCHELASTIC_RUN_ID-}${EZPZ_ATTEMPT-} ]]; then
    ranks=${WORLD_SIZE-}
    _ezpz_check_count "$ranks" WORLD_SIZE || return
  fi
  _ezpz_check_sizes "$ranks" "$per_host" "$nodes" || return
  nodes=$REPLY
  if ((${nodes:-1} > available)); then
    _ezpz_error "the launch needs ${nodes:-1} nodes, and has $available" \
      'ask for fewer, or run it in a job with more nodes (a host file names them outside a job)'
    return
  fi

  if [[ -n $per_host ]]; then
    _ezpz_take_counts "$per_host(x$available)" "${nodes:-$available}"
  elif [[ -n $ranks ]]; then
    _ezpz_spread_ranks "$ranks" "$nodes" "$available"
  else
    _ezpz_default_counts "$available"
    _ezpz_take_counts "$REPLY" "${nodes:-$available}"
  fi
  _ezpz_check_fit "$REPLY"
}

# Usage: _ezpz_default_counts HOSTS
# Sets REPLY to the job's tasks, or else a rank for each GPU, or else one for each host.
_ezpz_default_counts() {
  if [[ -n ${EZPZ_JOB_SLOTS-} ]]; then
    REPLY=$EZPZ_JOB_SLOTS
  elif ((${NGPU_PER_HOST:-0} > 0)); then
    REPLY="$NGPU_PER_HOST(x$1)"
  elif [[ $_EZPZ_HOSTS_FROM == local ]]; then
    REPLY=2
  else
    REPLY="1(x$1)"
  fi
}

# Usage: _ezpz_spread_ranks RANKS NODES AVAILABLE_HOSTS
# Sets REPLY to COUNTS, for a user who has not said how many ranks go on a host.
_ezpz_spread_ranks() {
  local ranks="$1" nodes="$2" available="$3" gpus="${NGPU_PER_HOST:-0}" counts='' placed=0
  # Where the job's tasks lie unevenly, follow them if there are enough.
  if [[ -z $nodes && ${EZPZ_JOB_SLOTS-} == *,* ]]; then
    _ezpz_take_counts "$EZPZ_JOB_SLOTS" "$available" "$ranks"
    counts=$REPLY
    _ezpz_measure "$counts"
    IFS=' ' read -r _ placed _ <<<"$REPLY"
    REPLY=$counts
    ((placed != ranks)) || return 0
  fi
  # Fill the fewest nodes that have that many GPUs; without GPUs, use every node.
  if [[ -z $nodes ]]; then
    nodes=$ranks
    if ((gpus > 0)); then nodes=$(((ranks + gpus - 1) / gpus)); fi
    if ((nodes > available)); then nodes=$available; fi
  fi
  local each=$((ranks / nodes)) fuller=$((ranks % nodes))
  _ezpz_take_counts "$((each + 1))(x$fuller),$each(x$((nodes - fuller)))" "$nodes"
}

# Usage: _ezpz_check_fit COUNTS    Fails if a host gets more ranks than the job has room for there.
_ezpz_check_fit() {
  local REPLY='' most=0 slots=0 room="${NGPU_PER_HOST:-0}" what=GPUs
  [[ -n ${EZPZ_JOB_ID-} ]] || return 0
  _ezpz_measure "$1"
  most=${REPLY##* }
  _ezpz_measure "${EZPZ_JOB_SLOTS-}"
  slots=${REPLY##* }
  ((most > slots)) || return 0
  if ((room == 0)) || [[ ${TORCH_DEVICE-} == cpu* ]]; then
    if ((slots == 0 && most <= _EZPZ_MOST_RANKS_UNASKED)); then return 0; fi
    _ezpz_measure "${EZPZ_JOB_CPUS-}"
    room=${REPLY##* } what=CPUs
  fi
  if ((room > 0 && most > room)); then
    _ezpz_error "the launch puts $most ranks on a node, where job $EZPZ_JOB_ID has $room $what" \
      "launch fewer ranks, or ask the scheduler for more $what"
  fi
}
