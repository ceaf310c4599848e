"""The arithmetic, and what rank 0 accepts from the store."""

import json
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ezpz.history.sync import messages
from ezpz.history.sync.merge import Merger
from ezpz.history.sync.steps import StepCounter, Update

NUMBERS = st.floats(-1e6, 1e6) | st.sampled_from([np.nan, np.inf, -np.inf])
METRICS = st.dictionaries(st.sampled_from("abc"), NUMBERS)


@pytest.mark.filterwarnings("ignore:invalid value")
@given(st.lists(st.lists(METRICS, max_size=5), min_size=1, max_size=5), st.randoms())
def test_any_keys_in_any_order_of_arrival_give_numpys_statistics(ranks, random):
    ranks = [[{"loss": 0.0, **metrics} for metrics in steps] for steps in ranks]
    arrivals = []
    for rank, steps in enumerate(ranks):
        clock = StepCounter()
        backlog = deque(("h", clock.place(Update(0, "site", None, each))) for each in steps)
        data = messages.encode(0, messages.UPDATING, "", [], messages.batch(backlog))
        arrivals += [(rank, record) for _, record in messages.decode(data).records]
    random.shuffle(arrivals)
    merger = Merger()
    merger.world_size = len(ranks)
    for rank, record in arrivals:
        merger.add(rank, record)
    steps = dict.fromkeys(record.position[2] for _, record in arrivals)
    for step, row in zip(steps, merger.take(everything=True), strict=True):
        here = [each[step] for each in ranks if step < len(each)]
        for key in {key for metrics in here for key in metrics}:
            values = [metrics[key] for metrics in here if key in metrics]
            expected = [f(values) for f in (np.mean, np.min, np.max, np.std, len)]
            np.testing.assert_allclose(row.statistics[key][:5], expected, 1e-9, 1e-9)


def counted(*steps, site="train", **more):
    return [(site, None, {"loss": step, **more}) for step in steps]


def stepped(*steps, name="loss"):
    return [("", step, {name: step, "lr": 0}) for step in steps]


def in_epochs(*epochs):
    return [("train", None, {"epoch": epoch, "loss": epoch}) for epoch in epochs]


# The updates of rank 0 and of rank 1, and whether a warning is due. Each loss is its true step.
PATTERNS = {
    "a skip": (counted(0, 1, 2), counted(0, 2), True),
    "a skip with step=": (stepped(0, 1, 2), stepped(0, 2), False),
    "a skipped epoch": (in_epochs(0, 1, 2, 2), in_epochs(0, 2, 2), False),
    "skipped epochs": (in_epochs(0, 1, 2, 3), in_epochs(1, 3), False),
    "folds": (in_epochs(0, 1, 0, 1), in_epochs(0, 1, 0, 1), False),
    "an evaluation's own line": (counted(9, site="eval") + counted(0, 1), counted(0, 1), False),
    "an evaluation's shared line": (counted(0, 9, 1), counted(0, 1), True),
    "an evaluation at the same step": (stepped(0, 1, 1, 2), stepped(0, 1, 2), True),
    "an evaluation with other steps": (
        stepped(5) + stepped(0, name="val") + stepped(6),
        stepped(5, 6),
        True,
    ),
    "steps on one rank": (counted(0, step=0) + counted(1, step=1), counted(0, 1), True),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_steps_are_matched_rightly_or_warned_about(name):
    *ranks, warned = PATTERNS[name]
    merger = Merger()
    merger.world_size = 2
    for rank, updates in enumerate(ranks):
        clock = StepCounter()
        for update in updates:
            merger.add(rank, clock.place(Update(0, *update)))
    assert ("loss" in merger.possibly_mismatched()) == warned
    assert warned or not any(row.statistics["loss"][3] for row in merger.take(everything=True))


def test_between_collectives_a_skipped_step_shifts_no_other():
    merger = Merger()
    merger.world_size = 2
    for rank, steps in enumerate([(0, 1, 1, 2, 3, 5), (0, 2, 3, 4, 5)]):
        clock = StepCounter()
        for step in steps:
            merger.add(rank, clock.place(Update(0, "train", None, {"loss": step}, 3 * step + 1)))
    rows = [row.statistics["loss"] for row in merger.take(everything=True)]
    assert [(mean, ranks) for mean, _, _, _, ranks, _ in rows] == [
        *((0, 2), (1, 1), (1, 1), (2, 2), (3, 2), (5, 2), (4, 1))
    ]


def test_records_keep_their_order_in_a_message():
    clock = StepCounter()
    given = [{"loss": 0}, {"loss": 1, "extra": 1}, {"loss": 2}]
    backlog = deque(("h", clock.place(Update(0, "site", None, metrics))) for metrics in given)
    message = messages.decode(messages.encode(0, "updating", "", [], messages.batch(backlog)))
    assert [record.values[0] for _, record in message.records] == [0, 1, 2]


def block(names, row, layout=0):
    return json.dumps(
        [0, "updating", "host", [], [["h", "site", names]], [[layout, *row]]]
    ).encode()


BAD = {
    "pickle": b"\x80\x04K\x01.",
    "deep": b"[" * 100_000,
    "long": block(["a" * messages.MAX_BYTES], [0, 0, 0, 0, 1]),
    "object": b"{}",
    "state": b'[0, "other", "host", [], [], []]',
    "name": block([["a"]], [0, 0, 0, 0, 1]),
    "count": block(["a"], [0, 0, 0, 0, 1, 2]),
    "value": block(["a"], [0, 0, 0, 0, None]),
    "layout": block(["a"], [0, 0, 0, 0, 1], layout=1),
    "huge": block(["a"], [0, 0, 0, 0, 10**400]),
    "step": block(["a"], [0, 10**400, 0, 0, 1]),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_message_that_is_not_ours_is_refused(kind):
    assert messages.decode(block(["a"], [0, 0, 0, 0, 1])).records
    with pytest.raises(ValueError):
        messages.decode(BAD[kind])


def test_a_long_backlog_goes_in_messages_that_the_store_takes():
    record = StepCounter().place(Update(0, "site", None, {f"m{n}": -1 / 3e300 for n in range(50)}))
    backlog, sizes = deque([("h", record)] * 5000), []
    while backlog:
        sizes.append(len(messages.encode(0, "updating", "", [], messages.batch(backlog))))
    assert len(sizes) > 1 and max(sizes) < messages.MAX_BYTES
