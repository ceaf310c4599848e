# shellcheck shell=bash
# Which launcher to use. A KIND is srun, openmpi, hydra, pals or local.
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
  case $kind in
    '') _ezpz_find_mpiexec '' || REPLY=local ;;
    local) ;;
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
    *) _ezpz_error "unknown launcher '$kind' ($origin)" 'choose srun, openmpi, hydra, pals or local' ;;
  esac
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
