"""Made-up evidence, for orders of arrival, sizes and hardware that the lab cannot produce."""

from ezpz.diagnosis.evidence import Evidence
from ezpz.diagnosis.failure import Error, describe
from ezpz.protocol.messages import Collective, Place, Snapshot, Started

SITE = "/v/site-packages"
C10D = f"{SITE}/torch/distributed/distributed_c10d.py"


def stack(line, *inner):
    """The user's train.py at `line`, and then (file, function) pairs."""
    places = [Place(file, 1, function) for file, function in inner]
    return (Place("train.py", 1, "<module>"), Place("train.py", line, "step"), *places)


IN_ALL_REDUCE = stack(9, (C10D, "all_reduce"))
IN_BACKWARD = stack(8, (f"{SITE}/torch/autograd/graph.py", "_engine_run_backward"))
IN_LOADER = stack(3, (f"{SITE}/torch/utils/data/dataloader.py", "_try_get_data"))
COMPUTING, IN_ITEM = stack(5), stack(10)


def raised(rank, text, where=None, **fields):
    name, _, message = text.partition(": ")
    error = Error(name, message, where or stack(88))
    return describe(rank, 1, [error], "", probed=True)._replace(**fields)


def lost(rank):
    text = "RuntimeError: [/x/gloo/pair.cc:5] Connection closed by peer [10.0.0.2]:1"
    return raised(rank, text, IN_ALL_REDUCE)


def timed_out(rank):
    text = "RuntimeError: [/x/gloo/buffer.cc:7] Timed out waiting 10ms for recv"
    return raised(rank, text, IN_ALL_REDUCE)


def at(rank, where, device="cpu", still=600, **fields):
    return Snapshot(rank, True, where, device, still=still, **fields)


def call(number, name="all_reduce", size=8, done=False, group="nccl:0", line=9, **fields):
    place = Place("train.py", line, "step")
    return Collective(group, number, name, size, "Float", done, place, **fields)


def evidence_of(*events, nodes=2, per_node=2):
    evidence = Evidence([f"n{node}" for node in range(nodes)], [per_node] * nodes)
    for node in range(nodes):
        evidence.add(Started(node * per_node, per_node, f"n{node}"), 0)
    for event in events:
        evidence.add(event, 41)
    return evidence
