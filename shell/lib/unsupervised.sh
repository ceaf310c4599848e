# shellcheck shell=bash
# A launch without the Python package: the same sizes and launcher, but nobody names a failure.
# shellcheck disable=SC2154 # _ezpz_run_line reads the locals of _ezpz_plan

# Usage: _ezpz_launch_unsupervised [FLAGS] [--] COMMAND...    In a subshell, as it exports.
_ezpz_launch_unsupervised() {
  local _EZPZ_DONE=: wishes words hostfile='' dry_run='' foreign='' flag='' value=''
  wishes=()
  while (($#)) && [[ $1 != -- && ($1 == -* || -n $foreign) ]]; do
    flag=${1%%=*} value=${1#*=}
    case $flag in
      -n | -np | --n | --np | --nproc | --nprocs | --world_size) flag=ranks ;;
      -ppn | --ppn | --nproc_per_node | --nproc-per-node | -npernode) flag=per_host ;;
      -nh | --nh | --nhost | --nhosts | --nnode | --nnodes) flag=nodes ;;
      --cpu-bind) flag='bind' ;;
      --launcher) flag=kind ;;
      --hostfile | -x | --filter) ;;
      --dry-run) dry_run=1 && shift && continue ;;
      --timeout | --retries | --auto-retry | --spare-nodes | --max-failover-retries | --grace | \
        --preload | --stage | --label | --log-ranks | --stdin-rank | --quiet | --help | -h)
        _ezpz_error "$flag needs the Python package" 'run ezpz_setup_env first'
        return
        ;;
      *) foreign=$1 && wishes+=("flag=$1") && shift && continue ;;
    esac
    if [[ $1 != *=* ]]; then
      (($# > 1)) || _ezpz_error "$1 has no value" "write $1 VALUE" || return
      shift && value=$1
    fi
    shift
    case $flag in
      --filter) ;;
      --hostfile) hostfile=$value ;;
      -x) [[ $value != *=* ]] || export "${value?}" || return ;;
      *) [[ $value == -1 ]] || wishes+=("$flag=$value") ;;
    esac
  done
  [[ ${1-} != -- ]] || shift
  (($#)) || _ezpz_error 'there is no command to launch' 'ezpz_launch [FLAGS] -- COMMAND...' || return
  _ezpz_has "$1" || _ezpz_error "cannot run '$1': there is no such command" 'check its spelling' || return 127
  words=("$@")
  _ezpz_job_detect "$hostfile" && _ezpz_plan _ezpz_run_line ${wishes[@]+"${wishes[@]}"}
}

# Sets REPLY to sh code that gives a rank torchrun's variables, then runs the command. The
# command's words arrive in the environment, since mpiexec takes a lone `:` for its own.
_ezpz_rank_shim() {
  local word='' index=0 rank='' local_rank='' local_size="$most"
  case $kind in
    srun) rank=SLURM_PROCID local_rank=SLURM_LOCALID ;;
    openmpi) rank=OMPI_COMM_WORLD_RANK local_rank=OMPI_COMM_WORLD_LOCAL_RANK ;;
    hydra) rank=PMI_RANK local_rank=MPI_LOCALRANKID ;;
    pals) rank=PALS_RANKID local_rank=PALS_LOCAL_RANKID ;;
    local) rank=RANK local_rank=RANK ;;
  esac
  REPLY="export RANK=\$$rank LOCAL_RANK=\$$local_rank WORLD_SIZE=$ranks TORCHELASTIC_RUN_ID=none"
  ((most != least)) || REPLY+=" LOCAL_WORLD_SIZE=$local_size"
  REPLY+='; exec'
  for word in "${words[@]}"; do
    export "_EZPZ_WORD_$index=$word"
    REPLY+=" \"\$_EZPZ_WORD_$index\"" index=$((index + 1))
  done
}

_ezpz_run_line() {
  local name='' shim=''
  _ezpz_warn 'this run is unsupervised, as the Python package is not installed; ezpz_setup_env installs it'
  if [[ -n $dry_run ]]; then
    printf '%q ' ${line[@]+"${line[@]}"} "${words[@]}" && echo
    return
  fi
  _ezpz_master_address
  export MASTER_ADDR="${MASTER_ADDR:-$REPLY}" MASTER_PORT="${MASTER_PORT:-$((20000 + ($$ + RANDOM) % 9400))}"
  _ezpz_rank_shim
  shim=$REPLY
  _ezpz_sort_environment
  for name in ${stale[@]+"${stale[@]}"}; do unset "$name"; done
  if [[ $kind != local ]]; then
    _ezpz_forward_flags "${carried[@]}"
    [[ $kind != srun ]] || reply=(--kill-on-bad-exit=1)
    command "${line[@]}" ${reply[@]+"${reply[@]}"} /bin/sh -c "$shim"
    return
  fi
  _ezpz_run_local_ranks
}

_ezpz_run_local_ranks() {
  local index=0 child='' outcome=0 children running
  children=()
  trap 'outcome=130' INT # this is a subshell
  trap 'outcome=143' TERM
  for ((index = 0; index < ranks; index++)); do
    if ((index)); then
      RANK=$index /bin/sh -c "$shim" </dev/null &
    else
      RANK=0 /bin/sh -c "$shim" <&0 &
    fi
    children+=("$!")
  done
  while ((${#children[@]} && outcome == 0)); do
    command sleep 0.2 || :
    running=()
    for child in "${children[@]}"; do
      if kill -0 "$child" 2>/dev/null; then running+=("$child"); else wait "$child" || outcome=$?; fi
    done
    children=(${running[@]+"${running[@]}"})
  done
  ((${#children[@]} == 0)) || kill "${children[@]}" 2>/dev/null || :
  return "$outcome"
}
