# shellcheck shell=bash
# shellcheck disable=SC2153 # scheduler.sh sets _EZPZ_SCHEDULER
# What this job holds, as exported variables. Outside a job: the host file's hosts, or this host.
#
# Beside its exports, _ezpz_job_detect leaves these for the rest of the library:
#
#   _EZPZ_SCHEDULER, _EZPZ_JOB   slurm, pbs or none; and the job's id, which is empty outside a job
#   _EZPZ_HOST                   this host
#   _EZPZ_FIRST_HOST             the first of the job's hosts
#   _EZPZ_HOSTS_FROM             where the hosts come from: job, file or local
#   _EZPZ_JOB_GPUS               the GPUs that the scheduler gave on each host, if it says
#   _EZPZ_AWAY                   set if this host is not one of the job's, as under salloc
#
# It also exports these, so that a later call can tell our own exports from the user's settings:
#
#   EZPZ_JOB_KEY                 the job that the exports describe
#   _EZPZ_OWN_NGPU, _EZPZ_OWN_NODEFILE   the NGPU_PER_HOST and PBS_NODEFILE that we made
#   _EZPZ_GIVEN_HOSTFILE         a HOSTFILE that came from an argument
#   _EZPZ_CHILD_JOB              this job's id, if it inherited another job's variables

# Usage: ezpz_setup_job [HOSTFILE]    Exports NHOSTS, NGPUS, HOSTFILE, DIST_LAUNCH and their kin.
ezpz_setup_job() {
  if _ezpz_has_flag "$@"; then
    _ezpz_usage ezpz_setup_job "$@"
    return
  fi
  local in_setup="${_EZPZ_DONE-}"
  local _EZPZ_DONE="${_EZPZ_DONE:-:}" job='none' gpus='no GPUs' hosts=''
  _ezpz_job_detect "${1-}" || return
  [[ -z $EZPZ_JOB_ID ]] || job="$EZPZ_JOB_SCHEDULER $EZPZ_JOB_ID"
  hosts="1 host ($_EZPZ_FIRST_HOST)"
  ((NHOSTS == 1)) || hosts="$NHOSTS hosts (first: $_EZPZ_FIRST_HOST)"
  [[ $_EZPZ_HOSTS_FROM != file ]] || hosts+=" from $HOSTFILE"
  ((NGPU_PER_HOST == 0)) || gpus="$NGPU_PER_HOST ${GPU_TYPE:+$GPU_TYPE }GPU"
  ((NGPU_PER_HOST <= 1)) || gpus+=s
  ((NGPU_PER_HOST == 0 || NHOSTS == 1)) || gpus+=' on each'
  [[ -z $EZPZ_JOB_MACHINE ]] || _ezpz_info machine "$EZPZ_JOB_MACHINE"
  if [[ $job == none && $EZPZ_JOB_SCHEDULER != none && $_EZPZ_HOSTS_FROM == local ]]; then
    # On a login node that is no news, so only a call by itself says it.
    [[ -n $in_setup ]] || _ezpz_info job "none yet on this $EZPZ_JOB_SCHEDULER cluster: ezpz submit starts one, and ezpz_launch would run on $_EZPZ_HOST"
  else
    _ezpz_info job "$job, $hosts, $gpus"
  fi
  _ezpz_export_launch_line
}

# Usage: _ezpz_job_detect [HOSTFILE]    Finds the job and exports what it holds, without a summary.
_ezpz_job_detect() {
  local REPLY='' _ezpz_pair='' reply
  _ezpz_job_find && _ezpz_machine_load || return
  _ezpz_done hosts || _ezpz_export_hosts "${1-}" || return
  _ezpz_mark_done hosts
  _ezpz_export_gpus || return
  export NGPUS=$((NHOSTS * NGPU_PER_HOST)) EZPZ_JOB_KEY="${SLURM_JOB_ID-}/${PBS_JOBID-}" \
    EZPZ_JOB_SCHEDULER="$_EZPZ_SCHEDULER" EZPZ_JOB_ID="$_EZPZ_JOB" EZPZ_JOB_MACHINE="$_EZPZ_MACHINE"
  _ezpz_machine_get scheduler
  if [[ -z $_EZPZ_JOB && -z ${EZPZ_SCHEDULER-} && -n $REPLY ]]; then EZPZ_JOB_SCHEDULER=$REPLY; fi
  _ezpz_machine_get display_name
  export EZPZ_JOB_MACHINE_TITLE="${REPLY:-$_EZPZ_MACHINE}"
  _ezpz_working_dir
  export WORKING_DIR="$REPLY"
  if _ezpz_in_job_of pbs; then export PBS_O_WORKDIR="${PBS_O_WORKDIR:-$PWD}"; fi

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
    if [[ $PWD -ef ${HOME-} || $PWD -ef ${PBS_JOBDIR-} ]]; then REPLY=$PBS_O_WORKDIR; fi
  fi
}

