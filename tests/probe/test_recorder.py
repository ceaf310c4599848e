"""When the probe may read torch's flight recorder. The GPU builds are made up, from their source."""

import importlib
import pickle
import sys
import types

import pytest

from ezpz.probe.ezpz_probe import frames, recorder, torch_state, watcher
from ezpz.probe.ezpz_probe.recorder import COLLECTIVE, CONNECTING, NOTHING


class ProcessGroup:
    def _get_sequence_number_for_group(self):
        return 9


@pytest.fixture
def torch(monkeypatch):
    """One of its groups has entered 7 collectives and finished 6. `dumps` lists the reads."""
    importlib.reload(torch_state)
    importlib.reload(recorder)
    made = types.SimpleNamespace(dumps=[], hip=None, groups={ProcessGroup(): "0"})
    made.entries = []
    made.status = status = {"0": {"last_enqueued_collective": 7, "last_completed_collective": 6}}

    def dump(*args):
        made.dumps.append(args)
        return pickle.dumps({"pg_status": status, "entries": made.entries})

    made.native = types.SimpleNamespace(_dump_nccl_trace=dump)
    c10d = types.SimpleNamespace(
        is_initialized=lambda: bool(made.groups),
        ProcessGroup=ProcessGroup,
        _world=types.SimpleNamespace(pg_names=made.groups),
    )
    modules = {
        "torch.distributed.distributed_c10d": c10d,
        "torch._C": types.SimpleNamespace(_distributed_c10d=made.native),
        "torch.version": made,
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return made


def test_there_is_no_dump_before_a_group(torch):
    torch.groups.clear()
    assert (recorder.entered(), recorder.collectives(False), torch.dumps) == (None, None, [])


def test_there_is_no_dump_while_a_group_may_get_its_status_or_a_communicator(torch):
    def is_dumped(threads_are):
        return recorder.counters(threads_are) == [(7, 6)]

    steps = (COLLECTIVE, NOTHING, COLLECTIVE, CONNECTING)
    assert list(map(is_dumped, steps)) == [False, True, True, False]
    torch.groups[ProcessGroup()] = "1"
    assert (is_dumped(COLLECTIVE), len(torch.dumps)) == (False, 2)


@pytest.mark.parametrize(
    ("function", "doing"),
    [("all_reduce", COLLECTIVE), ("isend", CONNECTING), ("_new_process_group_helper", CONNECTING)],
)
def test_any_threads_frames_tell_what_it_does_in_torch(torch, function, doing):
    scope = {"sys": sys}
    code = f"def {function}(): return sys._getframe()"
    exec(compile(code, "/v/torch/distributed/distributed_c10d.py", "exec"), scope)
    assert recorder.communicating({1: sys._getframe()}) == NOTHING
    assert recorder.communicating({1: sys._getframe(), 2: scope[function]()}) == doing


@pytest.mark.parametrize(
    ("line", "waits"),
    [("work.wait()", True), ("work.start().wait()", False), ("work.start(work.wait)", False)],
)
def test_only_a_thread_in_the_wait_itself_has_recorded_its_collective(torch, line, waits):
    seen = []

    def look(*_):
        frame = sys._getframe(1)
        seen.append((frames.calls_wait(frame), recorder.communicating({1: frame})))
        return work

    work = types.SimpleNamespace(wait=look, start=look)
    exec(compile(line, f"/{line}/distributed_c10d.py", "exec"), {"work": work})
    assert seen[0] == (waits, NOTHING if waits else COLLECTIVE)


def test_on_rocm_collectives_are_counted_without_a_dump(torch):
    torch.hip = "7.2"
    assert (recorder.counters(NOTHING), torch.dumps) == ([(9, 9)], [])


def test_with_blocking_waits_no_entry_is_read(torch, monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_BLOCKING_WAIT", "1")
    recorder.collectives(False)
    assert (recorder.counters(NOTHING), torch.dumps) == ([(9, 9)], [])


def test_xccl_never_seems_to_have_a_collective_in_flight(torch):
    torch.native._dump_xccl_trace = vars(torch.native).pop("_dump_nccl_trace")
    assert recorder.counters(NOTHING) == [(7, 7)]


def entry(name, collective, p2p, retired):
    return {
        "pg_id": 0,
        "process_group": ("0", "default_pg"),
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": collective,
        "p2p_seq_id": p2p,
        "is_p2p": name.startswith(("send", "recv")),
        "input_sizes": [[4]],
        "state": "scheduled",
        "retired": retired,
    }


def read(torch, last_enqueued, *entries):
    torch.status["0"]["last_enqueued_collective"] = last_enqueued
    torch.entries = entries
    found = recorder.collectives(False)
    return [(each["name"][5:], each["number"], each["done"]) for each in found]


def test_a_batch_of_sends_counts_as_one_entry_however_many_came_before(torch):
    names = ("send 0->1", "recv 0<-3", "coalesced")
    batches = [
        entry(name, 1, step, name == "coalesced" and step < 100)
        for step in range(1, 101)
        for name in names
    ]
    found = read(torch, 100, *batches)
    assert found[-2:] == [("batch_isend_irecv", 99, True), ("batch_isend_irecv", 100, False)]
    assert [done for _, _, done in found].count(False) == 1


def test_the_parts_of_coalesced_collectives_are_dropped_too(torch):
    entries = entry("all_reduce", 6, 0, True), entry("all_reduce", 7, 0, False)
    assert read(torch, 7, *entries, entry("coalesced", 7, 0, True)) == [
        ("all_reduce", 6, True),
        ("coalesced", 7, True),
    ]


@pytest.mark.parametrize(
    ("last_enqueued", "later", "done"),
    [
        (3, [], False),
        (7, [], None),  # it was never queued
        (8, [entry("all_reduce", 8, 3, True)], None),
        (4, [entry("send 0->1", 7, 4, True)], None),
        (4, [entry("send 0->2", 7, 4, True)], False),  # each peer has a stream of its own
        (8, [entry("all_reduce", 8, 3, False)], False),
    ],
)
def test_a_send_that_a_graph_may_have_captured_is_no_wait(torch, last_enqueued, later, done):
    found = read(torch, last_enqueued, entry("send 0->1", 7, 3, False), *later)
    assert found[0] == ("send 0->1", 3, done)


def test_xccl_never_says_whether_an_entry_has_finished(torch):
    assert recorder.can_tell_waits()
    torch.native._dump_xccl_trace = vars(torch.native).pop("_dump_nccl_trace")
    assert read(torch, 7, entry("all_reduce", 7, 0, True)) == [("all_reduce", 7, None)]
    assert not recorder.can_tell_waits()


@pytest.mark.parametrize(
    ("status", "entries", "hip", "waits"),
    [
        ((4, 20), [entry("send 0->1", 3, 20, True), entry("all_reduce", 4, 20, False)], None, True),
        ((4, 4), [entry("send 0->1", 3, 4, True), entry("all_reduce", 4, 4, False)], None, True),
        ((6, 5), [entry("send 0->1", 0, 5, True), entry("recv 0<-2", 0, 6, True)], None, False),
        ((7, 6), [entry("all_reduce", 7, 0, False)], "7.2", None),
    ],
)
def test_on_a_gpu_the_entries_tell_whether_a_rank_that_stands_still_waits(
    torch, monkeypatch, status, entries, hip, waits
):
    torch.status["0"] = dict(zip(torch.status["0"], status, strict=True))
    torch.entries, torch.hip = entries, hip
    monkeypatch.setattr(torch_state, "device", lambda: "gpu")
    monkeypatch.setattr(watcher, "SAFELY_STILL", 0)
    sight, watching = watcher._Sight({}, 1, False), watcher.Watcher(None, 1, None)
    assert [watching._track(sight) for _ in range(3)] == [False, waits, waits]
    assert sum(with_entries for with_entries, *_ in torch.dumps) == (not hip)
