"""While its peer waits, a rank loses its logging thread to an error, and catches a tool's `sys.exit(2)`."""

import argparse
import os
import threading
import time
from pathlib import Path

import torch.distributed as dist

rank = int(os.environ["RANK"])


def upload_metrics():
    raise ConnectionError("the dashboard is down")


def convert(arguments):
    try:
        argparse.ArgumentParser(prog="convert", usage="convert").parse_args(arguments)
    finally:
        time.sleep(15)  # removes its scratch files


dist.init_process_group("gloo")
if rank == 1:
    uploader = threading.Thread(target=upload_metrics, name="uploader")
    uploader.start()
    uploader.join()
    try:
        convert(["--fast"])
    except SystemExit as refusal:
        print("the converter refused, with", refusal.code)
dist.barrier()
Path(f"done-{rank}").write_text("trained\n")
dist.destroy_process_group()
