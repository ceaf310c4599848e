#!/bin/bash
# The script's output goes through a slow filter, which ends over a minute after it. gzip writes only at the very end.
score() {
  while read -r sample; do
    sleep 15
    echo "scored $sample"
  done
}
exec > >(score | gzip -n >"scores-$RANK.gz")
python -c 'print(*range(5), sep="\n")'
