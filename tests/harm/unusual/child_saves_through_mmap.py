"""A forked child outlives its rank, and fills a checkpoint through mmap, with no call of `write`."""

import mmap
import os
import time

PAGES = 20

name = f"checkpoint-{os.environ['RANK']}"
if os.fork():
    time.sleep(1)
    print("the save goes on")
else:
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    with open(name, "w+b") as file:
        file.truncate(PAGES * mmap.PAGESIZE)
        pages = mmap.mmap(file.fileno(), 0)
    for page in range(PAGES):
        time.sleep(1)
        pages.write(f"page {page}".ljust(mmap.PAGESIZE - 1).encode() + b"\n")
    pages.flush()