# Do the exports in this shell describe this job? Before the first set-up they do not.
_ezpz_exports_are_current() { [[ ${EZPZ_JOB_KEY-} == "${SLURM_JOB_ID-}/${PBS_JOBID-}" ]]; }

# Usage: _ezpz_choose_hostfile FILE ORIGIN
# Sets REPLY to the full path of FILE, or else of the user's HOSTFILE; empty if there is neither.
_ezpz_choose_hostfile() {
  local hostfile="$1" origin="$2"
  REPLY=''
  if [[ -z $hostfile ]]; then
    hostfile=${HOSTFILE-}
    # Ignore a HOSTFILE that we exported ourselves: our own list, or an argument given in another job.
    if [[ -z $hostfile || $hostfile == "${EZPZ_JOB_HOSTS-}" ]]; then return 0; fi
    if [[ $hostfile == "${_EZPZ_GIVEN_HOSTFILE-}" ]] && ! _ezpz_exports_are_current; then return 0; fi
  fi
  _ezpz_check_file "$hostfile" "the host file '$hostfile' (from $origin)" \
    'name a file with one host a line, or leave it out (unset HOSTFILE)' 64 || return
  if [[ $hostfile == /* ]]; then REPLY=$hostfile; else REPLY=$PWD/$hostfile; fi
}

# Sets REPLY to the PBS job's node file, or to nothing if this host does not have it.
_ezpz_find_nodefile() {
  if _ezpz_in_job_of pbs; then
    for REPLY in "${PBS_NODEFILE-}" {"${PBS_HOME:-/var/spool/pbs}",/var/spool/torque}/aux/"$_EZPZ_JOB"; do
      if [[ -f $REPLY && -r $REPLY && $REPLY != "${_EZPZ_OWN_NODEFILE-}" ]]; then return 0; fi
    done
  fi
  REPLY=''
}

# Do Slurm's variables describe this job? A batch script's do. A step's do not, and nor do those
# that another job left behind.
_ezpz_slurm_variables_are_trusted() {
  [[ -z ${SLURM_STEP_ID-} && ${_EZPZ_CHILD_JOB-none} != "$_EZPZ_JOB" ]] &&
    _ezpz_any_set SLURM_TASKS_PER_NODE SLURM_HET_SIZE
}

# Must the scheduler be asked? In an ordinary Slurm batch script the variables say enough.
_ezpz_needs_job_record() {
  [[ $_EZPZ_SCHEDULER == pbs || -z ${SLURMD_NODENAME-} ]] || ! _ezpz_slurm_variables_are_trusted ||
    _ezpz_any_set SLURM_GPUS || _ezpz_has_gpus_per_task
}

# Usage: _ezpz_read_job RECORD NODEFILE HOSTFILE ORIGIN    Sets REPLY to what job.awk prints.
_ezpz_read_job() {
  local record="$1" nodefile="$2" hostfile="$3" origin="$4" untrusted='' gpufile=''
  if [[ $record == *'Invalid job id'* ]]; then
    _ezpz_error "Slurm knows no job $_EZPZ_JOB (from SLURM_JOB_ID); it may have ended" \
      'open a new shell, or unset SLURM_JOB_ID'
    return
  fi
  if [[ $hostfile -ef $nodefile ]]; then hostfile=''; fi
  if [[ -f ${PBS_GPUFILE-} ]]; then gpufile=$PBS_GPUFILE; fi
  _ezpz_slurm_variables_are_trusted || untrusted=1
  _ezpz_awk "$_EZPZ_AWK_HOSTS$_EZPZ_NEWLINE$_EZPZ_AWK_SLURM$_EZPZ_NEWLINE$_EZPZ_AWK_PBS$_EZPZ_NEWLINE$_EZPZ_AWK_JOB" \
    ezpz_scheduler="${_EZPZ_JOB:+$_EZPZ_SCHEDULER}" ezpz_host="$_EZPZ_HOST" ezpz_env_untrusted="$untrusted" \
    ezpz_nodefile="$nodefile" ezpz_gpufile="$gpufile" ezpz_hostfile="$hostfile" ezpz_origin="$origin" \
    <<<"$record"
}

# Usage: _ezpz_export_hosts [HOSTFILE]
_ezpz_export_hosts() {
  local REPLY='' hostfile='' origin=HOSTFILE nodefile='' record='' hosts='' name='' header=0
  local count=0 slots='' cpus='' fewest_gpus='' most_gpus='' is_here='' stale=''
  # Remember that this job inherited another's exports: its stale SLURM_ variables outlive them.
  if ! _ezpz_exports_are_current && [[ ${EZPZ_JOB_KEY:-/} != /* ]]; then export _EZPZ_CHILD_JOB="$_EZPZ_JOB"; fi
  _ezpz_find_nodefile
  nodefile=$REPLY
  if [[ -n $1 ]]; then origin='the argument'; fi
  _ezpz_choose_hostfile "$1" "$origin" || return
  hostfile=$REPLY
  if [[ -n $_EZPZ_JOB || -n $hostfile ]]; then
    if _ezpz_needs_job_record; then _ezpz_job_record && record=$REPLY; fi
    _ezpz_read_job "$record" "$nodefile" "$hostfile" "$origin" || return
    hosts=$REPLY
    for name in count slots cpus fewest_gpus most_gpus is_here stale; do
      IFS= read -r REPLY || :
      printf -v "$name" %s "$REPLY"
      header=$((header + ${#REPLY} + 1))
    done <<<"$hosts"
    hosts=${hosts:$header}
    _ezpz_drop_stale "$stale"
  fi
  if [[ -n $hostfile ]]; then _EZPZ_HOSTS_FROM='file'; else _EZPZ_HOSTS_FROM=job; fi
  if ((count == 0)); then
    if [[ -n $_EZPZ_JOB && -z ${_EZPZ_IN_RANK-} ]]; then _ezpz_hosts_unknown || return; fi
    [[ -n $_EZPZ_JOB${_EZPZ_IN_RANK-}${EZPZ_SCHEDULER-} ]] || _ezpz_warn_of_other_scheduler
    _EZPZ_HOSTS_FROM=local count=1 hosts=$_EZPZ_HOST
  fi
  _EZPZ_FIRST_HOST=${hosts:0:254} _EZPZ_JOB_GPUS=$fewest_gpus _EZPZ_AWAY=''
  _EZPZ_FIRST_HOST=${_EZPZ_FIRST_HOST%%$'\n'*}
  if [[ $record == *JobId=* && $is_here != 1 && -z ${SLURMD_NODENAME-} ]]; then _EZPZ_AWAY=1; fi

  _ezpz_private_file "${_EZPZ_FIRST_HOST%%.*}-$count" "$hosts" || return
  export NHOSTS="$count" HOSTFILE="${hostfile:-$REPLY}" EZPZ_JOB_HOSTS="$REPLY" \
    EZPZ_JOB_SLOTS="$slots" EZPZ_JOB_CPUS="$cpus"
  if [[ -n $1 ]]; then export _EZPZ_GIVEN_HOSTFILE="$hostfile"; fi
  if [[ -n $nodefile ]]; then
    export PBS_NODEFILE="$nodefile"
  elif [[ $_EZPZ_SCHEDULER == pbs && $_EZPZ_HOSTS_FROM == job ]]; then
    export PBS_NODEFILE="$REPLY" _EZPZ_OWN_NODEFILE="$REPLY"
  fi
  _ezpz_exports_are_current || _ezpz_warn_of_shape "$fewest_gpus" "$most_gpus"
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

# Warns in the job of a scheduler whose hosts and time limit ezpz cannot ask for.
_ezpz_warn_of_other_scheduler() {
  local scheduler='' list=''
  # shellcheck disable=SC2016 # the user runs it
  if [[ -n ${FLUX_URI-} ]]; then
    scheduler='Flux (from FLUX_URI)' list="flux hostlist -ed '\\n' local"
  elif [[ -n ${LSB_JOBID-} ]]; then
    scheduler='LSF (from LSB_JOBID)' list='sort -u "$LSB_DJOB_HOSTFILE"'
  fi
  [[ -z $scheduler ]] ||
    _ezpz_warn "this job's scheduler is $scheduler, which ezpz does not know, so it will use only $_EZPZ_HOST; \
for all nodes, load an MPI and run: $list >hosts; export HOSTFILE=\$PWD/hosts (for this one: export EZPZ_SCHEDULER=none)"
}

# Usage: _ezpz_warn_of_shape FEWEST_GPUS MOST_GPUS    Warns if launches will leave part of the job idle.
_ezpz_warn_of_shape() {
  local REPLY='' fewest="$1" most="$2" group=0 groups=''
  [[ $fewest == "$most" ]] ||
    _ezpz_warn "the job's hosts have from $fewest to $most GPUs; counting $fewest on each (ask for the same number on every node)"
  [[ $_EZPZ_SCHEDULER == slurm && -n ${SLURM_HET_SIZE-} ]] || return 0
  while _ezpz_variable "SLURM_JOB_NODELIST_HET_GROUP_$group"; do
    groups+="${groups:+; }$group: $REPLY" group=$((group + 1))
  done
  ((group < 2)) ||
    _ezpz_warn "this job is heterogeneous ($groups), and ezpz uses component 0 only; put the training nodes first"
}
