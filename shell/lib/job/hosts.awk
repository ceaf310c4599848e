# Node lists and host files. They fill host[1..count] with the distinct names in order, place[name]
# with each one's number, and lines[number] with how often it was named.

function forget_hosts() {
  MAX_HOSTS = 100000
  MAX_LINES = 2000000
  MAX_LINE_BYTES = 1000000
  count = repeated = counted = 0
  split("", place)
  split("", lines)
}

function fill(counts, number,    i) { for (i = 1; i <= count; i++) counts[i] = number }

function bad(cause, fix) { fail(source (line_number ? ", line " line_number : "") ": " cause, fix) }

function add_host(name, weight) {
  if (!(name in place)) {
    if (name !~ /^[A-Za-z0-9_:][A-Za-z0-9_.:%@-]*$/ || length(name) > 253)
      bad(shown(name) " is not a host name", "write one host a line: NAME, NAME:4 or NAME slots=4")
    if (++count > MAX_HOSTS) bad("more than " MAX_HOSTS " hosts", "name fewer")
    host[place[name] = count] = name
  }
  if ((lines[place[name]] += weight) > 1) repeated = 1
}

function read_nodelist(text,    items, n, i, item) {
  source = "the node list " shown(text)
  n = split(text, items, /[, \t\n]/)
  for (i = 1; i <= n; i++) {
    item = item items[i]
    if (items[i] ~ /\[[^]]*$/ || (item != items[i] && items[i] !~ /\]/)) {
      item = item ","
    } else if (item != "") {
      add_ranges("", item, 1)
      item = ""
    }
  }
  if (item != "" || !count) bad_ranges()
}

# BusyBox reads 010 as octal.
function decimal(digits) {
  sub(/^0+/, "", digits)
  return digits + 0
}

function bad_ranges() { bad("cannot read it", "write ranges like gpu[01-04,07]") }

# Adds each name that `prefix` and the brackets in `text` make; the rightmost varies fastest.
function add_ranges(prefix, text, weight,    ranges, n, i, ends, last, number) {
  if (!match(text, /\[[^]]*\]/)) {
    if (text ~ /[][]/) bad_ranges()
    if (++expanded > MAX_LINES) bad("more than " MAX_LINES " names", "name fewer")
    return add_host(prefix text, weight)
  }
  prefix = prefix substr(text, 1, RSTART - 1)
  n = split(substr(text, RSTART + 1, RLENGTH - 2), ranges, ",")
  text = substr(text, RSTART + RLENGTH)
  if (!n || length(prefix) > 253) bad_ranges()
  for (i = 1; i <= n; i++) {
    if (split(ranges[i], ends, "-") == 1) ends[2] = ends[1]
    if (ranges[i] !~ /^[0-9]+(-[0-9]+)?$/ || decimal(ends[1]) > (last = decimal(ends[2]))) bad_ranges()
    if (length(ends[1]) > 15 || length(ends[2]) > 15) bad_ranges()
    for (number = decimal(ends[1]); number <= last; number++)
      add_ranges(prefix sprintf("%0" length(ends[1]) ".0f", number), text, weight)
  }
}

function read_hostfile(file, from) {
  source = "the host file '" file "' (from " from ")"
  open_text(file)
  for (line_number = 1; read_line(); line_number++) {
    if (line_number > MAX_LINES) bad("more than " MAX_LINES " lines", "write NAME slots=N, once a host")
    if (length(line) > MAX_LINE_BYTES) bad("more than " MAX_LINE_BYTES " bytes", "write one host a line")
    if (line in place) add_host(line, 1)
    else read_host_line(line)
  }
  line_number = 0
  if (!count) fail(source " is empty", "list one host a line in it")
}

function read_host_line(text,    words, n, i, name, weight) {
  sub(/#.*/, "", text)
  gsub(/\302\240|\357\273\277/, " ", text)
  gsub(/[ \t]*=[ \t]*/, "=", text)
  if (!(n = split(text, words, " "))) return
  name = words[1]
  # An IPv6 address has colons of its own, so it takes a count only when it is in brackets.
  if (match(name, /^(\[[^]]*\]|[^:]*):/) && (name ~ /^\[/ || name !~ /:.*:/)) {
    words[++n] = "slots=" substr(name, RLENGTH + 1)
    name = substr(name, 1, RLENGTH - 1)
  }
  if (name ~ /^\[.*:.*\]$/) name = substr(name, 2, length(name) - 2)
  for (i = 2; i <= n; i++) {
    if (tolower(words[i]) ~ /^(slots|cpu|count)=[1-9][0-9]?[0-9]?[0-9]?[0-9]?$/) {
      weight = substr(words[i], index(words[i], "=") + 1) + 0
      counted = 1
    } else if (words[i] !~ /^(max[-_]slots|ifhn|binding|user|username|port)=/) {
      bad("cannot read " shown(trimmed(text)), "write one host a line: NAME, NAME:4 or NAME slots=4")
    }
  }
  add_ranges("", name, weight ? weight : 1)
}
