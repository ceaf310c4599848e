# shellcheck shell=bash
# Everything that Python may ask. `ask("NAME", ARGS...)` in ezpz/cluster/library.py runs
# _ezpz_answer_NAME ARGS... in a new bash. Errors and warnings go to stderr as usual.

# Usage: _ezpz_say KEY VALUE...    Adds to the answer: a KEY=VALUE record for each, ended by a NUL.
_ezpz_say() {
  local key="$1" value
  shift
  for value in "$@"; do printf '%s=%s\0' "$key" "$value"; done
}

# Usage: _ezpz_answer_job [HOSTFILE]    The job's exports, and the stale variables that it dropped.
# A rank that passes no argument never asks the scheduler. A launch always passes one, even if empty.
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
    if _ezpz_variable "$name"; then _ezpz_say export "$name=$REPLY"; fi
  done
}

# Usage: _ezpz_answer_plan HOSTFILE [KEY=VALUE]...    The job, and the plan that _ezpz_plan makes.
_ezpz_answer_plan() {
  local REPLY='' reply
  _ezpz_answer_job "$1" && shift && _ezpz_plan "$@" || return
  _ezpz_say kind "$_EZPZ_PLAN_KIND"
  _ezpz_say line ${_EZPZ_PLAN_LINE[@]+"${_EZPZ_PLAN_LINE[@]}"}
  _ezpz_say counts "$_EZPZ_PLAN_COUNTS"
  _ezpz_say per_node "$_EZPZ_PLAN_PER_NODE"
  _ezpz_say obstacle "$_EZPZ_PLAN_OBSTACLE"
  _ezpz_say bind "$_EZPZ_PLAN_BIND"
  _ezpz_master_address "$_EZPZ_PLAN_COUNTS"
  _ezpz_say master "$REPLY"
  _ezpz_stale_names "$_EZPZ_PLAN_KIND"
  _ezpz_say stale ${reply[@]+"${reply[@]}"}
  _ezpz_say_supervised_settings "$_EZPZ_PLAN_KIND"
  if [[ -n $EZPZ_JOB_ID && -z ${_EZPZ_NO_WRAPPER-} ]]; then # see ezpz/supervisor/on_nodes.py
    _ezpz_machine_list wrapper
    _ezpz_say wrapper ${reply[@]+"${reply[@]}"}
  fi
  _ezpz_job_end || :
  _ezpz_say end "$REPLY"
}

# The end of the job's time as the scheduler has it now, which a suspension moves.
_ezpz_answer_end() {
  local REPLY='' _EZPZ_DONE=: end='' used=''
  SLURM_JOB_END_TIME='' _ezpz_job_end || :
  end=$REPLY
  # PBS keeps the start, and counts the time used. That count may be two minutes old.
  if [[ -n $end ]] && _ezpz_in_job_of pbs && _ezpz_job_seconds resources_used.walltime && used=$REPLY &&
    _ezpz_job_seconds Resource_List.walltime; then
    REPLY=$(($(exec date +%s) + REPLY - used - 150))
    ((REPLY < end)) || end=$REPLY
  fi
  _ezpz_say end "$end"
}

# Usage: _ezpz_answer_sizes RANKS PER_HOST NODES    Checks them, and says how many nodes they imply.
_ezpz_answer_sizes() {
  local REPLY=''
  _ezpz_check_sizes "$@" && _ezpz_say nodes "$REPLY"
}

# Whether the job survives the loss of a node: 0 for yes, 1 for no, and 2 if it cannot be known.
_ezpz_answer_node_loss() {
  local outcome=0
  _ezpz_job_detect || return
  _ezpz_job_survives_node_loss || outcome=$?
  _ezpz_say outcome "$outcome"
}

# The machine's node-local folder, for staging.
_ezpz_answer_scratch() {
  local REPLY=''
  _ezpz_machine_load || return
  _ezpz_machine_get scratch
  _ezpz_say folder "$REPLY"
}

