#!/usr/bin/env bats
# What a job holds, from Slurm's variables and from host files. tests/shell has the real Slurm.
# shellcheck disable=SC2016 # the scripts expand in the shell under test

load helper

setup() {
  sandbox
  on_host oak
  fake scontrol 'exit 127'
}

SHAPE='echo "$(paste -sd" " "$EZPZ_JOB_HOSTS")|$EZPZ_JOB_SLOTS|$EZPZ_JOB_CPUS|$NHOSTS*$NGPU_PER_HOST=$NGPUS"'
JOB=(SLURM_JOB_ID=7 'SLURM_JOB_NODELIST=n[1-2]')
shape() { shell "$@" "_ezpz_job_detect; $SHAPE"; }

@test "with no scheduler there is one local host, and nothing goes to stdout" {
  shell HOSTNAME=stale EZPZ_SCHEDULER=none 'ezpz_setup_job >out; [[ ! -s out ]]
    echo "$(<"$HOSTFILE") $NHOSTS $NGPUS $WORKING_DIR ${WORLD_SIZE-unset} $(ezpz_get_scheduler_type)"
    [[ $LAUNCH == "$DIST_LAUNCH" ]]'
  last_line_is "oak 1 0 $PROJECT unset unknown"
}

@test "a Flux or LSF job is told that ezpz plans for one host, unless the hosts are known" {
  shape FLUX_URI=local:///run/flux
  succeeded 'scheduler is Flux (from FLUX_URI), which ezpz does not know' 'only oak' 'flux hostlist'
  printf 'a\na\nb\nb\n' >slots
  shape LSB_JOBID=1
  succeeded 'scheduler is LSF'
  advice=${lines[0]#*run: }
  shell LSB_JOBID=1 LSB_DJOB_HOSTFILE=slots "${advice% (*}; _ezpz_job_detect; $SHAPE"
  [[ $output == 'a b|||2*0=0' ]]
  shape LSB_JOBID=1 EZPZ_SCHEDULER=none
  [[ $output == 'oak|||1*0=0' ]]
  shape FLUX_URI=local:///run/flux LSB_JOBID=1 "${JOB[@]}"
  [[ $output == 'n1 n2|||2*0=0' ]]
}

@test "a node list of plain names, dashes and ranges needs no scontrol" {
  shell SLURM_JOB_ID=1 'SLURM_JOB_NODELIST=oak,gpu-a7-[008-010,014],elm' \
    'ezpz_setup_job; echo "$_EZPZ_FIRST_HOST: $(ezpz_print_hosts | paste -sd" ")"'
  last_line_is 'oak: oak gpu-a7-008 gpu-a7-009 gpu-a7-010 gpu-a7-014 elm'
}

@test "a node list that is broken or endless is refused" {
  for list in 'n[1-' 'n[3-1]' 'n[a]' 'n]' 'n[1-999999999999]'; do
    shape SLURM_JOB_ID=1 "SLURM_JOB_NODELIST=$list"
    failed "the node list '$list'" 'fix: '
  done
}

@test "tasks count only where the job asked for them" {
  shape "${JOB[@]}" SLURM_NTASKS=4 SLURM_TASKS_PER_NODE=3,1 SLURM_JOB_CPUS_PER_NODE=6,2
  last_line_is 'n1 n2|3,1|6,2|2*0=0'
  shape "${JOB[@]}" 'SLURM_TASKS_PER_NODE=8(x2)' 'SLURM_JOB_CPUS_PER_NODE=8(x2)'
  last_line_is 'n1 n2||8(x2)|2*0=0'
  shape "${JOB[@]}" SLURM_NTASKS_PER_NODE=2
  last_line_is 'n1 n2|2(x2)||2*0=0'
}

@test "Slurm's GPU options are understood in each spelling" {
  for option in GPUS_ON_NODE=2 JOB_GPUS=1,3 GPUS_PER_NODE=a100:2 GPUS_PER_NODE=a:1,b:1 GPUS=4 GPUS_PER_TASK=1; do
    shape "${JOB[@]}" SLURM_NTASKS=4 "SLURM_$option"
    last_line_is 'n1 n2|2(x2)||2*2=4'
  done
}

@test "a heterogeneous job is reported with the component in use" {
  shape SLURM_JOB_ID=5 SLURM_HET_SIZE=2 SLURM_JOB_NODELIST=c01 SLURM_JOB_NODELIST_HET_GROUP_0=c01 \
    'SLURM_JOB_NODELIST_HET_GROUP_1=g[01-02]'
  succeeded 'heterogeneous (0: c01; 1: g[01-02])' 'uses component 0' 'c01|||1*0=0'
}

@test "what a login shell or another job exported is not believed" {
  printf 'a\nb\nc\n' >hosts
  shell CUDA_VISIBLE_DEVICES=0 'ezpz_setup_job hosts; ezpz_setup_job; [[ $NHOSTS == 3 && $NGPUS == 3 ]]
    unset CUDA_VISIBLE_DEVICES
    export SLURM_JOB_ID=7 SLURM_JOB_NODELIST="n[1-2]" SLURM_GPUS_ON_NODE=4; ezpz_setup_job; [[ $NGPUS == 8 ]]
    export SLURM_JOB_ID=8 SLURM_JOB_NODELIST=m SLURM_GPUS_ON_NODE=2; ezpz_setup_job;'"$SHAPE"
  last_line_is 'm|||1*2=2'
}

@test "a preset HOSTFILE and NGPU_PER_HOST win, also the second time" {
  echo n2 >hosts
  shell "${JOB[@]}" SLURM_NTASKS=4 SLURM_TASKS_PER_NODE=3,1 SLURM_GPUS_ON_NODE=4 HOSTFILE=hosts NGPU_PER_HOST=2 \
    'ezpz_setup_job; cd /; ezpz_setup_job; [[ $HOSTFILE == */hosts ]];'"$SHAPE"
  last_line_is 'n2|1||1*2=2'
  shape NGPU_PER_HOST='x[$(touch ran)]'
  failed 'NGPU_PER_HOST is'
}

@test "in a Slurm job a host file's hosts take the job's names and order" {
  printf 'n2.site:3\nn1-ib0\n' >hosts
  shape "${JOB[@]}" SLURM_JOB_CPUS_PER_NODE=6,4 HOSTFILE=hosts
  last_line_is 'n1 n2|1,3|6,4|2*0=0'
}

@test "a job submitted from the other scheduler's job believes its own" {
  echo oak >nodes
  shape "${JOB[@]}" SLURMD_NODENAME=n1 PBS_JOBID=1.s PBS_NODEFILE="$PWD/nodes"
  last_line_is 'oak|||1*0=0'
  shape "${JOB[@]}" SLURMD_NODENAME=oak PBS_JOBID=1.s PBS_NODEFILE="$PWD/nodes"
  last_line_is 'n1 n2|||2*0=0'
}

@test "host files give hosts in order, and slots only where they ask" {
  while IFS='~' read -r text expected; do
    printf '%b' "$text" >hosts
    shape HOSTFILE=hosts
    last_line_is "$expected"
  done <<'CASES'
b\r\n\r\n# c\r\na # d\r\n~b a|||2*0=0
b:4\na:4~b a|4(x2)||2*0=0
b slots=4 max_slots=8\na~b a|4,1||2*0=0
b\na\nb\na\nc\n~b a c|2(x2),1||3*0=0
10.0.0.1:2\n[fe80::1]:2\n::1 slots=2~10.0.0.1 fe80::1 ::1|2(x3)||3*0=0
CASES
}

@test "a bad host file is blamed, with its origin, before a venv is made" {
  printf '# none\n' >empty
  printf 'a\nb:0\n' >zero
  printf -- '-oProxyCommand\n' >flag
  echo elsewhere >foreign
  shell 'ezpz_setup_env "" empty || echo "alive $?"'
  succeeded "empty' (from the argument) is empty" 'alive 1'
  [ ! -e .venv ]
  shape HOSTFILE=gone
  failed "'gone' (from HOSTFILE) does not exist"
  shape HOSTFILE=zero
  failed "line 2: cannot read 'b:0'"
  shape HOSTFILE=flag
  failed 'is not a host name'
  shape "${JOB[@]}" HOSTFILE=foreign
  failed 'elsewhere is not in this job'
}

@test "10,624 hosts make no long variable, and too many are refused" {
  seq -f 'x%05g.hsn.example.org' 10624 | sed 'p;p' >nodes
  shell PBS_JOBID=1.s PBS_NODEFILE="$PWD/nodes" \
    'ezpz_setup_job; echo "$NHOSTS $EZPZ_JOB_SLOTS $(env | awk "length > 4000" | wc -l)"'
  last_line_is '10624 3(x10624) 0'
  echo 'n[1-100001]' >many
  shape HOSTFILE=many
  failed 'more than 100000 hosts'
  truncate -s 1T huge
  shape HOSTFILE=huge
  failed 'past the limit of 64 MB'
  shape PBS_JOBID=1.server PBS_NODEFILE=huge
  failed "'huge' (from PBS_NODEFILE) is past the limit"
  head -c 1000001 /dev/zero | tr '\0' a >wide
  shape HOSTFILE=wide
  failed 'line 1: more than 1000000 bytes'
}

@test "two lists never share a file, and the folder is private" {
  printf 'a\nb\n' >one
  printf 'a\nc\n' >two
  shell '_ezpz_job_detect one; first=$EZPZ_JOB_HOSTS; _ezpz_job_detect two; second=$EZPZ_JOB_HOSTS
    _ezpz_job_detect one; [[ $EZPZ_JOB_HOSTS == "$first" ]]
    echo $(cat "$first" "$second") $(ls -ld "${first%/*}" | cut -c1-10)'
  last_line_is 'a b a c drwx------'
}

@test "a scheduler that does not answer is given up on, aloud" {
  fake squeue 'exec sleep 100'
  shape EZPZ_SCHEDULER_TIMEOUT=0.2
  succeeded 'squeue did not answer within 0.2 s' 'oak|||1*0=0'
}

@test "a rank does not ask the scheduler" {
  fake scontrol 'touch asked'
  fake squeue 'touch asked'
  shell "${JOB[@]}" RANK=1 LOCAL_RANK=1 WORLD_SIZE=2 '_ezpz_answer_job | tr "\0" " "'
  succeeded 'export=NHOSTS=2 '
  shell "${JOB[@]}" SLURM_STEP_ID=3 SLURM_PROCID=0 '_ezpz_answer_job >/dev/null'
  succeeded
  [ ! -e asked ]
  shell "${JOB[@]}" SLURM_STEP_ID=3 SLURM_PROCID=0 PMI_RANK=0 SLURM_PTY_PORT=1 '_ezpz_answer_job >/dev/null'
  [ -e asked ]
}

@test "a folder for host lists that somebody else has taken is passed over" {
  mkdir "$T/theirs" && ln -s "$T/theirs" "$T/tmp/ezpz-hosts-$EUID"
  shell SLURM_JOB_ID=1 SLURM_JOB_NODELIST=a,b 'ezpz_setup_job; echo $(cat "$HOSTFILE") $(ls "$T/theirs")'
  last_line_is 'a b'
}

@test "the summary has no launcher line, and on a login node says that there is no job yet" {
  shell SLURM_JOB_ID=1 SLURM_JOB_NODELIST=a,b 'ezpz_setup_job'
  [[ $output == 'ezpz: job      slurm 1, 2 hosts (first: a), no GPUs' ]]
  table <<<'machines: {m: {scheduler: slurm}}'
  shell EZPZ_MACHINE=m 'ezpz_setup_job'
  succeeded 'none yet on this slurm cluster'
  [[ $output != *mpiexec* ]]
  shell EZPZ_MACHINE=m 'ezpz_setup_python() { :; }; ezpz_setup_env'
  [[ $output == 'ezpz: machine  m' ]]
}

@test "a terminal escape in a file's name is not passed on" {
  shell HOSTFILE=$'gone\033[2J' ezpz_setup_job
  failed "'gone?[2J' (from HOSTFILE) does not exist"
  touch $'empty\033[2J'
  shell HOSTFILE=$'empty\033[2J' ezpz_setup_job
  failed "empty?[2J' (from HOSTFILE) is empty"
}

@test "where no launcher fits, DIST_LAUNCH fails and does not run the command alone" {
  # shellcheck disable=SC2016
  shell EZPZ_LAUNCHER=pals 'ezpz_setup_job; set +u; $DIST_LAUNCH touch ran || echo "status $?"'
  last_line_is 'status 1'
  [ ! -e ran ]
}
