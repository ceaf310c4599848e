"""Launching in a container image.

With `--container`, or with srun's own flags for one, the agent runs inside the image, on the
image's Python. Its ranks then need nothing of the runtime, which may pass no descriptors.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from ezpz.common.layout import ENTRY, PACKAGE
from ezpz.errors import EzpzError

RUNTIME_VARIABLE = "EZPZ_CONTAINER_RUNTIME"
NO_MOUNT, NO_PYTHON = 97, 98  # statuses of _START_AGENT
_START_AGENT = (
    f'[ -r "$1" ] || {{ echo "ezpz: the container cannot read $1" >&2; exit {NO_MOUNT}; }}; '
    "for python in python3 python; do "
    '$python -I -S -c "import sys; sys.exit(sys.version_info < (3, 10))" 2>/dev/null '
    '&& exec $python -I -S "$@"; done; '
    f'echo "ezpz: the container has no Python 3.10 or later" >&2; exit {NO_PYTHON}'
)
_AGENT = ("/bin/sh", "-c", _START_AGENT, "ezpz-agent", ENTRY)


class Runtime(NamedTuple):
    """A program that runs a command in an image. In its words, {} stands for the value."""

    verb: str
    gpu_flags: Mapping[str, str]  # by GPU_TYPE
    mount: str = ""  # empty if it sees the site's file systems, and no others
    flags: str = ""
    workdir: str = ""  # empty if it keeps the current folder
    image: str = "{}"
    variable: str = ""  # empty if it passes the environment on by itself
    read_only: str = ""  # empty if it refuses writes to the image by itself


APPTAINER = Runtime("exec", {"NVIDIA": "--nv", "AMD": "--rocm"}, mount="--bind={}")
PODMAN = Runtime(
    "run",
    {"NVIDIA": "--device=nvidia.com/gpu=all", "AMD": "--device=/dev/kfd --device=/dev/dri"},
    mount="--volume={0}:{0}",
    # By default it would share nothing with the node.
    flags="--rm --interactive --network=host --ipc=host --pid=host --uts=host",
    workdir="--workdir={}",
    variable="--env={}",  # --env-host would replace the image's PATH
    read_only="--read-only",
)
# The variables that name a folder for results or caches.
_FOLDER_VARIABLES = r"HOME|SCRATCH|(HF|TORCH)_HOME|\w+_CACHE(_HOME|_DIR)?"
# What only the node knows, and what only the image should say.
_NODES_VARIABLES = """SLURM* OMPI_* PMI* PALS_* MPI_LOCAL* CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES
    ZE_AFFINITY_MASK"""
_IMAGES_VARIABLES = r"PATH|(CUDA|ROCM)_(HOME|PATH)|(LD_|PYTHON|CONDA_|VIRTUAL_ENV|BASH_).*"
RUNTIMES = {
    "shifter": Runtime("", {}, image="--image={}"),
    "podman-hpc": PODMAN._replace(gpu_flags={"NVIDIA": "--gpu"}),
    "podman": PODMAN,
    "apptainer": APPTAINER,
    "singularity": APPTAINER,
}
# With these srun itself starts the task in an image: pyxis, CSCS's engine, and Slurm's OCI bundles.
PYXIS, PYXIS_MOUNTS = "pyxis", "--container-mounts"
MOUNT_HOME = "--container-mount-home"
_PYXIS_FLAGS = {"--container-image", "--container-name"}
_SRUN_FLAGS = {*_PYXIS_FLAGS, "--environment", "--container"}
# With one of these the user has decided what becomes of writes to the image.
_PYXIS_WRITE_FLAGS = tuple(f"--container-{x}" for x in ("writable", "readonly", "save", "name"))


class Container(NamedTuple):
    line: list[str]  # the launcher's, with the flags for the image
    prefix: list[str]  # the runtime's words, which end with the image
    forward_flags: tuple[str, ...] = ()  # for the runtime, to carry variables into the image

    @property
    def agent(self) -> list[str]:
        return [*self.prefix[:-1], *self.forward_flags, *self.prefix[-1:], *_AGENT]


def find_container(
    image: str, line: list[str], is_srun: bool, env: Mapping[str, str]
) -> Container | None:
    """Return how the agent gets into the image, or None if it stays outside."""
    folders: list[str] = []
    if image:
        name, *words = _choose_runtime(image, line[0] if is_srun else "", env)
        if runtime := RUNTIMES.get(os.path.basename(name)):
            flags = _runtime_flags(runtime, words, env)
            prefix = [name, *flags, runtime.image.format(image)]
            return Container(line, prefix, _forward_flags(runtime, env))
        if not is_srun:
            raise EzpzError(f"only srun can start {image}", "launch with srun, in a Slurm job")
        # pyxis takes a bare file name for the name of an image in a registry.
        path = os.path.abspath(image) if os.path.exists(image) else image
        line = [*line, *words, f"{'--container-image' if name == PYXIS else name}={path}"]
        if name == PYXIS or (name == "--environment" and _has_pyxis(line[0], env)):
            line, folders = _with_pyxis_read_only(line, env)
    given = _names(line) if is_srun else set()
    if given & _PYXIS_FLAGS or (is_srun and env.get("PYXIS_CONTAINER_IMAGE")):
        return Container(_with_pyxis_mounts(line, folders, env), [])
    return Container(line, []) if given & _SRUN_FLAGS else None


def _names(words: list[str]) -> set[str]:
    return {word.partition("=")[0] for word in words}


def _choose_runtime(image: str, srun: str, env: Mapping[str, str]) -> list[str]:
    """Return a program with the user's words for it, or pyxis, or another of srun's flags."""
    if image.endswith(".toml"):
        return ["--environment"]
    if os.path.isfile(os.path.join(image, "config.json")):
        return ["--container"]
    is_path = image.endswith((".sif", ".sqsh")) or image.startswith(("/", "./", "../"))
    if is_path and "://" not in image and not os.path.exists(image):
        raise EzpzError(f"there is no image {image}", "check its path; every node must see it")
    if chosen := _read_choice(env):
        return chosen
    if image.endswith(".sqsh") or "#" in image:
        suited = [PYXIS]
    elif os.path.exists(image):
        suited = ["apptainer", "singularity"]
    else:  # Apptainer is left out, since each of its ranks would download the image
        suited = [PYXIS, "shifter", "podman-hpc", "podman"]
    for name in suited:
        if _has_pyxis(srun, env) if name == PYXIS else shutil.which(name, path=env.get("PATH")):
            return [name]
    fix = f"load its module, or name one in {RUNTIME_VARIABLE}"
    if "podman" in suited:
        fix += "; for Apptainer, pull the image into a file first, and give that"
    raise EzpzError(f"cannot run the image {image}: this machine has no {' or '.join(suited)}", fix)


def _read_choice(env: Mapping[str, str]) -> list[str]:
    try:
        words = shlex.split(env.get(RUNTIME_VARIABLE, ""))
    except ValueError as error:
        raise EzpzError(f"cannot read {RUNTIME_VARIABLE}: {error}", "quote as in a shell") from None
    if words and os.path.basename(words[0]) not in RUNTIMES and words[0] != PYXIS:
        raise EzpzError(
            f"{RUNTIME_VARIABLE} names {words[0]}, which ezpz does not know",
            f"choose from {', '.join([*RUNTIMES, PYXIS])}",
        )
    if words and words[0] != PYXIS and not shutil.which(words[0], path=env.get("PATH")):
        raise EzpzError(
            f"there is no command {words[0]} (from {RUNTIME_VARIABLE})", "load its module"
        )
    return words


def _has_pyxis(srun: str, env: Mapping[str, str]) -> bool:
    if srun:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            shown = subprocess.run([srun, "--help"], env=env, capture_output=True, timeout=20)
            return b"--container-image" in shown.stdout
    return False


def _mounted_folders() -> list[str]:
    folders = [folder for folder in sorted({os.getcwd(), PACKAGE}) if folder != "/"]
    for folder in folders:
        if "," in folder or ":" in folder:
            raise EzpzError(
                f"cannot mount {folder} in a container, as its name has a comma or a colon",
                "move it, or rename it",
            )
    return folders


def _writable_folders(env: Mapping[str, str]) -> list[str]:
    """Return where programs write temporary files, caches and results, but for this folder."""
    named = [value for name, value in env.items() if re.fullmatch(_FOLDER_VARIABLES, name)]
    paths = {os.path.normpath(path) for path in ("/tmp", "/var/tmp", *named)}
    folders = {path for path in paths if re.fullmatch("/[^,:]+", path) and os.path.isdir(path)}
    # One that lies in another is left out, since it need not exist on every node.
    inside = tuple(f"{folder}/" for folder in folders)
    return sorted(folder for folder in folders if not folder.startswith(inside))


def _runtime_flags(runtime: Runtime, words: list[str], env: Mapping[str, str]) -> list[str]:
    """Return the flags. `words` replace the verb and the GPU flags if they have a verb."""
    if not {"exec", "run"} & set(words):
        gpu_flags = runtime.gpu_flags.get(env.get("GPU_TYPE", ""), "")
        words = [*runtime.verb.split(), *gpu_flags.split(), *words]
    flags = [*words, *runtime.flags.split()]
    folders = _mounted_folders() if runtime.mount else []
    if runtime.read_only:  # what is written to the image would vanish with the container
        flags += [] if runtime.read_only in _names(words) else [runtime.read_only]
        flags.append(runtime.variable.format("PYTHONNOUSERSITE=1"))  # ~/.local is not the image's
        taken = {part.rstrip("/") for word in words for part in re.split("[=:,]", word)}
        folders = sorted({*folders, *set(_writable_folders(env)) - taken})
    flags += map(runtime.mount.format, folders)
    if runtime.workdir:
        flags.append(runtime.workdir.format(os.getcwd()))
    return flags


def _forward_flags(runtime: Runtime, env: Mapping[str, str]) -> tuple[str, ...]:
    """Return flags that pass variables on, by name only, since values may be secret."""
    if not runtime.variable:
        return ()
    names = [name for name in env if not re.fullmatch(_IMAGES_VARIABLES, name)]
    return tuple(map(runtime.variable.format, [*_NODES_VARIABLES.split(), *names]))


def _is_given(flag: str, line: list[str], env: Mapping[str, str]) -> bool:
    """Tell whether pyxis gets a flag, on the line or from its variable."""
    return flag in _names(line) or bool(env.get(f"PYXIS{flag[1:]}".replace("-", "_").upper()))


def _with_pyxis_read_only(line: list[str], env: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Make the image read-only, as it could keep no write. Also return the folders to mount."""
    if any(_is_given(flag, line, env) for flag in _PYXIS_WRITE_FLAGS):
        return line, []
    line = [*line, "--container-readonly"]
    if "--no-container-mount-home" in line or env.get("PYXIS_CONTAINER_MOUNT_HOME"):
        return line, _writable_folders({**env, "HOME": ""})
    # The flag mounts the home at /root if pyxis makes the user root. Its own path is needed too.
    return [*line, MOUNT_HOME], _writable_folders(env)


