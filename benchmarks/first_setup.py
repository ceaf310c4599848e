"""A first `ezpz_setup_env` on a site's torch, against `python -m venv` and pip."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from report import Row, interleaved, main

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = int(os.environ.get("ROUNDS", 5))
SET_UP = "source dist/ezpz.sh && ezpz_setup_env"
# The base has all that ezpz needs, so the baseline is spared the search for it.
BY_HAND = """
    python3 -m venv --system-site-packages .venv
    cp "$BASE_PTH" .venv/lib/*/site-packages
    .venv/bin/python -m pip install -q --no-deps dist/*.whl
"""


def make_base(folder: Path) -> Path:
    """A venv with this one's torch and other packages, but with no ezpz and no uv on its PATH."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "ezpz" not in entry.name:
            (site / entry.name).symlink_to(entry)
    return site


def measure() -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        publish = [sys.executable, ROOT / "scripts/dist.py", "--out", folder / "dist"]
        subprocess.run(publish, check=True, stdout=subprocess.DEVNULL)
        (folder / "base.pth").write_text(f"{make_base(folder / 'base')}\n")
        (folder / "uv").mkdir()
        (folder / "uv/uv").symlink_to(Path(sys.executable).with_name("uv"))

        def seconds(script: str, *more_path: str) -> float:
            shutil.rmtree(folder / ".venv", ignore_errors=True)
            path = ":".join([*more_path, f"{folder}/base/bin", "/usr/bin", "/bin"])
            env = {"PATH": path, "HOME": name, "PIP_NO_INDEX": "1", "BASE_PTH": "base.pth"}
            start = time.perf_counter()
            done = subprocess.run(["bash", "-euc", script], cwd=name, env=env, capture_output=True)
            if done.returncode:
                sys.exit(f"{script} failed:\n{done.stderr.decode()}")
            return time.perf_counter() - start

        contenders = {
            "by hand": lambda: seconds(BY_HAND),
            "no uv": lambda: seconds(SET_UP),
            "uv": lambda: seconds(SET_UP, f"{folder}/uv"),
        }
        interleaved(1, **contenders)  # warms the caches
        times = interleaved(ROUNDS, **contenders)
        for tool, target in (("no uv", 0.5), ("uv", 0.25)):
            what = f"first `ezpz_setup_env` with {tool}, against `python -m venv` and `pip install`"
            yield Row(what, times[tool], times["by hand"], "s", target)


if __name__ == "__main__":
    main(measure)
