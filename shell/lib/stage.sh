# shellcheck shell=bash
# What `ezpz stage` needs to know of the machine.

_ezpz_answer_scratch() {
  local REPLY=''
  _ezpz_machine_load || return
  _ezpz_machine_get scratch
  _ezpz_say folder "$REPLY"
}
