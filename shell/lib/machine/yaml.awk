# A reader for the YAML that people write by hand: maps, lists of text, quotes and block scalars.
#
# read_yaml() reads yaml[1..rows], and calls on_node(path, kind, text, row) in the file's order.
# A path is the keys, each after a tab; a kind is map, list, item, text or null. What the reader
# does not support goes to refuse(cause, fix), which must not return.
# The place in the text is `row` and `rest`, the part of that row which is still unread.

function read_yaml() {
  split("", yaml_seen)
  row = 0
  rest = ""
  next_token()
  while (column == 0 && rest ~ /^%YAML /) skip_row()
  if (at_marker() && rest ~ /^---/) {
    advance(3)
    next_token()
  }
  if (column >= 0 && !at_marker()) block_node("", -1)
  if (at_marker() && rest ~ /^\.\.\./) skip_row()
  if (at_marker()) refuse("a second document starts here", "remove this line, and join the two")
  if (column >= 0) misplaced()
}

function misplaced() {
  refuse(shown(rest) " does not line up with the lines above", "indent it like its neighbours")
}

function advance(count) {
  rest = substr(rest, count + 1)
  sub(/^[ \t]+/, "", rest)
}

function skip_row() {
  rest = ""
  next_token()
}

# Moves past blanks and comments. Sets `column`, which is -1 at the end of the file.
function next_token() {
  while (rest == "" || rest ~ /^#/) {
    if (row == rows) {
      rest = ""
      return column = -1
    }
    rest = yaml[++row]
    if (rest ~ /^ *\t[ \t]*[^ \t#]/) refuse("this line is indented with a tab", "use spaces")
    advance(0)
  }
  column = length(yaml[row]) - length(rest)
}

function at_marker() { return column == 0 && rest ~ /^(---|\.\.\.)([ \t]|$)/ }
function at_item() { return rest ~ /^-([ \t]|$)/ }
function at_row_end() { return rest == "" || rest ~ /^#/ }

function at_key() {
  if (rest ~ /^["']/) return rest ~ /^("([^"\\]|\\.)*"|'([^']|'')*')[ \t]*:([ \t]|$)/
  return rest !~ /^[[{]/ && match(rest, /:([ \t]|$)|[ \t]#/) && substr(rest, RSTART, 1) == ":"
}

function block_node(path, parent) {
  if (at_item()) block_list(path, column)
  else if (at_key()) block_map(path, column)
  else inline_node(path, parent, "text")
}

function block_map(path, indent,    child, key_row) {
  on_node(path, "map", "", row)
  while (column == indent && !at_marker()) {
    if (at_item()) misplaced()
    if (!at_key()) refuse(shown(rest) " is not `key: value`", "put a colon and a space after the key")
    child = read_key(path, 0)
    key_row = row
    if (!at_row_end()) {
      inline_node(child, indent, "text")
      continue
    }
    next_token()
    if (column > indent || (column == indent && at_item())) block_node(child, indent)
    else on_node(child, "null", "", key_row)
  }
  if (column > indent) misplaced()
}

function block_list(path, indent) {
  on_node(path, "list", "", row)
  while (column == indent && at_item()) {
    advance(1)
    if (at_row_end()) {
      next_token()
      if (column <= indent) continue
    }
    if (at_item() || at_key()) not_text()
    inline_node(path, indent, "item")
  }
  if (column > indent) misplaced()
}

function not_text() { refuse(shown(rest) " is not plain text", "put it in quotes") }

# Reads `key:`, and returns its path.
function read_key(path, in_flow,    key) {
  key = rest ~ /^["']/ ? quoted_text() : plain_part(in_flow, 1)
  if (rest !~ /^:/) refuse(shown(key) " is not `key: value`", "put a colon and a space after the key")
  if (key == "<<") refuse("merge keys are not supported", "write the keys out")
  if (key == "" || key ~ /[\t\n]/) refuse(shown(key) " cannot be a key", "use a plain word")
  path = path "\t" key
  if (path in yaml_seen) refuse(shown(key) " is already on line " yaml_seen[path], "keep one of them")
  yaml_seen[path] = row
  advance(1)
  return path
}

# A value that starts on this row.
function inline_node(path, parent, kind,    start) {
  start = row
  if (rest ~ /^[|>]/) on_node(path, kind, block_text(parent), start)
  else flow_node(path, parent, kind, 0)
  if (!at_row_end()) refuse(shown(rest) " follows a complete value", "put the whole value in quotes")
  next_token()
}

function flow_node(path, parent, kind, in_flow,    start, text) {
  start = row
  if (rest ~ /^[[{]/) {
    if (kind == "item") not_text()
    flow_collection(path, rest ~ /^\[/ ? "]" : "}")
  } else if (rest ~ /^["']/) {
    on_node(path, kind, quoted_text(), start)
  } else {
    text = plain_text(parent, in_flow)
    if (text !~ /^(~|null|Null|NULL)$/) on_node(path, kind, text, start)
    else if (kind != "item") on_node(path, "null", "", start)
  }
}

function flow_collection(path, closer,    start, child) {
  on_node(path, closer == "]" ? "list" : "map", "", start = row)
  advance(1)
  while (flow_token(start, closer) != closer) {
    if (closer == "]") {
      flow_node(path, -1, "item", 1)
    } else {
      child = read_key(path, 1)
      if (flow_token(start, closer) ~ /[,}]/) on_node(child, "null", "", row)
      else flow_node(child, -1, "text", 1)
    }
    if (flow_token(start, closer) == ",") advance(1)
    else if (substr(rest, 1, 1) != closer)
      refuse("expected , or " closer " before " shown(rest) " (opened on line " start ")",
             "close the bracket, and put values that hold : , [ ] { or } in quotes")
  }
  advance(1)
}

function flow_token(start, closer) {
  next_token()
  if (column >= 0) return substr(rest, 1, 1)
  row = start
  refuse("this bracket is never closed", "add " closer)
}

# This row's share of unquoted text.
function plain_part(in_flow, is_start,    part) {
  if (is_start && rest ~ /^[&*!]/)
    refuse("anchors, aliases and tags are not supported: " shown(rest),
           "write the value out; put text that starts with & * or ! in quotes")
  if (is_start && rest ~ /^([],[{}|>%@`]|[-?:]([ \t]|$))/) not_text()
  if (is_start && (index(rest, "\342\200") == 1 || index(rest, "\302\240") == 1))
    refuse("this text starts with a typographic quote, dash or space", "type a plain one")
  if (in_flow) match(rest, /[],[{}]|:([],[{} \t]|$)|[ \t]#|$/)
  else match(rest, /:([ \t]|$)|[ \t]#|$/)
  part = trimmed(substr(rest, 1, RSTART - 1))
  advance(RSTART - 1)
  return part
}

function plain_text(parent, in_flow,    text, ahead, gap) {
  text = plain_part(in_flow, 1)
  while (rest == "") {
    gap = ""
    for (ahead = row + 1; ahead <= rows && yaml[ahead] ~ /^[ \t]*$/; ahead++) gap = gap "\n"
    if (ahead > rows || yaml[ahead] ~ /^[ \t]*#/ || indent_of(ahead) <= parent) break
    if (in_flow && yaml[ahead] ~ /^ *[],}]/) break
    next_token()
    if (!in_flow && at_key()) misplaced()
    text = text (gap == "" ? " " : gap) plain_part(in_flow, 0)
  }
  return text
}

function indent_of(number) { return match(yaml[number], /[^ ]|$/) - 1 }

function quoted_text(    quote, start, text, mark) {
  quote = substr(rest, 1, 1)
  rest = substr(rest, 2)
  for (start = row; ; ) {
    if (!match(rest, quote == "'" ? "'" : "[\"\\\\]")) {
      sub(/[ \t]+$/, "", rest)
      text = text rest
      text = text quoted_break(start, " ")
      continue
    }
    text = text substr(rest, 1, RSTART - 1)
    mark = substr(rest, RSTART, 2)
    rest = substr(rest, RSTART + 1)
    if (mark == "\\") text = text quoted_break(start, "")
    else if (mark ~ /^\\/ || mark == "''") text = text escaped(quote)
    else break
  }
  advance(0)
  return text
}

# Moves to the next row with text, and returns what the line ends on the way stand for.
function quoted_break(start, single,    gap) {
  for (rest = ""; rest == ""; gap = gap "\n") {
    if (row == rows) {
      row = start
      refuse("this quote is never closed", "add the closing quote")
    }
    rest = yaml[++row]
    advance(0)
  }
  return gap == "\n" ? single : substr(gap, 2)
}

function escaped(quote,    letter, known) {
  letter = substr(rest, 1, 1)
  rest = substr(rest, 2)
  if (quote == "'") return quote
  if ((known = index("nt\"\\/ ", letter))) return substr("\n\t\"\\/ ", known, 1)
  refuse("the escape \\" letter " is not supported", "type the character itself, or use single quotes")
}

function block_text(parent,    header, indent, text, gap, part, foldable, was_foldable) {
  if (!match(rest, /^[|>]([-+]?[1-9]?|[1-9][-+])([ \t]|$)/)) not_text()
  header = substr(rest, 1, RLENGTH)
  advance(RLENGTH)
  if (!at_row_end()) refuse(shown(rest) " follows " header, "start the text on the next line")
  indent = match(header, /[1-9]/) ? parent + substr(header, RSTART, 1) : -1
  for (; row < rows; row++) {
    part = yaml[row + 1]
    if (part ~ /^ *$/ && (indent < 0 || length(part) <= indent)) {
      gap = gap "\n"
      continue
    }
    if (indent < 0) indent = indent_of(row + 1)
    if (indent <= parent || indent_of(row + 1) < indent) break
    part = substr(part, indent + 1)
    foldable = header ~ /^>/ && part !~ /^[ \t]/
    if (foldable && was_foldable) gap = gap == "\n" ? " " : substr(gap, 2)
    text = text gap part
    gap = "\n"
    was_foldable = foldable
  }
  rest = ""
  return text (header ~ /\+/ ? gap : header ~ /-/ || text == "" ? "" : "\n")
}
