# shellcheck shell=bash
# Which job this shell is in, and what its scheduler says about it.

# Sets _EZPZ_SCHEDULER (slurm, pbs or none) and _EZPZ_JOB, which is empty outside a job.
_ezpz_job_find() {
  _ezpz_done job && return
  local wanted="${EZPZ_SCHEDULER-}" slurm="${SLURM_JOB_ID:-${SLURM_JOBID-}}" pbs="${PBS_JOBID-}"
  _ezpz_find_host
  _EZPZ_SCHEDULER=none _EZPZ_JOB=''
  case $wanted in
    '') wanted=any ;;
    [Ss][Ll][Uu][Rr][Mm]) wanted=slurm pbs='' ;;
    [Pp][Bb][Ss] | [Tt][Oo][Rr][Qq][Uu][Ee]) wanted=pbs slurm='' ;;
    [Nn][Oo][Nn][Ee] | [Uu][Nn][Kk][Nn][Oo][Ww][Nn]) return ;;
    *) _ezpz_error "EZPZ_SCHEDULER cannot be '$wanted'" 'choose slurm, pbs or none' || return ;;
  esac
  # A job that was submitted from the other scheduler's job has both sets of variables.
  if [[ -n $pbs && -f ${PBS_NODEFILE-} && ${SLURMD_NODENAME-} != "${_EZPZ_HOST%%.*}" ]]; then slurm=''; fi
  if [[ -n $slurm ]]; then
    _EZPZ_SCHEDULER=slurm _EZPZ_JOB=$slurm
  elif [[ -n $pbs ]]; then
    _EZPZ_SCHEDULER=pbs _EZPZ_JOB=$pbs
  else
    _ezpz_job_find_after_ssh "$wanted" || return
  fi
  if _ezpz_in_job_of slurm; then export SLURM_JOB_ID="$_EZPZ_JOB"; fi
  if _ezpz_in_job_of pbs; then export PBS_JOBID="$_EZPZ_JOB"; fi
  _ezpz_mark_done job
}

# Usage: _ezpz_in_job_of slurm|pbs
_ezpz_in_job_of() { [[ -n $_EZPZ_JOB && $_EZPZ_SCHEDULER == "$1" ]]; }

# Usage: _ezpz_job_find_after_ssh slurm|pbs|any
# Asks the scheduler for the user's job on this host, since an ssh session has no job variables.
_ezpz_job_find_after_ssh() {
  local REPLY='' line='' found='' variable=SLURM_JOB_ID user="${USER:-${LOGNAME:-$EUID}}"
  [[ $1 == any ]] || _EZPZ_SCHEDULER=$1
  if [[ $1 != pbs ]] && { _ezpz_has squeue || _ezpz_has sbatch; }; then
    _EZPZ_SCHEDULER=slurm
    _ezpz_ask_scheduler squeue -h -u "$EUID" -t RUNNING -w "${_EZPZ_HOST%%.*}" -o %A || REPLY=''
    while read -r line; do [[ $line == *[!0-9]* ]] || found+=${found:+$_EZPZ_NEWLINE}$line; done <<<"$REPLY"
    REPLY=$found
  fi
  # Slurm's imitations of PBS's commands have qalter among them, but no qselect.
  if [[ -z $REPLY && $1 != slurm ]] && { _ezpz_has qstat || _ezpz_has qsub; }; then
    if [[ $_EZPZ_SCHEDULER != slurm ]] || _ezpz_has qselect || ! _ezpz_has qalter; then
      _EZPZ_SCHEDULER=pbs variable=PBS_JOBID
      _ezpz_pbs_jobs_here "$user" || REPLY=''
    fi
  fi
  _EZPZ_JOB=$REPLY
  [[ $REPLY == *$'\n'* ]] || return 0
  _EZPZ_JOB=''
  _ezpz_error "several of your jobs run on $_EZPZ_HOST: ${REPLY//$'\n'/ }" \
    "choose one, as in: export $variable='${REPLY%%$'\n'*}' (or none: export EZPZ_SCHEDULER=none)"
}

