"""Whom the doctor blames for a failed all-reduce, also when its search was stopped midway."""

import time
from types import SimpleNamespace

import pytest

from ezpz.doctor import rendezvous_check
from ezpz.doctor.finding import CheckContext

HOSTS = ["a", "b", "c"]
MASTER = [{"master": True}]
PASSED = [{"done": True}]
FAILED = [{"fault": "cannot connect to a (timed out)"}, {"done": True}]


@pytest.mark.parametrize(
    ("by_host", "blamed"),
    [
        pytest.param({"a": MASTER, "b": FAILED, "c": PASSED}, ["b"], id="one_caller_fails"),
        pytest.param({"a": MASTER, "b": FAILED, "c": FAILED}, ["a"], id="every_caller_fails"),
        pytest.param({"a": MASTER, "b": PASSED, "c": PASSED}, [], id="none_fails"),
        pytest.param({"a": MASTER + PASSED, "b": FAILED}, [], id="a_caller_has_not_answered"),
        pytest.param({"b": FAILED, "c": FAILED}, [], id="the_master_never_listened"),
    ],
)
def test_a_node_is_called_cut_off_only_with_proof(by_host, blamed):
    findings = rendezvous_check.find_cut_off(HOSTS, by_host)
    assert [host for finding in findings for host in finding.hosts] == blamed


@pytest.mark.parametrize("stopped", [True, False])
def test_a_search_that_ran_out_of_time_says_so_and_asks_for_more(monkeypatch, stopped):
    verdict = {"kind": "hang", "rank": 1, "host": "b", "cause": "never reached the rendezvous"}
    runs = {
        "probes.all_reduce": SimpleNamespace(verdict=verdict, was_stopped=False),
        "probes.connectivity": SimpleNamespace(by_host={"a": MASTER}, was_stopped=stopped),
    }
    monkeypatch.setattr(rendezvous_check, "RemoteRun", lambda module, *_, **__: runs[module])
    monkeypatch.setattr(rendezvous_check, "wait", lambda *_: None)
    context = CheckContext(60, "")
    (finding,) = rendezvous_check.check_all_reduce(HOSTS, context, time.monotonic() + 60)
    assert finding.message.startswith("failed on b: never reached the rendezvous")
    assert finding.message.endswith("did not end in time") == stopped
    assert (finding.remedy == "ezpz doctor --timeout 180") == stopped
