# shellcheck shell=bash
# Which variables a launch drops, and which it carries to other nodes.
# shellcheck disable=SC2154 # `kind` is a local of _ezpz_plan

# Usage: _ezpz_is_stale NAME    Is it about an outer launch, so that ranks must not inherit it?
_ezpz_is_stale() {
  case $1 in
    RANK | LOCAL_RANK | WORLD_SIZE | LOCAL_WORLD_SIZE | GROUP_RANK | TORCHELASTIC_*) ;;
    OMPI_COMM_WORLD_* | MV2_COMM_WORLD_* | JSM_NAMESPACE_* | FLUX_TASK_* | MPI_LOCAL*) ;;
    PMI_RANK | PMI_SIZE | PMI_FD | PMI_LOCAL_* | PALS_RANKID | PALS_NODEID | PALS_LOCAL_*) ;;
    SLURM_PTY_* | SLURM_STEP_* | SLURM_STEPID | SLURM_LABELIO | SLURM_UNBUFFEREDIO) ;;
    SLURM_NTASKS_PER_GPU | SLURM_NTASKS_PER_NODE) [[ $kind == srun ]] ;; # they clash with our sizes
    # With these each rank sees one GPU, and NCCL cannot reach its neighbours'. --gpu-bind=none is
    # no cure: it drops the job's mask too. A job that chose a binding keeps it.
    SLURM_GPUS | SLURM_GPUS_PER_TASK | SLURM_TRES_PER_TASK | SLURM_TRES_BIND) [[ -z ${SLURM_GPU_BIND-} ]] ;;
    # Slurm sets the verbose one with the mask of a task; a user's own choice comes alone.
    SLURM_CPU_BIND*) [[ -n ${SLURM_CPU_BIND_VERBOSE-} || ${SLURM_CPU_BIND-} == quiet,* ]] ;;
    OMPI_UNIVERSE_SIZE | OMPI_MCA_orte_* | OMPI_MCA_ess* | OMPI_MCA_pmix | PMIX_*)
      [[ -n ${OMPI_COMM_WORLD_RANK-} ]]
      ;;
    *) return 1 ;;
  esac
}

# Usage: _ezpz_belongs_to_node NAME
_ezpz_belongs_to_node() {
  case $1 in
    HOSTNAME | HOST | TMPDIR | DISPLAY | SSH_* | XDG_RUNTIME_DIR | XDG_SESSION_* | DBUS_*) ;;
    _ | PWD | OLDPWD | SHLVL | AWKPATH | AWKLIBPATH | OMPI_MCA_* | KRB5CCNAME) ;;
    SLURMD_NODENAME | SLURM_NODEID | SLURM_PROCID | SLURM_LOCALID | SLURM_*_ON_NODE) ;;
    PBS_NODENUM | PBS_TASKNUM | PBS_VNODENUM) ;;
    # In a job the scheduler hands out each node's devices.
    *_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL) [[ -n ${EZPZ_JOB_ID-} ]] ;;
    *) return 1 ;;
  esac
}

# Sorts the exported names into the arrays `stale` and `carried`.
_ezpz_sort_environment() {
  local name=''
  while IFS= read -r name; do
    if _ezpz_is_stale "$name"; then
      stale+=("$name")
    elif ! _ezpz_belongs_to_node "$name"; then
      carried+=("$name")
    fi
  done < <(command awk 'BEGIN { for (name in ENVIRON) if (name ~ /^[A-Za-z_][A-Za-z0-9_]*$/) print name }')
}

# Usage: _ezpz_forward_flags NAME...    Sets `reply`. By name only: values may be secret.
_ezpz_forward_flags() {
  local name='' IFS=,
  reply=()
  case $kind in
    openmpi) for name in "$@"; do reply+=(-x "$name"); done ;;
    hydra) reply=(-genvlist "$*") ;;
  esac
}
