"""`streamlearn export`."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

from streamlearn.commands.output.plain_text import show
from streamlearn.errors import BrokerError, StateError, StreamlearnError
from streamlearn.kafka.checkpoint_topic import opener_of
from streamlearn.kafka.cluster import Cluster, connect_to
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import shard_count, stored_marks, stored_shards
from streamlearn.kafka.state_topic import StateTopic
from streamlearn.state.checkpoint import Header, decode_header
from streamlearn.state.chunks import Kind
from streamlearn.state.folder import CheckpointFolder
from streamlearn.state.stores import open_store, read_location
from streamlearn.worker.recovery import Recovery

log = logging.getLogger(__name__)


def export_checkpoints(config: Path, locations: list[str], out: str) -> None:
    """Write these, or else the state topic's snapshots, to files, and print their paths. Raises StreamlearnError."""
    cluster, store = connect_to(config), open_store(out)
    for header, data in _named(cluster, locations) if locations else _snapshots(cluster):
        try:
            folder = CheckpointFolder(store, header.name or cluster.config.name)
            show(store.location_of(folder.write(header, [memoryview(data)])))
        except OSError as error:
            raise StreamlearnError(f"can't write to {out}: {error.strerror}") from None


def _named(cluster: Cluster, locations: list[str]) -> Iterator[tuple[Header, bytes | bytearray]]:
    for location in locations:
        data = read_location(location, opener_of(cluster))
        yield decode_header(data), data


def _snapshots(cluster: Cluster) -> Iterator[tuple[Header, bytearray]]:
    """The whole ones, and then what stopped workers committed after them. Raises StateError if any of that is lost."""
    topic = cluster.config.topics.state
    if not (found := cluster.topics([topic])):
        raise StateError(f"the state topic {topic} doesn't exist")
    # By partition, the sequence of its newest whole snapshot, or None if anything follows that.
    ends: dict[int, int | None] = {}
    with Reader(cluster) as reader:
        for number in range(found[topic].partitions):
            for entry in StateTopic(cluster, reader).entries(number, cluster.span(topic, number)):
                if number in ends:
                    ends[number] = None
                try:
                    if isinstance(entry, StateError):
                        raise entry
                    if entry.kind != Kind.SNAPSHOT:
                        continue
                    if (header := decode_header(entry.data)).inputs:
                        ends[number] = header.sequence
                        yield header, entry.data
                    else:
                        # One without inputs only marks a shard that `reshard` has retired.
                        ends.pop(number, None)
                except StateError as error:
                    log.warning("partition %d: passing over an entry: %s", number, error)
        if not ends:
            raise StateError(f"the state topic {topic} holds no whole snapshot")
        yield from _current(cluster.with_shards(stored_shards(cluster) or 1), reader, ends)


def _current(cluster: Cluster, reader: Reader, ends: dict[int, int | None]) -> Iterator[tuple[Header, bytearray]]:
    """A snapshot of each shard whose last commit is in none. One that fails doesn't hold up the others."""
    # In this order, since a worker commits before it leaves.
    has_workers, problems = bool(cluster.group().members), []
    committed = {number: mark.sequence for number, mark in enumerate(stored_marks(cluster)) if mark}
    # One moment for all shards, by which a rollback finds the files that go together.
    now_ms = time.time_ns() // 1_000_000
    for number in sorted({*range(shard_count(cluster.config)), *ends}):
        if (end := ends.get(number)) is not None and end >= committed.get(number, 0):
            continue
        try:
            if has_workers and number in ends:
                log.warning("partition %d: what came after its last snapshot is left out until workers leave", number)
            elif shard := Recovery(cluster, reader).stored(number):
                header, pieces, _ = shard.snapshot(cluster.config.name, now_ms)
                yield header, bytearray().join(pieces)
            else:
                problems.append(f"partition {number} of {cluster.config.topics.state} holds no whole snapshot")
        except (StateError, BrokerError) as error:
            problems.append(f"partition {number}: the files lack what came after its last snapshot: {error}")
    if problems:
        raise StateError("; ".join(problems))
