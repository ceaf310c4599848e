# shellcheck shell=bash
# From a user's wishes and the job to a launcher line. A dry run, DIST_LAUNCH and a real launch
# all come through _ezpz_plan.
# shellcheck disable=SC2034 # the locals are read by the functions that _ezpz_plan calls

# Usage: _ezpz_plan THEN [KEY=VALUE...]    Plans, then calls THEN with the plan in its locals.
# The job must have been detected. Keys: ranks, per_host, nodes, spares, counts, kind, bind,
# per_node (one task on each node, which starts that node's ranks) and flag (repeatable).
_ezpz_plan() {
  local then="$1" wish='' REPLY='' ranks='' per_host='' nodes='' spares=0 counts='' most=0 least=0
  local kind='' program='' site='' bind='' own_bind='' per_node='' obstacle='' placed=''
  local reply line flags user_flags stale carried
  reply=() line=() flags=() user_flags=() stale=() carried=()
  shift
  for wish in "$@"; do
    case $wish in
      flag=*) user_flags+=("${wish#*=}") ;;
      *) printf -v "${wish%%=*}" %s "${wish#*=}" ;;
    esac
  done

  _ezpz_machine_load && _ezpz_choose_launcher || return
  if [[ -n $counts ]]; then
    _ezpz_take_counts "$counts" "$NHOSTS"
  else
    _ezpz_resolve_sizes $((NHOSTS - spares)) || return
  fi
  _ezpz_apply_site_flags
  placed=$counts
  if [[ -n $per_node && $kind != local ]]; then
    own_bind=$bind bind=''
    _ezpz_take_counts "1(x$nodes)" "$nodes"
    wish=$own_bind && "_ezpz_${kind}_line" && own_bind=$wish || return
  else
    "_ezpz_${kind}_line" || return
  fi
  [[ $kind == local ]] || line=("$program" "${line[@]}" ${flags[@]+"${flags[@]}"})
  "$then"
}

# Sets `flags` and `bind` from the table, under what the user gave.
_ezpz_apply_site_flags() {
  bind=${bind:-${CPU_BIND-}}
  bind=${bind#--cpu-bind[= ]}
  if [[ -n $site ]]; then
    _ezpz_machine_list launcher_flags
    flags=(${reply[@]+"${reply[@]}"})
    if ((most == least)); then
      _ezpz_machine_list "rank_flags.$most"
      flags+=(${reply[@]+"${reply[@]}"})
      [[ ${reply[*]-} != *gpu* ]] || obstacle='the machine table binds a GPU to each task'
      _ezpz_machine_get "cpu_bind.$most"
      bind=${bind:-$REPLY}
    fi
  fi
  flags+=(${user_flags[@]+"${user_flags[@]}"})
  [[ $kind != srun || ${SLURM_GPU_BIND:-none} == none ]] || obstacle='the job has --gpu-bind'
  [[ -z ${SLURM_GPUS_PER_TASK-} ]] || ((most <= NGPU_PER_HOST)) || obstacle="the job's GPUs lie unevenly"
  [[ ${user_flags[*]-} != *gpu* ]] || obstacle="the launcher's flags bind GPUs to tasks"
  [[ -z $obstacle ]] || per_node=''
  if [[ -n $per_node && -n $site ]]; then # flags for a rank count do not fit one task for each node
    _ezpz_machine_list launcher_flags
    flags=(${reply[@]+"${reply[@]}"} ${user_flags[@]+"${user_flags[@]}"})
  fi
}

# Sets REPLY to the name by which other nodes reach the first host.
_ezpz_master_address() {
  _ezpz_machine_get master_suffix
  [[ $_EZPZ_FIRST_HOST != *.* && $_EZPZ_FIRST_HOST != *"$REPLY" ]] || REPLY=''
  REPLY=$_EZPZ_FIRST_HOST$REPLY
  ((nodes > 1)) || REPLY=127.0.0.1
}

# Exports DIST_LAUNCH and LAUNCH, for scripts that run the launcher themselves.
_ezpz_export_launch_line() {
  if ! _ezpz_plan _ezpz_export_line; then
    # An MPI module may be loaded later; ezpz_launch plans afresh.
    _ezpz_warn 'DIST_LAUNCH is not set, for the reason above'
    unset DIST_LAUNCH LAUNCH
  fi
}

_ezpz_export_line() {
  local IFS=' '
  if [[ $kind == local ]]; then
    line=(ezpz_launch)
    ! _ezpz_has ezpz-env || line=(ezpz-env launch) # which a child script can run too
    line+=(--launcher local -n "$ranks")
  fi
  _ezpz_info launcher "${line[*]}"
  reply=()
  if [[ $kind == openmpi ]] && ((nodes > 1)); then
    _ezpz_sort_environment
    _ezpz_forward_flags "${carried[@]}"
  fi
  line+=(${reply[@]+"${reply[@]}"})
  export DIST_LAUNCH="${line[*]}" LAUNCH="${line[*]}"
}

# Usage: _ezpz_answer_plan HOSTFILE [KEY=VALUE...]    The plan, for the supervisor.
_ezpz_answer_plan() {
  _ezpz_answer_job "$1" && shift && _ezpz_plan _ezpz_say_plan "$@"
}

_ezpz_say_plan() {
  _ezpz_say kind "$kind"
  _ezpz_say line ${line[@]+"${line[@]}"}
  _ezpz_say counts "$placed"
  _ezpz_say per_node "$per_node"
  _ezpz_say obstacle "$obstacle"
  _ezpz_say bind "$own_bind"
  _ezpz_master_address
  _ezpz_say master "$REPLY"
  _ezpz_sort_environment
  _ezpz_say stale ${stale[@]+"${stale[@]}"}
  reply=()
  [[ $_EZPZ_HOSTS_FROM == local ]] || _ezpz_forward_flags "${carried[@]}"
  _ezpz_say forward ${reply[@]+"${reply[@]}"}
  case $kind:${EZPZ_JOB_ID:+$EZPZ_JOB_SCHEDULER} in
    srun:*) _ezpz_say forward --kill-on-bad-exit=0 --wait=0 ;; # the supervisor stops the others
    pals:*) _ezpz_say forward --line-buffer ;;
    # Given a host file, Intel's Hydra no longer looks for Slurm.
    hydra:slurm) _ezpz_say export "I_MPI_HYDRA_BOOTSTRAP=${I_MPI_HYDRA_BOOTSTRAP:-slurm}" ;;
  esac
  if [[ $kind != srun && -z ${SLURM_GPUS-}${SLURM_GPUS_PER_NODE-}${SLURM_GPUS_PER_TASK-} ]]; then
    # For the srun by which mpiexec reaches the nodes.
    ! _ezpz_holds_unasked_gpus || _ezpz_say export "SLURM_GRES=gpu:$_EZPZ_JOB_GPUS"
  fi
  reply=()
  [[ -z ${EZPZ_JOB_ID-} ]] || _ezpz_machine_list wrapper
  _ezpz_say wrapper ${reply[@]+"${reply[@]}"}
  _ezpz_job_end || :
  _ezpz_say end "$REPLY"
}

_ezpz_answer_node_loss() {
  local outcome=0
  _ezpz_job_detect || return
  _ezpz_job_survives_node_loss || outcome=$?
  _ezpz_say outcome "$outcome"
}
