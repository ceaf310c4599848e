"""How long rank 0 waits for another rank, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from ezpz.history.sync import messages, peers
from ezpz.history.sync.store_channel import StoreChannel


@pytest.fixture
def job(monkeypatch):
    job = SimpleNamespace(now=1000.0, peers=peers.Peers())
    monkeypatch.setattr(peers, "time", SimpleNamespace(monotonic=lambda: job.now))
    job.peers.expect(2, job.now)
    return job


def hear(job, after, records=(), finalized=()):
    job.now += after
    job.peers[1].hear(messages.RankMessage(messages.BUSY, "", [*finalized], [*records]), job.now)


def update(job, after):
    hear(job, after, [("h", None)])


def seconds_waited(job, history, **message):
    wait = job.peers.begin_wait(history, peers.IDLE_AFTER, 0)
    while wait.working():
        hear(job, 1, **message)
    assert not wait.gaps()
    return wait.seconds()


def test_an_idle_rank_is_waited_for_once_until_somebody_updates(job):
    update(job, 1)
    assert [seconds_waited(job, history) for history in ("h", "other", None)] == [11, 0, 0]
    update(job, 0)
    assert seconds_waited(job, "h") == 11
    job.peers.own_update = job.now
    assert seconds_waited(job, "h") == 11


def test_a_rank_that_has_finalized_everything_is_not_waited_for_at_exit(job):
    update(job, 1)
    assert seconds_waited(job, None, finalized=["h", None]) == 1


def test_a_rank_that_sends_seldom_counts_as_alive_between_its_messages(job):
    update(job, 1)
    job.now += peers.DEAD_AFTER + 3
    assert job.peers.alive(slack=4) == [1]
    assert job.peers.alive(slack=2) == []


@pytest.mark.parametrize(
    ("ranks", "seconds"), [(64, 0.25), (65, 1), (1024, 1), (1025, 2), (8192, 2), (40960, 10)]
)
def test_the_ranks_of_a_larger_job_send_less_often(ranks, seconds):
    channel = StoreChannel()
    channel.world_size = ranks
    assert channel.interval == seconds
