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
from streamlearn.kafka.sharding import stored_shards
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
    """The whole ones, and one more for a journal that stopped workers have left. Raises StateError if there is none."""
    topic, has_any, journalled = cluster.config.topics.state, False, []
    if not (found := cluster.topics([topic])):
        raise StateError(f"the state topic {topic} doesn't exist")
    with Reader(cluster) as reader:
        for number in range(found[topic].partitions):
            ends_in_journal = False
            for entry in StateTopic(cluster, reader).entries(number, cluster.span(topic, number)):
                try:
                    if isinstance(entry, StateError):
                        raise entry
                    ends_in_journal = entry.kind == Kind.JOURNAL
                    # One without inputs only marks a shard that `reshard` has retired.
                    if entry.kind == Kind.SNAPSHOT and (header := decode_header(entry.data)).inputs:
                        has_any = True
                        yield header, entry.data
                except StateError as error:
                    log.warning("partition %d: passing over an entry: %s", number, error)
            if ends_in_journal:
                journalled.append(number)
        if journalled:
            yield from _current(cluster, reader, journalled)
    if not has_any:
        raise StateError(f"the state topic {topic} holds no whole snapshot")


def _current(cluster: Cluster, reader: Reader, numbers: list[int]) -> Iterator[tuple[Header, bytearray]]:
    if cluster.group().members:
        for number in numbers:
            log.warning("partition %d: what came after its last snapshot is left out while workers run", number)
        return
    recovery = Recovery(cluster.with_shards(stored_shards(cluster) or 1), reader)
    # One moment for all shards, by which a rollback finds the files that go together.
    now_ms = time.time_ns() // 1_000_000
    for number in numbers:
        try:
            if shard := recovery.stored(number):
                header, pieces, _ = shard.snapshot(cluster.config.name, now_ms)
                yield header, bytearray().join(pieces)
        except StateError as error:
            log.warning("partition %d: passing over the journal: %s", number, error)
        except BrokerError as error:
            raise BrokerError(
                f"partition {number}: the files lack what came after its last snapshot: {error}"
            ) from None
