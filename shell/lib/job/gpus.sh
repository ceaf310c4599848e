# shellcheck shell=bash
# What kind of GPUs a host has, and how many of them a job may use.

# Sets REPLY to VENDOR:COUNT for the devices that this process may open, or to :0. Intel's count in tiles.
_ezpz_see_gpus() {
  local root="${_EZPZ_ROOT-}" id='' number=0 device='' nvidia=0 amd=0 intel=0
  # Counting up, since a glob obeys the user's options.
  for ((number = 0; number < 32; number++)); do
    [[ ! -r $root/dev/nvidia$number ]] || nvidia=$((nvidia + 1))
    device=$root/sys/class/kfd/kfd/topology/nodes/$number/gpu_id
    if [[ -r $device ]] && read -r id <"$device" && [[ $id != 0 ]]; then amd=$((amd + 1)); fi
    device=$root/sys/class/drm/card$number
    # A processor's own graphics always sit at this address, and are no accelerator.
    if [[ -r $device/device/vendor && ! $device/device -ef $root/sys/bus/pci/devices/0000:00:02.0 ]] &&
      read -r id <"$device/device/vendor" && [[ $id == 0x8086 ]]; then
      intel=$((intel + 1))
      if [[ ${ZE_FLAT_DEVICE_HIERARCHY-} != COMPOSITE && (-d $device/gt/gt1 || -d $device/device/tile1) ]]; then
        intel=$((intel + 1))
      fi
    fi
  done 2>/dev/null
  # The device files appear only when the driver is first used, and never under WSL.
  if ((nvidia == 0)); then
    _ezpz_done smi || { _ezpz_ask nvidia-smi -L && _EZPZ_SMI=$REPLY || _EZPZ_SMI=''; }
    _ezpz_mark_done smi
    while read -r id; do [[ $id != 'GPU '[0-9]* ]] || nvidia=$((nvidia + 1)); done <<<"$_EZPZ_SMI"
  fi
  REPLY=:0
  if ((intel > 0)); then REPLY=INTEL:$intel; fi
  if ((amd > 0)); then REPLY=AMD:$amd; fi
  if ((nvidia > 0)); then REPLY=NVIDIA:$nvidia; fi
}

# Sets REPLY to NVIDIA, AMD, INTEL or nothing.
_ezpz_gpu_type() {
  _ezpz_machine_load || return
  _ezpz_machine_get gpu_type
  if [[ -z $REPLY ]]; then _ezpz_see_gpus && REPLY=${REPLY%:*}; fi
}

# Usage: _ezpz_apply_mask MASK COUNT SEEN
# Sets REPLY to COUNT, lowered to the number of devices that MASK names. SEEN is how many were found.
# Like the runtimes, it stops at the first entry that is no device: -1, NoDevFiles, one too high.
_ezpz_apply_mask() {
  local rest="${1// /}," seen="$3" entry='' named=0 earlier=,
  REPLY=$2
  while entry=${rest%%,*} rest=${rest#*,}; do
    case $entry in
      all) return 0 ;;
      [0-9]*.[0-9]*) entry=${entry%%.*} ;; # tiles of one composite card are one device
      [0-9] | [1-9][0-9]) if [[ -z $_EZPZ_JOB_GPUS ]] && ((seen > 0 && entry >= seen)); then break; fi ;;
      [0-9]* | +[0-9]* | GPU-?*) ;;
      MIG-?*) REPLY='' ;; # slices outnumber their cards
      *) break ;;
    esac
    if [[ $earlier != *",$entry,"* ]]; then named=$((named + 1)) earlier+=$entry,; fi
  done
  if [[ -z $REPLY ]] || ((named < REPLY)); then REPLY=$named; fi
}

# Usage: _ezpz_gpu_masks [VENDOR]    Sets the array reply to the masks that this vendor's runtime obeys.
_ezpz_gpu_masks() {
  local vendor="$1"
  reply=()
  if [[ ${vendor:-INTEL} == INTEL && -n ${ZE_AFFINITY_MASK-} ]]; then reply+=("$ZE_AFFINITY_MASK"); fi
  if [[ $vendor == INTEL ]]; then return 0; fi
  if [[ $vendor != NVIDIA ]]; then
    if [[ -n ${ROCR_VISIBLE_DEVICES+set} ]]; then reply+=("$ROCR_VISIBLE_DEVICES"); fi
    if [[ -n ${GPU_DEVICE_ORDINAL-} ]]; then reply+=("$GPU_DEVICE_ORDINAL"); fi
    if [[ -n ${HIP_VISIBLE_DEVICES+set} ]]; then
      reply+=("$HIP_VISIBLE_DEVICES")
      return 0 # it replaces CUDA_VISIBLE_DEVICES
    fi
  fi
  if [[ -n ${CUDA_VISIBLE_DEVICES+set} ]]; then reply+=("$CUDA_VISIBLE_DEVICES"); fi
}

