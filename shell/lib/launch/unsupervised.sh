# shellcheck shell=bash
# A launch without the Python package: the same sizes and launcher, but no verdict.

# Usage: _ezpz_launch_unsupervised [FLAGS] [--] COMMAND...    Call it in a subshell, since it exports.
# It reads the flags as ezpz/plan/options.py does.
_ezpz_launch_unsupervised() {
  local _EZPZ_DONE=: hostfile='' dry_run='' launcher_flags='' flag='' value='' request
  request=()
  while (($#)) && [[ $1 != -- && ($1 == -* || -n $launcher_flags) ]]; do
    flag=${1%%=*} value=${1#*=}
    case $flag in
      -n | -np | --n | --np | --nproc | --nprocs | --world_size) flag=ranks ;;
      -ppn | --ppn | --nproc_per_node | --nproc-per-node | -npernode) flag=per_host ;;
      -nh | --nh | --nhost | --nhosts | --nnode | --nnodes) flag=nodes ;;
      --cpu-bind) flag='bind' ;;
      --launcher) flag=kind ;;
      --hostfile | -x | --filter) ;;
      --dry-run) dry_run=1 && shift && continue ;;
      --timeout | --stall-timeout | --retries | --resume-with | --auto-retry | --spare-nodes | --max-failover-retries | \
        --grace | --preload | --stage | --label | --log-ranks | --stdin-rank | --no-torchelastic | \
        --container | --quiet | --help | -h)
        _ezpz_error "$flag needs the Python package" 'run ezpz_setup_env first'
        return
        ;;
      *)
        if [[ -z $launcher_flags ]] && _ezpz_starts_python_command "$@"; then break; fi
        _ezpz_has_separator "$@" ||
          _ezpz_error "unknown flag $flag" 'to pass it to the launcher, put -- before the command' || return
        if [[ $1 == -* ]]; then launcher_flags+=" $flag"; fi # only names, since values may be secret
        request+=("flag=$1")
        shift
        continue
        ;;
    esac
    if [[ $1 != *=* ]]; then
      (($# > 1)) || _ezpz_error "$1 has no value" "write $1 VALUE" || return
      shift && value=$1
    fi
    shift
    case $flag in
      --filter) ;;
      --hostfile) hostfile=$value ;;
      -x) if [[ $value == *=* ]]; then export "${value?}" || return; fi ;;
      *) [[ $value == -1 ]] || request+=("$flag=$value") ;; # old scripts leave a size open with -1
    esac
  done
  if [[ ${1-} == -- ]]; then shift; fi
  if [[ ${1-} == -m || ${1-} == -c ]]; then set -- python3 "$@"; fi
  (($#)) || _ezpz_error 'there is no command to launch' 'ezpz_launch [FLAGS] -- COMMAND...' || return
  _ezpz_has "$1" || _ezpz_error "cannot run '$1': there is no such command" 'check its spelling' || return 127

  _ezpz_job_detect "$hostfile" && _ezpz_plan ${request[@]+"${request[@]}"} || return
  _ezpz_warn 'this run is unsupervised, as the Python package is not installed; ezpz_setup_env installs it'
  if [[ $_EZPZ_PLAN_KIND == local && -n $launcher_flags ]]; then
    _ezpz_warn "the local launcher ignores$launcher_flags"
  fi
  if [[ -n $dry_run ]]; then
    printf '%q ' ${_EZPZ_PLAN_LINE[@]+"${_EZPZ_PLAN_LINE[@]}"} "$@" && echo
  else
    _ezpz_run_plan "$@"
  fi
}

_ezpz_has_separator() {
  local word=''
  for word in "$@"; do [[ $word != -- ]] || return 0; done
  return 1
}

# Usage: _ezpz_starts_python_command WORD...
# -m and -c stand for `python -m` and `python -c`, unless they are srun's flags of those names.
_ezpz_starts_python_command() {
  local sruns_value='^([0-9]+|(block|cyclic|plane|[*])([:=,].*)?)$'
  [[ $1 == -m || $1 == -c ]] || return 1
  ! { _ezpz_has_separator "$@" && [[ $2 =~ $sruns_value ]]; }
}

# Usage: _ezpz_run_plan COMMAND...    Runs COMMAND as _ezpz_plan has planned.
_ezpz_run_plan() {
  local REPLY='' kind="$_EZPZ_PLAN_KIND" name='' script='' ranks=0 reply flags
  _ezpz_master_address "$_EZPZ_PLAN_COUNTS"
  # The port is one of ezpz/cluster/master.py's.
  export MASTER_ADDR="${MASTER_ADDR:-$REPLY}" MASTER_PORT="${MASTER_PORT:-$((20000 + ($$ + RANDOM) % 9400))}"
  _ezpz_rank_script "$kind" "$_EZPZ_PLAN_COUNTS" "$@"
  script=$REPLY
  _ezpz_forward_flags "$kind"
  flags=(${reply[@]+"${reply[@]}"})
  _ezpz_stale_names "$kind"
  for name in ${reply[@]+"${reply[@]}"}; do unset "$name"; done
  if [[ $kind == local ]]; then
    _ezpz_measure "$_EZPZ_PLAN_COUNTS"
    IFS=' ' read -r _ ranks _ <<<"$REPLY"
    _ezpz_run_local_ranks "$ranks" "$script"
    return
  fi
  if [[ $kind == srun ]]; then flags+=(--kill-on-bad-exit=1); fi
  command "${_EZPZ_PLAN_LINE[@]}" ${flags[@]+"${flags[@]}"} /bin/sh -c "$script"
}

# Usage: _ezpz_rank_script KIND COUNTS COMMAND...
# Sets REPLY to sh code that gives a rank torchrun's variables, then runs COMMAND. It exports the
# command's words for that code to read, since mpiexec takes a lone `:` for its own.
# shellcheck disable=SC2016 # the rank's shell expands them
_ezpz_rank_script() {
  local word='' index=0 rank='' local_rank='' ranks=0 least=0 most=0
  _ezpz_rank_variables "$1"
  rank=${REPLY% *} local_rank=${REPLY#* }
  _ezpz_measure "$2"
  IFS=' ' read -r _ ranks least most <<<"$REPLY"
  REPLY="export RANK=\$$rank LOCAL_RANK=\$$local_rank WORLD_SIZE=$ranks TORCHELASTIC_RUN_ID=none"
  if ((most == least)); then REPLY+=" LOCAL_WORLD_SIZE=$most"; fi
  # For a job that a rank queues (see job/inherited.sh).
  REPLY+='; export _EZPZ_OF_LAUNCH="${SLURM_JOB_ID-}/${PBS_JOBID-} ?TORCHELASTIC_RUN_ID=none TORCHELASTIC_RUN_ID'
  for word in RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT; do REPLY+=" $word=\${$word-}"; done
  REPLY+=' ?SLURM_SRUN_COMM_PORT=${SLURM_SRUN_COMM_PORT-} SLURM_STEP_ID"; exec'
  for word in "${@:3}"; do
    export "_EZPZ_WORD_$index=$word"
    REPLY+=" \"\$_EZPZ_WORD_$index\"" index=$((index + 1))
  done
}

# Usage: _ezpz_run_local_ranks RANKS SCRIPT    The first rank that fails ends the others.
_ezpz_run_local_ranks() {
  local ranks="$1" script="$2" index=0 child='' outcome=0 children running
  children=()
  trap 'outcome=130' INT # this is a subshell
  trap 'outcome=143' TERM
  for ((index = 0; index < ranks; index++)); do
    if ((index)); then
      RANK=$index /bin/sh -c "$script" </dev/null &
    else
      RANK=0 /bin/sh -c "$script" <&0 &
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
  if ((${#children[@]})); then kill "${children[@]}" 2>/dev/null || :; fi
  return "$outcome"
}
