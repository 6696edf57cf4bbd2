"""How many shards a deployment has stored, which is what `model.shards` means where it is left out."""

from contextlib import closing, suppress

from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.fetching import Partition
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import stored_count
from streamlearn.kafka.state_topic import StateTopic, marks_of
from streamlearn.state.checkpoint import decode_header


def with_stored_shards(cluster: Cluster) -> Cluster:
    """The cluster with `model.shards` filled in. Blocks, and raises as a Reader does."""
    return cluster.with_shards(cluster.config.model.shards or stored_shards(cluster) or 1)


def stored_shards(cluster: Cluster) -> int | None:
    """None if nothing that is stored says. Blocks, and raises as a Reader does."""
    config, names = cluster.config, cluster.config.topics
    topics = cluster.topics([names.events, names.state])
    sizes = {name: topic.partitions for name, topic in topics.items()}
    events = [Partition(names.events, number) for number in range(sizes.get(names.events, 0))]
    for mark in marks_of(cluster, events):
        if mark:
            return stored_count(mark.shards, config, topics)
    # The group's offsets may have expired.
    with closing(Reader(cluster)) as reader:
        for number in range(sizes.get(names.state, 0)):
            # Whoever loads the shard reports state that can't be read.
            with suppress(StateError):
                if snapshot := StateTopic(cluster, reader).latest(number, None).snapshot:
                    return stored_count(decode_header(snapshot.data).shards, config, topics)
    return None
