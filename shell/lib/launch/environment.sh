# shellcheck shell=bash
# Which variables a launch drops, and which it carries to other nodes.

# Usage: _ezpz_is_stale NAME KIND    Does the variable describe an outer launch, so that ranks must not inherit it?
_ezpz_is_stale() {
  if _ezpz_is_rank_variable "$1"; then return 0; fi
  case $1 in
    SLURM_PTY_* | SLURM_STEP_* | SLURM_STEPID | SLURM_LABELIO | SLURM_UNBUFFEREDIO) ;;
    SLURM_NTASKS_PER_GPU | SLURM_NTASKS_PER_NODE) [[ $2 == srun ]] ;; # they clash with our sizes
    # With these each rank sees one GPU, and NCCL cannot reach its neighbours'. --gpu-bind=none is
    # no cure: it drops the job's mask too. A job that chose a binding keeps it.
    SLURM_GPUS | SLURM_GPUS_PER_TASK | SLURM_TRES_PER_TASK | SLURM_TRES_BIND) ! _ezpz_has_gpu_bind ;;
    # Slurm sets SLURM_CPU_BIND_VERBOSE along with a task's mask. A user's own choice comes without it.
    SLURM_CPU_BIND*) [[ -n ${SLURM_CPU_BIND_VERBOSE-} || ${SLURM_CPU_BIND-} == quiet,* ]] ;;
    OMPI_UNIVERSE_SIZE | OMPI_MCA_orte_* | OMPI_MCA_ess* | OMPI_MCA_pmix | PMIX_*)
      [[ -n ${OMPI_COMM_WORLD_RANK-} ]]
      ;;
    *) return 1 ;;
  esac
}

# Usage: _ezpz_belongs_to_node NAME    Must each node keep its own value of the variable?
_ezpz_belongs_to_node() {
  case $1 in
    HOSTNAME | HOST | TMPDIR | DISPLAY | SSH_* | XDG_RUNTIME_DIR | XDG_SESSION_* | DBUS_*) ;;
    _ | PWD | OLDPWD | SHLVL | AWKPATH | AWKLIBPATH | OMPI_MCA_* | PRTE_MCA_* | KRB5CCNAME) ;;
    SLURMD_NODENAME | SLURM_NODEID | SLURM_PROCID | SLURM_LOCALID | SLURM_*_ON_NODE) ;;
    PBS_NODENUM | PBS_TASKNUM | PBS_VNODENUM) ;;
    # In a job the scheduler hands out each node's devices.
    *_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL) [[ -n ${EZPZ_JOB_ID-} ]] ;;
    *) return 1 ;;
  esac
}

# bash exports a function, such as Lmod's `module`, as BASH_FUNC_module%%.
_ezpz_print_exported_names() {
  command awk 'BEGIN { for (name in ENVIRON) if (name ~ /^[A-Za-z_][A-Za-z0-9_]*(%%)?$/) print name }'
}

# Usage: _ezpz_stale_names KIND    Sets the array reply to the variables that ranks must not inherit.
_ezpz_stale_names() {
  local name=''
  reply=()
  while IFS= read -r name; do
    if _ezpz_is_stale "$name" "$1"; then reply+=("$name"); fi
  done <<<"$(_ezpz_print_exported_names)"
}
