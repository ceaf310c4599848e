# shellcheck shell=bash
# shellcheck disable=SC2153 # scheduler.sh sets _EZPZ_SCHEDULER
# What this job holds, as exported variables. Outside a job: the host file's hosts, or this host.

# Usage: ezpz_setup_job [HOSTFILE]    Exports NHOSTS, NGPUS, HOSTFILE, DIST_LAUNCH and their kin.
ezpz_setup_job() {
  if _ezpz_has_flag "$@"; then
    _ezpz_usage ezpz_setup_job "$@"
    return
  fi
  local _EZPZ_DONE="${_EZPZ_DONE:-:}" job='none' gpus='no GPUs' hosts=''
  _ezpz_job_detect "${1-}" || return
  [[ -z $EZPZ_JOB_ID ]] || job="$EZPZ_JOB_SCHEDULER $EZPZ_JOB_ID"
  hosts="1 host ($_EZPZ_FIRST_HOST)"
  ((NHOSTS == 1)) || hosts="$NHOSTS hosts (first: $_EZPZ_FIRST_HOST)"
  [[ $_EZPZ_HOSTS_FROM != file ]] || hosts+=" from $HOSTFILE"
  ((NGPU_PER_HOST == 0)) || gpus="$NGPU_PER_HOST ${GPU_TYPE:+$GPU_TYPE }GPU"
  ((NGPU_PER_HOST <= 1)) || gpus+=s
  ((NGPU_PER_HOST == 0 || NHOSTS == 1)) || gpus+=' on each'
  _ezpz_info machine "${EZPZ_JOB_MACHINE:-not in the machine table, which is fine}"
  _ezpz_info job "$job, $hosts, $gpus"
  _ezpz_export_launch_line
}

# Usage: _ezpz_job_detect [HOSTFILE]
_ezpz_job_detect() {
  local REPLY='' _ezpz_pair='' reply
  _ezpz_job_find && _ezpz_machine_load || return
  _ezpz_done hosts || _ezpz_export_hosts "${1-}" || return
  _ezpz_mark_done hosts
  _ezpz_export_gpus || return
  export NGPUS=$((NHOSTS * NGPU_PER_HOST)) EZPZ_JOB_KEY="${SLURM_JOB_ID-}/${PBS_JOBID-}" \
    EZPZ_JOB_SCHEDULER="$_EZPZ_SCHEDULER" EZPZ_JOB_ID="$_EZPZ_JOB" EZPZ_JOB_MACHINE="$_EZPZ_MACHINE"
  _ezpz_machine_get scheduler
  [[ -n $_EZPZ_JOB || -n ${EZPZ_SCHEDULER-} || -z $REPLY ]] || EZPZ_JOB_SCHEDULER=$REPLY
  _ezpz_machine_get display_name
  export EZPZ_JOB_MACHINE_TITLE="${REPLY:-$_EZPZ_MACHINE}"
  _ezpz_working_dir
  export WORKING_DIR="$REPLY"
  [[ $_EZPZ_SCHEDULER != pbs || -z $_EZPZ_JOB ]] || export PBS_O_WORKDIR="${PBS_O_WORKDIR:-$PWD}"

  _ezpz_machine_get master_suffix
  if [[ -n $REPLY && -n $_EZPZ_JOB ]]; then export EZPZ_MASTER_SUFFIX="$REPLY"; else unset EZPZ_MASTER_SUFFIX; fi
  _ezpz_machine_get mpi_first
  if [[ $REPLY == true && -n $_EZPZ_JOB ]]; then
    _ezpz_machine_variables mpi_env
    REPLY=''
    for _ezpz_pair in ${reply[@]+"${reply[@]}"}; do REPLY+=${REPLY:+ }$_ezpz_pair; done
    export EZPZ_MPI_FIRST="${EZPZ_MPI_FIRST:-1}" EZPZ_MPI_ENV="$REPLY"
  fi
}

# Sets REPLY to the project's folder. PBS starts a script at home, wherever it was submitted.
_ezpz_working_dir() {
  REPLY=$PWD
  if [[ -n ${PBS_JOBID-} && -d ${PBS_O_WORKDIR-} ]]; then
    [[ ! $PWD -ef ${HOME-} && ! $PWD -ef ${PBS_JOBDIR-} ]] || REPLY=$PBS_O_WORKDIR
  fi
}

