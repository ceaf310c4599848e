#!/bin/bash
# Each rank queues a job that is running when the rank ends. That job queues one more, which waits for it.
cat >"score-$RANK.sh" <<'JOB'
#!/bin/bash
touch "started-$1"
sbatch -Q -N1 -n1 -d "afterok:$SLURM_JOB_ID" --kill-on-invalid-dep=yes \
  -o "summary-$1" --wrap "cat scores-$1"
sleep 16
python -c 'print("scored")'
JOB
sbatch -Q -N1 -n1 -w "$(hostname)" -o "scores-$RANK" "score-$RANK.sh" "$RANK"
until [[ -e started-$RANK ]]; do sleep 0.2; done
echo "the scoring has started"
