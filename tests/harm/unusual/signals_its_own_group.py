"""A program leads its own process group, and signals all of it to have its helpers save and end."""

import os
import signal
import subprocess
import time

rank = os.environ["RANK"]
HELPER = "trap 'echo saved' USR1; trap 'echo ended; exit' TERM; echo ready; while :; do sleep 0.1 & wait; done"

os.setpgrp()
for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda number, frame: print("got", signal.Signals(number).name))
with subprocess.Popen(["sh", "-c", HELPER], stdout=subprocess.PIPE, text=True) as helper:
    answers = [helper.stdout.readline()]
    for number in (signal.SIGUSR1, signal.SIGTERM):
        os.killpg(0, number)
        answers.append(helper.stdout.readline())
time.sleep(3)
with open(f"answers-{rank}", "w") as file:
    file.writelines(answers)
