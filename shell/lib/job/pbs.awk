# What a PBS Pro, OpenPBS or Torque job holds, by its node file and `qstat -f`.

# Fills job_id[1..jobs] and attribute[job, name] from stdin. qstat wraps a value anywhere.
function read_qstat(    text, name, value) {
  while ((getline text) > 0) {
    if (text ~ /^\t/) {
      value = value substr(text, 2)
      continue
    }
    attribute[jobs, name] = value
    if (text ~ /^Job Id:/) job_id[++jobs] = trimmed(substr(text, 8))
    match(text, / = |$/)
    value = substr(text, RSTART + 3)
    name = trimmed(substr(text, 1, RSTART - 1))
  }
  attribute[jobs, name] = value
}

# Prints the ids of the running jobs that hold this host; only those of `owner`, if there is one.
function pbs_jobs_here(owner,    j, chunks, i, here) {
  read_qstat()
  here = host_key(ENVIRON["ezpz_host"])
  for (j = 1; j <= jobs; j++) {
    if (attribute[j, "job_state"] !~ /^R?$/) continue
    if (owner != "" && (j, "Job_Owner") in attribute && index(attribute[j, "Job_Owner"], owner "@") != 1) continue
    for (i = split(attribute[j, "exec_host"], chunks, "+"); i && host_key(chunk_host(chunks[i])) != here; ) i--
    if (i) print job_id[j]
  }
}

function chunk_host(chunk) { return substr(chunk, 1, index(chunk "/", "/") - 1) }

function pbs_job(    chunks, n, i, total, at, number, selected, vnodes) {
  read_qstat()
  n = split(attribute[1, "exec_host"], chunks, "+")
  read_select(attribute[1, "Resource_List.select"], selected)
  split(attribute[1, "exec_vnode"], vnodes, /\)\+\(/)
  source = "exec_host in `qstat -f`"
  if (ENVIRON["ezpz_nodefile"] != "") read_hostfile(ENVIRON["ezpz_nodefile"], "PBS_NODEFILE")
  else for (i = 1; i <= n; i++) add_host(chunk_host(chunks[i]), resource(selected[i], "mpiprocs", 1))
  for (i = 1; i <= count; i++) {
    number[host_key(host[i])] = i
    total += lines[i]
  }

  for (i = 1; i <= n; i++) {
    at = number[host_key(chunk_host(chunks[i]))]
    # An exclusive job has the whole node, however few CPUs it asked for.
    if (attribute[1, "Resource_List.place"] !~ /excl/) cpus[at] += chunk_cpus(chunks[i])
    if (attribute[1, "exec_vnode"] ~ /:ngpus=/) gpus[at] += resource(vnodes[i], "ngpus", 0)
    else if (attribute[1, "Resource_List.select"] ~ /ngpus=/) gpus[at] += resource(selected[i], "ngpus", 0)
  }
  torque_gpus(number)

  # Torque lists a host once for each core. PBS lists it once for each rank, and at least each chunk.
  lines_are_cores = ENVIRON["PBS_NUM_PPN"] ENVIRON["PBS_NP"] != "" || ENVIRON["PBS_VERSION"] ~ /TORQUE/ \
    || (n && attribute[1, "Resource_List.nodes"] != "" && attribute[1, "Resource_List.select"] == "")
  for (i = 1; i <= count; i++) {
    if (lines_are_cores && !n) cpus[i] = lines[i]
    if (!lines_are_cores && repeated && total > n) slots[i] = lines[i]
  }
}

# "2:ncpus=8+1:ncpus=4" is three chunks.
function read_select(text, chunks,    kinds, n, i, repeat, total) {
  n = split(text, kinds, "+")
  for (i = 1; i <= n; i++)
    for (repeat = kinds[i] ~ /^[0-9]/ ? kinds[i] + 0 : 1; repeat > 0 && total < MAX_LINES; repeat--)
      chunks[++total] = ":" kinds[i]
}

# The sum of a resource over a chunk, which may span several vnodes.
function resource(chunk, name, otherwise,    parts, i, total) {
  for (i = split(chunk, parts, ":" name "="); i > 1; i--) total += parts[i]
  return total ? total : otherwise
}

# PBS writes host/0*8, and Torque host/0-7.
function chunk_cpus(chunk) {
  if (match(chunk, /\*[0-9]+$/)) return substr(chunk, RSTART + 1) + 0
  return count_ids(substr(chunk, index(chunk, "/") + 1))
}

function torque_gpus(number,    names, n, i) {
  open_text(ENVIRON["ezpz_gpufile"])
  while (ENVIRON["ezpz_gpufile"] != "" && read_line()) names[++n] = trimmed(line)
  if (!n) n = split(attribute[1, "exec_gpus"], names, "+")
  if (n) fill(gpus, 0)
  for (i = 1; i <= n; i++) if (sub(/-gpu\/?[0-9]+$/, "", names[i])) gpus[number[host_key(names[i])]]++
}
