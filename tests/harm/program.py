"""A healthy rank. It prints numbered lines, and files in its folder tell it what to do next."""

import json
import os
import sys
import time
from pathlib import Path

RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
TICK, LAST_LINES = 0.1, 10


def stream_of(number):
    return "stderr" if number % 5 == 4 else "stdout"


def line(rank, number):
    """Lengths vary, and a flood has some lines that are longer than a launcher's buffer."""
    length = 20_000 if number % 5003 == 5002 else (number * 37 + rank * 11) % 160
    return f"rank {rank} line {number} {'abcdefgh'[rank] * length}.\n"


def print_lines(rank, first, count):
    """Return the number of the next line."""
    for start in range(first, first + count, 1000):
        numbers = range(start, min(start + 1000, first + count))
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            stream.write("".join(line(rank, n) for n in numbers if stream_of(n) == name))
            stream.flush()
    return first + count


def main():
    rank = int(next(os.environ[name] for name in RANK_VARIABLES if name in os.environ))
    flood, flooded = Path("flood"), False
    printed, longest_pause, finishing = print_lines(rank, 0, 1), 0, False
    last_tick = time.monotonic()
    Path(f"up-{rank}").write_text(f"{os.getpid()}\n")
    while not finishing:
        time.sleep(TICK)
        finishing = Path("finish").exists()
        if not flooded and flood.exists():
            printed, flooded = print_lines(rank, printed, int(flood.read_text())), True
        if not Path("quiet").exists():
            printed = print_lines(rank, printed, 1)
        now = time.monotonic()
        longest_pause, last_tick = max(longest_pause, now - last_tick), now
    printed = print_lines(rank, printed, LAST_LINES)
    record = {"lines": printed, "longest_pause": longest_pause, "prefix": sys.prefix}
    Path(f"done-{rank}").write_text(json.dumps(record))


if __name__ == "__main__":
    main()
