"""Which trials have succeeded. The run folders are the record: each run.json names its trial."""

import contextlib
import hashlib
import json
import os
from collections import Counter
from pathlib import Path

from ezpz.common.files import read_whole, write_atomically
from ezpz.errors import EzpzError
from ezpz.plan.options import Options
from ezpz.store import run_folder
from ezpz.supervisor.recorder import as_json
from ezpz.sweep.trials import Trial


def trial_ids(path: str, trials: list[Trial], options: Options) -> list[str]:
    """An id does not depend on the line's number, so lines may be added, moved and removed."""
    sizes = [options.ranks, options.ranks_per_node, options.nodes]
    image = [options.container] if options.container else []
    seen, ids = Counter[str](), []
    for trial in trials:
        env = sorted((options.env | trial.env).items())
        text = json.dumps([os.path.basename(path), trial.command, env, sizes, *image])
        seen[text] += 1  # a line that is repeated runs as often
        ids.append(hashlib.sha256(f"{text}{seen[text]}".encode()).hexdigest()[:16])
    return ids


def succeeded() -> dict[str, str]:
    """The latest run folder of each trial that was launched from this folder, and ended well."""
    found, (own, *fallbacks) = {}, run_folder.run_roots()
    for root in (own, *fallbacks):
        for path in sorted(Path(root).glob(f"*/{run_folder.RUN}"), key=_in_order):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError, EzpzError):
                about = json.loads(read_whole(path))
                # A relative root moves with its project; any other is shared with other projects.
                is_ours = not os.path.isabs(root) or about["directory"] == os.getcwd()
                trial = about["sweep"]["trial"]
                verdict = json.loads(read_whole(path.with_name(run_folder.VERDICT)))
                if is_ours and verdict["final"] and verdict["kind"] == "success":
                    found[trial] = str(path.parent)
    return found


def _in_order(path: Path) -> tuple[str, int, str]:
    """A folder's name is a time, and then a number if several were made in that second."""
    return path.parent.name[: len("2026-12-25-101500")], len(path.parent.name), path.parent.name


def revoke(folder: str, cause: str) -> None:
    """Turn a recorded success into a failure."""
    file = Path(folder, run_folder.VERDICT)
    with contextlib.suppress(OSError, ValueError):
        failure = {"kind": "launcher", "status": 1, "cause": cause, "lines": [f"ezpz: {cause}"]}
        write_atomically(file, as_json(json.loads(file.read_bytes()) | failure))
