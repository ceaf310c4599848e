"""Free space and quotas, where a run and its set-up write."""

import errno
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator

from ezpz.doctor.finding import ERROR, OK, WARNING, CheckContext, Finding

MIB = 2**20
LEAST_SHARED, LEAST_LOCAL = 1024 * MIB, 32 * MIB


def check_shared_folders(context: CheckContext) -> Iterator[Finding]:
    """Run on one host only: a thousand nodes should not each write to these folders."""
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or f"{home}/.cache"
    folders = {context.folder: "the working folder", home: "the home folder"}
    folders.setdefault(cache, "the cache")
    devices, free = set(), []
    for folder, what in folders.items():
        if not os.path.isdir(folder) or os.stat(folder).st_dev in devices:
            continue
        if problem := _space_problem(folder, what, LEAST_SHARED, folder == context.folder):
            yield problem
        else:
            free.append(f"{shutil.disk_usage(folder).free / 2**30:,.0f} GiB free in {what}")
        devices.add(os.stat(folder).st_dev)
    if free:
        yield Finding("space", OK, ", ".join(free))
    yield from _uv_cache()


def _uv_cache() -> Iterator[Finding]:
    """Warn if UV_CACHE_DIR is not on the venv's file system. The default cache seldom is."""
    mode, chosen = os.environ.get("UV_LINK_MODE", ""), os.environ.get("UV_CACHE_DIR", "")
    if mode in ("copy", "symlink") or sys.prefix == sys.base_prefix or not os.path.isdir(chosen):
        return
    if os.stat(chosen).st_dev != os.stat(sys.prefix).st_dev:
        message = (
            f"UV_CACHE_DIR={chosen} is on another file system than the venv {sys.prefix}, "
            "so uv cannot link, and copies every package"
        )
        beside = shlex.quote(os.path.join(os.path.dirname(sys.prefix), ".uv-cache"))
        yield Finding("space", WARNING, message, f"export UV_CACHE_DIR={beside}")


def check_node_folders(context: CheckContext) -> Iterator[Finding]:
    if context.marker and not os.path.exists(context.marker):
        message = f"the working folder {context.folder} is not shared with the launch host"
        yield Finding("space", ERROR, message, 'cd "${SCRATCH:-$HOME}"')
    temporary = os.environ.get("TMPDIR") or "/tmp"
    folders = {temporary: "the temporary folder", "/dev/shm": "shared memory"}
    for folder, what in folders.items():
        if os.path.isdir(folder) and (problem := _space_problem(folder, what, LEAST_LOCAL)):
            yield problem


def _space_problem(folder: str, what: str, least: int, must_write: bool = False) -> Finding | None:
    quoted = shlex.quote(folder)
    largest = f"du -xh -d 2 {quoted} 2>/dev/null | sort -h | tail"
    try:
        # Write a file, since the figure for free space does not show a quota.
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(8192))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return Finding("space", ERROR, f"{what} {folder} is full: {error.strerror}", largest)
        if must_write:  # many sites mount homes read-only in jobs
            message = f"cannot write in {what} {folder}: {error.strerror}"
            return Finding("space", WARNING, message, 'cd "${SCRATCH:-$HOME}"')
        return None
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < least:  # some file systems give no figures
        message = f"{what} {folder} has under {least // MIB:,} MiB free"
        return Finding("space", WARNING, message, largest)
    return None
