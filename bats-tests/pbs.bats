#!/usr/bin/env bats
# PBS, replayed from what a real OpenPBS printed, and Torque, from its documents.
# shellcheck disable=SC2016,SC2030,SC2031 # scripts expand in the shell under test; tests set `job`

load helper

JOBS=$ROOT/bats-tests/fixtures/pbs
SHAPE='echo "$(paste -sd" " "$EZPZ_JOB_HOSTS")|$EZPZ_JOB_SLOTS|$EZPZ_JOB_CPUS|$NGPU_PER_HOST"'
shape() { shell "$@" "_ezpz_job_detect; $SHAPE"; }

setup() {
  sandbox
  on_host node001
}

# Usage: running JOB...    The server knows these captured jobs.
running() {
  local folders
  folders=$(printf '%q ' "${@/#/$JOBS/}")
  fake qselect "for job in $folders; do
      if [[ \$* == *-T* ]]; then sed -n 's/^Job Id: //p' \"\$job/qstat-f\"; else cat \"\$job/qselect-running\"; fi
    done"
  fake qstat "for job in $folders; do
      read -r _ _ id <\"\$job/qstat-f\"
      if [[ \$# == 1 || \" \$* \" == *\" \$id \"* ]]; then cat \"\$job/qstat-f\"; fi
    done"
}

# Usage: replay JOB    Sets `job` to its variables.
replay() {
  running "$1"
  mapfile -t job < <(grep '=' "$JOBS/$1/${2:-env}")
  [[ -n ${2-} ]] || job+=(PBS_NODEFILE="$JOBS/$1/nodefile")
}

# The job, and its slots, CPUs and GPUs.
captured() {
  cat <<'CASES'
array node001 ||2|0
no-mpiprocs node001,node002 ||8(x2)|0
packed-chunks node001,node002 ||8(x2)|0
torque-syntax node001,node002 |4(x2)|4(x2)|0
two-nodes node001,node002 |2(x2)|8(x2)|4
uneven node001,node002 |3,1|8,4|0
CASES
}

@test "every captured job is read from its script" {
  [ "$(captured | wc -l)" -eq "$(find "$JOBS" -name nodefile | wc -l)" ]
  while read -r name hosts counts; do
    replay "$name"
    shape "${job[@]}"
    last_line_is "${hosts/,/.lab.test }.lab.test$counts"
  done < <(captured)
}

@test "every captured job is found after ssh, and is the same at the next launch" {
  while read -r name hosts counts; do
    running "$name"
    shell "_ezpz_job_detect; _ezpz_job_detect; [[ -s \$PBS_NODEFILE && \$PBS_O_WORKDIR == \"\$PWD\" ]]; $SHAPE"
    last_line_is "${hosts/,/ }$counts"
  done < <(captured)
}

@test "with two jobs on this host the user chooses; a job elsewhere is not ours" {
  running two-nodes uneven
  shape
  failed 'several of your jobs run on node001: 0.login 2.login' "export PBS_JOBID='0.login'"
  shape PBS_JOBID=2.login
  last_line_is 'node001 node002|3,1|8,4|0'
  on_host login
  shell 'ezpz_get_scheduler_type; ezpz_get_pbs_nodefile_from_hostname'
  failed pbs 'none of your PBS jobs runs on login'
}

@test "with qstat alone, other users' jobs are passed over" {
  running two-nodes
  rm "$T/bin/qselect"
  shell 'cat "$(ezpz_get_pbs_nodefile_from_hostname)" | paste -sd" "'
  last_line_is 'node001 node002'
  shape USER=other
  last_line_is 'node001|||0'
}

@test "a task on the second node, which has no node file, knows the job" {
  on_host node002
  replay two-nodes env-on-second-node
  shape "${job[@]}"
  last_line_is 'node001 node002|2(x2)|8(x2)|4'
  rm "$T/bin/qstat"
  shape "${job[@]}"
  failed 'has no node file here' 'unset PBS_JOBID'
}

@test "hosts and slots come from the node file, not from count variables" {
  printf '%s\n' c9.test c9.test c2.test c2.test >nodes
  shell PBS_JOBID=41.srv PBS_NUM_NODES=4 PBS_NODEFILE="$PWD/nodes" \
    '_ezpz_job_detect; echo -n "$NHOSTS $_EZPZ_FIRST_HOST: ";'"$SHAPE"
  last_line_is '2 c9.test: c9.test c2.test|2(x2)||0'
}

@test "Torque's lines are cores, and its GPU file counts GPUs" {
  for host in node001 b; do yes $host | head -20; done >nodes
  printf '%s\n' node001-gpu{0,1} b-gpu{0,1} >gpus
  job=(PBS_JOBID=9.t PBS_NUM_PPN=20 PBS_NP=40 PBS_NODEFILE="$PWD/nodes" PBS_GPUFILE="$PWD/gpus")
  shape "${job[@]}"
  last_line_is 'node001 b||20(x2)|2'
  fake mpiexec 'echo "mpiexec (OpenRTE) 4.1.4"'
  shell "${job[@]}" 'ezpz_setup_job; echo "$DIST_LAUNCH"'
  succeeded 'mpiexec -n 4 ' 'ppr:2:node'
  tail -20 nodes >half
  shape "${job[@]}" HOSTFILE=half
  last_line_is 'b||20|2'
}

@test "Torque's job is found after ssh" {
  fake qselect '[[ $* != *-T* ]] && echo 9.t'
  fake qstat 'printf "Job Id: 9.t\n"; printf "    %s\n" "job_state = R" "exec_host = node001/0-19+b/0,2-20" \
    "exec_gpus = node001-gpu/0+b-gpu/1" "Resource_List.nodes = 2:ppn=20:cuda"'
  shape
  last_line_is 'node001 b||20(x2)|1'
}

@test "a script that forgot cd works in the folder that it was submitted from" {
  replay two-nodes
  shell "${job[@]}" PBS_O_WORKDIR="$PROJECT" \
    'cd; _ezpz_job_detect; echo -n "$WORKING_DIR "; cd /usr; _ezpz_job_detect; echo "$WORKING_DIR"'
  last_line_is "$PROJECT /usr"
}

@test "the job's end and its tolerance of node failures come from qstat" {
  replay two-nodes
  shell "${job[@]}" TZ=UTC '_ezpz_job_end; _ezpz_job_survives_node_loss || echo "$REPLY $?"'
  last_line_is "$(date -u -d '2026-12-25 02:34:58' +%s) 1"
  fake qstat 'printf "Job Id: 0.login\n    tolerate_node_failures = all\n"'
  shell "${job[@]}" '_ezpz_job_end; _ezpz_job_survives_node_loss; echo "[$REPLY]"'
  last_line_is '[]'
}
