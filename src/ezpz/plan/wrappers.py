"""A container runtime in the user's command. The agent stays outside; only the probe gets in."""

import os

from ezpz.common.layout import PACKAGE
from ezpz.plan.containers import APPTAINER, PODMAN, RUNTIMES, Runtime


def _runtime_of(command: list[str]) -> Runtime | None:
    return RUNTIMES.get(os.path.basename(command[0]))


def with_probe_mounted(command: list[str]) -> list[str]:
    """If the command is Apptainer's, have it mount the probe. It passes all else by itself."""
    runs = _runtime_of(command) is APPTAINER and command[1:2] in (["exec"], ["run"])
    # It cannot make a mount point in a writable image.
    if not runs or {"-w", "--writable"} & set(command) or "," in PACKAGE or ":" in PACKAGE:
        return command
    return [*command[:2], APPTAINER.mount.format(PACKAGE), *command[2:]]


def doubt(command: list[str]) -> str:
    """What a runtime in the user's command will keep from the rank, if anything."""
    runtime = _runtime_of(command)
    if runtime and runtime.flags == PODMAN.flags:
        lost = "podman passes no descriptors, and no RANK unless told, so there will be no stacks"
    elif runtime is APPTAINER and {"--cleanenv", "--containall"} & set(command):
        lost = "the container gets no RANK in a clean environment, and shows no stacks"
    else:
        return ""
    return f"{lost}; for both, launch with --container IMAGE"


def missing_stack_hint(command: list[str]) -> str:
    if not _runtime_of(command):
        return ""
    return (
        f"for stacks, the container must see {PACKAGE} and keep PYTHONPATH; "
        "or launch with --container IMAGE"
    )
