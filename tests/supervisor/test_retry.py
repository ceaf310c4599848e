from ezpz.diagnosis.decision import decide
from ezpz.diagnosis.evidence import Ending
from ezpz.diagnosis.verdict import Outcome, Verdict
from ezpz.plan.options import parse_options
from ezpz.supervisor.retry import Retries
from launch.made_up import evidence_of, raised

AUTO = parse_options(["--auto-retry", "true"])


def test_retries_pause_0_10_20_up_to_60_seconds():
    retries = Retries(parse_options(["--retries", "6", "true"]), ["a"], ["a"])
    steps = [retries.after(Verdict(Outcome.ERROR, 1)) for _ in range(7)]
    assert [step.pause for step in steps if step.go_on] == [0, 10, 20, 40, 60, 60]


def test_only_an_attempt_whose_verdict_decides_something_waits_for_more_failures():
    retries = Retries(parse_options(["--retries", "1", "true"]), ["a"], ["a"])
    first = retries.settle()
    retries.after(Verdict(Outcome.ERROR, 1))
    assert (first, retries.settle(), Retries(AUTO, ["a"], ["a", "b"]).settle()) == (0.1, 2, 2)


def test_only_a_host_that_the_verdict_names_is_swapped():
    options = parse_options(["--auto-retry", "--max-failover-retries", "1", "true"])
    retries = Retries(options, ["a.net", "b.net"], ["a.net", "b.net", "c.net", "d.net"])
    assert not retries.after(Verdict(Outcome.HANG, 124, host="a", certain=False)).go_on
    assert retries.after(Verdict(Outcome.LOST, 137, host="a")).swapped
    assert retries.hosts == ["b.net", "c.net"]
    assert "used up" in retries.after(Verdict(Outcome.LOST, 137, host="b")).why


def test_a_node_is_found_under_its_interfaces_name():
    hosts = [f"x{number}-hsn0.hsn.site" for number in (1, 2, 3)]
    retries = Retries(AUTO, hosts[:2], hosts)
    assert retries.after(Verdict(Outcome.LOST, 137, host="x2")).swapped
    assert retries.hosts == hosts[::2]


def test_lost_nodes_are_swapped_all_or_none():
    retries = Retries(AUTO, list("abc"), list("abcde"))
    assert (
        "more than there are spares"
        in retries.after(Verdict(Outcome.LOST, 1, lost_hosts=(*"abc",))).why
    )
    assert retries.after(Verdict(Outcome.LOST, 1, lost_hosts=("a", "c"))).swapped
    assert retries.hosts == list("bde")


def test_a_hardware_error_never_counts_as_following_the_program():
    retries = Retries(AUTO, ["n0", "n1"], ["n0", "n1", "n2", "n3"])
    for rank in (0, 2):
        error = raised(rank, "RuntimeError: CUDA error: uncorrectable ECC error encountered")
        assert retries.after(decide(evidence_of(error), Ending())).swapped
