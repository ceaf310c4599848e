# What every awk program here shares: errors, and text files as people save them.
# All of them are POSIX awk, run in the C locale, and take their inputs from ENVIRON.

function fail(cause, fix) {
  gsub(/[\001-\010\013-\037]/, "?", cause) # a file's name may hold an escape
  printf "ezpz: %s\n  fix: %s\n", cause, fix > "/dev/stderr"
  exit 1
}

# The start of a bad value, fit for a message.
function shown(text) {
  gsub(/[^ -~]/, "?", text)
  return "'" (length(text) > 60 ? substr(text, 1, 60) "..." : text) "'"
}

function trimmed(text) {
  sub(/^[ \t]+/, "", text)
  sub(/[ \t]+$/, "", text)
  return text
}

function open_text(file) {
  text_file = file
  text_pipe = ""
  text_records = text_held = text_taken = 0
}

# Sets `line` to the next line of the open file, whatever its line ends; returns 0 after the last.
function read_line() {
  if (text_taken < text_held) {
    line = text_pieces[++text_taken]
    return 1
  }
  if ((text_pipe == "" ? (getline line < text_file) : (text_pipe | getline line)) <= 0) {
    close(text_pipe == "" ? text_file : text_pipe)
    return 0
  }
  if (!text_records++) {
    if (text_pipe == "" && (index(line, "\377\376") == 1 || index(line, "\376\377") == 1))
      return reopen_as_utf16()
    if (index(line, "\357\273\277") == 1) line = substr(line, 4)
  }
  if (index(line, "\r")) {
    sub(/\r+$/, "", line)
    text_held = split(line, text_pieces, "\r")
    line = text_pieces[text_taken = 1]
  }
  return 1
}

function reopen_as_utf16(    quoted) {
  close(quoted = text_file)
  gsub(/'/, "'\"'\"'", quoted)
  text_pipe = "iconv -f UTF-16 -t UTF-8 <'" quoted "'"
  text_records = 0
  return read_line()
}

# Slurm's run-length code: "2(x3),1" is 2, 2, 2, 1. Returns the number of counts, 0 if unreadable.
function expand_counts(text, counts,    items, n, i, pair, repeat, total) {
  if (text !~ /^[0-9]+(\(x[0-9]+\))?(,[0-9]+(\(x[0-9]+\))?)*$/) return 0
  n = split(text, items, ",")
  for (i = 1; i <= n; i++) {
    repeat = split(items[i], pair, /\(x/) > 1 ? pair[2] + 0 : 1
    if (total + repeat > 1000000) return 0
    while (repeat-- > 0) counts[++total] = pair[1] + 0
  }
  return total
}

# Empty unless every count is known.
function compress_counts(counts, n,    i, start, text) {
  for (i = start = 1; i <= n; i++) {
    if (!counts[i]) return ""
    if (i < n && counts[i + 1] == counts[i]) continue
    text = text "," counts[i] (i > start ? "(x" (i - start + 1) ")" : "")
    start = i + 1
  }
  return substr(text, 2)
}

# What all of a node's names share: x1-hsn0.hsn.site is x1. An address stays whole.
# ezpz/cluster/hosts.py has the same rule.
function host_key(name) {
  name = tolower(name)
  if (name ~ /^[0-9.]+$/) return name
  sub(/\..*/, "", name)
  sub(/-(hsn|ib|opa|eth)[0-9]*$/, "", name)
  return name
}

# A value from slurm.conf, in lower case: how to learn of the cluster without asking its controller.
function slurm_setting(name,    files, n, i, text, found) {
  n = split("/etc/slurm/slurm.conf /run/slurm/conf/slurm.conf /etc/slurm-llnl/slurm.conf", files, " ")
  if (ENVIRON["SLURM_CONF"] != "") files[n = 1] = ENVIRON["SLURM_CONF"]
  for (i = 1; i <= n && found == ""; i++) {
    while (found == "" && (getline text < files[i]) > 0) {
      text = tolower(text)
      if (sub("^[ \t]*" name "[ \t]*=[ \t]*", "", text) && sub(/[ \t#].*|$/, "", text)) found = text
    }
    close(files[i])
  }
  return found
}

# "0-3,8" is five.
function count_ids(text,    ranges, i, ends, total) {
  for (i = split(text, ranges, ","); i; i--) total += split(ranges[i], ends, "-") > 1 ? ends[2] - ends[1] + 1 : 1
  return total + 0
}
