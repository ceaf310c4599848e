#!/bin/bash
# The script ends at once. A detached child goes on copying, each piece by a process that lives for a moment.
# shellcheck disable=SC2016
setsid nohup bash -c '
  for piece in {1..10}; do
    sleep 2
    seq "$piece" | cat >>"archive-$RANK.part"
  done
  mv "archive-$RANK.part" "archive-$RANK"
' </dev/null >/dev/null 2>&1 &
sleep 1
echo "the upload goes on"
