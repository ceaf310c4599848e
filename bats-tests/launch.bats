#!/usr/bin/env bats
# Sizes, launcher lines, and launching without the Python package.
# shellcheck disable=SC2016 # the scripts are for another shell to expand

load helper

JOB=(SLURM_JOB_ID=9 'SLURM_JOB_NODELIST=n[1-4]' SLURMD_NODENAME=n1 'SLURM_JOB_CPUS_PER_NODE=8(x4)'
  'SLURM_TASKS_PER_NODE=8(x4)')
TASKS=(SLURM_NTASKS=8 'SLURM_TASKS_PER_NODE=2(x4)')

# Usage: placed [NAME=VALUE]... REQUEST    Prints the ranks on each host.
placed() {
  shell "${@:1:$#-1}" "_ezpz_job_detect; _ezpz_plan ${!#}; echo \"\$_EZPZ_PLAN_COUNTS\""
}

@test "the size is the first of: flags, WORLD_SIZE, the job's tasks, GPUs, nodes, two" {
  placed "${JOB[@]}" "${TASKS[@]}" SLURM_GPUS_ON_NODE=4 WORLD_SIZE=16 ranks=4
  last_line_is 4
  placed "${JOB[@]}" "${TASKS[@]}" SLURM_GPUS_ON_NODE=4 WORLD_SIZE=12 ''
  last_line_is '4(x3)'
  placed "${JOB[@]}" "${TASKS[@]}" SLURM_GPUS_ON_NODE=4 ''
  last_line_is '2(x4)'
  placed "${JOB[@]}" SLURM_GPUS_ON_NODE=4 ''
  last_line_is '4(x4)'
  placed "${JOB[@]}" ''
  last_line_is '1(x4)'
  placed ''
  last_line_is 2
}

@test "two sizes imply the third, and spares are kept back" {
  placed "${JOB[@]}" 'ranks=6 per_host=2'
  last_line_is '2(x3)'
  placed "${JOB[@]}" 'ranks=7 nodes=3'
  last_line_is '3,2(x2)'
  placed "${JOB[@]}" "${TASKS[@]}" spares=1
  last_line_is '2(x3)'
  placed ranks=64
  last_line_is 64
}

@test "sizes that contradict each other or exceed the job are refused" {
  placed "${JOB[@]}" 'ranks=6 per_host=2 nodes=2'
  failed '6 ranks are not 2 on each of 2 nodes' fix:
  placed "${JOB[@]}" 'ranks=10 per_host=2'
  failed 'needs 5 nodes, and has 4'
  placed "${JOB[@]}" SLURM_GPUS_ON_NODE=4 per_host=5
  failed 'has 4 GPUs'
  placed "${JOB[@]}" "${TASKS[@]}" per_host=9
  failed 'has 8 CPUs'
  placed 'WORLD_SIZE=a[$(touch ran)]' ''
  failed 'WORLD_SIZE is'
  [[ ! -e ran ]]
}

@test "srun gets the job's CPUs for each task and SLURM_CONF, but no stale mask" {
  fake srun 'echo "$* conf=$SLURM_CONF bind=${SLURM_CPU_BIND-none} rank=${RANK-none}"'
  shell SLURM_JOB_ID=9 SLURM_JOB_NODELIST=n1 SLURMD_NODENAME=n1 SLURM_CPUS_PER_TASK=6 SLURM_NTASKS=4 \
    SLURM_TASKS_PER_NODE=4 SLURM_JOB_NUM_NODES=1 SLURM_CPU_BIND=quiet,mask_cpu:0x1 SLURM_CONF=/my.conf \
    RANK=0 'ezpz_launch true'
  succeeded --ntasks=4 --cpus-per-task=6 'conf=/my.conf bind=none rank=none'
}

@test "PALS is found behind a conda environment's mpiexec, and its ranks are told the size" {
  mkdir -p "$T/pals/bin"
  fake mpiexec 'echo HYDRA build details:'
  printf '#!/bin/sh\nPALS_RANKID=5 PALS_LOCAL_RANKID=1; export PALS_RANKID PALS_LOCAL_RANKID
    while [ "$1" != /bin/sh ]; do printf "%%s " "$1"; shift; done; exec "$@"' >"$T/pals/bin/mpiexec"
  chmod +x "$T/pals/bin/mpiexec"
  printf 'a\nb\n' >nodes
  TEST_PATH=$T/pals/bin:/usr/bin:/bin shell PBS_JOBID=1.s PBS_NODEFILE=nodes CPU_BIND=list:0:1 \
    'ezpz_launch --launcher pals -ppn 4 --cpu-bind depth:8 -x A=b sh -c "echo \$RANK/\$WORLD_SIZE \$A"'
  succeeded '--envall -n 8 --ppn 4 --hostfile' '--no-transfer --cpu-bind depth -d 8 5/8 b'
}

@test "without the package the launch is unsupervised, and still exact" {
  local launcher
  for launcher in local hydra openmpi; do
    shell "ezpz_launch --launcher $launcher -n 2 sh -c 'printf \"%s\n\" \"\$RANK/\$WORLD_SIZE \$# \$*\"' sh \
      \"it's two\" '' '*' : '\$HOME'"
    succeeded unsupervised "0/2 5 it's two  * : \$HOME" '1/2 5'
  done
  shell 'launch --launcher local sh -c "[ \$RANK = 0 ] || exit 7; exec sleep 600" || echo "status $?"; echo "${MASTER_PORT-clean}"'
  succeeded 'status 7' clean
}

@test "without the package, -m and -c mean Python, and an unknown flag is not dropped in silence" {
  shell 'ezpz_launch --launcher local -n 1 -m this; ezpz_launch --launcher local -n 1 -c "print(6 * 7)"'
  succeeded 'The Zen of Python' 42
  shell "${JOB[@]}" 'ezpz_launch --dry-run -m block -- true'
  succeeded '-m block true'
  shell 'ezpz_launch --launcher local --retires 2 -- true'
  succeeded 'ignores --retires'
  shell 'ezpz_launch --launcher local --retires 2 true'
  failed 'unknown flag --retires' fix:
}

@test "with the package, ezpz_launch passes on arguments, input and status, and leaves no trap" {
  fake ezpz-env 'printf "[%s]" "$@"; cat; exit 9'
  shell 'trap "echo mine" USR2; before=$(trap); ezpz_launch -n 2 "a b" "" <<<in || echo "status $?"
    [[ $(trap) == "$before" ]]; kill -USR2 $$; :'
  succeeded '[launch][-n][2][a b][]in' 'status 9' mine
}

@test "the status of a command that ends at once is never lost" {
  ln -s /bin/false "$T/bin/ezpz-env"
  # On one CPU the child often ends before the shell goes on.
  shell 'taskset -cp "$(taskset -cp $$ | grep -o "[0-9]*$")" $$ >/dev/null
    for _ in {1..200}; do ezpz_launch || echo "$?"; done | sort -u | xargs echo statuses | sed "s/$/./"'
  succeeded 'statuses 1.'
}
