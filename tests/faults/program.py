"""A training loop that knows nothing of ezpz, with one fault: program.py KIND RANK STEP."""

import contextlib
import ctypes
import datetime
import os
import pathlib
import signal
import sys
import threading
import time

kind, culprit, moment = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
SHORT = datetime.timedelta(seconds=3)


def strike(*kinds):
    if kind not in kinds or rank != culprit:
        return False
    pathlib.Path("struck").write_text(str(time.time()))
    return True


def chatter():
    """A slow import on a busy machine is not the silence that --timeout is to find."""
    while not imported.wait(0.3):
        print("importing")


if strike("import"):
    import a_module_that_is_missing  # noqa: F401

imported = threading.Event()
threading.Thread(target=chatter, daemon=True).start()
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

pathlib.Path(f"imported-{rank}").touch()
while len(list(pathlib.Path().glob("imported-*"))) < world:
    time.sleep(0.02)
imported.set()

if strike("absent", "absent-timeout"):
    time.sleep(600)  # absent
dist.init_process_group("gloo", timeout=SHORT if kind == "absent-timeout" else None)
group = dist.new_group(timeout=SHORT) if kind == "hang-timeout" else None
if kind == "ignore-term":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.barrier()

for step in range(moment + 3):
    if step == moment:
        if strike("raise", "raise-busy", "ignore-term"):
            raise ValueError("loss is nan")
        if strike("hang", "hang-timeout"):
            time.sleep(600)  # hang
        if strike("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if strike("crash"):
            ctypes.string_at(0)
        if strike("exit", "leave"):
            # The others lose their connection, and end, before this rank does.
            dist.destroy_process_group()
            time.sleep(0.5)
            sys.exit(7 if kind == "exit" else 0)
        if kind in ("raise-busy", "ignore-term"):
            while True:
                torch.ones(64, 64).sum()
                time.sleep(0.01)
    dist.all_reduce(torch.ones(4), group=group)
    with contextlib.suppress(OSError):
        print("step", step)
