# Works out what the job holds, and which of its hosts a host file chooses. The scheduler's record
# of the job, if there is one, comes on stdin. Prints, one a line: the number of hosts, their slots,
# their CPUs, the fewest GPUs on one, the most, 1 if this host is one of the job's, the names of
# variables that another job left, and then the hosts.
#
#   ezpz_scheduler                slurm, pbs, or empty outside a job
#   ezpz_hostfile, ezpz_origin    the user's host file, and where its name came from

BEGIN {
  MAX_CODED = 100000  # the kernel refuses to pass on a variable of 128 KiB
  forget_hosts()
  if (ENVIRON["ezpz_scheduler"] == "slurm") slurm_job()
  if (ENVIRON["ezpz_scheduler"] == "pbs") pbs_job()
  for (h = 1; h <= count; h++) job_place[host_key(host[h])] = h
  if (ENVIRON["ezpz_hostfile"] != "") choose_hosts()
  for (h = 1; h <= count; h++) {
    if (gpus[h] == "") continue
    if (fewest == "" || gpus[h] < fewest) fewest = gpus[h]
    if (most == "" || gpus[h] > most) most = gpus[h]
  }
  here = host_key(ENVIRON["ezpz_host"]) in job_place
  print count "\n" coded(slots) "\n" coded(cpus) "\n" fewest "\n" most "\n" here "\n" substr(stale, 2)
  for (h = 1; h <= count; h++) print host[h]
}

function choose_hosts(    job_count, job_host, held, parts, i, label, was, wanted, asks_for_slots) {
  for (job_count = i = count; i; i--) {
    job_host[i] = host[i]
    held[i] = slots[i] ":" cpus[i] ":" gpus[i]
  }
  forget_hosts()
  read_hostfile(ENVIRON["ezpz_hostfile"], ENVIRON["ezpz_origin"])
  asks_for_slots = counted || (repeated && !lines_are_cores)
  for (i = 1; job_count && i <= count; i++) {
    if ((label = host_key(host[i])) == "localhost") label = host_key(ENVIRON["ezpz_host"])
    if (label in job_place) wanted[was[i] = job_place[label]] += lines[i]
    else if (label !~ /^[0-9.]+$|:/ || ENVIRON["ezpz_scheduler"] == "slurm")
      bad(host[i] " is not in this job, whose first host is " job_host[1],
          "name only the job's hosts, or leave the host file out (unset HOSTFILE)")
  }
  # Slurm knows its nodes by its own names, and numbers ranks in its own order.
  if (job_count && ENVIRON["ezpz_scheduler"] == "slurm") {
    forget_hosts()
    for (i = 1; i <= job_count; i++) {
      if (!(i in wanted)) continue
      add_host(job_host[i], wanted[i])
      was[count] = i
    }
  }
  for (i = 1; i <= count; i++) {
    split(held[was[i]], parts, ":")
    slots[i] = asks_for_slots ? lines[i] : parts[1] + 0
    cpus[i] = parts[2] + 0
    gpus[i] = parts[3] == "" ? "" : parts[3] + 0
  }
}

function coded(counts,    text) {
  if (length(text = compress_counts(counts, count)) <= MAX_CODED) return text
  bad("the counts differ too often from one host to the next", "put hosts with equal counts together")
}
