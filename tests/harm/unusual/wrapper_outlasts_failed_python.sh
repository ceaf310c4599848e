#!/bin/bash
# A Python fails, and lives on in a thread that saves. The script then carries on from that file.
python -c '
import sys, threading
sys.tracebacklimit = 0
threading.Timer(16, lambda: open(sys.argv[1], "w").write("step 7\n")).start()
raise RuntimeError("preempted")' "state-$RANK" || echo "resuming from $(cat "state-$RANK")"
