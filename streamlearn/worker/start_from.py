"""Finding out, before a worker joins the group, whether `model.start_from` can be taken over."""

from collections.abc import Callable
from typing import NamedTuple

from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Cluster, Partition
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import Sharding
from streamlearn.kafka.state_topic import digest_of, marks_of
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
    takeovers, new_count, unread = [], 0, list[Partition]()
    with Reader(cluster) as reader:
        for number in pending:
            shard = Recovery(cluster, reader, learns=False, origin=origin).load(number, wanted)
            if shard.replaced_by:
                takeovers.append(Takeover(number, shard.replaced_by, shard.state.model.learned, shard.state.generation))
            if shard.is_new:
                new_count += 1
                unread += origin.without_offsets(shard)
    # Once some shard has started, what is in the topics has come since, or the user has chosen.
    if new_count == sharding.count and "auto.offset.reset" not in cluster.config.kafka:
        _refuse_backlog(cluster, unread)
    return takeovers


def _refuse_backlog(cluster: Cluster, partitions: list[Partition]) -> None:
    """Only the user knows whether the records that precede a warm start are the ones that its file held."""
    for partition, span in cluster.spans(partitions).items():
        if span.end > span.first:
            raise StateError(
                f"model.start_from: {partition.topic} already holds records, and the checkpoint may have learned them "
                "from a file. Under `kafka`, set `auto.offset.reset: latest` to start after them, or "
                "`auto.offset.reset: earliest` to predict and learn them all"
            )
