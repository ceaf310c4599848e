"""Records: lines of JSON on stdout, by which ezpz's own helper programs report to their parent."""

import json
import os
from collections.abc import Sequence
from typing import Any

JsonRecord = dict[str, Any]

_MARK = "ezpz-record "


def emit(**record: Any) -> None:
    """Print a record, with the variables that tell which node it comes from."""
    where = {"node": os.getenv("GROUP_RANK"), "slurm_name": os.getenv("SLURMD_NODENAME")}
    print(f"\n{_MARK}{json.dumps(record | where)}", flush=True)


def parse(line: str) -> JsonRecord | None:
    """Return the record in a line of output; None for any other line."""
    try:
        return dict(json.loads(line.partition(_MARK)[2]))
    except ValueError:
        return None


def last(records: Sequence[JsonRecord], key: str) -> Any:
    """Return the latest value of `key` in these records, or None."""
    return next((record[key] for record in reversed(records) if key in record), None)