# Sets REPLY to the table's number of GPUs on a node, or to nothing where that may be wrong.
_ezpz_table_gpus() {
  local has_cpu_nodes='' scheduler=''
  _ezpz_machine_get cpu_only_nodes && has_cpu_nodes=$REPLY
  _ezpz_machine_get scheduler && scheduler=${REPLY:-none}
  _ezpz_machine_get gpus_per_node
  # A login node is not like the compute nodes that the entry describes.
  if [[ $has_cpu_nodes == true || ($_EZPZ_HOSTS_FROM == local && $scheduler != none) ]]; then REPLY=''; fi
}

# Did the Slurm job ask for --gpus-per-task? From 23.11 Slurm says so only among its TRES variables.
# After ssh there are none, but the job's record has been read.
_ezpz_has_gpus_per_task() {
  if [[ -n ${SLURM_GPUS_PER_TASK-} || ,${SLURM_TRES_PER_TASK-} == *,gres[/:]gpu[:=]* ]]; then return 0; fi
  _ezpz_done record && [[ $_EZPZ_JOB_RECORD == *TresPerTask=gres[/:]gpu* || $_EZPZ_JOB_RECORD == *TresPerTask=cpu*,gres[/:]gpu* ]]
}

# Sets REPLY to the --gpu-bind that the Slurm job chose, and fails if it chose none.
# From 23.11 Slurm also writes the bindings that other options imply, and they look the same.
_ezpz_chosen_gpu_bind() {
  REPLY=${SLURM_GPU_BIND-}
  if [[ -z $REPLY && ${SLURM_TRES_BIND-} == *gres/gpu:* ]]; then
    REPLY=${SLURM_TRES_BIND#*gres/gpu:}
    REPLY=${REPLY%%+*}
    if [[ $REPLY == per_task:* ]] && _ezpz_has_gpus_per_task; then REPLY=''; fi
    if [[ $REPLY == single:* && -n ${SLURM_NTASKS_PER_GPU-} ]]; then REPLY=''; fi
  fi
  [[ -n $REPLY ]]
}

_ezpz_has_gpu_bind() {
  local REPLY=''
  _ezpz_chosen_gpu_bind
}

# Do this shell's masks describe the job? In a step they are one task's, and away from the job's
# nodes they are the login node's.
_ezpz_masks_apply() { [[ -z $_EZPZ_AWAY && (-z $_EZPZ_JOB_GPUS || -z ${SLURM_STEP_ID-}) ]]; }

# Exports GPU_TYPE and NGPU_PER_HOST. The count comes from the scheduler, or else from the devices
# that can be seen, or else from the table. A mask narrows any of them.
_ezpz_export_gpus() {
  local REPLY=:0 vendor='' seen=0 count="$_EZPZ_JOB_GPUS" tiles=1 devices_per_card=1 mask='' reply
  [[ -n $_EZPZ_AWAY ]] || _ezpz_see_gpus
  vendor=${REPLY%:*} seen=${REPLY#*:}
  _ezpz_machine_get gpu_type
  export GPU_TYPE="${vendor:-$REPLY}"
  _ezpz_machine_get tiles_per_gpu
  if ((${REPLY:-0} > 0)); then tiles=$REPLY; fi
  if [[ ${ZE_FLAT_DEVICE_HIERARCHY-} != COMPOSITE ]]; then devices_per_card=$tiles; fi
  _ezpz_machine_get unscheduled_gpus
  if [[ $REPLY == true ]]; then count=''; fi

  if [[ -n $count ]]; then
    count=$((count * devices_per_card)) # the scheduler counts cards
  elif ((seen > 0)); then
    count=$seen
  else
    _ezpz_table_gpus
    if [[ -n $REPLY ]]; then count=$((REPLY * devices_per_card / tiles)); fi # the table counts tiles
  fi
  if _ezpz_masks_apply; then
    _ezpz_gpu_masks "$GPU_TYPE"
    for mask in ${reply[@]+"${reply[@]}"}; do
      _ezpz_apply_mask "$mask" "$count" "$seen"
      count=$REPLY
    done
  fi

  if [[ -z ${NGPU_PER_HOST-} || $NGPU_PER_HOST == "${_EZPZ_OWN_NGPU-}" ]]; then
    export NGPU_PER_HOST="${count:-0}" _EZPZ_OWN_NGPU="${count:-0}"
  elif [[ $NGPU_PER_HOST == *[!0-9]* || $NGPU_PER_HOST == 0?* || ${#NGPU_PER_HOST} -gt 4 ]]; then
    _ezpz_error "NGPU_PER_HOST is '$NGPU_PER_HOST', which is not a count" 'set it to a whole number, or unset it'
  else
    export NGPU_PER_HOST _EZPZ_OWN_NGPU=''
  fi
}
