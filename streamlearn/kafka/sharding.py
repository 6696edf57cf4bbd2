"""Which partitions each shard reads, and which of the group's assignments make a worker its owner."""

from collections.abc import Collection

from streamlearn.config.settings import Config
from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Topic
from streamlearn.kafka.fetching import Partition
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.state_topic import Mark, mark_of

RESHARD = "stop the workers and run `streamlearn reshard --config FILE`"


class OtherShardsError(StateError):
    """State that is whole, and that was stored under another `model.shards`."""


class Sharding:
    """The configured shards, on topics of these sizes.

    With `model.shards`, shard s reads each partition p with p mod N = s, and belongs to the member that is assigned
    its partition of the state topic. Without, shard s reads partition s, and belongs to the member that has that.
    """

    def __init__(self, config: Config, topics: dict[str, Topic], mark: Mark | None = None) -> None:
        """`topics` has the inputs and the state topic. A member of the group needs the first shard's `mark`."""
        self._names, self._configured = config.topics, config.model.shards
        self._sizes = {name: topics[name].partitions for name in (*self._names.inputs, self._names.state)}
        self.count = self._configured or self._sizes[self._names.events]
        # Partitions that are added to the state topic later stand for nothing, or two members could claim one shard.
        size = self._sizes[self._names.state]
        self.spread = self._configured and min(mark.spread if mark and mark.spread else size, size)
        # Then a shard reads the same partitions whether `model.shards` is set or not.
        self._is_aligned = set(self._sizes.values()) == {self.count}

    def inputs(self, number: int) -> list[Partition]:
        """Those of the events topic first. The group's offset for the very first carries the shard's mark."""
        if not self._configured:
            return [Partition(topic, number) for topic in self._names.inputs]
        return [
            Partition(topic, at) for topic in self._names.inputs for at in range(number, self._sizes[topic], self.count)
        ]

    def marks(self, reader: Reader) -> list[Mark | None]:
        """Each shard's. Blocks, and raises as the reader does."""
        return list(map(mark_of, reader.committed([self.inputs(number)[0] for number in range(self.count)])))

    @property
    def claims_inputs(self) -> bool:
        """Whether an owner must be assigned the inputs, which shuts out a member that runs without `model.shards`."""
        return not self._configured or self._is_aligned

    @property
    def subscription(self) -> list[str]:
        """It always has the state topic, which tells these members from those that can't read format 2."""
        return [*(self._names.inputs if self.claims_inputs else ()), self._names.state]

    def owned(self, assigned: Collection[Partition]) -> set[int]:
        """The shards of a member that has been assigned these partitions."""
        numbers = range(self.count) if self._configured else {partition.number for partition in assigned}
        return {number for number in numbers if all(claim in assigned for claim in self._claims(number))}

    def _claims(self, number: int) -> list[Partition]:
        claims = self.inputs(number) if self.claims_inputs else []
        if self.spread:
            # The state topic keeps its partitions after a move to fewer shards. Each shard then takes the first of
            # those that `range` gives one of N members, so that the shards still spread over the workers.
            each, rest = divmod(self.spread, self.count)
            claims.append(Partition(self._names.state, number * each + min(number, rest)))
        return claims

    def fits(self, stored: int | None) -> bool:
        """Whether shards that were stored under this `model.shards` can go on as they are."""
        if stored is None:
            return self._configured in (None, self._sizes[self._names.state])
        return stored == self.count and (bool(self._configured) or self._is_aligned)

    def require_fit(self, stored: int | None) -> None:
        """Raises OtherShardsError."""
        if not self.fits(stored):
            was = f"with `model.shards: {stored}`" if stored else "for each partition, without `model.shards`"
            now = f"`model.shards: {self._configured}`" if self._configured else "a model for each partition"
            raise OtherShardsError(
                f"the state was stored {was}, and the configuration asks for {now}. "
                f"Put the setting back, or, to keep what was learned and what waits, {RESHARD}"
            )


def split_warning(config: Config, topics: dict[str, Topic]) -> str | None:
    """For several partitions that are several models without anyone having asked for that."""
    events, state = topics.get(config.topics.events), topics.get(config.topics.state)
    # With too few partitions in the state topic nothing runs, and `partition_problems` says what to set.
    if config.model.shards or not events or not 1 < events.partitions <= (state or events).partitions:
        return None
    count = events.partitions
    return (
        f"{config.topics.events} has {count} partitions and `model.shards` isn't set, so there are {count} separate "
        f"models, each of which learns from its own partition alone. Set `model.shards: 1` for one model, which is "
        f"more accurate, or `model.shards: {count}` to keep them. If this deployment has already run, one model "
        "also needs `streamlearn reshard`"
    )


def pairing_problem(config: Config, topics: dict[str, Topic]) -> str | None:
    """For partition counts at which even the same keys and partitioner put a label in another shard than its event."""
    events, labels, shards = config.topics.events, config.topics.labels, config.model.shards
    if events not in topics or labels not in topics:
        return None
    ours, theirs = topics[events].partitions, topics[labels].partitions
    if ours == theirs or (shards and ours % shards == theirs % shards == 0):
        return None
    counts = f"counts that are equal or both multiples of {shards}" if shards else "the same count"
    return (
        f"{events} has {ours} partition(s) and {labels} has {theirs}: a label must reach the same model as its event. "
        f"Set `model.shards: 1`, or give both topics the same keys and partitioner, and {counts}"
    )
