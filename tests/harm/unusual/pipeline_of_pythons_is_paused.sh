#!/bin/bash
# A Python's own child is stopped and continued while it writes much more than a pipe holds.
python - <<'PROGRAM'
import hashlib, signal, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "print(*range(300_000))"], stdout=subprocess.PIPE)
digest = hashlib.sha256()
while data := child.stdout.read(200_000):
    for number in (signal.SIGSTOP, signal.SIGCONT):
        time.sleep(0.1)
        child.send_signal(number)
    digest.update(data)
print(digest.hexdigest(), child.wait())
PROGRAM
