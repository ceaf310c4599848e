from types import SimpleNamespace

from ezpz.agent.probe import PendingSnapshot
from ezpz.protocol.messages import Snapshot

DUMP = b'Current thread 0x01 (most recent call first):\n  File "train.py", line 3 in <module>\n'
ANSWER = {"stack": [], "still": 0, "device": "", "left_group": False, "entered": None}


def test_a_forced_dump_is_the_ranks_own_stack_and_never_a_loader_workers():
    probe = SimpleNamespace(dump=DUMP, force_dump=lambda: True)
    silent, late = (PendingSnapshot(Snapshot(0, 0), asked=True) for _ in range(2))
    assert silent.finish(probe) is None and late.finish(probe) is None
    late.add_stack(ANSWER | {"may_wait": False, "peer": None})
    assert silent.finish(probe).stack and not late.finish(probe).worker
