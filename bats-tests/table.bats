#!/usr/bin/env bats
# The machine table: which entry is in force, how tables add up, and what is refused.
# shellcheck disable=SC2016 # the scripts expand in the shell under test

load helper

get() { shell "${@:2}" "_ezpz_machine_load; _ezpz_machine_get $1; echo \"[\$REPLY]\""; }

@test "a later table wins key by key, and a list is replaced whole" {
  table <<<'machines: {frontier: {modules: [mine/1], env: {NCCL_SOCKET_IFNAME: hsn0}, scratch: null}}'
  echo 'machines: {frontier: {gpus_per_node: 4, modules: [a, b]}}' >more.yaml
  shell EZPZ_MACHINE=Frontier EZPZ_MACHINES=more.yaml '_ezpz_machine_load
    for key in modules gpus_per_node scratch env.NCCL_SOCKET_IFNAME submit.queue; do
      _ezpz_machine_get $key; printf "%s|" "$REPLY"
    done'
  last_line_is 'a b|4||hsn0|batch|'
}

@test "the site's table comes before the user's" {
  mkdir -p "$T/root/etc/ezpz"
  echo 'machines: {site: {note: site, torch: torch==2.6}}' >"$T/root/etc/ezpz/machines.yaml"
  table <<<'machines: {site: {note: user}}'
  shell _EZPZ_ROOT="$T/root" EZPZ_MACHINE=site '_ezpz_machine_load
    _ezpz_machine_get note; echo -n "$REPLY "; _ezpz_machine_get torch; echo "$REPLY"'
  last_line_is 'user torch==2.6'
}

@test "a variable outranks a host name, and a user's entry a built-in one" {
  on_host sophia-gpu-11
  table <<<'machines: {byhost: {match: {hosts: ["SOPHIA-gpu-[0-9]*"]}}, byenv: {match: {env: {SITE: a*}}}}'
  shell 'ezpz_get_machine_name; export SITE=abc; ezpz_get_machine_name'
  [ "$output" = $'byhost\nbyenv' ]
}

@test "no table is read from the current folder, and an edit counts at once" {
  on_host Laptop
  echo 'machines: {here: {match: {hosts: ["*"]}}}' >machines.yaml
  table </dev/null
  shell 'ezpz_get_machine_name; ezpz_setup_job 2>/dev/null; cp machines.yaml ~/.config/ezpz; ezpz_get_machine_name'
  [ "$output" = $'laptop\nhere' ]
}

@test "optional facts count only when asked for" {
  get env.NCCL_NET EZPZ_MACHINE=polaris
  last_line_is '[]'
  table <<<'machines: {polaris: {use_optional: yes}}'
  get env.NCCL_NET EZPZ_MACHINE=polaris
  last_line_is '[AWS Libfabric]'
}

@test "variables in a value are replaced as text, and nothing is run" {
  table <<'YAML'
machines:
  m:
    scratch: /a/$USER/${USER}x/$$USER/$NONE/$(touch ran)`touch ran`/$ODD
YAML
  get scratch EZPZ_MACHINE=m ODD='$(touch ran)'
  last_line_is '[/a/pbsuser/pbsuserx/$USER/$NONE/$(touch ran)`touch ran`/$(touch ran)]'
  [ ! -e ran ]
}

@test "a broken table is refused with file, line and fix, and the shell lives on" {
  while IFS='~' read -r line message; do
    printf 'machines:\n  m:\n    note: x\n%b\n' "$line" | table
    shell 'ezpz_setup_job || echo "alive $?"'
    succeeded "machines.yaml, line 4: " "$message" 'fix: ' 'alive 1'
  done <<'CASES'
    moduels: [a]~did you mean modules?
\tmodules: [a]~indented with a tab
    modules: [a, b~never closed
    env: &shared {A: b}~anchors
    note: y~already on line 3
    gpus_per_node: four~whole number
    modules: a b~not one word
    env: {A B: c}~cannot name a variable
    launcher: mpirun~choose from: srun
    match: {hosts: ["gpu[01-16]"]}~stand for one character
    setup: [echo a: b]~in quotes
    torch:\xc2\xa0x~no-break spaces
   torch: x~does not line up
CASES
}

@test "an unknown EZPZ_MACHINE and a missing EZPZ_MACHINES are blamed by name" {
  shell EZPZ_MACHINE=auroa ezpz_setup_job
  failed "'auroa' (from EZPZ_MACHINE)" 'choose from: aurora'
  shell EZPZ_MACHINES=gone.yaml ezpz_setup_job
  failed "(from EZPZ_MACHINES) does not exist"
}

@test "a table past the limit, or one that is no file, is refused" {
  yes '# padding padding padding' | head -c 1100000 | table
  shell ezpz_setup_job
  failed 'past the limit of 1 MB'
  table </dev/null
  truncate -s 1T model.bin
  shell EZPZ_MACHINES=model.bin ezpz_setup_job
  failed "'model.bin' (from EZPZ_MACHINES) is past the limit"
  { echo 'machines: {m: {env: {' && seq -f 'A%g: b,' 2000 && echo '}}}'; } | table
  shell EZPZ_MACHINE=m ezpz_setup_job
  failed 'the entry m is past the limit'
  shell EZPZ_MACHINES=/dev/zero ezpz_setup_job
  failed 'not a readable, regular file'
}
