# shellcheck shell=bash
# Which launcher to use, and its command line. The functions that build a line share the locals
# of _ezpz_plan, and append to the array `line`.
# shellcheck disable=SC2034,SC2154 # those locals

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

# Sets `program` to the first launcher on PATH that is of `kind`, or of any kind if that is empty.
# All of PATH is searched, because a conda environment's MPICH can stand before the site's own.
_ezpz_find_mpiexec() {
  local REPLY='' name='' rest='' candidate='' hidden=''
  for name in mpiexec mpirun mpiexec.openmpi mpiexec.hydra; do
    rest=$PATH: hidden=''
    while [[ -n $rest ]]; do
      candidate=${rest%%:*}/$name rest=${rest#*:}
      [[ -x $candidate && ! -d $candidate ]] || continue
      _ezpz_mpi_kind "$candidate"
      # PALS starts nothing outside a job.
      if [[ -n $REPLY && $REPLY == "${kind:-$REPLY}" && $REPLY$kind${EZPZ_JOB_ID-} != pals ]]; then
        kind=$REPLY program=$name
        [[ -z $hidden ]] || program=$candidate
        return 0
      fi
      hidden=1
    done
  done
  return 1
}

# Sets `kind` and `program`, and `site` if the machine table's flags are meant for this launcher.
_ezpz_choose_launcher() {
  local REPLY='' origin=--launcher usual=''
  if [[ -n ${EZPZ_JOB_ID-} ]]; then
    _ezpz_machine_get launcher
    usual=$REPLY
    [[ -n $usual || $EZPZ_JOB_SCHEDULER != slurm ]] || usual=srun
  fi
  [[ -n $kind ]] || kind=${EZPZ_LAUNCHER-} origin=EZPZ_LAUNCHER
  [[ -n $kind ]] || kind=$usual origin="this job's usual launcher"
  [[ -z ${EZPZ_JOB_ID-} || ${usual:-$kind} != "$kind" ]] || site=1
  case $kind in
    local) ;;
    srun)
      program=srun
      [[ -n ${EZPZ_JOB_ID-} && $EZPZ_JOB_SCHEDULER == slurm ]] ||
        _ezpz_error "srun ($origin) needs a Slurm job, and this shell is in none" \
          'use salloc, sbatch or ezpz submit; or launch here with --launcher local'
      ;;
    openmpi | hydra | pals)
      _ezpz_find_mpiexec ||
        _ezpz_error "no mpiexec on PATH belongs to $kind ($origin)" \
          'load its module, or name another with --launcher'
      ;;
    '') _ezpz_find_mpiexec || kind=local ;;
    *) _ezpz_error "unknown launcher '$kind' ($origin)" 'choose srun, openmpi, hydra, pals or local' ;;
  esac
}