# The scheduler, and what the machine's entry says about submitting.
_ezpz_answer_submit() {
  local REPLY='' reply key=''
  _ezpz_job_find 2>/dev/null || : # which job this is does not matter here
  _ezpz_machine_load || return
  _ezpz_say scheduler "$_EZPZ_SCHEDULER"
  _ezpz_say name "$_EZPZ_MACHINE"
  _ezpz_machine_get scheduler
  _ezpz_say table_scheduler "$REPLY"
  for key in required queue queue_is_qos filesystems select options whole_node omit login_only one_job_queues long_queue; do
    _ezpz_machine_list "submit.$key"
    _ezpz_say "$key" ${reply[@]+"${reply[@]}"}
  done
}

# Usage: _ezpz_answer_machine_of_host HOST    The machine that HOST belongs to, by its name alone.
_ezpz_answer_machine_of_host() {
  local REPLY=''
  _EZPZ_HOST=$1
  EZPZ_MACHINE='' ezpz_name_only=1 _ezpz_machine_load || return
  _ezpz_machine_get display_name
  _ezpz_say title "${REPLY:-$_EZPZ_MACHINE}"
}

# Usage: _ezpz_answer_machines ENTRY [FILE]    ENTRY is a name, * for all, or empty for this machine.
# With FILE, that table is read in place of the site's and the user's.
_ezpz_answer_machines() {
  local REPLY="${2-}"
  if [[ -n $REPLY ]]; then
    _ezpz_check_file "$2" "the machine table '$2'" "name a YAML file" 1 || return
  else
    _ezpz_table_files || return
  fi
  _ezpz_say files "$REPLY"
  _ezpz_read_tables "$REPLY" "$1" || return
  _ezpz_say records "$REPLY"
  _ezpz_say host "$_EZPZ_HOST"
}

# What a new entry can be drafted from.
_ezpz_answer_draft() {
  local REPLY=''
  _ezpz_answer_job && _ezpz_awk 'BEGIN { print slurm_setting("clustername") }' || return
  _ezpz_say cluster "${SLURM_CLUSTER_NAME:-$REPLY}"
  _ezpz_say host "$_EZPZ_HOST"
}

# The entry in force, why it is, and which of its modules this shell has loaded.
_ezpz_answer_doctor() {
  local REPLY='' reply name=''
  _ezpz_machine_load || return
  _ezpz_say machine "$_EZPZ_MACHINE"
  _ezpz_machine_records $'name\t'
  for name in ${reply[@]+"${reply[@]}"}; do _ezpz_say reason "${name%%$'\t'*}"; done
  _ezpz_machine_list modules
  for name in ${reply[@]+"${reply[@]}"}; do
    if _ezpz_find_loaded "$name"; then _ezpz_say loaded "$REPLY"; else _ezpz_say unloaded "$name"; fi
  done
  _ezpz_machine_variables env
  _ezpz_say env ${reply[@]+"${reply[@]}"}
  if _ezpz_user_brought_python; then _ezpz_say own_python yes; fi
}

# Usage: _ezpz_answer_project VENV    Whether the venv is in step with the project, if there is one.
_ezpz_answer_project() {
  local reply
  if _ezpz_project_state "$1"; then _ezpz_say state "${reply[@]}"; fi
  if _ezpz_venv_is_ours "$1"; then _ezpz_say ours yes; fi
  if _ezpz_uv_would_strip "$1"; then _ezpz_say shared "${reply[@]}"; fi
}

# Usage: _ezpz_answer_program DIR
# The folder of DIR's project, its files to install from, and what the machine puts before a command.
_ezpz_answer_program() {
  local REPLY=''
  _ezpz_machine_load || return
  _ezpz_machine_get wrapper
  _ezpz_say wrapper "$REPLY"
  _ezpz_project_dir "$1"
  _ezpz_say folder "$REPLY"
  if _ezpz_project_files "$REPLY"; then _ezpz_say files "$REPLY"; fi
}

# Loads the modules in this process alone, to see whether they would.
_ezpz_answer_doctor_modules() { ezpz_load_modules >&2 && _ezpz_say loaded "${LOADEDMODULES-}"; }
