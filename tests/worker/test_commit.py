"""A commit that runs beside the loop, and what a failure or a revoke in the middle of it does."""

import json
import threading

import pytest

from streamlearn.kafka.cluster import Partition
from streamlearn.worker.commit import MAX_TRANSACTION_BYTES
from tests.support.events import ring_events
from tests.worker.simulation import FAILURES, Member

EVENTS = 20_000


@pytest.fixture
def member(simulate):
    """In the middle of a backlog: one commit is in flight, and further records have been applied beside it."""
    kafka = simulate(partitions=1)
    member = Member(kafka)
    kafka.targets[0] = member.group
    kafka.send(Partition(kafka.config.topics.events, 0), ring_events(EVENTS))
    # Every poll is full, as in a backlog.
    kafka.random.randint = lambda _, most: most
    while not (member.producer.is_committing and not member.committer.is_empty):
        member.run(1, finishing=["restores"])
    return member


def applied(member):
    (shard,) = member.assignment.running
    return shard.state.report().totals.predictions


def published(kafka):
    return [int(json.loads(value)["id"]) for value in kafka.predictions()]


def test_nothing_is_visible_or_counted_before_its_commit_has_succeeded(member):
    assert (published(member.kafka), member.total("predictions_total")) == ([], 0)
    member.finish("commits")
    assert 0 < len(published(member.kafka)) < applied(member)
    member.committer.commit()
    assert len(published(member.kafka)) == member.total("predictions_total") == applied(member)
    assert member.kafka.committed([("n.events", 0)])[0].offset == applied(member)


@pytest.mark.parametrize("outcome", FAILURES)
def test_a_failed_commit_takes_what_was_applied_beside_it_along_and_each_record_is_counted_once(member, outcome):
    member.producer.outcomes = [outcome]
    member.finish("commits")
    member.turn()
    assert (member.assignment.running, member.committer.byte_limit) == ([], MAX_TRANSACTION_BYTES // 2)
    member.run()
    assert published(member.kafka) == list(range(EVENTS))
    assert (member.total("aborts_total"), member.total("predictions_total")) == (1, EVENTS)


def test_a_revoke_waits_for_the_commit_then_commits_the_rest_and_a_snapshot(member):
    kafka, reached = member.kafka, applied(member)
    kafka.targets.clear()
    member.turn()
    assert (member.group.owned, member.total("aborts_total")) == (set(), 0)
    assert published(kafka) == list(range(reached))
    successor = kafka.load(0)
    assert (successor.offsets, successor.journal_bytes, len(member.checkpoints)) == ([reached], 0, 1)


@pytest.mark.parametrize(("outcomes", "commits"), [(["fails"], 0), (["loses its answer"], 1), ([None, "fails"], 1)])
def test_a_revoke_whose_commit_fails_leaves_the_successor_the_last_one_that_succeeded(member, outcomes, commits):
    kafka, in_flight = member.kafka, member.committer._in_flight[0].metrics._reached[0][2][0]
    member.producer.outcomes = outcomes
    kafka.targets.clear()
    member.turn()
    assert (member.group.owned, member.total("aborts_total")) == (set(), 1)
    assert kafka.load(0).offsets == [len(published(kafka))] == [commits * in_flight]


def test_nothing_more_is_committed_for_a_lost_shard(member):
    member.finish("commits")
    earlier, commits = published(member.kafka), len(member.commits)
    member.group.evict()
    member.kafka.targets.clear()
    member.run(3)
    assert (len(member.commits), member.total("aborts_total")) == (commits, 1)
    assert (published(member.kafka), member.assignment.running, member.producer.written) == (earlier, [], None)


def test_an_idle_shard_commits_its_offsets_again_before_kafka_would_expire_them(simulate):
    kafka = simulate(shards=1)
    member = Member(kafka)
    kafka.targets[0] = member.group
    member.run()
    offsets, kafka.offsets, written = kafka.offsets, {}, kafka.ends["n.state", 0]
    member.run()
    assert (len(offsets), kafka.offsets) == (2, {})
    kafka.now_s += 600
    member.run()
    assert (kafka.offsets, kafka.ends["n.state", 0]) == (offsets, written)


def test_a_worker_that_is_stopped_commits_all_that_it_has_applied(member):
    reached, stop = applied(member), threading.Event()
    stop.set()
    member.close = member.fetcher.close = member.group.close = member.kafka.close = lambda: None
    member.worker.run(stop)
    assert published(member.kafka) == list(range(reached))


def test_a_long_journal_is_replaced_by_a_snapshot_that_is_no_checkpoint(member, monkeypatch, tmp_path):
    monkeypatch.setattr("streamlearn.worker.durable.JOURNAL_FLOOR_BYTES", 100_000)
    member.run()
    successor = member.kafka.load(0)
    assert successor.offsets[0] > EVENTS
    assert successor.journal_bytes <= 100_000
    assert not list(tmp_path.glob("*.ckpt"))


def test_the_state_topic_is_trimmed_to_the_oldest_checkpoint_that_is_kept(member):
    kafka, snapshots = member.kafka, []
    for _ in range(3):
        kafka.send(Partition(kafka.config.topics.events, 0), [{"features": [1]}, "no event"])
        member.run()
        kafka.now_s += 3600
        member.run(1)
        snapshots.append(kafka.load(0).snapshot_offset)
    assert snapshots[0] < kafka.span(kafka.config.topics.state, 0).first == snapshots[1] < snapshots[2]
    assert len(kafka.logs[kafka.config.topics.dead_letters, 0]) == 3