# Usage: _ezpz_pbs_jobs_here USER    Sets REPLY to the ids of USER's jobs on this host, one a line.
_ezpz_pbs_jobs_here() {
  local line='' owner="$1" ids
  ids=()
  if [[ -r ${PBS_CONF_FILE:-/etc/pbs.conf} ]]; then
    while read -r line; do
      [[ $line != PBS_START_MOM=0* ]] || return # no job runs here, so spare the server
    done <"${PBS_CONF_FILE:-/etc/pbs.conf}"
  fi
  if _ezpz_has qselect; then
    # -T adds the members of arrays; Torque does not know it.
    _ezpz_ask_scheduler qselect -u "$1" -s R -T ||
      { (($? < 124)) && _ezpz_ask_scheduler qselect -u "$1" -s R; } || return
    while read -r line; do [[ $line != [0-9]* ]] || ids+=("$line"); done <<<"$REPLY"
    ((${#ids[@]})) || return
    owner=''
  fi
  # A job that has just ended makes qstat fail, but it still describes the others.
  _ezpz_ask_scheduler qstat -f ${ids[@]+"${ids[@]}"} || :
  line=$REPLY
  _ezpz_awk "$_EZPZ_AWK_HOSTS$_EZPZ_NEWLINE$_EZPZ_AWK_PBS"'
    BEGIN { pbs_jobs_here(ENVIRON["ezpz_owner"]) }' ezpz_host="$_EZPZ_HOST" ezpz_owner="$owner" <<<"$line"
}

# As _ezpz_ask, but it fails inside a rank: thousands of ranks must not all ask the scheduler.
_ezpz_ask_scheduler() {
  REPLY=
  [[ -z ${_EZPZ_IN_RANK-} ]] && _ezpz_ask "$@"
}

# Sets REPLY to the scheduler's record of the job (scontrol show job, or qstat -f), or to nothing.
_ezpz_job_record() {
  if ! _ezpz_done record; then
    REPLY=''
    if _ezpz_in_job_of slurm; then
      SLURM_TIME_FORMAT=%s _ezpz_ask_scheduler scontrol -d show job "$_EZPZ_JOB" || :
    elif _ezpz_in_job_of pbs; then
      # Some sites' qstat answers from a copy that is too old to show a new job's start.
      QSCACHE_BYPASS=1 _ezpz_ask_scheduler qstat -f "$_EZPZ_JOB" || :
    fi
    _EZPZ_JOB_RECORD=$REPLY
    _ezpz_mark_done record
  fi
  REPLY=$_EZPZ_JOB_RECORD
}

# Usage: _ezpz_job_record_field LABEL    Sets REPLY to the rest of the line that follows LABEL.
_ezpz_job_record_field() {
  _ezpz_job_record
  # Not by ${REPLY#*LABEL}, which takes bash seconds for a job of ten thousand hosts.
  # shellcheck disable=SC2016
  [[ -z $REPLY ]] || _ezpz_awk 'at = index($0, ENVIRON["ezpz_label"]) {
    print substr($0, at + length(ENVIRON["ezpz_label"])); exit
  }' ezpz_label="$1" <<<"$REPLY"
}

# Sets REPLY to the end of the job's time, in seconds since the epoch, or to nothing.
_ezpz_job_end() {
  local _EZPZ_DONE="${_EZPZ_DONE:-:}" start='' limit=''
  _ezpz_job_find || return
  if [[ $_EZPZ_SCHEDULER == slurm ]]; then
    REPLY=${SLURM_JOB_END_TIME-}
    [[ -n $REPLY && -n $_EZPZ_JOB ]] || _ezpz_job_record_field ' EndTime='
    REPLY=${REPLY%%[!0-9]*}
    ((${#REPLY} >= 10)) || REPLY=''
    return
  fi
  if _ezpz_job_seconds Resource_List.walltime; then limit=$REPLY; fi
  _ezpz_job_record_field ' stime = '
  [[ -n $REPLY ]] || _ezpz_job_record_field ' start_time = '
  start=$REPLY REPLY=''
  [[ -n $start && -n $limit ]] || return 0
  [[ $start != *[!0-9]* ]] || start=$(exec date -d "$start" +%s 2>/dev/null) || return 0
  REPLY=$((start + limit))
}

# Usage: _ezpz_job_seconds NAME    Sets REPLY to the seconds in a field of PBS's record, such as 01:30:00.
_ezpz_job_seconds() {
  _ezpz_job_record_field " $1 = "
  [[ $REPLY == [0-9]*:[0-9]*:[0-9]* && $REPLY != *[!0-9:]* ]] || return
  local rest="${REPLY#*:}"
  REPLY=$((10#${REPLY%%:*} * 3600 + 10#${rest%%:*} * 60 + 10#${rest##*:}))
}

# Does the job live on when a node fails? Returns 0 for yes, 1 for no, and 2 if it cannot be known.
_ezpz_job_survives_node_loss() {
  local REPLY='' _EZPZ_DONE="${_EZPZ_DONE:-:}" flag='[[:blank:]](--no-kill|-k)[[:space:]]' line=''
  _ezpz_job_find && [[ -n $_EZPZ_JOB ]] || return 2
  if [[ $_EZPZ_SCHEDULER == pbs ]]; then
    _ezpz_job_record
    [[ $REPLY == *'Job Id:'* ]] || return 2
    [[ $REPLY == *'tolerate_node_failures = all'* ]]
    return
  fi
  # scontrol does not show --no-kill, so look at the ways of asking for it.
  if [[ -n ${SBATCH_NO_KILL+set} || -n ${SALLOC_NO_KILL+set} ]]; then return 0; fi
  _ezpz_job_record_field ' SubmitLine='
  local submitted="$REPLY"
  if [[ "$submitted " =~ $flag ]]; then return 0; fi
  _ezpz_ask_scheduler scontrol write batch_script "$_EZPZ_JOB" - || return 2
  while IFS= read -r line; do
    if [[ $line == '#SBATCH'* && "$line " =~ $flag ]]; then return 0; fi
  done <<<"$REPLY"
  [[ -n $submitted ]] || return 2
  return 1
}
