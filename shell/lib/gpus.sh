# shellcheck shell=bash
# What kind of GPUs a host has, and how many of them a job may use.

# Sets `vendor` and `seen` from the devices that this process may open. Intel's count in tiles.
_ezpz_see_gpus() {
  local root="${_EZPZ_ROOT-}" REPLY='' id='' number=0 device='' nvidia=0 amd=0 intel=0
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
      [[ ${ZE_FLAT_DEVICE_HIERARCHY-} == COMPOSITE ]] ||
        [[ ! -d $device/gt/gt1 && ! -d $device/device/tile1 ]] || intel=$((intel + 1))
    fi
  done 2>/dev/null
  # The device files appear only when the driver is first used, and never under WSL.
  if ((nvidia == 0)); then
    _ezpz_done smi || { _ezpz_ask nvidia-smi -L && _EZPZ_SMI=$REPLY || _EZPZ_SMI=''; }
    _ezpz_mark_done smi
    while read -r id; do [[ $id != 'GPU '[0-9]* ]] || nvidia=$((nvidia + 1)); done <<<"$_EZPZ_SMI"
  fi
  vendor='' seen=0
  ((intel == 0)) || vendor=INTEL seen=$intel
  ((amd == 0)) || vendor=AMD seen=$amd
  ((nvidia == 0)) || vendor=NVIDIA seen=$nvidia
}

# Sets REPLY to NVIDIA, AMD, INTEL or nothing.
_ezpz_gpu_type() {
  local vendor='' seen=0
  _ezpz_machine_load || return
  _ezpz_machine_get gpu_type
  [[ -n $REPLY ]] || { _ezpz_see_gpus && REPLY=$vendor; }
}

# Usage: _ezpz_apply_mask MASK    Lowers `count` to the number of devices that MASK names.
# Like the runtimes, it stops at the first entry that is no device: -1, NoDevFiles, one too high.
_ezpz_apply_mask() {
  local rest="${1// /}," entry='' named=0 before=,
  while entry=${rest%%,*} rest=${rest#*,}; do
    case $entry in
      all) return ;;
      [0-9]*.[0-9]*) entry=${entry%%.*} ;; # tiles of one composite card are one device
      [0-9] | [1-9][0-9]) [[ -n $_EZPZ_JOB_GPUS ]] || ((seen == 0 || entry < seen)) || break ;;
      [0-9]* | +[0-9]* | GPU-?*) ;;
      MIG-?*) count='' ;; # slices outnumber their cards
      *) break ;;
    esac
    [[ $before == *",$entry,"* ]] || named=$((named + 1)) before+=$entry,
  done
  [[ -n $count ]] && ((count <= named)) || count=$named
}

_ezpz_apply_masks() {
  [[ ${vendor:-INTEL} != INTEL || -z ${ZE_AFFINITY_MASK-} ]] || _ezpz_apply_mask "$ZE_AFFINITY_MASK"
  [[ $vendor != INTEL ]] || return 0
  if [[ $vendor != NVIDIA ]]; then
    [[ -z ${ROCR_VISIBLE_DEVICES+set} ]] || _ezpz_apply_mask "$ROCR_VISIBLE_DEVICES"
    [[ -z ${GPU_DEVICE_ORDINAL-} ]] || _ezpz_apply_mask "$GPU_DEVICE_ORDINAL"
    [[ -z ${HIP_VISIBLE_DEVICES+set} ]] || { _ezpz_apply_mask "$HIP_VISIBLE_DEVICES" && return; }
  fi
  [[ -z ${CUDA_VISIBLE_DEVICES+set} ]] || _ezpz_apply_mask "$CUDA_VISIBLE_DEVICES"
}

# Sets `count` to the table's default, or to nothing where that does not hold.
_ezpz_default_gpus() {
  local REPLY='' mixed='' scheduler=''
  _ezpz_machine_get cpu_only_nodes && mixed=$REPLY
  _ezpz_machine_get scheduler && scheduler=${REPLY:-none}
  _ezpz_machine_get gpus_per_node
  # A login node is not like the compute nodes that the entry describes.
  [[ $_EZPZ_HOSTS_FROM != local || $scheduler == none ]] && [[ $mixed != true ]] || REPLY=''
  count=$REPLY
}

# Exports GPU_TYPE and NGPU_PER_HOST. What the scheduler gave outranks the devices that can be seen,
# and those the table. A mask narrows any of them.
_ezpz_export_gpus() {
  local REPLY='' vendor='' seen=0 count="$_EZPZ_JOB_GPUS" tiles=1 flat=1
  [[ -n $_EZPZ_AWAY ]] || _ezpz_see_gpus
  _ezpz_machine_get gpu_type
  export GPU_TYPE="${vendor:-$REPLY}"
  vendor=$GPU_TYPE
  _ezpz_machine_get tiles_per_gpu
  ((${REPLY:-0} == 0)) || tiles=$REPLY
  [[ ${ZE_FLAT_DEVICE_HIERARCHY-} == COMPOSITE ]] || flat=$tiles
  _ezpz_machine_get unscheduled_gpus
  [[ $REPLY != true ]] || count=''

  if [[ -n $count ]]; then
    count=$((count * flat))
  elif ((seen > 0)); then
    count=$seen
  else
    _ezpz_default_gpus
    [[ -z $count ]] || count=$((count * flat / tiles))
  fi
  # In a step the mask is one task's; away from the job it is the login node's.
  [[ -n $_EZPZ_AWAY || (-n $_EZPZ_JOB_GPUS && -n ${SLURM_STEP_ID-}) ]] || _ezpz_apply_masks

  if [[ -z ${NGPU_PER_HOST-} || $NGPU_PER_HOST == "${_EZPZ_OWN_NGPU-}" ]]; then
    export NGPU_PER_HOST="${count:-0}" _EZPZ_OWN_NGPU="${count:-0}"
  elif [[ $NGPU_PER_HOST == *[!0-9]* || $NGPU_PER_HOST == 0?* || ${#NGPU_PER_HOST} -gt 4 ]]; then
    _ezpz_error "NGPU_PER_HOST is '$NGPU_PER_HOST', which is not a count" 'set it to a whole number, or unset it'
  else
    export NGPU_PER_HOST _EZPZ_OWN_NGPU=''
  fi
}
