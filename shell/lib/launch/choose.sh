# shellcheck shell=bash
# Which launcher to use. launchers.sh lists the kinds.
# shellcheck disable=SC2034 # the caller reads reply

# Usage: _ezpz_choose_launcher [KIND]
# Sets REPLY to the kind, and the array reply to its program; the local launcher has none.
_ezpz_choose_launcher() {
  local kind="$1" origin=--launcher
  if [[ -z $kind ]]; then kind=${EZPZ_LAUNCHER-} origin=EZPZ_LAUNCHER; fi
  if [[ -z $kind ]]; then
    _ezpz_usual_launcher
    kind=$REPLY origin="this job's usual launcher"
  fi
  REPLY=$kind reply=()
  if [[ -n $kind ]]; then
    _ezpz_find_launcher "$kind" "$origin"
  else
    _ezpz_find_mpiexec '' || REPLY=local
  fi
}

# Sets REPLY to the machine table's launcher, or else to srun under Slurm. Empty outside a job.
_ezpz_usual_launcher() {
  REPLY=''
  [[ -n ${EZPZ_JOB_ID-} ]] || return 0
  _ezpz_machine_get launcher
  if [[ -z $REPLY && $EZPZ_JOB_SCHEDULER == slurm ]]; then REPLY=srun; fi
}

# Usage: _ezpz_table_flags_suit KIND    Were the machine table's flags written for this launcher?
_ezpz_table_flags_suit() {
  local REPLY=''
  [[ -n ${EZPZ_JOB_ID-} ]] || return 1
  _ezpz_usual_launcher
  [[ -z $REPLY || $REPLY == "$1" ]]
}

# Usage: _ezpz_find_mpiexec [KIND]
# Finds the first launcher on PATH of that kind, or of any, and answers as _ezpz_choose_launcher.
# All of PATH is searched, because a conda environment's MPICH can stand before the site's own.
_ezpz_find_mpiexec() {
  local wanted="$1" name='' rest='' candidate='' is_hidden=''
  for name in mpiexec mpirun mpiexec.openmpi mpiexec.hydra; do
    rest=$PATH: is_hidden=''
    while [[ -n $rest ]]; do
      candidate=${rest%%:*}/$name rest=${rest#*:}
      [[ -x $candidate && ! -d $candidate ]] || continue
      _ezpz_mpi_kind "$candidate"
      if _ezpz_kind_will_do "$REPLY" "$wanted"; then
        if [[ -n $is_hidden ]]; then reply=("$candidate"); else reply=("$name"); fi
        return 0
      fi
      is_hidden=1 # the bare name now means another program
    done
  done
  return 1
}

# Usage: _ezpz_kind_will_do FOUND [WANTED]
_ezpz_kind_will_do() {
  if [[ -n $2 ]]; then
    [[ $1 == "$2" ]]
  elif [[ $1 == pals ]]; then
    [[ -n ${EZPZ_JOB_ID-} ]] # PALS starts nothing outside a job
  else
    [[ -n $1 ]]
  fi
}
