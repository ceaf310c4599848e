# What a Slurm job holds, by `scontrol -d show job` where that was asked, else by its variables.
# Sets slots, cpus and gpus for each host, as far as they are known.

function slurm_job() {
  read_scontrol()
  if (field["JobState"] ~ /^(COMPLETED|CANCELLED|FAILED|TIMEOUT|NODE_FAIL|PREEMPTED|PENDING|OUT_OF_MEMORY)$/)
    fail("job " ENVIRON["SLURM_JOB_ID"] " (from SLURM_JOB_ID) is " field["JobState"],
         "open a new shell, or unset SLURM_JOB_ID")
  if (slurm_variable("JOB_NODELIST") != "") read_nodelist(slurm_variable("JOB_NODELIST"))
  else if (field["NodeList"] != "") read_nodelist(field["NodeList"])
  else if (slurm_variable("NODELIST") != "") read_nodelist(slurm_variable("NODELIST"))
  else if (slurm_variable("JOB_NUM_NODES") == "1") read_nodelist(ENVIRON["ezpz_host"])
  if (!count) return
  read_details()
  if (expand_counts(slurm_variable("JOB_CPUS_PER_NODE"), cpus) != count && !details) fill(cpus, 0)
  if (ENVIRON["ezpz_env_untrusted"] != "" && "NumTasks" in field) slots_by_scontrol()
  else slots_by_variables()
  if (!held_gpus) fill(gpus, gpus_by_variables())
  find_stale_options()
}

# srun takes these for options, and refuses to start if they are those of the job that submitted ours.
function find_stale_options() {
  if (ENVIRON["SLURM_MEM_PER_CPU"] != "" && ENVIRON["SLURM_MEM_PER_NODE"] != "")
    stale = " SLURM_MEM_PER_CPU SLURM_MEM_PER_NODE"
  if (gpus[count] == "" && !details) return
  stale_above("SLURM_GPUS_PER_NODE", gpus[count])
  stale_above("SLURM_GPUS_PER_TASK", gpus[count] / (slots[count] ? slots[count] : 1))
  if (gpus_in(ENVIRON["SLURM_TRES_PER_TASK"]) > gpus[count] / (slots[count] ? slots[count] : 1))
    stale = stale " SLURM_TRES_PER_TASK SLURM_TRES_BIND"
  if (details) stale_above("SLURM_GPUS", held_gpus)
}

function stale_above(name, limit) { if (gpus_in(ENVIRON[name], 1) > limit + 0) stale = stale " " name }

# Of a heterogeneous job, the first component's.
function slurm_variable(name) {
  name = "SLURM_" name
  return ENVIRON[ENVIRON[name "_HET_GROUP_0"] != "" ? name "_HET_GROUP_0" : name]
}

function read_scontrol(    text, words, n, i, name) {
  while ((getline text) > 0) {
    n = split(text, words, " ")
    for (i = 1; i <= n; i++) {
      name = substr(words[i], 1, index(words[i], "=") - 1)
      if (name == "JobId" && name in field) return
      if (name == "Nodes") details++
      if (name ~ /^(Nodes|CPU_IDs|GRES)$/) detail[details, name] = substr(words[i], length(name) + 2)
      else if (!(name in field)) field[name] = substr(words[i], length(name) + 2)
    }
  }
}

# scontrol describes runs of equal nodes, in the job's order.
function read_details(    d, at, run, gpu_count) {
  for (d = 1; d <= details; d++) {
    expanded = 0
    read_nodelist(detail[d, "Nodes"])
    gpu_count = gpus_in(detail[d, "GRES"])
    for (run = expanded; run > 0; run--) {
      cpus[++at] = count_ids(detail[d, "CPU_IDs"])
      held_gpus += gpus[at] = gpu_count
    }
  }
}

# "gpu:a100:2(IDX:0,3),nic:1" and "a100:2" both have 2.
function gpus_in(text, is_gpu_option,    items, i, total) {
  gsub(/\([^)]*\)/, "", text)
  for (i = split(text, items, ","); i; i--)
    if ((is_gpu_option || items[i] ~ /^(gres[:\/])?gpu[:=]/) && match(items[i], /[0-9]+$/))
      total += substr(items[i], RSTART)
  return total + 0
}

# Slurm counts one task for each node when nobody asked for any.
function slots_by_scontrol(    per_node) {
  per_node = field["NtasksPerN:B:S:C"] + 0
  if (per_node && field["NumTasks"] + 0 <= count) fill(slots, per_node)
  else if (per_node || field["NumTasks"] + 0 > count) deal_tasks(field["NumTasks"] + 0, field["CPUs/Task"] + 0)
}

function slots_by_variables(    tasks, per_node, given, n, i, total) {
  tasks = slurm_variable("NTASKS") + 0
  per_node = slurm_variable("NTASKS_PER_NODE") + 0
  if (!tasks && !per_node && slurm_variable("NTASKS_PER_GPU") slurm_variable("NTASKS_PER_SOCKET") == "") return
  n = expand_counts(slurm_variable("TASKS_PER_NODE"), given)
  for (i = 1; i <= n; i++) {
    total += given[i]
    # A new sbatch takes the tasks on a node from the job that it runs in, but asks for no CPUs for them.
    if (cpus[i] + 0 && given[i] + 0 > cpus[i] + 0 && ENVIRON["SLURM_OVERCOMMIT"] == "") return
  }
  # sbatch leaves the totals of the job that it ran in; only SLURM_TASKS_PER_NODE is always renewed.
  if (n == count && (total == tasks || !tasks)) for (i = 1; i <= n; i++) slots[i] = given[i]
  else if (n == count) return
  else if (per_node) fill(slots, per_node)
  else if (!n) deal_tasks(tasks, slurm_variable("CPUS_PER_TASK") + 0)
}

# Deals tasks out in turn to the hosts that have CPUs left, and then to all.
function deal_tasks(tasks, cpus_each,    i, before, full) {
  while (tasks > 0 && tasks <= MAX_LINES) {
    before = tasks
    for (i = 1; i <= count && tasks > 0; i++) {
      if (!full && (slots[i] + 1) * (cpus_each ? cpus_each : 1) > cpus[i]) continue
      slots[i]++
      tasks--
    }
    if (tasks == before) full = 1
  }
}

function gpus_by_variables(    text) {
  if (!details && (text = ENVIRON["SLURM_GPUS_ON_NODE"]) != "") return text + 0
  if (!details && (text = ENVIRON["SLURM_JOB_GPUS"]) != "") return count_ids(text)
  if ((details || ENVIRON["SLURMD_NODENAME"] != "") && slurm_setting("grestypes") ~ /gpu/) return 0
  # What is left only echoes an option, and may be another job's.
  if (details) return ""
  if ((text = slurm_variable("GPUS_PER_NODE")) != "") return gpus_in(text, 1)
  if ((text = slurm_variable("GPUS_PER_TASK")) != "") return gpus_in(text, 1) * (slots[count] ? slots[count] : 1)
  if ((text = gpus_in(slurm_variable("TRES_PER_TASK")))) return text * (slots[count] ? slots[count] : 1)
  if ((text = slurm_variable("GPUS")) != "") return int(gpus_in(text, 1) / count)
  return ""
}
