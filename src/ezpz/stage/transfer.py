"""The ways in which a pack reaches a node."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

from ezpz.errors import EzpzError

CHUNK = 1 << 24
# Every MPI but Open MPI shares MPICH's binary interface, in which these are constants.
MPICH_COMM_WORLD, MPICH_BYTE = 0x44000000, 0x4C00010D


class NoBroadcast(EzpzError):
    """MPI cannot carry the pack here."""


def read_chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(CHUNK):
            yield chunk


def follow_chunks(path: str, size: int) -> Iterator[bytes]:
    """Read a file while sbcast is still writing it."""
    while not os.path.exists(path):
        time.sleep(0.02)
    with open(path, "rb", buffering=0) as file:
        while size > 0:
            if chunk := file.read(CHUNK):
                size -= len(chunk)
                yield chunk
            else:
                time.sleep(0.02)


def broadcast_chunks(path: str, size: int, libraries: Sequence[str], nodes: int) -> Iterator[bytes]:
    """Read the file on the first node and broadcast it, through ctypes: mpi4py may be missing."""
    import ctypes

    os.environ["MPICH_GPU_SUPPORT_ENABLED"] = "0"  # or Cray's wants a library that we do not load
    for library in libraries:
        with contextlib.suppress(OSError):
            mpi = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
            break
    else:
        names = dict.fromkeys(map(os.path.basename, libraries))
        raise NoBroadcast(f"{' or '.join(names)} is not on the library path")
    world: Any = MPICH_COMM_WORLD
    byte: Any = MPICH_BYTE
    if hasattr(mpi, "ompi_mpi_comm_world"):
        world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
        byte = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_byte"))
    # An error in any of these calls ends the launch, which is MPI's default.
    rank, ranks = ctypes.c_int(), ctypes.c_int()
    mpi.MPI_Init(None, None)
    mpi.MPI_Comm_rank(world, ctypes.byref(rank))
    mpi.MPI_Comm_size(world, ctypes.byref(ranks))
    if ranks.value != nodes:
        mpi.MPI_Finalize()
        raise NoBroadcast("the MPI library that was found is not this launcher's")
    buffer = ctypes.create_string_buffer(min(size, CHUNK))
    with open(os.devnull if rank.value else path, "rb") as file:
        for start in range(0, size, CHUNK):
            length = min(CHUNK, size - start)
            file.readinto(buffer)
            mpi.MPI_Bcast(buffer, length, byte, 0, world)
            yield ctypes.string_at(buffer, length)
    mpi.MPI_Finalize()
