"""What a sync leaves to the site: torch, what was built with it, and its CUDA libraries."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ezpz.common import messages
from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.installer import requirements
from ezpz.installer.interpreter import Python
from ezpz.installer.origin import NAME
from ezpz.installer.pins import ORIGIN
from ezpz.installer.requirements import Requirement

# Each release of these is compiled against one release of torch.
COMPANIONS = frozenset({"torchvision", "torchaudio"})
# What torch's wheels bring for GPUs. `pip freeze` lists them as if the project had asked.
GPU_LIBRARY = re.compile(
    r"nvidia-(cublas|cuda-\w+|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl|nvjitlink"
    r"|nvshmem|nvtx)(-cu\d+)?|cuda-(toolkit|bindings|pathfinder)|(pytorch-)?triton(-rocm|-xpu)?"
)


def in_base(env: Python) -> dict[str, str]:
    """The version of each package that the venv would import if it were empty."""
    folders = [found for folder, found in env.folders.items() if folder != env.site]
    return {name: dist.version for found in reversed(folders) for name, dist in found.items()}


def is_the_sites(env: Python, recorded: dict[str, str]) -> bool:
    """Was the torch chosen for this machine? Not if ezpz installed any torch for want of one."""
    named = ("_EZPZ_SITE_TORCH", "_EZPZ_SITE_TORCH_INDEX")
    chosen = recorded.get("torch_request") or any(map(os.environ.get, named))
    return env.inherits_torch or "+" in env.torch_version or bool(chosen)


@dataclass
class SiteTorch:
    env: Python
    kept: set[str]  # the base's packages that are not to be covered

    def provides(self, name: str) -> bool:
        return name == "torch" or name in self.kept or bool(GPU_LIBRARY.fullmatch(name))

    def version_of(self, name: str) -> str:
        return self.env.torch_version if name == "torch" else self.env.visible[name].version

    def differs(self, wanted: Iterable[Requirement]) -> list[Requirement]:
        """The requirements that the site's torch and the kept packages do not meet."""
        held = (r for r in wanted if r.name == "torch" or r.name in self.kept)
        return [r for r in held if not requirements.allows(r.versions, self.version_of(r.name))]

    def report(self, wanted: list[Requirement], files: str, command: str, chosen: bool) -> None:
        """Say what is left out, and where the project and the site disagree."""
        libraries = sorted({r.name for r in wanted if GPU_LIBRARY.fullmatch(r.name)})
        without = f"; left out {listing(libraries, 3)}" if libraries else ""
        messages.summary("torch", f"keeping the site's {self.env.torch_version}{without}")
        if chosen or not (others := self.differs(wanted)):
            return
        theirs = ", ".join(f"{r.name}{r.versions}" for r in others)
        ours = ", ".join(dict.fromkeys(f"{r.name} {self.version_of(r.name)}" for r in others))
        messages.warn(
            f"the project wants {theirs} ({files}), and the site has {ours}, which stays in use\n"
            f"  to keep the site's, with no warning:  {command} --torch=site\n"
            f"  to download the project's instead:    {command} --torch=project"
        )

    def check_misfits(self, env: Python, refused: set[str], command: str) -> None:
        """Fail if a package in `refused` needs another torch, and warn of any other that does."""
        for name, dist in sorted(env.own.items()):
            needs = requirements.of_package(dist, env.version)
            misfits = self.differs(r for r in needs if r.name == "torch")
            # The project's own needs have been reported, and ezpz has a warning of its own.
            if misfits and name != NAME and '"editable"' not in (dist.read_text(ORIGIN) or ""):
                cause = (
                    f"{name} {dist.version} needs torch{misfits[0].versions}, and may not work on "
                    f"the site's {env.torch_version}"
                )
                fix = f"ask for an older {name} in the project"
                if name in refused:
                    choices = f"{command} --torch=site to use it anyway, or --torch=project"
                    raise EzpzError(cause, f"{fix}; or run {choices} for the project's torch")
                messages.warn(f"{cause}; fix: {fix}")
