import json

import pytest

from ezpz.agent.probe import PendingSnapshot, ProbeSocket
from ezpz.protocol.messages import Snapshot

DUMP = 'Current thread 0x01 (most recent call first):\n  File "{}.py", line 3 in <module>\n'
ANSWER = {"note": "stack", "stack": [], "still": 0, "device": "", "left_group": False}
ANSWER |= {"entered": None, "may_wait": False, "peer": None}


@pytest.mark.parametrize("workers", [[], ["loader"]])
def test_a_dump_forced_before_a_late_answer_is_not_taken_for_a_loader_workers(workers):
    probe, pending = ProbeSocket(-1), PendingSnapshot(Snapshot(0, True), asked=True)
    sent = f"{DUMP.format('train')}\0{json.dumps(ANSWER)}\0{''.join(map(DUMP.format, workers))}"
    pending.add_stack(*probe.parse(sent.encode()))
    assert [place.file for place in pending.finish(probe).worker] == [f"{w}.py" for w in workers]
