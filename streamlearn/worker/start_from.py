"""Finding out, before a worker joins the group, whether `model.start_from` can be taken over."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.fetching import Partition
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import Sharding
from streamlearn.kafka.state_topic import digest_of, marks_of
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.origin import Origin
from streamlearn.worker.recovery import Recovery


class Takeover(NamedTuple):
    """What a shard would take over."""

    number: int
    location: str
    learned: int
    generation: int


def rehearse(cluster: Cluster, sharding: Sharding, origin: Origin, wanted: Callable[[], bool]) -> list[Takeover]:
    """Load each shard as a worker would, and write nothing. Raises as Recovery does.

    Once every shard has taken the checkpoint over, neither it nor the state is read.
    """
    if not (start_from := cluster.config.model.start_from):
        return []
    marks = marks_of(cluster, [sharding.inputs(number)[0] for number in range(sharding.count)])
    pending = [number for number, mark in enumerate(marks) if not mark or mark.started != digest_of(start_from)]
    with closing(Reader(cluster)) as reader:
        recovery, takeovers, new = Recovery(cluster, reader, learns=False, origin=origin), [], []
        for shard in (recovery.load(number, wanted) for number in pending):
            if shard.replaced_by:
                state = shard.state
                takeovers.append(Takeover(shard.number, shard.replaced_by, state.model.learned, state.generation))
                new += [_without_offsets(shard, origin)] if shard.is_new else []
    # Once some shard has started, what is in the topics has come since, or the user has chosen.
    if len(new) == sharding.count:
        refuse_backlog(cluster, [own for partitions in new for own in partitions])
    return takeovers


def refuse_backlog(cluster: Cluster, partitions: list[Partition]) -> None:
    """Only the user knows whether the records that precede a warm start are the ones that its file held."""
    if "auto.offset.reset" in cluster.config.kafka:
        return
    for own in partitions:
        if (span := cluster.span(*own)).end > span.first:
            raise StateError(
                f"model.start_from: {own.topic} already holds records, and the checkpoint may have learned them from "
                "a file. Under `kafka`, set `auto.offset.reset: latest` to start after them, or "
                "`auto.offset.reset: earliest` to predict and learn them all"
            )


def _without_offsets(shard: DurableShard, origin: Origin) -> list[Partition]:
    known = {(own.topic_id, own.partition) for own in origin.header_for(shard.number).inputs}
    return [Partition(own.topic, own.partition) for own in shard.inputs if (own.topic_id, own.partition) not in known]
