# shellcheck shell=bash
# All that the shell knows about each launcher. ezpz/cluster/launchers.py has what Python knows.

_EZPZ_LAUNCHERS='srun openmpi hydra pals local'

# Usage: _ezpz_find_launcher KIND ORIGIN    Sets the array reply to its program, or says why it cannot.
_ezpz_find_launcher() {
  local kind="$1" origin="$2"
  case $kind in
    local) reply=() ;;
    srun)
      reply=(srun)
      [[ -n ${EZPZ_JOB_ID-} && $EZPZ_JOB_SCHEDULER == slurm ]] ||
        _ezpz_error "srun ($origin) needs a Slurm job, and this shell is in none" \
          'use salloc, sbatch or ezpz submit; or launch here with --launcher local'
      ;;
    openmpi | hydra | pals)
      _ezpz_find_mpiexec "$kind" ||
        _ezpz_error "no mpiexec on PATH belongs to $kind ($origin)" \
          'load its module, or name another with --launcher'
      ;;
    *) _ezpz_error "unknown launcher '$kind' ($origin)" "choose from: $_EZPZ_LAUNCHERS" ;;
  esac
}

# Usage: _ezpz_mpi_kind PATH    Sets REPLY to openmpi, hydra, pals, or nothing.
_ezpz_mpi_kind() {
  local folder="${1%/*}" clue="$1"
  # Links tell most of them apart without starting anything.
  if [[ $1 -ef $folder/orterun || $1 -ef $folder/mpiexec.openmpi ]]; then
    clue=OpenRTE
  elif [[ $1 -ef $folder/mpiexec.hydra ]]; then
    clue=HYDRA
  elif [[ $1 != */pals/* ]]; then
    clue=$("$1" --version 2>&1 </dev/null) || :
  fi
  case $clue in
    *OpenRTE* | *'Open MPI'* | *open-mpi*) REPLY=openmpi ;;
    *HYDRA* | *'Intel(R) MPI'*) REPLY=hydra ;;
    */pals/* | 'mpiexec version '*) REPLY=pals ;;
    *) REPLY='' ;;
  esac
}

# Usage: _ezpz_rank_variables KIND    Sets REPLY to the names of its rank and its local rank.
_ezpz_rank_variables() {
  case $1 in
    srun) REPLY='SLURM_PROCID SLURM_LOCALID' ;;
    openmpi) REPLY='OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_RANK' ;;
    hydra) REPLY='PMI_RANK MPI_LOCALRANKID' ;;
    pals) REPLY='PALS_RANKID PALS_LOCAL_RANKID' ;;
    local) REPLY='RANK RANK' ;;
  esac
}

# Usage: _ezpz_is_rank_variable NAME    Does some launcher tell a rank its place in this variable?
_ezpz_is_rank_variable() {
  case $1 in
    RANK | LOCAL_RANK | WORLD_SIZE | LOCAL_WORLD_SIZE | GROUP_RANK | TORCHELASTIC_*) ;;
    OMPI_COMM_WORLD_* | MV2_COMM_WORLD_* | JSM_NAMESPACE_* | FLUX_TASK_* | MPI_LOCAL*) ;;
    PMI_RANK | PMI_SIZE | PMI_FD | PMI_LOCAL_* | PALS_RANKID | PALS_NODEID | PALS_LOCAL_*) ;;
    *) return 1 ;;
  esac
}

# Did a launcher start this process?
_ezpz_is_rank() {
  if [[ -n ${RANK-} && -n ${LOCAL_RANK-} ]]; then return 0; fi
  if [[ -n ${SLURM_PTY_PORT-} && ${SLURM_PROCID:-0} == 0 ]]; then return 1; fi # the shell of srun --pty
  _ezpz_any_set {OMPI_COMM_WORLD,MV2_COMM_WORLD,PMI,FLUX_TASK,JSM_NAMESPACE}_RANK PALS_RANKID ||
    _ezpz_is_in_slurm_step
}

# Slurm numbers its batch, extern and interactive steps from 4294967280. salloc's shell is in one.
_ezpz_is_in_slurm_step() { [[ -n ${SLURM_STEP_ID-} && $SLURM_STEP_ID != 42949672?? ]]; }

# Usage: _ezpz_forward_flags KIND
# Sets the array reply to the flags that carry this shell's variables to other nodes, for launchers
# that need to be told. The flags hold only names, since values may be secret.
_ezpz_forward_flags() {
  local kind="$1" name='' names=''
  reply=()
  [[ $kind == openmpi || $kind == hydra ]] || return 0
  while IFS= read -r name; do
    if _ezpz_is_stale "$name" "$kind" || _ezpz_belongs_to_node "$name"; then continue; fi
    reply+=(-x "$name") names+=${names:+,}$name
  done <<<"$(_ezpz_print_exported_names)"
  if [[ $kind == hydra ]]; then reply=(-genvlist "$names"); fi
}

# Usage: _ezpz_say_supervised_settings KIND    Adds a supervised launch's flags and variables to the plan.
_ezpz_say_supervised_settings() {
  local kind="$1" reply
  if [[ $_EZPZ_HOSTS_FROM != local ]]; then
    _ezpz_forward_flags "$kind"
    _ezpz_say forward ${reply[@]+"${reply[@]}"}
  fi
  case $kind in
    srun)
      _ezpz_say forward --kill-on-bad-exit=0 --wait=0 # the supervisor stops the others
      # New versions warn that a step "may never run" if its tasks are larger than the job's.
      if [[ ${_EZPZ_PLAN_LINE[*]} == *--cpus-per-task* ]]; then _ezpz_say stale SLURM_CPUS_PER_TASK; fi
      ;;
    pals) _ezpz_say forward --line-buffer ;;
    hydra)
      # Given a host file, Intel's Hydra no longer looks for Slurm.
      if [[ -n $EZPZ_JOB_ID && $EZPZ_JOB_SCHEDULER == slurm ]]; then
        _ezpz_say export "I_MPI_HYDRA_BOOTSTRAP=${I_MPI_HYDRA_BOOTSTRAP:-slurm}"
      fi
      ;;
  esac
  # An mpiexec reaches Slurm's nodes through an srun of its own, which must ask for the GPUs too.
  if [[ $kind != srun ]] && ! _ezpz_any_set SLURM_GPUS{,_PER_NODE} && ! _ezpz_has_gpus_per_task &&
    _ezpz_holds_unasked_gpus; then
    _ezpz_say export "SLURM_GRES=gpu:$_EZPZ_JOB_GPUS"
  fi
}

# Each KIND has a function that builds its flags:
#
#   _ezpz_KIND_line COUNTS BIND PASSED PER_NODE
#
# COUNTS is the tasks on each of the job's hosts (see sizes.sh), and BIND the CPU binding. PASSED is
# the flags of the user and the table, as one string; ours must not repeat them. PER_NODE is set if
# a task stands for its whole node. The function sets the array reply to the flags, and REPLY to
# BIND if the launcher cannot apply it and the agent must. It also reads the job's exports.

_ezpz_srun_line() {
  local counts="$1" bind="$2" passed="$3" per_node="$4" nodes=0 ranks=0 least=0 most=0 cpus=0
  _ezpz_measure "$counts"
  IFS=' ' read -r nodes ranks least most <<<"$REPLY"
  _ezpz_measure "${EZPZ_JOB_CPUS-}"
  IFS=' ' read -r _ _ cpus _ <<<"$REPLY" # on the node that has the fewest
  reply=("--ntasks=$ranks")
  # Where the job's CPUs lie unevenly, srun silently ignores --ntasks-per-node.
  if ((most != least)) || { [[ ${EZPZ_JOB_CPUS-} == *,* ]] && ((most > cpus)); }; then
    _ezpz_placement_file repeat "$counts" || return
    reply+=(--distribution=arbitrary "--nodelist=$REPLY")
  else
    reply+=("--nodes=$nodes" "--ntasks-per-node=$most" --distribution=block)
    if [[ $_EZPZ_HOSTS_FROM == file ]] || ((nodes < NHOSTS)); then
      _ezpz_placement_file bare "$counts" || return
      reply+=("--nodelist=$REPLY")
    fi
  fi

  _ezpz_srun_cpus_per_task "$counts" "$most" "$cpus" "$per_node" "$passed"
  if [[ $REPLY == 0 ]]; then
    # A step with the job's own shape inherits the job's permission to overcommit.
    [[ $_EZPZ_HOSTS_FROM == job && $counts == "${EZPZ_JOB_SLOTS-}" ]] || reply+=(--overcommit)
  elif [[ -n $REPLY ]] && ! _ezpz_is_passed -cpus-per-task "$passed"; then
    reply+=("--cpus-per-task=$REPLY")
  fi
  _ezpz_srun_gpu_flag "$most" "$passed"
  [[ -z $REPLY ]] || reply+=("$REPLY")
  # Without --overlap a step waits in silence for the shell that it was typed in.
  reply+=(--overlap --export=ALL)
  REPLY=''
  case $bind in
    '') ;;
    *list:* | *depth*) reply+=(--cpu-bind=none) && REPLY=$bind ;;
    *) reply+=("--cpu-bind=$bind") ;;
  esac
}

# Usage: _ezpz_srun_cpus_per_task COUNTS TASKS_ON_NODE CPUS_ON_NODE PER_NODE PASSED
# Sets REPLY to the job's --cpus-per-task if that fits, and else to a task's share of its node: 0 if
# tasks outnumber CPUs, empty if unknown. Slurm 22.05 to 23.02 do not pass the job's value on.
_ezpz_srun_cpus_per_task() {
  local counts="$1" tasks="$2" cpus="$3" per_node="$4"
  _ezpz_srun_usable_cpus "$cpus" "$5"
  local usable="$REPLY"
  REPLY=${SLURM_CPUS_PER_TASK-}
  if [[ -n $REPLY && ${_EZPZ_CHILD_JOB-none} == "$_EZPZ_JOB" ]]; then # it may be the other job's
    _ezpz_job_record_field ' CPUs/Task=' || :
    REPLY=${REPLY%%[!0-9]*}
    if [[ $REPLY == 1 ]]; then REPLY=''; fi
  fi
  ((cpus > 0)) || return 0
  if [[ -n $REPLY && -z $per_node ]]; then
    if [[ $counts == "${EZPZ_JOB_SLOTS-}" && $usable == "$cpus" ]] || ((REPLY * tasks <= usable)); then return 0; fi
  fi
  REPLY=$((usable / tasks))
}

# Usage: _ezpz_srun_usable_cpus CPUS_ON_NODE PASSED
# Sets REPLY to that number, less the hardware threads that the step will leave out.
_ezpz_srun_usable_cpus() {
  local cpus="$1" step_threads='' job_threads='' counted=''
  _ezpz_srun_threads_per_core "$2"
  step_threads=$REPLY
  # The job's variable counts only the threads that the job asked for, but its record counts all.
  if [[ -n $step_threads || -z ${SLURM_JOB_CPUS_PER_NODE-} ]]; then
    _ezpz_job_record_field ReqB:S:C:T= || :
    job_threads=${REPLY%% *}
    job_threads=${job_threads##*:}
    if [[ $job_threads != [1-9] ]]; then job_threads=''; fi
    step_threads=${step_threads:-$job_threads}
    if [[ -n ${SLURM_JOB_CPUS_PER_NODE-} ]]; then counted=$job_threads; fi
  fi
  if [[ -n $step_threads && -z $counted ]] && _ezpz_ask_scheduler scontrol show node "$_EZPZ_FIRST_HOST"; then
    counted=${REPLY#*ThreadsPerCore=}
    counted=${counted%%[!0-9]*}
  fi
  REPLY=$cpus
  if ((${counted:-0} > ${step_threads:-9})); then REPLY=$((cpus * step_threads / counted)); fi
}

# Usage: _ezpz_srun_threads_per_core PASSED    Sets REPLY to how many a step is told to use, or to nothing.
_ezpz_srun_threads_per_core() {
  local passed=" ${1//=/ } " hint="${SLURM_HINT-}"
  REPLY=${SLURM_THREADS_PER_CORE-}
  if [[ $passed == *' --hint '* ]]; then hint=${passed##* --hint }; fi
  case ${hint%% *} in nomultithread | memory_bound) REPLY=1 ;; esac
  if [[ $passed == *' --threads-per-core '* ]]; then REPLY=${passed##* --threads-per-core }; fi
  REPLY=${REPLY%% *}
  if [[ $REPLY != [1-9] ]]; then REPLY=''; fi
}

# Usage: _ezpz_srun_gpu_flag TASKS_ON_NODE PASSED
# Sets REPLY to the flag that gives a step all of the job's GPUs, or to nothing if none is needed.
_ezpz_srun_gpu_flag() {
  local tasks="$1" passed="$2"
  REPLY=''
  if _ezpz_is_passed -gpu "$passed"; then return 0; fi
  if { _ezpz_any_set SLURM_GPUS SLURM_NTASKS_PER_GPU || _ezpz_has_gpus_per_task; } && ! _ezpz_has_gpu_bind; then
    # A step with other sizes than its job's cannot take GPUs by the task or in total.
    if ((tasks <= NGPU_PER_HOST)); then REPLY=--gpus-per-node=$NGPU_PER_HOST; fi
  elif ! _ezpz_is_passed -gres= "$passed" && ! _ezpz_is_passed '-gres ' "$passed" && _ezpz_holds_unasked_gpus; then
    # --gres suits every Slurm, but must not be mixed with the job's own spelling.
    REPLY=--gres=gpu:$_EZPZ_JOB_GPUS
    if [[ -n ${SLURM_GPUS_PER_NODE-} ]]; then REPLY=--gpus-per-node=$_EZPZ_JOB_GPUS; fi
  fi
}

# Does the job hold GPUs that a step would not get? An exclusive job holds all of its nodes' GPUs,
# but a step gets only those that were asked for. This may ask the scheduler.
_ezpz_holds_unasked_gpus() {
  local REPLY='' asked="${SLURM_GPUS_PER_NODE-}"
  ((${_EZPZ_JOB_GPUS:-0} > 0)) || return 1
  if [[ ${asked##*:} == "$_EZPZ_JOB_GPUS" ]] || _ezpz_any_set SLURM_GRES || _ezpz_has_gpu_bind; then return 1; fi
  _ezpz_job_record
  [[ $REPLY == *[=,]gpu:*'(IDX:'* ]] || return 1
  # From 26.05 a shared job has OverSubscribe=NO too, and a field of its own tells them apart.
  if [[ $REPLY == *' Exclusive='* ]]; then [[ $REPLY == *' Exclusive=NODE'* ]]; else [[ $REPLY == *' OverSubscribe=NO'* ]]; fi
}

_ezpz_openmpi_line() {
  local counts="$1" bind="$2" passed="$3" nodes=0 ranks=0 least=0 most=0
  _ezpz_measure "$counts"
  IFS=' ' read -r nodes ranks least most <<<"$REPLY"
  reply=(-n "$ranks")
  # Left to itself, Open MPI puts rank 0 on the host that it runs on.
  if ((most != least)) || { ((nodes > 1)) && ! _ezpz_has_our_short_name "$_EZPZ_FIRST_HOST"; }; then
    _ezpz_placement_file repeat "$counts" || return
    reply+=(--hostfile "$REPLY")
    _ezpz_is_passed -map-by "$passed" || reply+=(--map-by seq)
  elif [[ $_EZPZ_HOSTS_FROM != local ]]; then
    REPLY=$EZPZ_JOB_HOSTS
    if ((nodes < NHOSTS)); then _ezpz_placement_file bare "$counts" || return; fi
    reply+=(--hostfile "$REPLY")
    _ezpz_is_passed -map-by "$passed" || reply+=(--map-by "ppr:${most}:node")
  fi
  _ezpz_bind_object "$bind"
  _ezpz_is_passed -bind-to "$passed" || reply+=(--bind-to "${REPLY:-none}")
  reply+=(--oversubscribe)
  if ((EUID == 0)); then reply+=(--allow-run-as-root); fi
  if [[ -n $REPLY ]]; then REPLY=''; else REPLY=$bind; fi
}

_ezpz_hydra_line() {
  local counts="$1" bind="$2" nodes=0 ranks=0 least=0 most=0
  _ezpz_measure "$counts"
  IFS=' ' read -r nodes ranks least most <<<"$REPLY"
  reply=(-n "$ranks")
  if ((most != least)); then
    _ezpz_placement_file colon "$counts" || return
    reply+=(-f "$REPLY")
  elif [[ $_EZPZ_HOSTS_FROM != local ]]; then
    reply+=(-ppn "$most" -f "$EZPZ_JOB_HOSTS")
  fi
  _ezpz_bind_object "$bind"
  if [[ ${REPLY:-none} != none ]]; then reply+=(-bind-to "$REPLY"); fi
  if [[ -n $REPLY ]]; then REPLY=''; else REPLY=$bind; fi
}

# Usage: _ezpz_bind_object BIND
# Sets REPLY to the kind of object that Open MPI or Hydra should bind to, such as core. It is empty
# for a list of CPUs or a depth, which they cannot apply.
_ezpz_bind_object() {
  case $1 in
    *:* | *depth*) REPLY='' ;;
    cores | sockets) REPLY=${1%s} ;;
    *) REPLY=$1 ;;
  esac
}

_ezpz_pals_line() {
  local counts="$1" bind="$2" nodes=0 ranks=0 least=0 most=0
  _ezpz_measure "$counts"
  IFS=' ' read -r nodes ranks least most <<<"$REPLY"
  reply=(--envall -n "$ranks")
  if ((most != least)); then
    _ezpz_placement_file repeat "$counts" || return
    reply+=(--hostfile "$REPLY")
  else
    reply+=(--ppn "$most" --hostfile "$EZPZ_JOB_HOSTS")
  fi
  # By default PALS runs a copy of the program, which would hide a venv from its Python.
  reply+=(--no-transfer)
  REPLY=''
  case $bind in
    depth:*) reply+=(--cpu-bind depth -d "${bind#depth:}") ;;
    mask_cpu:* | map_cpu:*) reply+=(--cpu-bind none) && REPLY=$bind ;;
    cores | sockets | threads) reply+=(--cpu-bind "${bind%s}") ;;
    *) reply+=(--cpu-bind "${bind:-none}") ;; # its default is one core for each rank
  esac
}

_ezpz_local_line() {
  _ezpz_measure "$1"
  local nodes="${REPLY%% *}"
  REPLY=$2 reply=()
  ((nodes == 1)) ||
    _ezpz_error "the launch spans $nodes nodes, and the local launcher starts ranks only on this one" \
      'load an MPI module so that mpiexec is on PATH, or launch with --nhosts 1'
}

# Usage: _ezpz_is_passed FLAG PASSED    Does a flag in PASSED start like FLAG, with one dash or two?
_ezpz_is_passed() { [[ " $2 " == *" $1"* || " $2 " == *" -$1"* ]]; }

# Usage: _ezpz_placement_file FORM COUNTS    Sets REPLY to a file that puts COUNTS on the job's hosts.
# FORM is how the launcher wants a count: `colon` (host:4), `repeat` (a line for each) or `bare` (none).
_ezpz_placement_file() {
  local form="$1" counts="$2" name="${2//[!0-9x]/_}"
  if ((${#name} >= 100)); then name=$$.$RANDOM; fi
  REPLY=$EZPZ_JOB_HOSTS.$form.$name
  if [[ $REPLY -nt $EZPZ_JOB_HOSTS ]]; then return 0; fi # an earlier launch wrote it
  # shellcheck disable=SC2016
  command awk -v counts="$counts" -v form="$form" '
    BEGIN { runs = split(counts, run, ",") }
    !left-- {
      if (++i > runs) exit
      split(run[i], part, /[(x)]+/)
      count = part[1]
      left = (part[2] ? part[2] : 1) - 1
    }
    form == "bare" { print }
    form == "colon" { print $0 ":" count }
    form == "repeat" { for (k = 0; k < count + 0; k++) print }
  ' "$EZPZ_JOB_HOSTS" >"$REPLY.$$" && command mv -f "$REPLY.$$" "$REPLY" && return 0
  _ezpz_error "cannot write the host list $REPLY" 'free some space there'
}
