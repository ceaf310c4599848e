"""The description of a run, without its secrets."""

import contextlib
import os
import platform
import socket
import sys
from typing import Any

from ezpz import __version__
from ezpz.cluster.job import current_job
from ezpz.common.secrets import public, show_command
from ezpz.errors import EzpzError


def describe_program(config: Any) -> dict[str, Any]:
    facts = {
        "command": show_command(sys.orig_argv[:1] + sys.argv),
        "directory": os.getcwd(),
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "python": platform.python_version(),
        "torch": getattr(sys.modules.get("torch"), "__version__", None),
        "ezpz": __version__,
        "launch": os.environ.get("EZPZ_RUN_DIR"),
        "attempt": os.environ.get("EZPZ_ATTEMPT"),
        "config": None if config is None else public(config),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def describe_job() -> dict[str, Any]:
    with contextlib.suppress(EzpzError, OSError):
        job = current_job()
        facts = {
            "machine": job.machine,
            "job": f"{job.scheduler} {job.id}" if job.id else "",
            "nodes": job.num_hosts,
            "gpus_per_node": job.gpus_per_host,
            "gpu_type": job.gpu_type if job.gpus_per_host else "",
        }
        return {name: fact for name, fact in facts.items() if fact}
    return {}
