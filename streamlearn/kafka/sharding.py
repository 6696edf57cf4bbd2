"""How many shards there are, which partitions each reads, and which assignments make a worker its owner."""

from collections.abc import Collection
from contextlib import suppress

from streamlearn.config.settings import Config
from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Cluster, Partition, Topic
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.state_topic import Mark, StateTopic, marks_of
from streamlearn.state import format_3
from streamlearn.state.checkpoint import decode_header

RESHARD = "stop the workers and run `streamlearn reshard --config FILE`"


class OtherShardsError(StateError):
    """State that is whole, and that was stored under another `model.shards`."""


def shard_count(config: Config) -> int:
    """For a deployment that may have run before, `with_stored_shards` must have filled the setting in."""
    return config.model.shards or 1


def stored_count(shards: int | None, config: Config, topics: dict[str, Topic]) -> int:
    """What the `shards` of a mark or a header stands for."""
    names = (config.topics.events, config.topics.state)
    return format_3.shard_count(shards, (topics[name].partitions for name in names if name in topics))


def with_stored_shards(cluster: Cluster) -> Cluster:
    """The cluster with `model.shards` filled in. Blocks, and raises as a Reader does."""
    return cluster.with_shards(cluster.config.model.shards or stored_shards(cluster) or 1)


def stored_marks(cluster: Cluster) -> list[Mark | None]:
    """By partition of the events topic, if that exists. Blocks, and raises as a Reader does."""
    topics = cluster.topics([cluster.config.topics.events])
    return marks_of(cluster, [Partition(name, at) for name, topic in topics.items() for at in range(topic.partitions)])


def stored_shards(cluster: Cluster) -> int | None:
    """None if nothing that is stored says. Blocks, and raises as a Reader does."""
    config, names = cluster.config, cluster.config.topics
    topics = cluster.topics([names.events, names.state])
    for mark in stored_marks(cluster):
        if mark:
            return stored_count(mark.shards, config, topics)
    # The group's offsets may have expired.
    with Reader(cluster) as reader:
        for number in range(topics[names.state].partitions if names.state in topics else 0):
            # Whoever loads the shard reports state that can't be read.
            with suppress(StateError):
                if snapshot := StateTopic(cluster, reader, outlines=True).latest(number, None).snapshot:
                    return stored_count(decode_header(snapshot.data).shards, config, topics)
    return None


class Sharding:
    """The configured shards, on topics of these sizes.

    Of N shards, shard s reads each partition p with p mod N = s. It belongs to the member that is assigned its
    partition of the state topic.
    """

    def __init__(self, config: Config, topics: dict[str, Topic], mark: Mark | None = None) -> None:
        """`topics` has the inputs and the state topic. A member of the group needs the first shard's `mark`."""
        self._config, self._topics = config, topics
        self.count = shard_count(config)
        # Partitions that are added to the state topic later stand for nothing, or two members could claim one shard.
        size = topics[config.topics.state].partitions
        self.spread = min(mark.spread, size) if mark and mark.spread else size

    @property
    def is_sticky(self) -> bool:
        """Whether a sticky assignor will do. It evens out partitions, so each of them must stand for a shard."""
        return self.spread == self.count

    def inputs(self, number: int) -> list[Partition]:
        """Those of the events topic first. The group's offset for the very first carries the shard's mark."""
        return [
            Partition(topic, at)
            for topic in self._config.topics.inputs
            for at in range(number, self._topics[topic].partitions, self.count)
        ]

    def owned(self, assigned: Collection[Partition]) -> set[int]:
        """The shards of a member that has been assigned these partitions."""
        return {number for number in range(self.count) if self._claim(number) in assigned}

    def _claim(self, number: int) -> Partition:
        # The state topic keeps its partitions after a move to fewer shards. Each shard then takes the first of
        # those that `range` gives one of N members, so that the shards still spread over the workers.
        each, rest = divmod(self.spread, self.count)
        return Partition(self._config.topics.state, number * each + min(number, rest))

    def fits(self, shards: int | None) -> bool:
        """Whether a shard with this `shards` in its mark or header can go on as it is."""
        return stored_count(shards, self._config, self._topics) == self.count

    def require_fit(self, shards: int | None) -> None:
        """Raises OtherShardsError."""
        if not self.fits(shards):
            raise OtherShardsError(
                f"the state was stored with {stored_count(shards, self._config, self._topics)} shard(s), and "
                f"model.shards is {self.count}. Leave the setting out to keep them. Or, to move what was learned and "
                f"what waits, {RESHARD}"
            )


def pairing_problem(config: Config, topics: dict[str, Topic]) -> str | None:
    """For partition counts at which even the same keys and partitioner put a label in another shard than its event."""
    events, shards = config.topics.events, shard_count(config)
    for labels in config.topics.labels:
        if events not in topics or labels not in topics:
            continue
        ours, theirs = topics[events].partitions, topics[labels].partitions
        if ours != theirs and (ours % shards or theirs % shards):
            return (
                f"{events} has {ours} partition(s) and {labels} has {theirs}: a label must reach the same model as its "
                "event. Set `model.shards: 1`, or give both topics the same keys and partitioner, and counts that are "
                f"equal or both multiples of {shards}"
            )
    return None
