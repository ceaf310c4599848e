# shellcheck shell=bash
# A job that a rank has queued inherits that rank's variables. ezpz/cluster/inherited.py writes the
# record of them, describes it, and has these same rules.

# Unsets what belongs to another job's launch. Anywhere else it does nothing.
_ezpz_drop_inherited() {
  [[ -n ${_EZPZ_OF_LAUNCH-} ]] || return 0
  local REPLY='' reply _ezpz_name='' _ezpz_key="${_EZPZ_OF_LAUNCH%% *}" _ezpz_real="${_EZPZ_REAL_TMPDIR-}"
  [[ (-n ${SLURM_JOB_ID-} && $SLURM_JOB_ID != "${_ezpz_key%%/*}") ||
    (-n ${PBS_JOBID-} && $PBS_JOBID != "${_ezpz_key#*/}") ]] || return 0
  _ezpz_inherited_names
  _ezpz_users_import_path
  if [[ -n $REPLY ]]; then export PYTHONPATH="$REPLY"; else unset PYTHONPATH; fi
  export EZPZ_JOB_KEY="${EZPZ_JOB_KEY-$_ezpz_key}"
  for _ezpz_name in _EZPZ_OF_LAUNCH ${reply[@]+"${reply[@]}"}; do
    unset -v "$_ezpz_name"
    if [[ $_ezpz_name == TMPDIR && -d $_ezpz_real ]]; then export TMPDIR="$_ezpz_real"; fi
  done
}

# Sets the array reply to the variables that the record lists, and that are still the old launch's.
_ezpz_inherited_names() {
  local rest="${_EZPZ_OF_LAUNCH#* } " word='' name='' counts=1
  reply=()
  while [[ -n $rest ]]; do
    word=${rest%% *} rest=${rest#* }
    name=${word%%=*}
    name=${name#[?]}
    _ezpz_variable "$name" || :
    REPLY=$name=${REPLY// /_}
    if [[ $word == [?]* ]]; then
      counts=''
      if [[ $word == "?$REPLY" ]] && ! [[ $name == PMI_FD && -S /dev/fd/${PMI_FD-} ]]; then counts=1; fi
    elif [[ -n $counts && ($word == "$name" || $word == "$REPLY") ]]; then
      reply+=("$name")
    fi
  done
}

# Sets REPLY to PYTHONPATH without the agent's folders and those of a snapshot.
_ezpz_users_import_path() {
  local rest="${PYTHONPATH-}:" folder=''
  REPLY=''
  while [[ -n $rest ]]; do
    folder=${rest%%:*} rest=${rest#*:}
    case $folder/ in
      */ezpz/probe/ | */ezpz/agent/in_image/ | "${EZPZ_SNAPSHOT:-:}"/*) ;;
      *) REPLY+=:$folder ;;
    esac
  done
  REPLY=${REPLY#:}
}
