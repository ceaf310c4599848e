"""What the import of a preloaded module depended on, and so what a rank must have in common."""

import contextlib
import os
import re
from collections.abc import Mapping

from ezpz.cluster.devices import MASKS

# Native code reads variables unseen. A small library is searched for a name. A large one would
# take too long, and is taken to read all of these.
LARGEST_SEARCHED = 16 << 20
_OF_LIBRARIES = (
    r"(PY)?TORCH|(G?OMP|KMP|MKL|MKLDNN|(ONE)?DNNL?|OPENBLAS|GOTO|BLIS|NPY|ATEN|C10|CAFFE2|KINETO"
    r"|GLOG|CUDA|CUDNN|HIP|HSA|ROCM|MIOPEN|SYCL|ZE|ONEAPI|TF|XLA|JAX|ARROW|GRPC|POLARS|RAYON)_"
)
# Libraries hold these names, but read them only when the program uses a GPU, a group or a feature.
# It is compiled here, or each trial of a sweep would compile it.
_READ_ON_USE = re.compile(
    r"(MASTER|(TORCH_)?NCCL|GLOO|TORCHELASTIC|EZPZ|SLURM|SLURMD|SRUN|PMIX?|OMPI|MPI|PALS)_.*"
    r"|(LOCAL_|GROUP_)?(RANK|WORLD_SIZE)|TORCH_(HOME|DEVICE|BACKEND)|TOKENIZERS_PARALLELISM"
    r"|CUDA_(LAUNCH_BLOCKING|DEVICE_ORDER)|CUBLAS_WORKSPACE_CONFIG|TMPDIR|" + "|".join(MASKS)
)


class Imported:
    """One module, with all that it was the first to import."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.environ = dict(os.environ)  # as its import began
        self.read: set[str] = set()  # the variables that Python code read or set
        self.prefixes: set[str] = set()  # of those that it picked from a list of all
        self.renewed: set[str] = set()  # read only for what each forked rank sets again
        self.libraries: set[str] = set()
        self.is_own = False  # some of the code was the user's, and no installed package's
        self.printed = False

    def depends_on(self, variable: str) -> bool:
        if variable in self.read or variable.startswith(tuple(self.prefixes)):
            return True
        if _READ_ON_USE.fullmatch(variable):
            return False
        return any(_may_read(library, variable) for library in self.libraries)

    def difference(self, ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
        """Return a variable that it read, and that has other values in these two environments."""
        for name in sorted({name for name, _ in ours.items() ^ theirs.items()}):
            masks = [each.get(name, "") for each in (ours, theirs)] if name in MASKS else [""]
            if all(masks) and masks[0].count(",") == masks[1].count(",") and not self.is_own:
                continue  # packages ask only how many GPUs there are
            # A forked rank sets torch's number of threads for itself.
            is_renewed = name == "OMP_NUM_THREADS" and not (self.is_own and name in self.read)
            if not is_renewed and self.depends_on(name):
                return name
        return ""


def _may_read(library: str, variable: str) -> bool:
    is_likely = bool(re.match(_OF_LIBRARIES, variable))
    with contextlib.suppress(OSError), open(library, "rb") as file:
        if os.fstat(file.fileno()).st_size <= LARGEST_SEARCHED:
            # A linker may keep a name only as the end of a longer one.
            return os.fsencode(variable + "\0" if is_likely else f"\0{variable}\0") in file.read()
    return is_likely
