"""`make bench`: every benchmark, each in a process of its own.

So one that fails does not stop the rest, and none inherits another's peak of memory.
"""

import subprocess
import sys
from pathlib import Path

NO_BENCHMARKS = ("all", "report", "simulated_agents")


def main() -> None:
    failed = []
    for file in sorted(Path(__file__).resolve().parent.glob("*.py")):
        if file.stem not in NO_BENCHMARKS:
            print(f"\n## {file.name}\n", flush=True)
            if subprocess.run([sys.executable, file], check=False).returncode:
                failed.append(file.name)
    if failed:
        sys.exit(f"these did not run to their end: {', '.join(failed)}")


if __name__ == "__main__":
    main()
