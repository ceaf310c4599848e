#!/usr/bin/env bash
# Finds the Python for a new venv: a module's that has the site's torch, or else one from a module,
# PATH or uv. It is a shell script, since there may be no Python to run anything else.
#
#   find_base.sh PYTHON3 KIND     KIND says what PYTHON3, the one on PATH, is:
#                                 unfit, fit, or kept if the user has chosen it
#
# It prints KEY=VALUE lines: python, modules, gives (torch or python), note, passed for each module
# that will not do, and error. shell/lib/python/base.sh starts it, and exports what it reads.
# Whatever a module may do happens in a child with a time limit, so it reaches no other trial.
# shellcheck disable=SC2086,SC2317 # a chain is a list of words; children are called by name
set +eu +o pipefail -f

# Seconds for a module to load. Listing modules, importing torch and the whole search get multiples.
LIMIT=${EZPZ_MODULE_TIMEOUT:-20}
MOST_OF_A_NAME=6 MOST_ROUTES=3 MOST_GATEWAYS=24 UV_PYTHON_VERSION=3.12
IN_A_CONTAINER='runs Python in a container; for that, launch with --container IMAGE'
MINOR=${EZPZ_PYTHON:0:4}
HERE=${BASH_SOURCE[0]%/*}
export LMOD_PAGER=cat LMOD_COLORIZE=no LMOD_TERM_WIDTH=1000 MODULES_PAGER='' MODULES_COLOR=never
# shellcheck source=/dev/null
[[ -z ${MODULESHOME-} ]] || command -v module >/dev/null || source "$MODULESHOME/init/bash" >&2

# What the children do.

is_loaded() { [[ :${LOADEDMODULES-}: == *":$1:"* ]]; }

load() {
  local name missing=''
  for name in "$@"; do is_loaded "$name" || [[ "$missing " == *" $name "* ]] || missing+=" $name"; done
  [[ -z $missing ]] || module load $missing >"$_EZPZ_WORK/load-said" 2>&1
}

# Prints why the last load failed, if the module system names a loaded module as the cause.
why_not_loaded() {
  local name
  for name in ${LOADEDMODULES//:/ }; do
    if grep -iE -A 3 'conflict|are loaded' "$_EZPZ_WORK/load-said" | grep -qwF -e "$name" -e "unload ${name%%/*}" -e "  ${name%%/*}"; then
      echo "conflicts with $name, which is loaded" && return
    fi
  done
  echo 'does not load'
}

# Usage: fits PYTHON    Is it a Python that ezpz runs on, and the one that the user asks for?
fits() {
  "$1" -I -S -c 'import sys; v = sys.version_info[:2]
sys.exit(not ((3, 10) <= v <= (3, 14) and sys.argv[1] in ("", "%d.%d" % v, sys.version.split()[0])))' "${EZPZ_PYTHON-}" >/dev/null 2>&1
}

# Usage: try CHAIN...    Prints why these modules will not do. Or it saves their environment, and
# prints the Python that they give and their full names.
try() {
  local name python names='' conda="${CONDA_EXE-}"
  load "$@" || { why_not_loaded && return 1; }
  for name in ${_EZPZ_OWN_MODULES-}; do
    [[ -z ${EZPZ_PYTHON-} || $name != "${_EZPZ_PYTHON_MODULE-}" ]] || continue
    is_loaded "$name" || [[ -n ${EZPZ_MODULES-} ]] || { echo "would replace $name, which is loaded" && return 2; }
  done
  [[ $(type -t python3) != function ]] || { echo "$IN_A_CONTAINER" && return 2; }
  python=$(type -P python3)
  # Some modules only define the command conda, and leave it to the user to activate its base.
  [[ ${CONDA_EXE-} == "$conda" || $python != "$_EZPZ_PYTHON3" ]] || python=${CONDA_EXE%/*/*}/bin/python3
  [[ $_EZPZ_KIND != kept || $python == "$_EZPZ_PYTHON3" ]] || { echo 'would hide the Python that is loaded' && return 2; }
  fits "$python" || { echo "gives no Python ${EZPZ_PYTHON:-from 3.10 to 3.14}" && return 3; }
  [[ -x $("$python" -I -c 'import sys; print(sys.executable)' 2>/dev/null | tail -n 1) ]] || { echo "$IN_A_CONTAINER" && return 2; }
  for name in "$@"; do
    [[ :$LOADEDMODULES: =~ :("$name"/[^:]*): ]] && ! is_loaded "$name" && name=${BASH_REMATCH[1]}
    [[ " $names " == *" $name "* ]] || names+=${names:+ }$name
  done
  export -p >"$_EZPZ_WORK/environment"
  printf '%s\n' "$python" "$names"
}

