"""Trying a project's imports of installed packages, in a child. Its own code does not run."""

import json
import re
import subprocess
from typing import NamedTuple

from ezpz.installer.builds import WITH_PKG_RESOURCES
from ezpz.installer.interpreter import Python
from ezpz.project.needs import Need, allows_python, parse
from ezpz.project.startup import SUBMODULES

TIME_LIMIT = 120
NOT_TRIED = ("mpi4py", "horovod")  # these start MPI, which a login node may forbid
_TRIAL = """
import json, os, sys, traceback
found, stdlib = [], os.path.dirname(os.__file__)
for name in sys.argv[2:]:
    if any(name.startswith(each[0] + ".") for each in found):
        continue
    module, _, last = name.rpartition(".")
    try:
        exec(f"from {module} import {last}" if module else f"import {last}", {})
    except Exception as error:
        while error.__cause__:  # a lazy module raises an error of its own
            error = error.__cause__
        frames = traceback.extract_tb(error.__traceback__)
        files = [f.filename for f in frames if f.filename[0] != "<" and f.name != "__getattr__"]
        files = [file for file in files if "-packages" in file or not file.startswith(stdlib)]
        is_gone = not files and isinstance(error, ImportError)
        file = files[-1] if files else getattr(sys.modules.get(name.split(".")[0]), "__file__", "")
        said = f"{type(error).__name__}: {str(error).strip()}"
        found.append([name, os.path.realpath(file or "/"), said, is_gone])
print("\\n" + sys.argv[1] + json.dumps(found), flush=True)
os._exit(0)
"""
# A compute node may well have it, as it has libcuda.
_LACKS_A_LIBRARY = re.compile(r"ImportError: lib\S+: cannot open shared object")
_MARK = "ezpz-trial:"
# Packages cannot rule out what is released after them. Each row has the limit that mends such a
# break, the last release within it, the Pythons for which that has wheels, and the error.
_BREAKS = (
    ("numpy<2", "1.26.4", "<3.13", r"dtype size changed|multiarray failed|NumPy 2\.0 release"),
    ("numpy<1.24", "1.23.5", "<3.12", r"'numpy' has no attribute '(float|int|object|complex)'"),
    ("huggingface-hub<0.26", "0.25.2", "", r"name '(cached_download|HfFolder)' from 'huggingface"),
    (WITH_PKG_RESOURCES, "80.9.0", "", r"No module named 'pkg_resources'"),
    ("protobuf<3.21", "3.20.3", "", r"Descriptors cannot (not )?be created directly"),
    ("gym<0.24", "0.23.1", "", r"no attribute 'env_specs'"),
    ("pyarrow<26", "25.0.0", "", r"pyarrow requires NumPy 2"),
)


class FailedImport(NamedTuple):
    name: str  # what was imported, with dots
    package: str  # in whose code it failed; empty if that is not one of the venv's own
    error: str
    is_gone: bool  # the package works, but has no such name

    def __str__(self) -> str:
        return f"importing {self.name} fails: {self.error.splitlines()[0].partition(' (/')[0]}"


def failures(env: Python, required: set[str], optional: set[str]) -> list[FailedImport]:
    """Return the imports from installed packages that fail, less those that the code forgives."""
    records = {name: f"\n{dist.read_text('RECORD')}" for name, dist in env.own.items()}
    names = required | optional

    def owner(*starts: str) -> str:
        having = (name for name, text in records.items() if any(f"\n{s}" in text for s in starts))
        return next(having, "")

    tops = {name.partition(".")[0] for name in names}.difference(NOT_TRIED)
    tops = {
        top
        for top in tops
        if owner(f"{top}/", f"{top}.py,") or top in env.visible.keys() - env.own.keys()
    }
    tried = sorted(n for n in names if n.partition(".")[0] in tops and not n.endswith("*"))
    tried += required & SUBMODULES.keys()
    if not tried:
        return []
    command = [env.executable, "-c", _TRIAL, _MARK, *tried]
    try:
        done = subprocess.run(
            command, cwd=env.prefix, input=b"", capture_output=True, timeout=TIME_LIMIT
        )
        answer = json.loads(done.stdout.partition(_MARK.encode())[2])
    except (subprocess.TimeoutExpired, ValueError):  # then nothing is known
        return []
    return [
        FailedImport(name, owner(f"{file.removeprefix(env.site + '/')},"), error, is_gone)
        for name, file, error, is_gone in answer
        if not _LACKS_A_LIBRARY.match(error)
        if name in required or not error.startswith(("ImportError", "ModuleNotFoundError"))
    ]


def unstated_limits(found: list[FailedImport], wanted: list[Need]) -> dict[Need, FailedImport]:
    """Return the limits that would mend these failures, as far as `wanted` allows them."""
    limits = {}
    for text, last, pythons, error in _BREAKS:
        (limit,) = parse([text])
        is_allowed = all(need.allows(last) for need in wanted if need.name == limit.name)
        failure = next((each for each in found if re.search(error, each.error)), None)
        if failure and is_allowed and allows_python(pythons):
            limits[limit] = failure
    return limits
