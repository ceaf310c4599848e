"""FAKE ranks that fail as torch's source says NCCL ranks do: fake_nccl.py KIND RANK STEP.

They use no torch and no GPU. They print the watchdog's lines, block in frames that carry torch's
file names, and abort from a thread that is not Python's.
"""

import _thread
import ctypes
import os
import pathlib
import random
import sys
import time

kind, culprit, moment = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
sequence = 1000 + moment
GROUP = f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] "
C10D, LOADER = "torch/distributed/distributed_c10d.py", "torch/utils/data/dataloader.py"
OUT_OF_MEMORY = (
    f"CUDA out of memory. Tried to allocate 2.00 GiB. GPU {rank % 2} has a total capacity of"
    " 39.39 GiB of which 1.02 GiB is free."
)
NCCL_OUT_OF_MEMORY = (
    "NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:94, unhandled cuda error"
    " (run with NCCL_DEBUG=INFO for details), NCCL version 2.27.5\n"
    "ncclUnhandledCudaError: Call to CUDA function failed.\n"
    "Last error:\nCuda failure 2 'out of memory'"
)
LINK_ERROR = (
    "NCCL error: remote process exited or there was a network error, NCCL version 2.27.5\n"
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting"
    " prematurely.\nLast error:\nNET/IB: Got completion from peer 192.0.2.9<40112> with status=12"
    " opcode=0 len=0 vendor err 129 (Recv) hca mlx5_1"
)
DEVICE_ERRORS = {
    "ecc": "CUDA error: uncorrectable ECC error encountered",
    "illegal-access": "CUDA error: an illegal memory access was encountered",
}


def in_torch(file, function, error=None):
    """Block, or raise `error`, in a frame that looks like one of torch's."""
    scope = {"error": error, "time": time}
    source = f"def {function}(): {'raise error' if error else 'time.sleep(600)'}"
    exec(compile(source, f"/venv/site-packages/{file}", "exec"), scope)
    scope[function]()


def torch_error(module, name, text):
    return type(name, (RuntimeError,), {"__module__": module})(text)


def log(text, level="E"):
    prefix = f"[rank{rank}]:[{level}101 12:00:00.000000000 ProcessGroupNCCL.cpp:683] "
    os.write(2, f"{prefix}{text}\n".encode())


def abort():
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.abort, None)


def timeout_message(operation="ALLREDUCE", size=4096):
    return (
        f"[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={sequence},"
        f" OpType={operation}, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000) ran for"
        " 600031 milliseconds before timing out."
    )


def watchdog(error):
    """Each watchdog counts from its own rank's call, so they fire up to two seconds apart."""
    time.sleep(1 + 2 * random.Random(moment * world + rank).random())
    if "Watchdog caught" in error:
        log(error)
    if "CUDA error" not in error:
        log(
            f"{GROUP} failure detected by watchdog at work sequence id: {sequence} PG status:"
            f" last enqueued work: {sequence}, last completed work: {sequence - 1}"
        )
        log(f"[Rank {rank}] To avoid data inconsistency, we are taking the entire process down.")
    text = f"{GROUP}Process group watchdog thread terminated with exception: {error}\n"
    text += "Exception raised from run at ProcessGroupNCCL.cpp:2063 (most recent call first):\n"
    text += "".join(f"frame #{n}: <unknown function> + 0x{n}c (in libc10.so)\n" for n in range(5))
    log(text)
    thrown = "terminate called after throwing an instance of 'c10::DistBackendError'"
    os.write(2, f"{thrown}\n  what():  {text}\n".encode())
    abort()


def heartbeat_monitor():
    time.sleep(1)
    log(f"{GROUP}ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress.")
    reason = "after attempting to dump debug info, due to ProcessGroupNCCL watchdog hang."
    log(f"{GROUP}Terminating the process {reason}", "F")
    abort()


def start(function, *args):
    _thread.start_new_thread(function, args)


def be_culprit():
    if kind == "out-of-memory":
        raise torch_error("torch", "OutOfMemoryError", OUT_OF_MEMORY)
    if kind == "out-of-memory-finally":
        try:
            raise torch_error("torch", "OutOfMemoryError", OUT_OF_MEMORY)
        finally:
            in_torch(C10D, "destroy_process_group")
    if kind == "nccl-out-of-memory":
        error = torch_error("torch.distributed", "DistBackendError", NCCL_OUT_OF_MEMORY)
        in_torch(C10D, "all_reduce", error)
    watchdog_errors = DEVICE_ERRORS | {
        "link": LINK_ERROR,
        "other-collective": timeout_message("BROADCAST"),
        "other-size": timeout_message(size=4000),
        "gpu-hang": timeout_message(),
    }
    if kind in watchdog_errors:
        start(watchdog, watchdog_errors[kind])
    else:
        in_torch(LOADER, "_try_get_data")


def be_victim():
    if kind == "communicator-aborted":
        time.sleep(1)
        log(timeout_message())
        text = f"NCCL communicator was aborted on rank {rank}. "
        in_torch(C10D, "all_reduce", torch_error("torch.distributed", "DistBackendError", text))
    elif kind == "heartbeat-monitor":
        if rank == (culprit + 1) % world:
            start(heartbeat_monitor)
    elif kind.startswith(("loader-hang", "other-", "gpu-hang", "out-of-memory-finally")):
        start(watchdog, timeout_message())


pathlib.Path(f"up-{rank}").touch()
while len(list(pathlib.Path().glob("up-*"))) < world:
    time.sleep(0.05)
if rank == culprit:
    pathlib.Path("struck").write_text(str(time.time()))
    be_culprit()
else:
    be_victim()
if kind == "gpu-hang" and rank != (culprit + 1) % world:  # one healthy rank logs the loss
    in_torch("torch/autograd/graph.py", "_engine_run_backward")
time.sleep(600)  # as in loss.item(), where the innermost frame is the user's own
