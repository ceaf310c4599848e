# shellcheck shell=bash
# From the user's flags and the job to a launcher line. A dry run, DIST_LAUNCH and a real launch
# all come through _ezpz_plan.

# Usage: _ezpz_plan [KEY=VALUE]...    The job must have been detected.
#
#   ranks, per_host, nodes   the sizes that the user gave
#   spares                   hosts to keep back
#   counts                   the ranks on each host (see sizes.sh), in place of those four
#   kind, bind               the launcher, and the CPU binding
#   per_node                 set to ask for one task on each node, which starts that node's ranks
#   flag                     a flag for the launcher; repeatable
#
# The results:
#
#   _EZPZ_PLAN_KIND, _EZPZ_PLAN_COUNTS
#   _EZPZ_PLAN_LINE          an array with the launcher and its flags; empty for the local launcher
#   _EZPZ_PLAN_PER_NODE      set if per_node was asked for, and is possible
#   _EZPZ_PLAN_OBSTACLE      why per_node is impossible, if it is
#   _EZPZ_PLAN_BIND          a binding that is left for the agent to apply
_ezpz_plan() {
  local IFS=' ' REPLY='' word='' ranks='' per_host='' nodes='' spares=0 counts='' kind='' bind='' per_node=''
  local least=0 most=0 reply program site_flags rank_flags user_flags flags
  site_flags=() rank_flags=() user_flags=()
  for word in "$@"; do
    case $word in
      ranks=*) ranks=${word#*=} ;;
      per_host=*) per_host=${word#*=} ;;
      nodes=*) nodes=${word#*=} ;;
      spares=*) spares=${word#*=} ;;
      counts=*) counts=${word#*=} ;;
      kind=*) kind=${word#*=} ;;
      bind=*) bind=${word#*=} ;;
      per_node=*) per_node=${word#*=} ;;
      flag=*) user_flags+=("${word#*=}") ;;
    esac
  done

  _ezpz_machine_load && _ezpz_choose_launcher "$kind" || return
  kind=$REPLY program=(${reply[@]+"${reply[@]}"})
  if [[ -n $counts ]]; then
    _ezpz_take_counts "$counts" "$NHOSTS"
  else
    _ezpz_place_ranks "$ranks" "$per_host" "$nodes" $((NHOSTS - spares)) || return
  fi
  counts=$REPLY
  _ezpz_measure "$counts"
  read -r nodes ranks least most <<<"$REPLY"

  bind=${bind:-${CPU_BIND-}}
  bind=${bind#--cpu-bind[= ]}
  if _ezpz_table_flags_suit "$kind"; then
    _ezpz_machine_list launcher_flags
    site_flags=(${reply[@]+"${reply[@]}"})
    if ((most == least)); then
      _ezpz_machine_list "rank_flags.$most"
      rank_flags=(${reply[@]+"${reply[@]}"})
      _ezpz_machine_get "cpu_bind.$most"
      bind=${bind:-$REPLY}
    fi
  fi
  _ezpz_per_node_obstacle "$kind" "$most" "${rank_flags[*]-}" "${user_flags[*]-}"
  if [[ -n $REPLY ]]; then per_node=''; fi
  _EZPZ_PLAN_KIND=$kind _EZPZ_PLAN_COUNTS=$counts _EZPZ_PLAN_PER_NODE=$per_node _EZPZ_PLAN_OBSTACLE=$REPLY

  if [[ -n $per_node ]]; then rank_flags=(); fi # they were written for that many tasks on a node
  flags=(${site_flags[@]+"${site_flags[@]}"} ${rank_flags[@]+"${rank_flags[@]}"} ${user_flags[@]+"${user_flags[@]}"})
  if [[ -n $per_node ]]; then
    _ezpz_take_counts "1(x$nodes)" "$nodes"
    "_ezpz_${kind}_line" "$REPLY" '' "${flags[*]-}" 1 || return
    _EZPZ_PLAN_BIND=$bind
  else
    "_ezpz_${kind}_line" "$counts" "$bind" "${flags[*]-}" '' || return
    _EZPZ_PLAN_BIND=$REPLY
  fi
  _EZPZ_PLAN_LINE=()
  if [[ $kind != local ]]; then _EZPZ_PLAN_LINE=("${program[@]}" "${reply[@]}" ${flags[@]+"${flags[@]}"}); fi
}

# Usage: _ezpz_per_node_obstacle KIND RANKS_ON_NODE TABLE_FLAGS USER_FLAGS
# Sets REPLY to the reason why each rank needs a task of its own, or to nothing.
_ezpz_per_node_obstacle() {
  local kind="$1" ranks="$2" table_flags="$3" passed="$4"
  local gpu_bind=none
  if _ezpz_chosen_gpu_bind; then gpu_bind=$REPLY; fi
  REPLY=''
  if [[ $passed == *gpu* ]]; then
    REPLY="the launcher's flags bind GPUs to tasks"
  elif _ezpz_has_gpus_per_task && ((ranks > NGPU_PER_HOST)); then
    REPLY="the job's GPUs lie unevenly"
  elif [[ $kind == srun && $gpu_bind != none ]]; then
    REPLY='the job has --gpu-bind'
  elif [[ $table_flags == *gpu* ]]; then
    REPLY='the machine table binds a GPU to each task'
  fi
}

# Usage: _ezpz_master_address COUNTS    Sets REPLY to the name by which all ranks reach rank 0.
# Only a short name gets the table's suffix. ezpz/cluster/master.py has the same rule.
_ezpz_master_address() {
  _ezpz_measure "$1"
  if ((${REPLY%% *} == 1)); then
    REPLY=127.0.0.1
    return 0
  fi
  _ezpz_machine_get master_suffix
  if [[ $_EZPZ_FIRST_HOST == *.* || $_EZPZ_FIRST_HOST == *"$REPLY" ]]; then REPLY=''; fi
  REPLY=$_EZPZ_FIRST_HOST$REPLY
}

# Exports DIST_LAUNCH and LAUNCH, for scripts that run the launcher themselves.
_ezpz_export_launch_line() {
  local IFS=' ' REPLY='' nodes=0 ranks=0 reply line
  line=(ezpz_launch)
  if _ezpz_has ezpz-env; then line=(ezpz-env launch); fi # a child script cannot run a shell function
  if ! _ezpz_plan spares=0; then
    # This is no error: an MPI module may be loaded later, and ezpz's launch plans afresh.
    # An empty DIST_LAUNCH would run the user's command once, as if nothing were wrong.
    _ezpz_warn "DIST_LAUNCH is '${line[*]}', which fails until the above is put right"
    export DIST_LAUNCH="${line[*]}" LAUNCH="${line[*]}"
    return 0
  fi
  _ezpz_measure "$_EZPZ_PLAN_COUNTS"
  read -r nodes ranks _ <<<"$REPLY"
  if [[ $_EZPZ_PLAN_KIND != local ]]; then
    line=("${_EZPZ_PLAN_LINE[@]}")
  else
    line+=(--launcher local -n "$ranks")
  fi
  if [[ $_EZPZ_PLAN_KIND == openmpi ]] && ((nodes > 1)); then
    _ezpz_forward_flags openmpi
    line+=(${reply[@]+"${reply[@]}"})
  fi
  export DIST_LAUNCH="${line[*]}" LAUNCH="${line[*]}"
}
