"""Keeps the garbage collector off what large imports make, which saves up to 30% of their time.

`make ready` copies this into the venv. It acts only where conftest.py has set TEST_QUICK_IMPORTS.
"""

import gc
import sys
from _frozen_importlib import _module_locks as being_imported

LARGE = (
    *("torch", "transformers", "datasets", "lightning", "deepspeed", "wandb", "matplotlib"),
    *("ezpz.cli", "ezpz.launch", "ezpz.views", "rich", "pip"),
)


def freeze(phase, info):
    if phase == "start" and any(name.startswith(LARGE) for name in list(being_imported)):
        # A frozen cycle is never freed, so no process group or model of the program's may be in one.
        has_group = getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)
        if not has_group():
            gc.freeze()


gc.callbacks.append(freeze)
