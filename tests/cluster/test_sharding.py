"""Which partitions a shard reads, and whose it is."""

import pytest

from streamlearn.kafka.cluster import Partition, Topic
from streamlearn.kafka.sharding import Sharding
from streamlearn.kafka.state_topic import Mark
from tests.support.foreign import config_with


def sharding(shards, events, labels, state, mark=None):
    config = config_with(model={"task": "binary", "shards": shards}, topics={"labels": "labels"})
    sizes = {"n.events": events, "labels": labels, "n.state": state}
    return Sharding(config, {name: Topic(name, size) for name, size in sizes.items()}, mark)


def by_range(partitions, members):
    """The state topic's partitions, as Kafka's `range` assignor shares them out."""
    each, rest = divmod(partitions, members)
    starts = [member * each + min(member, rest) for member in range(members + 1)]
    return [{Partition("n.state", at) for at in range(*starts[member : member + 2])} for member in range(members)]


def test_every_partition_is_read_by_one_shard():
    own = sharding(3, 7, 2, 3)
    assert own.inputs(0) == [("n.events", 0), ("n.events", 3), ("n.events", 6), ("labels", 0)]
    assert own.inputs(2) == [("n.events", 2), ("n.events", 5)]


@pytest.mark.parametrize("state", range(1, 14))
def test_as_many_workers_as_shards_get_one_each_however_wide_the_state_topic_was_left(state):
    for shards in range(1, state + 1):
        own = sharding(shards, 24, 24, state)
        assert [own.owned(assigned) for assigned in by_range(state, shards)] == [{number} for number in range(shards)]


def test_workers_from_before_and_after_the_state_topic_was_widened_agree_on_the_owners():
    before, after = sharding(3, 12, 12, 3), sharding(3, 12, 12, 12, Mark(0, 1, 3, 3))
    assert all(before.owned(assigned) == after.owned(assigned) for assigned in by_range(12, 12))


@pytest.mark.parametrize(
    ("stored", "configured", "events", "state", "fits"),
    [
        (None, 1, 1, 1, True),
        (None, 1, 12, 1, True),
        (None, 1, 12, 12, False),
        (None, 12, 12, 12, True),
        (None, 4, 4, 12, True),
        (12, 1, 12, 12, False),
        (3, 3, 12, 12, True),
        (3, 1, 12, 3, False),
    ],
)
def test_stored_shards_fit_only_if_each_would_go_on_reading_its_partitions(stored, configured, events, state, fits):
    assert sharding(configured, events, events, state).fits(stored) == fits