# Usage: _ezpz_choose_hostfile [FILE]    Sets `hostfile` and `origin`; empty if the user named none.
_ezpz_choose_hostfile() {
  hostfile=$1 origin='the argument'
  if [[ -z $hostfile ]]; then
    hostfile=${HOSTFILE-} origin=HOSTFILE
    # What we exported is no preset, and what we were given holds for that job alone.
    [[ $hostfile != "${EZPZ_JOB_HOSTS-}" ]] || hostfile=''
    [[ $hostfile != "${_EZPZ_GIVEN_HOSTFILE-}" || -z $another_job ]] || hostfile=''
  fi
  [[ -n $hostfile ]] || return 0
  _ezpz_check_file "$hostfile" "the host file '$hostfile' (from $origin)" \
    'name a file with one host a line, or leave it out (unset HOSTFILE)' || return
  (($(command wc -c <"$hostfile") <= 64000000)) ||
    _ezpz_error "the host file '$hostfile' (from $origin) is past the limit of 64 MB" \
      'check that it is a list of hosts; write NAME slots=N in place of repeated lines' || return
  [[ $hostfile == /* ]] || hostfile=$PWD/$hostfile
}

# Sets `nodefile` to the PBS job's node file, if this host has it.
_ezpz_find_nodefile() {
  local file=''
  [[ $_EZPZ_SCHEDULER == pbs && -n $_EZPZ_JOB ]] || return 0
  for file in "${PBS_NODEFILE-}" {"${PBS_HOME:-/var/spool/pbs}",/var/spool/torque}/aux/"$_EZPZ_JOB"; do
    [[ -f $file && -r $file && $file != "${_EZPZ_OWN_NODEFILE-}" ]] && nodefile=$file && return
  done
  return 0
}

# Sets REPLY to what job.awk prints.
_ezpz_read_job() {
  local account='' doubt='' gpufile='' hostfile="$hostfile"
  [[ ! $hostfile -ef $nodefile ]] || hostfile=''
  # A batch script's variables describe its job; a step's, or those left by another job, do not.
  [[ -z ${SLURM_STEP_ID-} && -z $parent_job && -n ${SLURM_TASKS_PER_NODE-}${SLURM_HET_SIZE-} ]] || doubt=1
  if [[ $_EZPZ_SCHEDULER == pbs || -n $doubt${SLURM_GPUS-}${SLURM_GPUS_PER_TASK-} || -z ${SLURMD_NODENAME-} ]]; then
    _ezpz_job_account
    account=$REPLY
  fi
  if [[ $account == *'Invalid job id'* ]]; then
    _ezpz_error "Slurm knows no job $_EZPZ_JOB (from SLURM_JOB_ID); it may have ended" \
      'open a new shell, or unset SLURM_JOB_ID'
    return
  fi
  [[ ! -f ${PBS_GPUFILE-} ]] || gpufile=$PBS_GPUFILE
  _ezpz_awk "$_EZPZ_AWK_HOSTS$_EZPZ_NEWLINE$_EZPZ_AWK_SLURM$_EZPZ_NEWLINE$_EZPZ_AWK_PBS$_EZPZ_NEWLINE$_EZPZ_AWK_JOB" \
    ezpz_scheduler="${_EZPZ_JOB:+$_EZPZ_SCHEDULER}" ezpz_host="$_EZPZ_HOST" ezpz_doubt="$doubt" \
    ezpz_nodefile="$nodefile" ezpz_gpufile="$gpufile" ezpz_hostfile="$hostfile" ezpz_origin="$origin" \
    <<<"$account" || return
  [[ $account != *JobId=* ]] || answered=1
}

# Usage: _ezpz_export_hosts [HOSTFILE]
_ezpz_export_hosts() {
  local REPLY='' hostfile='' origin='' nodefile='' another_job='' parent_job='' answered='' hosts=''
  local count=0 slots='' cpus='' fewest='' most='' here='' stale='' name='' header=0
  [[ ${EZPZ_JOB_KEY-} == "${SLURM_JOB_ID-}/${PBS_JOBID-}" ]] || another_job=1
  # Kept, since the stale variables outlast our first look at them.
  [[ -z $another_job || ${EZPZ_JOB_KEY:-/} == /* ]] || export _EZPZ_CHILD_JOB="$_EZPZ_JOB"
  [[ ${_EZPZ_CHILD_JOB-none} != "$_EZPZ_JOB" ]] || parent_job=1
  _ezpz_find_nodefile && _ezpz_choose_hostfile "$1" || return
  if [[ -n $_EZPZ_JOB$hostfile ]]; then
    _ezpz_read_job || return
    hosts=$REPLY
    for name in count slots cpus fewest most here stale; do
      IFS= read -r REPLY || :
      printf -v "$name" %s "$REPLY"
      header=$((header + ${#REPLY} + 1))
    done <<<"$hosts"
    hosts=${hosts:$header}
    _ezpz_drop_stale "$stale"
  fi
  _EZPZ_HOSTS_FROM=job
  [[ -z $hostfile ]] || _EZPZ_HOSTS_FROM='file'
  if ((count == 0)); then
    [[ -z $_EZPZ_JOB || -n ${_EZPZ_IN_RANK-} ]] || _ezpz_hosts_unknown || return
    _EZPZ_HOSTS_FROM=local count=1 hosts=$_EZPZ_HOST
  fi
  _EZPZ_FIRST_HOST=${hosts:0:254} _EZPZ_JOB_GPUS=$fewest _EZPZ_AWAY=''
  _EZPZ_FIRST_HOST=${_EZPZ_FIRST_HOST%%$'\n'*}
  [[ -z $answered || $here == 1 || -n ${SLURMD_NODENAME-} ]] || _EZPZ_AWAY=1

  _ezpz_private_file "${_EZPZ_FIRST_HOST%%.*}-$count" "$hosts" || return
  export NHOSTS="$count" HOSTFILE="${hostfile:-$REPLY}" EZPZ_JOB_HOSTS="$REPLY" \
    EZPZ_JOB_SLOTS="$slots" EZPZ_JOB_CPUS="$cpus"
  [[ -z $1 ]] || export _EZPZ_GIVEN_HOSTFILE="$hostfile"
  if [[ -n $nodefile ]]; then
    export PBS_NODEFILE="$nodefile"
  elif [[ $_EZPZ_SCHEDULER:$_EZPZ_HOSTS_FROM == pbs:job ]]; then
    export PBS_NODEFILE="$REPLY" _EZPZ_OWN_NODEFILE="$REPLY"
  fi
  [[ -z $another_job ]] || _ezpz_warn_of_shape
}

# Usage: _ezpz_drop_stale NAMES    Unsets them, and keeps them in the array _EZPZ_DROPPED for Python.
_ezpz_drop_stale() {
  local rest="${1:+$1 }"
  while [[ -n $rest ]]; do
    unset "${rest%% *}"
    _EZPZ_DROPPED+=("${rest%% *}")
    rest=${rest#* }
  done
}

_ezpz_hosts_unknown() {
  if [[ $_EZPZ_SCHEDULER == pbs ]]; then
    _ezpz_error "job $_EZPZ_JOB (from PBS_JOBID) has no node file here (PBS_NODEFILE='${PBS_NODEFILE-}'), and qstat names no hosts" \
      'if the job has ended, unset PBS_JOBID; else name its hosts: ezpz_setup_job FILE'
  else
    _ezpz_error "job $_EZPZ_JOB (from SLURM_JOB_ID) has no SLURM_JOB_NODELIST, and scontrol names no hosts" \
      'if the job has ended, unset SLURM_JOB_ID; else name its hosts: ezpz_setup_job FILE'
  fi
}

# Says so when launches will leave part of the job idle.
_ezpz_warn_of_shape() {
  local REPLY='' group=0 groups=''
  [[ $fewest == "$most" ]] ||
    _ezpz_warn "the job's hosts have from $fewest to $most GPUs; counting $fewest on each (ask for the same number on every node)"
  [[ $_EZPZ_SCHEDULER == slurm && -n ${SLURM_HET_SIZE-} ]] || return 0
  while _ezpz_variable "SLURM_JOB_NODELIST_HET_GROUP_$group"; do
    groups+="${groups:+; }$group: $REPLY" group=$((group + 1))
  done
  ((group < 2)) ||
    _ezpz_warn "this job is heterogeneous ($groups), and ezpz uses component 0 only; put the training nodes first"
}

# Usage: _ezpz_answer_job [HOSTFILE]    The exports, for Python.
# A launch passes HOSTFILE, even if empty; it may ask the scheduler wherever it runs.
_ezpz_answer_job() {
  local REPLY='' name=''
  _EZPZ_DONE=${_EZPZ_DONE:-:} # this process answers one question, so nothing in it goes stale
  if (($# == 0)) && _ezpz_is_rank; then _EZPZ_IN_RANK=1; fi
  _EZPZ_DROPPED=()
  _ezpz_job_detect "${1-}" || return
  _ezpz_say stale ${_EZPZ_DROPPED[@]+"${_EZPZ_DROPPED[@]}"}
  for name in NHOSTS NGPU_PER_HOST NGPUS HOSTFILE WORKING_DIR GPU_TYPE SLURM_JOB_ID PBS_{JOBID,NODEFILE,O_WORKDIR} \
    EZPZ_JOB_{KEY,SCHEDULER,ID,MACHINE,MACHINE_TITLE,HOSTS,SLOTS,CPUS} EZPZ_MPI_{FIRST,ENV} EZPZ_MASTER_SUFFIX \
    _EZPZ_{OWN_NGPU,OWN_NODEFILE,GIVEN_HOSTFILE,CHILD_JOB}; do
    ! _ezpz_variable "$name" || _ezpz_say export "$name=$REPLY"
  done
}
