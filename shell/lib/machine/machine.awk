# Reads the tables, recognises the machine, and prints its entry as KEY, ORIGIN and VALUE with
# tabs between; a line end within a value is \036. The first line has the key `name`, and the reason
# for the match as its origin. A list starts with a line whose key is KEY[].
#
#   ezpz_builtin  the built-in table's text      ezpz_files  further tables, one a line
#   ezpz_host     this host's name               ezpz_entry  an entry's name, or * for every entry
#   ezpz_nodefile PBS's node file                ezpz_name_only  set to go by ezpz_host alone
#   ezpz_launchers  the names that `launcher` may have

BEGIN {
  declare_keys()
  read_table_text("the built-in table", ENVIRON["ezpz_builtin"])
  file_count = split(ENVIRON["ezpz_files"], files, "\n")
  for (f = 1; f <= file_count; f++) if (files[f] != "") read_table_file(files[f])

  if (ENVIRON["ezpz_entry"] == "*") {
    for (m = 1; m <= machines; m++) print_entry(machine_names[m], "")
  } else if (ENVIRON["ezpz_entry"] != "") {
    print_entry(named(ENVIRON["ezpz_entry"], ""), "")
  } else if (ENVIRON["EZPZ_MACHINE"] != "") {
    print_entry(named(ENVIRON["EZPZ_MACHINE"], " (from EZPZ_MACHINE)"), "EZPZ_MACHINE is set")
  } else {
    look_around()
    for (m = 1; m <= machines; m++) try_machine(machine_names[m])
    if (best_rank) print_entry(best_name, best_reason)
  }
}

function named(wanted, from,    i, known) {
  if (wanted in key_count) return wanted
  for (i = 1; i <= machines; i++) {
    if (tolower(machine_names[i]) == tolower(wanted)) return machine_names[i]
    known = known " " machine_names[i]
  }
  fail("no machine is called " shown(wanted) from, "choose from:" known)
}

function look_around(    name, words) {
  short_name = full_name = tolower(ENVIRON["ezpz_host"])
  sub(/\..*/, "", short_name)
  if (ENVIRON["ezpz_name_only"] != "") return
  if (full_name == short_name) full_name = ""
  for (name in ENVIRON) variable[name] = ENVIRON[name]
  if (variable["SLURM_CLUSTER_NAME"] == "") variable["SLURM_CLUSTER_NAME"] = slurm_setting("clustername")
  if (ENVIRON["ezpz_nodefile"] != "" && (getline name < ENVIRON["ezpz_nodefile"]) > 0)
    if (split(name, words, " ") && words[1] ~ /\./) job_name = tolower(words[1])
}

# Asks the resolver, which can be slow, only when a pattern depends on the answer.
function resolved_name(    command) {
  if (full_name == "") {
    command = "exec hostname -f 2>/dev/null"
    if ((command | getline full_name) <= 0 || full_name ~ /^localhost|\.localdomain$/) full_name = short_name
    close(command)
  }
  return tolower(full_name)
}

# From the strongest evidence down: a site's variable, the scheduler's, a domain, a host name.
function try_machine(name,    k, key, i, pattern, what) {
  for (k = 1; k <= key_count[name]; k++) {
    key = key_at[name, k]
    for (i = 1; key ~ /^match/ && i <= size[name, key]; i++) {
      pattern = value[name, key, i]
      if (key ~ /^match\.env/) {
        what = substr(key, length("match.env.") + 1)
        if (variable[what] != "" && variable[what] ~ glob_regex(pattern))
          consider(name, what ~ /^(PBS|SLURM)_/ ? 4 : 5, what "=" variable[what], key, i)
      } else if ((what = matching_host(tolower(pattern))) == "") {
        continue
      } else if (key == "match.hosts") {
        consider(name, pattern ~ /\./ ? 3 : 2, "host " what, key, i)
      } else if (variable["PBS_JOBID"] variable["SLURM_CLUSTER_NAME"] == "" && resolved_name() !~ /\./) {
        consider(name, 1, "host " what, key, i)
      }
    }
  }
}

function matching_host(pattern,    regex) {
  regex = glob_regex(pattern)
  if (!sub(/\..*/, "", pattern)) return short_name ~ regex ? short_name : ""
  if (job_name ~ regex) return job_name
  if (short_name !~ glob_regex(pattern) && pattern !~ /^\*/) return ""
  return resolved_name() ~ regex ? full_name : ""
}

# Of equals, the entry whose rules were written last wins: a user's over a built-in one.
function consider(name, rank, evidence, key, i) {
  if (rank < best_rank || (rank == best_rank && recency[name] <= recency[best_name])) return
  best_rank = rank
  best_name = name
  best_reason = evidence " matches " value[name, key, i] " (" origin[name, key, i] ")"
}

function print_entry(name, reason,    optional, k, key, shown_key, i, text, bytes) {
  print "name\t" reason "\t" name
  optional = size[name, "use_optional"] && value[name, "use_optional", 1] == "true"
  for (k = 1; k <= key_count[name]; k++) {
    shown_key = key = key_at[name, k]
    if (optional && (name, "optional." key) in size) continue
    if (optional) sub(/^optional\./, "", shown_key)
    if (type_of[rule_for(key)] ~ /list|words/) print shown_key "[]\t\t"
    for (i = 1; i <= size[name, key]; i++) {
      text = value[name, key, i]
      gsub(/\n/, "\036", text)
      text = shown_key "\t" origin[name, key, i] "\t" text
      # The shell searches an entry by pattern, which is slow on long text.
      if ((bytes += length(text)) > MAX_ENTRY_BYTES)
        fail(origin[name, key, i] ": the entry " name " is past the limit of " MAX_ENTRY_BYTES " bytes",
             "move its variables and commands to a script, and source that under `setup`")
      print text
    }
  }
}
