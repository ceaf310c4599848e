"""Reading the node file of a whole large machine: ten times the hosts should cost ten times."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from report import Row, interleaved, main

LIBRARY = Path(__file__).resolve().parent.parent / "shell" / "ezpz.sh"
HOSTS = 10_624
LINES_EACH = 12
KERNEL_LIMIT_KIB = 128  # for one variable or argument


def write_nodefile(folder: Path, hosts: int) -> Path:
    names = (f"x4{n // 64:03}c{n // 8 % 8}s{n % 8}b0n0.hsn.cm.example.org\n" for n in range(hosts))
    file = folder / f"nodes-{hosts}"
    file.write_text("".join(name * LINES_EACH for name in names))
    return file


def set_up_job(nodefile: Path) -> list[bytes]:
    """The environment that `ezpz_setup_job` leaves."""
    script = 'source "$0" && ezpz_setup_job && env -0'
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(nodefile.parent), "PBS_JOBID": "1.server"}
    done = subprocess.run(
        ["bash", "-c", script, LIBRARY],
        env={**env, "PBS_NODEFILE": str(nodefile)},
        capture_output=True,
        check=True,
    )
    return done.stdout.split(b"\0")


def milliseconds(nodefile: Path) -> float:
    start = time.perf_counter()
    set_up_job(nodefile)
    return 1000 * (time.perf_counter() - start)


def measure() -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as folder:
        large, small = (write_nodefile(Path(folder), hosts) for hosts in (HOSTS, HOSTS // 10))
        exports = set_up_job(large)
        assert f"NHOSTS={HOSTS}".encode() in exports
        times = interleaved(9, large=lambda: milliseconds(large), small=lambda: milliseconds(small))
    what = f"`ezpz_setup_job` on {HOSTS:,} hosts with {LINES_EACH} lines each"
    yield Row(f"{what}, against a tenth of them", times["large"], times["small"], "ms", 12)
    longest = max(map(len, exports)) / 1024
    yield Row("the longest variable that it exports", longest, None, "KiB", KERNEL_LIMIT_KIB, "<")


if __name__ == "__main__":
    main(measure)
