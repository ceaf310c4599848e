#!/usr/bin/env bats
# Counting GPUs. The devices are files in a made-up /dev and /sys.
# shellcheck disable=SC2016 # the scripts expand in the shell under test

load helper

put() { mkdir -p "$(dirname "$T/root/$1")" && echo "${2-}" >"$T/root/$1"; }

# Reads lines of COUNT and NAME=VALUE words, and tries them all in one shell.
counts_are() {
  local count masks script='' expected=''
  while read -r count masks; do
    script+="(export $masks; _ezpz_job_detect; echo \$GPU_TYPE \$NGPUS)"$'\n'
    expected+="$1 $count"$'\n'
  done
  shell _EZPZ_ROOT="$T/root" EZPZ_SCHEDULER=none "$script"
  diff <(echo "$output") <(printf %s "$expected")
}

@test "NVIDIA masks: indices, UUIDs, MIG slices and the spellings of none" {
  for number in 0 1 2 3; do put "dev/nvidia$number"; done
  counts_are NVIDIA <<'CASES'
4 NO_MASK=1
2 CUDA_VISIBLE_DEVICES='3, 1,'
2 CUDA_VISIBLE_DEVICES=GPU-8932f937,GPU-1c2d
5 CUDA_VISIBLE_DEVICES=MIG-a,MIG-b,MIG-c,MIG-d,MIG-GPU-e/1/0
1 CUDA_VISIBLE_DEVICES=0,-1,2
4 CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7
1 CUDA_VISIBLE_DEVICES=2,4,0
0 CUDA_VISIBLE_DEVICES=
0 CUDA_VISIBLE_DEVICES=-1
0 CUDA_VISIBLE_DEVICES=NoDevFiles
4 ROCR_VISIBLE_DEVICES=0 ZE_AFFINITY_MASK=0
CASES
}

@test "AMD masks: ROCR filters first, and HIP outranks the CUDA name" {
  for number in 0 1 2 3 4; do put "sys/class/kfd/kfd/topology/nodes/$number/gpu_id" "$number"; done
  counts_are AMD <<'CASES'
4 NO_MASK=1
2 ROCR_VISIBLE_DEVICES=0,GPU-DEADBEEF
1 ROCR_VISIBLE_DEVICES=1,2,3 HIP_VISIBLE_DEVICES=0
2 HIP_VISIBLE_DEVICES=0,1 CUDA_VISIBLE_DEVICES=0
1 CUDA_VISIBLE_DEVICES=0
3 GPU_DEVICE_ORDINAL=0,1,2
CASES
}

@test "Intel counts tiles, or cards when they are composite, and never the processor's graphics" {
  for number in 0 1 2; do put "sys/class/drm/card$number/device/vendor" 0x8086; done
  mkdir -p "$T"/root/sys/class/drm/card{1,2}/gt/gt1 "$T/root/sys/bus/pci/devices"
  ln -s "$T/root/sys/class/drm/card0/device" "$T/root/sys/bus/pci/devices/0000:00:02.0"
  counts_are INTEL <<'CASES'
4 ZE_AFFINITY_MASK=
3 ZE_AFFINITY_MASK=0,1,3
2 ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE
1 ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ZE_AFFINITY_MASK=0.0,0.1
2 ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ZE_AFFINITY_MASK=0.1,1.0
4 CUDA_VISIBLE_DEVICES=
CASES
}

@test "nvidia-smi is asked where there are no device files" {
  fake nvidia-smi 'printf "GPU %s: A100 (UUID: GPU-x)\n" 0 1'
  counts_are NVIDIA <<<'2 NO_MASK=1'
}

@test "the table's count is a default for compute nodes only" {
  job=(SLURM_JOB_ID=1 SLURM_JOB_NODELIST=n SLURM_CONF=/dev/null)
  shell EZPZ_MACHINE=frontier ezpz_get_num_gpus_per_host
  last_line_is 0
  shell EZPZ_MACHINE=frontier "${job[@]}" ezpz_get_num_gpus_per_host
  last_line_is 8
  shell EZPZ_MACHINE=frontier "${job[@]}" SLURM_GPUS_ON_NODE=2 ezpz_get_num_gpus_per_host
  last_line_is 2
  shell EZPZ_MACHINE=lumi "${job[@]}" ezpz_get_num_gpus_per_host
  last_line_is 0
  shell EZPZ_MACHINE=aurora "${job[@]}" ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ezpz_get_num_gpus_per_host
  last_line_is 6
}

@test "devices that Slurm manages and did not give are not the job's, unless the table says so" {
  put dev/nvidia0
  echo 'GresTypes=gpu' >slurm.conf
  job=(_EZPZ_ROOT="$T/root" SLURM_JOB_ID=1 SLURM_JOB_NODELIST=n SLURMD_NODENAME=n SLURM_TASKS_PER_NODE=1)
  shell "${job[@]}" SLURM_CONF="$PWD/slurm.conf" ezpz_get_num_gpus_total
  last_line_is 0
  shell "${job[@]}" SLURM_CONF="$PWD/slurm.conf" EZPZ_MACHINE=vista ezpz_get_num_gpus_total
  last_line_is 1
  shell "${job[@]}" SLURM_CONF=/dev/null ezpz_get_num_gpus_total
  last_line_is 1
}
