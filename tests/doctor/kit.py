"""A small stand-in for torch, and a reader of the doctor's JSON."""

import json
import subprocess
from pathlib import Path

# Enough of torch for the probe. DUMMY_GPUS and DUMMY_FAULT shape a CUDA build's devices.
DUMMY = """
import os, sys
from types import SimpleNamespace as Bag
__version__ = {version!r}
version = Bag(cuda={cuda!r}, hip=None)
_count = int(os.environ.get("DUMMY_GPUS", 0))
class device:
    def __init__(self, type, index=None):
        self.type, self.index = type, index
def ones(size, device):
    if fault := os.environ.get("DUMMY_FAULT"):
        raise RuntimeError(fault)
    return Tensor()
class Tensor:
    __mul__ = sum = item = lambda self, *_: self
cuda = Bag(is_available=lambda: _count > 0, device_count=lambda: _count,
           get_device_name=lambda index: "Dummy H100")
cpu = xpu = Bag(is_available=lambda: False, device_count=lambda: 0, _is_compiled=lambda: False)
backends = Bag(mps=xpu)
get_device_module = globals().get
distributed = sys.modules["torch.distributed"] = Bag(
    is_available=lambda: True, is_backend_available=lambda name: name in ("gloo", "nccl"))
"""


def package(folder, name, version, source=""):
    folder = Path(folder)
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").write_text(source)
    (folder / f"{name}-{version}.dist-info").mkdir()
    return folder


def dummy_torch(folder, version="2.9.0", first="", cuda=None):
    """`first` runs at the start of the import."""
    return package(folder, "torch", version, first + DUMMY.format(version=version, cuda=cuda))


class Report(list):
    def __init__(self, text):
        super().__init__(json.loads(text))
        self.problems = [finding for finding in self if finding["status"] != "ok"]
        assert all(list(finding) == ["name", "status", "message", "remedy"] for finding in self)
        assert {"mpi", "scheduler", "torch", "hostfile", "wandb"} <= {f["name"] for f in self}
        remedies = [finding["remedy"] for finding in self.problems]
        assert all(remedies), self.problems
        subprocess.run(["bash", "-n"], input="\n".join(remedies), text=True, check=True)

    def one(self, name, status, *words):
        found = [
            finding
            for finding in self
            if (finding["name"], finding["status"]) == (name, status)
            and all(str(word) in finding["message"] for word in words)
        ]
        assert len(found) == 1, json.dumps(self, indent=1)
        return found[0]
