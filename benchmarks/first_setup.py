"""A first `ezpz_setup_env` on a site's torch, against `python -m venv` and pip."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from report import Row, interleaved, main

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = int(os.environ.get("ROUNDS", 5))
SET_UP = "source dist/ezpz.sh && ezpz_setup_env"
BY_HAND = """
    python3 -m venv --system-site-packages .venv
    cp base.pth .venv/lib/*/site-packages
    .venv/bin/python -m pip install -q dist/*.whl
"""
# How this host reaches its package index.
PASSED_ON = re.compile(r"(?i)PIP_(?!CACHE)\w+|\w+_proxy|SSL_CERT_\w+|REQUESTS_CA_BUNDLE")


def make_base(folder: Path) -> Path:
    """A venv with pip, torch, NumPy and what those need, as links to this one's."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    site, wanted = next(folder.glob("lib/*/site-packages")), ["torch", "numpy"]
    for dist in map(metadata.distribution, wanted):  # the list grows
        needs = map(Requirement, dist.requires or [])
        wanted += [r.name for r in needs if not r.marker or r.marker.evaluate({"extra": ""})]
        if dist.name != "setuptools" or not (site / "setuptools").exists():
            for name in {file.parts[0] for file in dist.files or []} - {"..", "__pycache__"}:
                if not (site / name).exists():
                    (site / name).symlink_to(str(dist.locate_file(name)))
    return site


def measure() -> Iterable[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        publish = [sys.executable, ROOT / "scripts/dist.py", "--out", folder / "dist"]
        subprocess.run(publish, check=True, stdout=subprocess.DEVNULL)
        (folder / "base.pth").write_text(f"{make_base(folder / 'base')}\n")
        (folder / "uv").mkdir()
        (folder / "uv/uv").symlink_to(Path(sys.executable).with_name("uv"))
        given = set(folder.iterdir())

        def seconds(script: str, *more_path: str) -> float:
            for made in set(folder.iterdir()) - given:  # a first set-up finds no cache
                shutil.rmtree(made) if made.is_dir() else made.unlink()
            (folder / "tmp").mkdir()
            path = ":".join([*more_path, f"{folder}/base/bin", "/usr/bin", "/bin"])
            env = {name: text for name, text in os.environ.items() if PASSED_ON.fullmatch(name)}
            env |= {"PATH": path, "HOME": name, "TMPDIR": f"{name}/tmp"}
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
        interleaved(1, **contenders)  # warms the system's caches
        times = interleaved(ROUNDS, **contenders)
        for tool, target in (("no uv", 0.4), ("uv", 0.25)):
            what = f"first `ezpz_setup_env` with {tool}, against `python -m venv` and `pip install`"
            yield Row(what, times[tool], times["by hand"], "s", target)


if __name__ == "__main__":
    main(measure)
