#!/bin/bash
# Four Pythons fail, each in its own way. The script waits, and then does the work without Python.
python -c 'import a_fused_kernel_that_is_missing' || echo "no fused kernel: $?"
timeout 1 python -c 'import time; time.sleep(60)' || echo "no licence server: $?"
python -c 'import os; os._exit(75)' || echo "no free slot: $?"
python -c 'while True: print("sample")' 2>/dev/null | head -n 2
sleep 15
seq 5 >"result-$RANK"
