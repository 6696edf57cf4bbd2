"""A partition of the state topic: finding the entries that make up its shard."""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import msgspec

from streamlearn.config.settings import Config
from streamlearn.errors import StateError, quoted
from streamlearn.kafka.cluster import Cluster, Span
from streamlearn.kafka.reader import Committed, Reader
from streamlearn.state.chunks import Assembler, Entry, Kind

log = logging.getLogger(__name__)


class Mark(msgspec.Struct, frozen=True, omit_defaults=True):
    """The metadata of a committed offset: where to start reading the state, and where it must end."""

    snapshot: int
    sequence: int
    # `model.shards`, so that a worker with another can tell before it joins the group.
    shards: int | None = None
    # With that, the state topic's partitions when the shards were made. All members must agree on it: see `Sharding`.
    spread: int | None = None
    # So that it goes on rising after the state topic was lost.
    generation: int = 0
    # As in the shard's Header, and a digest of the last of its `started_from`.
    first_shards: int = 0
    started: int = 0

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def digest_of(start_from: str | None) -> int:
    return zlib.crc32((start_from or "").encode(errors="replace"))


def mark_of(committed: Committed | None) -> Mark | None:
    """None if the offset is absent, or was set by something other than a worker."""
    try:
        return msgspec.json.decode(committed.metadata, type=Mark) if committed else None
    except msgspec.DecodeError:
        return None


@dataclass(slots=True)
class Latest:
    """The newest whole snapshot, and what follows it."""

    span: Span
    snapshot: Entry | None = None
    journal: list[Entry] = field(default_factory=list)
    damage: StateError | None = None


class StateTopic:
    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._cluster = cluster
        self._reader = reader
        self._topic = cluster.config.topics.state

    def latest(self, partition: int, mark: Mark | None, wanted: Callable[[], bool] = lambda: True) -> Latest:
        """Get `mark` first: a commit is acknowledged before the topic shows it, and that call waits for it."""
        span = self._cluster.span(self._topic, partition)
        latest = Latest(span)
        if mark and span.first < mark.snapshot < span.end:
            span = span._replace(first=mark.snapshot)
        for entry in self.entries(partition, span, wanted):
            if isinstance(entry, StateError):
                latest.damage = latest.damage or entry
            elif entry.kind == Kind.SNAPSHOT:
                latest = Latest(latest.span, entry)
            else:
                latest.journal.append(entry)
        return latest

    def entries(
        self, partition: int, span: Span, wanted: Callable[[], bool] = lambda: True
    ) -> Iterator[Entry | StateError]:
        """Whole entries in order, and an error for each record that fits none.

        Whoever wrote the first record owns the partition. Raises StateError if that is another.
        """
        name, assembler = self._cluster.config.name.encode(), Assembler()
        is_ours, strangers = False, 0
        with closing(self._reader.read(self._topic, partition, *span, wanted)) as fetches:
            for messages in (fetched.messages for fetched in fetches if fetched.messages):
                for key, value, offset in zip(messages.keys, messages.values, messages.offsets.tolist(), strict=True):
                    if key != name and not is_ours:
                        raise foreign_owner(self._cluster.config, key)
                    is_ours = True
                    strangers += key != name
                    try:
                        if key == name and (entry := assembler.add(offset, value or b"")):
                            yield entry
                    except StateError as error:
                        yield error
        if strangers:
            log.warning("something else wrote %d record(s) to %s, which were passed over", strangers, self._topic)


def foreign_owner(config: Config, key: bytes | None) -> StateError:
    """For a partition of the state topic whose first record has this key."""
    owner = quoted((key or b"").decode(errors="replace"))
    return StateError(
        f"the state topic {config.topics.state} belongs to the deployment {owner}, not to {config.name!r}: "
        "give each deployment a `topics.state` of its own"
    )