# Usage: judge PYTHON BEST    In the environment that `try` saved, less the user's ~/.local.
judge() {
  # shellcheck disable=SC2016
  exec env -i "$BASH" -c 'source "$0" 2>/dev/null; PYTHONNOUSERSITE=1 exec "$@"' "$_EZPZ_WORK/environment" \
    "$1" -B -I "$HERE" / ezpz.installer.modules:judge "$1" "$2" 2>/dev/null
}

# Usage: list_behind CHAIN...    Prints the modules that CHAIN brings into view, each after CHAIN.
# One that may bring more has a + in front.
list_behind() {
  local before=":${MODULEPATH-}:" folder folders='' file
  (($#)) || before=''
  load "$@" || return
  while read -r -d : folder; do [[ $before == *":$folder:"* ]] || folders+=$folder:; done <<<"${MODULEPATH-}:"
  [[ -n $folders ]] || return
  MODULEPATH=${folders%:} module -t avail 2>&1 | while read -r file _; do echo "$* ${file%%(*}"; done
  [[ -n $_EZPZ_FOLLOW ]] || return
  while read -r -d : folder; do
    grep -RlE '(prepend|append)[-_]path.*MODULEPATH|module +use' "${folder%/}/" 2>/dev/null | while read -r file; do
      file=${file#"${folder%/}"/}
      [[ /$file == */.* ]] || echo "+ $* ${file%.lua}"
    done
  done <<<"$folders"
}

if [[ ${1-} == --child ]]; then
  shift
  "$@"
  exit
fi

# The search.

export _EZPZ_PYTHON3="$1" _EZPZ_KIND="$2" _EZPZ_FOLLOW=''
_EZPZ_WORK=$(mktemp -d "${TMPDIR:-/tmp}/ezpz.XXXXXX") || exit
export _EZPZ_WORK _EZPZ_NODES_FILE=$_EZPZ_WORK/nodes
child='' has_spider='' best='' best_python='' best_modules='' best_note='' plain_modules=''
trap '[[ -z $child ]] || kill "$child" 2>/dev/null; rm -rf "$_EZPZ_WORK"' EXIT
trap 'exit 130' INT TERM HUP

# Usage: limited SECONDS COMMAND...    Sets `said` to its output. The status is 124 if time ran out.
# The output goes through a file, since a process that waits for a dead file system keeps a pipe open.
limited() {
  local result timer=''
  ! command -v timeout >/dev/null || timer="timeout -k 1 $1"
  $timer "$BASH" "$0" --child "${@:2}" </dev/null >"$_EZPZ_WORK/said" 2>&1 &
  child=$!
  wait "$child" 2>/dev/null
  result=$? child=''
  said=$(<"$_EZPZ_WORK/said")
  rm -f "$_EZPZ_WORK/said"
  ((result != 137)) || result=124
  return "$result"
}

# Reads chains, and prints "CLASS FAMILY CHAIN" for the likely ones, the best of each family first.
# The classes are 1 for Python, 2 for conda, 3 for torch and 4 for bundles that may hold it.
likely() {
  LC_ALL=C awk -v asked="${1-}" '
    $NF ~ /^[A-Za-z0-9][A-Za-z0-9_.+@\/-]*[A-Za-z0-9+]$/ && !seen[$0]++ {
      name = tolower($NF); path = "/" name "/"; tail = "([-_.]?v?[0-9][^/]*)?/"
      if (asked != "") class = asked == "*" || index(path, "/" tolower(asked) "/") == 1 || index(name, tolower(asked)) == 1 && asked ~ /\// ? 3 : 0
      else if (path ~ "(/|/py-|/python3?-|[-_/]py)torch([-_](gpu|cuda|rocm|xpu|cpu|bundle|env|conda|py)[a-z0-9.]*)*" tail) class = 3
      else if (path ~ "/(cray-|intel-?)?python" tail) class = 1
      else if (path ~ "/((ana|mini)?conda|(mini|mamba)forge|mamba)" tail) class = 2
      else if (path ~ "^/(frameworks|open-?ce|(deep|machine)[-_]?learning|([a-z]+[-_])?(ai|ml))/(v?[0-9][^/]*/)?$") class = 4
      else class = 0
      if (!class) next
      family = version = name
      if (match(name, /[-_\/]v?[0-9]/)) { family = substr(name, 1, RSTART - 1); version = substr(name, RSTART + 1) }
      sub(/^v/, "", version); sub(/[^0-9.].*/, "", version); split(version, part, ".")
      gpu = name ~ /cuda|rocm|gpu|xpu/ ? 0 : name ~ /cpu/ ? 2 : 1
      printf "%d %s %09d%09d%09d%d %09d %s\n", class, family, 1e9 - 1 - part[1], 1e9 - 1 - part[2], 1e9 - 1 - part[3], gpu, 1e9 - NR, $0
    }' | LC_ALL=C sort | cut -d ' ' -f 1,2,5-
}

# Sets `chains` to every module, each after those that bring it into view, as far as is known.
# Lmod knows its hierarchy. Elsewhere, the modules that add to MODULEPATH are loaded to look.
list_modules() {
  local gateways='' gateway next left=$MOST_GATEWAYS
  chains=''
  if [[ -n ${LMOD_CMD-} ]] && limited $((3 * LIMIT)) module -t spider && [[ -n $said ]]; then
    has_spider=1 chains=$(cut -d ' ' -f 1 <<<"$said")
    return
  fi
  limited "$LIMIT" list_behind || (($? != 124)) || echo "passed=module avail (no answer in $LIMIT s)"
  chains=$said _EZPZ_FOLLOW=1
  limited "$LIMIT" list_behind
  for _ in 1 2 3; do
    gateways=$(sed -n 's/^+ *//p' <<<"$said" | likely '*' | awk 'seen[$2]++ < 3' | cut -d ' ' -f 3-) next=''
    while read -r gateway; do
      if [[ -z $gateway ]] || ((left-- <= 0 || SECONDS >= 8 * LIMIT)); then continue; fi
      limited "$LIMIT" list_behind $gateway
      next+=$said$'\n'
    done <<<"$gateways"
    said=$next chains+=$'\n'$(grep -v '^+' <<<"$next")
  done
}

# Usage: find_routes CHAIN...    Sets `routes` to the ways of loading it, one a line.
# Those whose first modules are loaded come first, then the newest, and last a stack for tests.
find_routes() {
  routes=$*
  [[ -n $has_spider ]] && limited $((3 * LIMIT)) module spider "$1" || return 0
  said=$(LC_ALL=C awk -v name="$1" '
    index($0, "\"" name "\"") { listing = 1; next }
    $1 ~ /:$/ && $2 == name && $3 == "(E)" { listing = extension = 1; next }
    listing && /^      +[A-Za-z0-9][A-Za-z0-9_.+@\/() -]*$/ {
      # An extension is given by a module, which is followed by its route in brackets.
      if (extension) { provider = $1; $1 = ""; gsub(/[()]/, "") } else provider = name
      for (i = new = 0; i < NF; ) new += !index(":" ENVIRON["LOADEDMODULES"] ":", ":" $(++i) ":")
      $1 = $1; print (new > 0) + 2 * ($0 ~ /test|dev|beta|unstable|experimental|deprecated/), 1000 - NR, $0, provider; found = 1; next
    }
    found { exit }' <<<"$said" | LC_ALL=C sort -k 1,1n -k 2,2n | cut -d ' ' -f 3- | head -n "$MOST_ROUTES")
  routes=${said:-$routes}
}

# Usage: try_with_needs CHAIN...    As `try`, with the modules that it needs and does not load itself.
try_with_needs() {
  local result why needs last="${*: -1}" route="${*:1:$#-1}"
  limited "$LIMIT" try "$@" && return
  result=$? why=$said
  if ((result == 1)) && limited "$LIMIT" eval "load $route; module show $last"; then
    needs=$(LC_ALL=C awk '$1 == "prereq" { print $2 }
      /^prereq(_any)?\(/ { any = /^prereq_any/; sub(/^[^(]*/, ""); gsub(/[(),"]/, " "); print any ? $1 : $0 }' <<<"$said")
    [[ -z $needs || $needs == *[!A-Za-z0-9_.+@/[:space:]-]* ]] || { limited "$LIMIT" try $route $needs "$last" && return; }
  elif ((result == 3)) && [[ -n $plain_modules ]]; then
    limited "$LIMIT" try $plain_modules "$@" && return
  fi
  said=$why
  ((result != 124)) || said="no answer in $LIMIT s"
  return 1
}

# Usage: consider CLASS CHAIN...    Keeps it if it is the best so far. Fails unless it will do.
consider() {
  local class="$1" route why='' python modules rank note
  shift
  find_routes "$@"
  while read -r route; do
    try_with_needs $route || { why=${why:-$said} && continue; }
    python=${said%%$'\n'*} modules=${said#*$'\n'} rank=1 note=''
    if [[ -z ${EZPZ_MODULES-} ]]; then
      limited $((6 * LIMIT)) judge "$python" "$best" || case $? in
        124) said=$'\t'"import torch took over $((6 * LIMIT)) s" ;;
        *) said=$'\t''its Python does not run' ;;
      esac
      said=${said##*$'\n'} && rank=${said%%$'\t'*} note=${said#*$'\t'}
      [[ $rank != 2* || -n ${_EZPZ_WANTS_TORCH-} ]] || rank='' note=''
      [[ $rank == 2* || -z $rank ]] || ((class < 3)) || rank='' note='has no torch'
      [[ -n $rank ]] || { why=${why:-$note} && continue; }
      # With no torch to offer, a module must at least bring a Python.
      [[ $rank == 2* || $python != "$_EZPZ_PYTHON3" ]] || return 0
    fi
    [[ $rank == 2* || -n $plain_modules ]] || plain_modules=$modules
    if [[ r$rank > r$best ]]; then best=$rank best_python=$python best_modules=$modules best_note=$note; fi
    [[ $rank != 0 ]]
    return
  done <<<"$routes"
  if [[ -n $why ]] && [[ $class == 3 || $why == *torch* && $why != 'has no torch' || $why == 'no answer'* ]]; then
    echo "passed=${*: -1} ($why)"
  fi
  return 1
}

search_modules() {
  local class family chain this='' tries=0 version
  list_modules
  while read -r class family chain; do
    [[ $family == "$this" ]] || this=$family tries=0
    if ((!class || tries >= MOST_OF_A_NAME)); then continue; fi
    ((class < 3)) || [[ -n ${_EZPZ_WANTS_TORCH-}${EZPZ_MODULES-} ]] || continue
    ((SECONDS < 15 * LIMIT)) || { echo "passed=the rest (the search has taken $SECONDS s)" && break; }
    version=${chain##* } && version=${version:${#family}+1}
    if ((class == 1)) && [[ $version == [23].* && ($version != 3.1[0-4]* || $version != "$MINOR"*) ]]; then
      continue
    elif ((class == 3)) && [[ -z ${EZPZ_MODULES-} && $version. =~ ^([01]\.|2\.[0-4][^0-9]) ]]; then
      echo "passed=${chain##* } (older than torch 2.5)"
      tries=$MOST_OF_A_NAME
    elif consider "$class" $chain; then
      tries=$MOST_OF_A_NAME
    else
      tries=$((tries + (class == 2 || class == 4 ? 2 : 1)))
    fi
  done < <(likely "${EZPZ_MODULES##* }" <<<"$chains")
}

# Prints the newest python3.N on PATH that fits.
from_path() {
  local version python
  for version in ${MINOR:-3.14 3.13 3.12 3.11 3.10}; do
    python=$(command -v "python$version") && limited "$LIMIT" fits "$python" && echo "$python" && return
  done
  return 1
}

# Prints a Python that uv manages, which it downloads if it has none.
from_uv() {
  local uv version="${EZPZ_PYTHON:-$UV_PYTHON_VERSION}"
  cd / || return # where no project's settings apply
  export UV_PYTHON_PREFERENCE=only-managed UV_PYTHON_INSTALL_BIN=0 UV_CACHE_DIR=$_EZPZ_WORK/cache
  uv=$(command -v uv) && "$uv" python find --system "${EZPZ_PYTHON:->=3.10,<3.15}" 2>/dev/null && return
  [[ -z ${_EZPZ_DRY_RUN-} ]] || return 3
  if [[ -z $uv ]]; then
    [[ -z ${PIP_NO_INDEX-} ]] && "$_EZPZ_PYTHON3" -I "$HERE/get_uv.py" "$_EZPZ_WORK" >/dev/null 2>&1 || return 2
    uv=$_EZPZ_WORK/uv
  fi
  "$uv" python install -q "$version" >"$_EZPZ_WORK/uv-said" 2>&1 && "$uv" python find --system "$version"
}

answer() {
  printf 'python=%s\nmodules=%s\ngives=%s\nnote=%s\n' "$@"
  exit 0
}

where='on PATH'
if [[ ${EZPZ_MODULES-} != none ]] && command -v module >/dev/null; then
  where='in a module or on PATH'
  if [[ -n ${EZPZ_MODULES-} ]]; then
    try_with_needs $EZPZ_MODULES && answer "${said%%$'\n'*}" "${said#*$'\n'}" asked ''
    why=$said
    [[ $EZPZ_MODULES == *' '* ]] || search_modules >/dev/null
    [[ -z $best ]] || answer "$best_python" "$best_modules" asked ''
    echo "error=the module $EZPZ_MODULES (from EZPZ_MODULES) $why"
    echo "fix=look for its name with \`module spider\` or \`module avail\`; list the modules that it needs before it, and unload any that conflicts"
    exit 1
  fi
  search_modules
  [[ $best != 2* ]] || answer "$best_python" "$best_modules" torch "$best_note"
  # A module's Python is better than the system's, which compute nodes may lack, but not than the user's own.
  if [[ -n $best && ($_EZPZ_KIND == unfit || $_EZPZ_PYTHON3 == */usr/bin/python3 || $_EZPZ_PYTHON3 == /bin/python3) ]]; then
    answer "$best_python" "$best_modules" python ''
  fi
elif [[ ${EZPZ_MODULES:-none} != none ]]; then
  echo "error=EZPZ_MODULES names $EZPZ_MODULES, and this shell has no \`module\` command"
  echo 'fix=use a login shell (#!/bin/bash -l), or unset EZPZ_MODULES'
  exit 1
fi
[[ $_EZPZ_KIND == unfit ]] || answer "$_EZPZ_PYTHON3" '' '' ''
python=$(from_path) && answer "$python" '' python ''
python=$(from_uv) && answer "$python" '' uv ''
case $? in
  3) answer '' '' uv '' ;;
  2) why='uv, which could download one, cannot be fetched' ;;
  *) why="uv could not download one: $(grep -m 1 . "$_EZPZ_WORK/uv-said" | sed 's|//[^/ ]*@|//***@|')" ;;
esac
echo "error=there is no Python ${EZPZ_PYTHON:-3.10 or later} $where, and $why"
echo "fix=on a node that reaches the internet, run this again; or put a Python ${EZPZ_PYTHON:-3.12} on PATH, as conda would"
exit 1
