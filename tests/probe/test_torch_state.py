"""When the probe may read torch's flight recorder. The GPU builds are made up, from their source."""

import importlib
import pickle
import sys
import types

import pytest

from ezpz.probe.ezpz_probe import torch_state
from ezpz.probe.ezpz_probe.torch_state import COLLECTIVE, CONNECTING, NOTHING


class ProcessGroup:
    def _get_sequence_number_for_group(self):
        return 9


@pytest.fixture
def torch(monkeypatch):
    """One of its groups has entered 7 collectives and finished 6. `dumps` lists the reads."""
    importlib.reload(torch_state)
    made = types.SimpleNamespace(dumps=[], hip=None, groups={ProcessGroup(): "0"})
    status = {"0": {"last_enqueued_collective": 7, "last_completed_collective": 6}}

    def dump(*args):
        made.dumps.append(args)
        return pickle.dumps({"pg_status": status, "entries": []})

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
    assert (torch_state.entered(), torch_state.collectives(False), torch.dumps) == (0, None, [])


def test_there_is_no_dump_while_a_group_may_get_its_status_or_a_communicator(torch):
    def is_dumped(threads_are):
        return torch_state.counters(threads_are) == [(7, 6)]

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
    assert torch_state.communicating({1: sys._getframe()}) == NOTHING
    assert torch_state.communicating({1: sys._getframe(), 2: scope[function]()}) == doing


def test_on_rocm_collectives_are_counted_without_a_dump(torch):
    torch.hip = "7.2"
    assert (torch_state.counters(NOTHING), torch.dumps) == ([(9, 9)], [])


def test_with_blocking_waits_no_entry_is_read(torch, monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_BLOCKING_WAIT", "1")
    torch_state.collectives(False)
    assert (torch_state.counters(NOTHING), torch.dumps) == ([(9, 9)], [])


def test_xccl_never_seems_to_have_a_collective_in_flight(torch):
    torch.native._dump_xccl_trace = vars(torch.native).pop("_dump_nccl_trace")
    assert torch_state.counters(NOTHING) == [(7, 7)]
