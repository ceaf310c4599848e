#!/usr/bin/env bats
# Loading an entry's modules, with the real Lmod and the real Environment Modules.
# shellcheck disable=SC2016,SC2317 # scripts expand in the shell under test; `check` is called by name

load helper

LMOD=/usr/share/lmod/lmod

setup() {
  sandbox
  mkdir -p "$T"/modules/{ml,net}
  printf '#%%Module\nsetenv ML %s\nsetenv FABRIC module\nprepend-path PATH /ml/bin\n' 1.0 >"$T/modules/ml/1.0"
  printf '#%%Module\nsetenv ML 2.0\n' >"$T/modules/ml/2.0"
  printf '#%%Module\nmodule-version ml/1.0 stable\n' >"$T/modules/ml/.modulerc"
  printf '#%%Module\nsetenv NET yes\n' >"$T/modules/net/3"
  printf '#%%Module\nbreak\n' >"$T/modules/quits"
}

entry() { table <<<"machines: {m: {match: {hosts: ['*']}, module_paths: ['$T/modules'], $1}}"; }

# Usage: with_each_system CHECK    CHECK runs in a shell that has no `module` yet.
with_each_system() {
  local home
  for home in $LMOD "${TEST_TOOLS-}"; do
    [[ -f $home/init/bash ]] || { [[ -z ${CI-} ]] && skip 'needs Lmod and Environment Modules'; }
    system=(MODULESHOME="$home" EZPZ_SCHEDULER=none)
    "$1"
  done
}

@test "a non-login shell loads modules, variables and commands, once, and keeps its options" {
  entry 'modules: [ml/1.0, net], env: {FABRIC: table, MINE: table}, setup: ["echo $ML >>ran", false || true]'
  check() {
    rm -f ran
    shell "${system[@]}" MINE=user 'before=$(set +o); ezpz_load_modules; once=$PATH
      source "$EZPZ_LIB"; ezpz_load_modules; [[ $PATH == "$once" && $(set +o) == "$before" && $- == *e*u* ]]
      echo "$LOADEDMODULES $NET $FABRIC $MINE $(cat ran)"'
    last_line_is 'ml/1.0:net/3 yes table user 1.0'
  }
  with_each_system check
}

@test "an alias counts as loaded, and a version that the user loaded is kept" {
  check() {
    entry 'modules: [ml/stable]'
    shell "${system[@]}" 'ezpz_load_modules; ezpz_load_modules; echo $ML'
    last_line_is 1.0
    shell "${system[@]}" 'ezpz_load_modules; sed -i s,/stable,, ~/.config/ezpz/machines.yaml; ezpz_load_modules; echo $ML'
    last_line_is 1.0
  }
  with_each_system check
}

@test "a stale or silently failing module is named with its line, and the printed override works" {
  check() {
    entry 'modules: [net, quits]'
    shell "${system[@]}" ezpz_load_modules
    failed "module 'quits' ($T/home/.config/ezpz/machines.yaml, line 1) did not load"
    entry 'modules: [net, ml/0.9]'
    shell "${system[@]}" 'ezpz_setup_env || echo "alive $?"'
    succeeded "module 'ml/0.9'" 'alive 1'
    [ ! -e venvs ]
    grep 'machines: {' <<<"$output" | sed s/VERSION/2.0/ >override.yaml
    shell "${system[@]}" EZPZ_MACHINES=override.yaml 'ezpz_load_modules; echo $ML $NET'
    last_line_is '2.0 yes'
  }
  with_each_system check
}

@test "an active venv stays first on PATH" {
  entry 'modules: [ml/1.0]'
  check() {
    shell "${system[@]}" VIRTUAL_ENV="$T" 'ezpz_load_modules; echo "${PATH%%:*} $ML"'
    last_line_is "$T/bin 1.0"
  }
  with_each_system check
}

@test "an empty MODULEPATH is filled from the site's profile" {
  table <<<'machines: {m: {modules: [ml/1.0]}}'
  mkdir -p "$T/root/etc/profile.d"
  echo 'export MODULEPATH=$T/modules$UNSET' >"$T/root/etc/profile.d/modules.sh"
  check() {
    shell "${system[@]}" EZPZ_MACHINE=m _EZPZ_ROOT="$T/root" 'ezpz_load_modules; echo $ML'
    [ "$output" = 1.0 ]
  }
  with_each_system check
}

@test "no module command, or one that fails with status 0, stops the set-up" {
  entry 'modules: [ml/1.0]'
  shell _EZPZ_ROOT="$T/root" ezpz_setup_env
  failed "module 'ml/1.0'" 'no `module` command' 'login shell'
  shell _EZPZ_ROOT="$T/root" MODULEPATH=/x 'module() { echo ERROR:105 >&2; }; ezpz_setup_env'
  failed "module 'ml/1.0'" 'did not load' 'login shell'
  [ ! -e venvs ]
}

@test "a module function that reads unset variables does not end a strict script" {
  entry 'modules: [ml/1.0]'
  shell 'module() { : "$LD_PRELOAD"; false | true; [[ $1 != load ]] || export LOADEDMODULES=$2; }
    ezpz_load_modules; [[ $- == *e*u* && -o pipefail ]]; echo "$LOADEDMODULES"'
  last_line_is ml/1.0
}

@test "a failing set-up command is named with its line" {
  entry 'setup: ["set -x; set +x; return 3", touch later]'
  shell ezpz_load_modules
  failed "the set-up command 'set -x; set +x; return 3' (" 'line 1) failed'
  [ ! -e later ]
}

@test "the proxy is set on compute nodes only, and never over the user's" {
  entry 'proxy: "http://p:1", no_proxy: localhost'
  on_host login1
  show='ezpz_load_modules; echo "${https_proxy-none} ${no_proxy-none}"'
  shell "$show"
  last_line_is 'none none'
  shell SLURM_JOB_ID=1 SLURM_SUBMIT_HOST=login1.site "$show"
  last_line_is 'none none'
  shell PBS_JOBID=1.s "$show"
  last_line_is 'http://p:1 localhost'
  shell PBS_JOBID=1.s http_proxy=mine "$show"
  last_line_is 'none none'
}
