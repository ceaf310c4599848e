"""A SIMULATED GPU beside a real torch, as ProcessGroupNCCL.cpp describes one.

The CPU queues kernels and runs ahead, until the queue is full. A thread plays the GPU, and its
collectives are gloo's. It writes its use to gpu-RANK, for a fake nvidia-smi.
"""

import collections
import os
import pickle
import queue
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

NVIDIA_SMI = """#!/bin/sh
[ "$1" = -L ] && exec echo 'GPU 0: simulated (UUID: GPU-0)'
echo 'index, uuid, utilization.gpu [%], memory.used [MiB], memory.total [MiB]'
cat gpu-?
"""


class Gpu:
    def __init__(self, depth):
        self._queue, self._is_busy = queue.Queue(depth), False
        self._enqueued = self._finished = self._reported = 0
        self.idle = 0.0  # seconds
        native = torch._C._distributed_c10d
        vars(native).pop("_dump_fr_trace", None)
        native._dump_nccl_trace = self._dump
        torch.cuda.is_initialized = lambda: True
        for work in (self._run, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def launch(self, seconds):
        self._queue.put(seconds)

    def all_reduce(self):
        self._queue.put(None)
        self._enqueued += 1

    def synchronize(self):
        self._queue.join()

    def _dump(self, *_):
        status = {
            "last_enqueued_collective": self._enqueued,
            "last_completed_collective": self._reported or -1,
        }
        return pickle.dumps({"pg_status": {"0": status} if self._enqueued else {}})

    def _run(self):
        while True:
            free_at = time.monotonic()
            seconds = self._queue.get()
            self.idle, self._is_busy = self.idle + time.monotonic() - free_at, True
            if seconds is None:  # a collective's kernel spins, and so counts as use
                dist.all_reduce(torch.ones(1))
                self._finished += 1
            else:
                time.sleep(seconds)
            self._is_busy = False
            self._queue.task_done()

    def _watch(self):
        """The watchdog looks ten times a second, and the tool gives the last second's use."""
        rank, recent = dist.get_rank(), collections.deque(maxlen=50)
        while True:
            for _ in range(5):
                time.sleep(0.02)
                recent.append(self._is_busy)
            self._reported, use = self._finished, 100 * sum(recent) // len(recent)
            Path(f"new-{rank}").write_text(f"{rank}, GPU-{rank}, {use} %, 9000 MiB, 81559 MiB\n")
            os.replace(f"new-{rank}", f"gpu-{rank}")
