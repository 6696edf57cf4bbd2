"""`streamlearn export`."""

import logging
from pathlib import Path

from streamlearn.commands.output.plain_text import show
from streamlearn.errors import StateError, StreamlearnError
from streamlearn.kafka.cluster import connect_to
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.state_topic import StateTopic
from streamlearn.state.checkpoint import decode_header
from streamlearn.state.chunks import Kind
from streamlearn.state.folder import CheckpointFolder

log = logging.getLogger(__name__)


def export_snapshots(config: Path, out: str) -> None:
    """Write each whole snapshot of the state topic to a file, and print its path. Raises StreamlearnError."""
    cluster = connect_to(config)
    topic, folder, written = cluster.config.topics.state, CheckpointFolder(out, cluster.config.name), 0
    if not (found := cluster.topics([topic])):
        raise StateError(f"the state topic {topic} doesn't exist")
    with Reader(cluster) as reader:
        for number in range(found[topic].partitions):
            for entry in StateTopic(cluster, reader).entries(number, cluster.span(topic, number)):
                try:
                    if isinstance(entry, StateError):
                        raise entry
                    # One without inputs only marks a shard that `reshard` has retired.
                    if entry.kind == Kind.SNAPSHOT and (header := decode_header(entry.data)).inputs:
                        show(folder.store.location_of(folder.write(header, [memoryview(entry.data)])))
                        written += 1
                except StateError as error:
                    log.warning("partition %d: passing over an entry: %s", number, error)
                except OSError as error:
                    raise StreamlearnError(f"can't write to {out}: {error.strerror}") from None
    if not written:
        raise StateError(f"the state topic {topic} holds no whole snapshot")