def _with_pyxis_mounts(line: list[str], folders: list[str], env: Mapping[str, str]) -> list[str]:
    """Add `folders`, ezpz's and the current one. One that the user mounts or starts in wins."""
    line, given = list(line), env.get("PYXIS_CONTAINER_MOUNTS", "")
    for index, word in enumerate(line):
        if word.partition("=")[0] == PYXIS_MOUNTS:
            given = word.partition("=")[2] or "".join(line[index + 1 : index + 2])
            del line[index : index + (1 if "=" in word else 2)]
            break
    mounts = given.split(",") if given else []
    taken = {part for mount in mounts for part in mount.split(":")[1:2] or [mount]}
    # A mount hides the earlier ones below it, so the wide folders come first.
    mounts[:0] = [f"{folder}:{folder}" for folder in folders if folder not in taken]
    mounts += [f"{folder}:{folder}" for folder in _mounted_folders() if folder not in taken]
    if not _is_given("--container-workdir", line, env):
        line.append(f"--container-workdir={os.getcwd()}")
    return [*line, f"{PYXIS_MOUNTS}={','.join(mounts)}"]


def start_failure(status: int) -> tuple[str, str] | None:
    """Return the cause and the fix, if the status says that no agent started in the image."""
    if status == NO_MOUNT:
        return (
            f"ezpz's folder is not mounted in the container: {PACKAGE}",
            "mount it there under the same path (in a .toml file, add it to `mounts`), "
            "or keep the venv on a file system that the container sees",
        )
    if status == NO_PYTHON:
        return (
            "the container has no python3 of 3.10 or later on its PATH",
            "choose a newer image; or put the runtime in the command, where Python 3.8 will do: "
            "ezpz launch apptainer exec IMAGE python train.py",
        )
    return None
