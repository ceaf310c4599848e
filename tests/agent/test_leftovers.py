"""What an agent does about the processes that its ranks leave."""

import itertools
from unittest import mock

import pytest

from ezpz.agent import leftovers


@pytest.mark.parametrize(
    ("looks", "is_ended"),
    [([False, True, False], False), ([True, False, True, False], False), ([True], True)],
    ids=["a helper ends", "a child ends, then a helper", "a child stays"],
)
def test_only_what_outlasts_its_time_is_ended(looks, is_ended):
    agent = mock.Mock(ranks=[mock.Mock(status=0, pipes=[])], all_ended=True)
    agent.config.grace = 0.05
    agent.stopper.configure_mock(is_stopping=False, is_held=False, **{"writers.active_at": -1})
    agent.uplink.output.is_full = False
    agent.family.members.return_value = []
    agent.family.is_at_work.side_effect = itertools.chain(looks, itertools.repeat(looks[-1]))
    leftovers.finish(agent)
    assert (agent.warn.called, agent.family.signal.called) == (is_ended, is_ended)
