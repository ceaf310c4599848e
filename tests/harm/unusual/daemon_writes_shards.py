"""A daemon, two forks and a session away from its rank, writes one shard after another."""

import os
import time
from pathlib import Path

if not os.fork():
    os.setsid()
    os.closerange(0, 3)
    if not os.fork():
        for shard in range(8):
            Path(f"shard-{os.environ['RANK']}-{shard}").write_bytes(bytes([shard]) * 200_000)
            time.sleep(2)
    os._exit(0)
os.wait()
time.sleep(1)
