"""What goes into a venv: torch where the base has none, ezpz, and what the user asks for."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ezpz.common import messages
from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.installer import network
from ezpz.installer.interpreter import Python, name_in
from ezpz.installer.origin import NAME
from ezpz.installer.tools import ToolError, Tools

# The default index has the build for NVIDIA's GPUs, which runs on a CPU too.
TORCH_INDEXES = {
    "AMD": "https://download.pytorch.org/whl/rocm7.1",
    "INTEL": "https://download.pytorch.org/whl/xpu",
    "CPU": "https://download.pytorch.org/whl/cpu",
}
ANY_TORCH = "torch>=2.5"
# Fails unless the Python that runs it meets the requirements in its arguments.
MEETS = """
import sys
from importlib.metadata import version
from packaging.requirements import Requirement
needs = [r for r in map(Requirement, sys.argv[1:]) if not r.marker or r.marker.evaluate()]
sys.exit(not all(r.specifier.contains(version(r.name), prereleases=True) for r in needs))
"""


def _torch_index(tools: Tools, named: bool) -> str:
    if index := os.environ.get("_EZPZ_SITE_TORCH_INDEX"):
        return index
    if index := TORCH_INDEXES.get(os.environ.get("_EZPZ_GPU_TYPE", ""), ""):
        return index
    # A login node has no GPU, but its jobs may: the small build is for a machine on its own.
    cluster = any(map(shutil.which, ("sbatch", "qsub")))
    chosen = named or tools.settings.keys() & {"index-url", "no-index"}
    if cluster or chosen or os.environ.get("_EZPZ_GPU_TYPE") or sys.platform != "linux":
        return ""
    return TORCH_INDEXES["CPU"] if network.answers(TORCH_INDEXES["CPU"]) else ""


def install_torch(tools: Tools, env: Python) -> None:
    named = os.environ.get("EZPZ_TORCH") or os.environ.get("_EZPZ_SITE_TORCH")
    if named and name_in(named) not in ("", "torch") and not os.path.exists(named):
        raise EzpzError(
            f"'{named}' (from EZPZ_TORCH, or the machine table) is no requirement for torch",
            "write it as pip would take it: torch==2.9.0",
        )
    wanted = named or ANY_TORCH
    messages.summary("install", f"{wanted}, as the base Python has no torch")
    if os.environ.get("MODULEPATH") and not os.environ.get("_EZPZ_MACHINE"):
        messages.summary("tip", "if `module avail torch` lists one, press Ctrl-C and load it first")
    is_file = wanted.endswith(".whl") and os.path.isfile(wanted)
    request = tools.requirements(Path(wanted).resolve().as_uri() if is_file else wanted)
    if "find-links" in tools.settings and not os.environ.get("_EZPZ_SITE_TORCH_INDEX"):
        # A torch in the site's folder of wheels is there to be used, even if the index's is newer.
        with contextlib.suppress(ToolError):
            tools.install(env, wanted, ["--no-index", "--no-deps", *request])
            return tools.install(env, wanted, request)
    tools.install(env, wanted, request, index=_torch_index(tools, bool(named)))


def requirements_of_ezpz(env: Python) -> list[str]:
    """Return what ezpz needs, except torch: the base's torch is used, whatever its version."""
    requires = env.own[NAME].requires or []
    return [text for text in requires if "extra ==" not in text and name_in(text) != "torch"]


def ezpz_lacks(env: Python, check_versions: bool) -> bool:
    """Is anything that ezpz needs missing? Asking pip would take as long as installing ezpz."""
    needs = requirements_of_ezpz(env)
    if any(name_in(text) not in env.visible for text in needs if ";" not in text):
        return True
    if not check_versions:
        return False
    command = [env.executable, "-c", MEETS, *needs]  # only the venv's Python has `packaging`
    return bool(subprocess.run(command, cwd=env.prefix, capture_output=True).returncode)


def user_arguments(tools: Tools, env: Python, arguments: list[str]) -> list[str]:
    """Return the arguments of ezpz_install, refused or reworded where they would cover the base."""
    names = [name for name in map(name_in, arguments) if name]
    upgrade = {"-U", "--upgrade"}.intersection(arguments)
    if "ezpz" in names or (upgrade and NAME in names):
        raise EzpzError(
            "ezpz is never installed by name: `ezpz` on the package index is another project",
            "to change its version, set EZPZ_SOURCE to a checkout, wheel or git URL, and run "
            "ezpz_setup_env",
        )
    again = {"--force-reinstall", "--reinstall", "-I", "--ignore-installed"}.intersection(arguments)
    if again and "--no-deps" not in arguments:
        raise EzpzError(f"{min(again)} would cover the base's packages", "add --no-deps")
    if "torch" in env.own and "+" in env.torch_version and "torch" not in names:
        arguments = [*arguments, f"torch=={env.torch_version}"]  # or CUDA's would replace ROCm's
    if not upgrade or not tools.uv:
        return arguments
    # uv would upgrade every dependency too, where pip leaves those that will do.
    if {"-r", "--requirement", "--requirements"}.intersection(arguments):
        raise EzpzError("--upgrade with -r would cover the base's packages", "name the packages")
    kept = [word for word in arguments if word not in upgrade]
    return kept + [f"--upgrade-package={name}" for name in names if name != "torch"]


def versions(env: Python) -> dict[str, str]:
    return {name: dist.version for name, dist in env.visible.items()}


def report_changes(had: dict[str, str], env: Python, most: int = 1000) -> None:
    have = versions(env)
    added = [f"{name} {have[name]}" for name in sorted(have) if have[name] != had.get(name)]
    messages.summary("install", listing(added, most) or "no new packages or versions")
    if removed := sorted(had.keys() - have.keys()):
        messages.summary("remove", listing(removed, most))


def uncover_torch(tools: Tools, env: Python, fix: str) -> None:
    """Fail if an install has put a torch over the base's, and take that torch out."""
    if "torch" in env.own:
        version = env.own["torch"].version
        tools.uninstall(env, "torch")
        raise EzpzError(f"torch {version} covered the base's, and was taken out again", fix)