# Usage: _ezpz_placement_file FORM    Sets REPLY to a file that puts `counts` on the job's hosts.
# FORM is how the launcher wants a count: colon, repeat, or bare for none.
_ezpz_placement_file() {
  local name="${counts//[!0-9x]/_}"
  REPLY=$EZPZ_JOB_HOSTS.$1.$name
  ((${#name} < 100)) || REPLY=$EZPZ_JOB_HOSTS.$1.$$.$RANDOM
  [[ ! $REPLY -nt $EZPZ_JOB_HOSTS ]] || return 0
  # shellcheck disable=SC2016
  command awk -v counts="$counts" -v form="$1" '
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

# Usage: _ezpz_is_passed FLAG    Did the user or the table pass such a flag?
_ezpz_is_passed() { [[ " ${flags[*]-} " == *" $1"* || " ${flags[*]-} " == *" -$1"* ]]; }

# An exclusive job holds all of its nodes' GPUs, but a step gets only those that were asked for.
_ezpz_holds_unasked_gpus() {
  local REPLY="${SLURM_GPUS_PER_NODE-}"
  ((${_EZPZ_JOB_GPUS:-0} > 0)) && [[ ${REPLY##*:} != "$_EZPZ_JOB_GPUS" && -z ${SLURM_GRES-}${SLURM_GPU_BIND-} ]] || return
  _ezpz_job_account
  [[ $REPLY == *' OverSubscribe=NO'* && $REPLY == *[=,]gpu:*'(IDX:'* ]]
}

_ezpz_srun_line() {
  local REPLY='' cpus="${SLURM_CPUS_PER_TASK-}" room=0
  _ezpz_extreme least "${EZPZ_JOB_CPUS-}"
  room=$REPLY
  line+=("--ntasks=$ranks")
  # Where the job's CPUs lie unevenly, srun silently ignores --ntasks-per-node.
  if ((most != least)) || { [[ ${EZPZ_JOB_CPUS-} == *,* ]] && ((most > room)); }; then
    _ezpz_placement_file repeat || return
    line+=(--distribution=arbitrary "--nodelist=$REPLY")
  else
    line+=("--nodes=$nodes" "--ntasks-per-node=$most" --distribution=block)
    if [[ $_EZPZ_HOSTS_FROM == file ]] || ((nodes < NHOSTS)); then
      _ezpz_placement_file bare || return
      line+=("--nodelist=$REPLY")
    fi
  fi
  # Slurm 22.05 to 23.02 do not pass the job's --cpus-per-task on.
  if ((room > 0)) && [[ $counts != "${EZPZ_JOB_SLOTS-}" || -z $cpus || -n $per_node ]]; then
    [[ -n $cpus && -z $per_node ]] && ((cpus * most <= room)) || cpus=$((room / most))
  fi
  if ((${cpus:-1} == 0)); then
    cpus=''
    [[ $_EZPZ_HOSTS_FROM:$counts == "job:${EZPZ_JOB_SLOTS-}" ]] || line+=(--overcommit)
  fi
  [[ -z $cpus ]] || _ezpz_is_passed -cpus-per-task || line+=("--cpus-per-task=$cpus")
  # A step with other sizes than its job's cannot take GPUs by the task or in total.
  if [[ -n ${SLURM_GPUS_PER_TASK-}${SLURM_GPUS-}${SLURM_NTASKS_PER_GPU-} && -z ${SLURM_GPU_BIND-} ]]; then
    ((most > NGPU_PER_HOST)) || _ezpz_is_passed -gpu || line+=("--gpus-per-node=$NGPU_PER_HOST")
  elif ! _ezpz_is_passed -gpu && ! _ezpz_is_passed -gres= && ! _ezpz_is_passed '-gres ' && _ezpz_holds_unasked_gpus; then
    # --gres suits every Slurm, but must not be mixed with the job's own spelling.
    if [[ -n ${SLURM_GPUS_PER_NODE-} ]]; then REPLY=--gpus-per-node=; else REPLY=--gres=gpu:; fi
    line+=("$REPLY$_EZPZ_JOB_GPUS")
  fi
  # Without --overlap a step waits in silence for the shell that it was typed in.
  line+=(--overlap --export=ALL)
  case $bind in
    '') ;;
    *list:* | *depth*) own_bind=$bind && line+=(--cpu-bind=none) ;;
    *) line+=("--cpu-bind=$bind") ;;
  esac
}

# Open MPI and Hydra bind to a kind of object; lists of CPUs are left to the agent.
_ezpz_bind_to() {
  case $bind in
    '' | *:* | *depth*) own_bind=$bind REPLY=none ;;
    cores | sockets) REPLY=${bind%s} ;;
    *) REPLY=$bind ;;
  esac
}

_ezpz_openmpi_line() {
  local REPLY=''
  line+=(-n "$ranks")
  # Left to itself, Open MPI puts rank 0 on the host that it runs on.
  if ((most != least)) || { ((nodes > 1)) && [[ ${_EZPZ_FIRST_HOST%%.*} != "${_EZPZ_HOST%%.*}" ]]; }; then
    _ezpz_placement_file repeat || return
    line+=(--hostfile "$REPLY")
    _ezpz_is_passed -map-by || line+=(--map-by seq)
  elif [[ $_EZPZ_HOSTS_FROM != local ]]; then
    REPLY=$EZPZ_JOB_HOSTS
    ((nodes == NHOSTS)) || _ezpz_placement_file bare || return
    line+=(--hostfile "$REPLY")
    _ezpz_is_passed -map-by || line+=(--map-by "ppr:${most}:node")
  fi
  _ezpz_bind_to
  _ezpz_is_passed -bind-to || line+=(--bind-to "$REPLY")
  line+=(--oversubscribe)
  ((EUID != 0)) || line+=(--allow-run-as-root)
}

_ezpz_hydra_line() {
  local REPLY=''
  line+=(-n "$ranks")
  if ((most != least)); then
    _ezpz_placement_file colon || return
    line+=(-f "$REPLY")
  elif [[ $_EZPZ_HOSTS_FROM != local ]]; then
    line+=(-ppn "$most" -f "$EZPZ_JOB_HOSTS")
  fi
  _ezpz_bind_to
  [[ $REPLY == none ]] || line+=(-bind-to "$REPLY")
}

_ezpz_pals_line() {
  local REPLY=''
  line+=(--envall -n "$ranks")
  if ((most != least)); then
    _ezpz_placement_file repeat || return
    line+=(--hostfile "$REPLY")
  else
    line+=(--ppn "$most" --hostfile "$EZPZ_JOB_HOSTS")
  fi
  # By default PALS runs a copy of the program, which would hide a venv from its Python.
  line+=(--no-transfer)
  case $bind in
    depth:*) line+=(--cpu-bind depth -d "${bind#depth:}") ;;
    mask_cpu:* | map_cpu:*) own_bind=$bind && line+=(--cpu-bind none) ;;
    cores | sockets | threads) line+=(--cpu-bind "${bind%s}") ;;
    *) line+=(--cpu-bind "${bind:-none}") ;; # its default is one core for each rank
  esac
}

_ezpz_local_line() {
  own_bind=$bind
  ((nodes == 1)) ||
    _ezpz_error "the launch spans $nodes nodes, and the local launcher starts ranks only on this one" \
      'load an MPI module so that mpiexec is on PATH, or launch with --nhosts 1'
}
