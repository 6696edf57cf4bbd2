"""Keeping the replicas current: the newest snapshot of each shard, and then its journal as it is committed."""

import asyncio
import contextlib
import gc
import logging
import threading
import time
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from streamlearn.codecs.messages import Messages
from streamlearn.config.settings import Config, ShardSettings
from streamlearn.errors import BrokerError, StateError
from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import CONNECT_TIMEOUT_S, Cluster, Partition
from streamlearn.kafka.fetching import Run
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.state_topic import EntryReader, Latest, Mark, from_snapshot, marks_of
from streamlearn.records import Batch
from streamlearn.serve.ends import Ends
from streamlearn.serve.replicas import Replica, Replicas
from streamlearn.state.checkpoint import decode_checkpoint
from streamlearn.state.journal import decode_journal, replay
from streamlearn.stored import require
from streamlearn.throttle import Throttle
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS, warm_up

log = logging.getLogger(__name__)

_RETRY_AFTER_S = 1.0
_WARN_EVERY_S = 10.0
# Once it is this far behind it starts afresh, with new clients and from the newest snapshots.
_GIVE_UP_AFTER_S = 30.0


@dataclass(slots=True)
class _Progress:
    """One partition of the state topic."""

    # All below this offset has been read. Nothing is served from it until that is where the partition once ended.
    position: int
    reader: EntryReader
    # What is read and not applied.
    latest: Latest
    # Of the last entry applied. None before the first snapshot.
    sequence: int | None = None

    @property
    def is_loaded(self) -> bool:
        return self.position >= self.latest.span.end

    def take(self, messages: Messages, run: Run) -> None:
        """Raises StateError if the partition is another deployment's."""
        self.position = run.next_offset
        self.latest.extend(self.reader.read(messages[run.start : run.stop]))

    def batches(self, number: int) -> Iterator[Batch]:
        """Takes the entries of the journal. Raises StateError."""
        while self.latest.journal:
            entry = decode_journal(self.latest.journal.popleft().data, number)
            require(entry.sequence - 1 == self.sequence, f"an entry of shard {number} is missing")
            self.sequence = entry.sequence
            yield from entry.batches


class Follower:
    """Runs on a thread of its own, which reads and decodes. Whatever touches a served shard goes to the event loop."""

    def __init__(
        self, config: Config, replicas: Replicas, loop: asyncio.AbstractEventLoop, stop: threading.Event
    ) -> None:
        self._config, self._replicas, self._loop, self._stop = config, replicas, loop, stop
        self._compiled: set[ShardSettings] = set()
        self._warning = Throttle(_WARN_EVERY_S)

    def run(self) -> None:
        """Blocks until `stop` is set. Until it is ready, it raises for what only a person can mend."""
        self._compile(self._config.shard_settings)
        gc.freeze()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        while not self._stop.is_set():
            try:
                self._follow(Cluster(self._config))
            except (BrokerError, StateError) as error:
                if not (self._replicas.is_ready or isinstance(error, Unavailable)):
                    raise
                self._warn(error)
                # Damage lasts until the next snapshot, and each try loads one.
                self._stop.wait(_WARN_EVERY_S if isinstance(error, StateError) else _RETRY_AFTER_S)

    def _follow(self, cluster: Cluster) -> None:
        cluster.connect(CONNECT_TIMEOUT_S, lambda: not self._stop.is_set())
        topic = self._config.topics.state
        with contextlib.closing(Ends(cluster)) as ends, Reader(cluster, follows=True) as tail:
            spans = ends.first_spans
            partitions = [
                _Progress(from_snapshot(span, mark).first, EntryReader(self._config), Latest(span))
                for span, mark in zip(spans, _marks(cluster, len(spans)), strict=True)
            ]
            for number in self._replicas.by_number.keys() - range(len(partitions)):
                self._on_loop(self._replicas.replace(number, None))
            added, loading_s = 0, time.monotonic()
            while not self._stop.is_set():
                # One shard is loaded at a time, which bounds the memory for it.
                while added < len(partitions) and (not added or partitions[added - 1].is_loaded):
                    tail.follow(topic, added, partitions[added].position)
                    added += 1
                is_loading, fetches = not partitions[added - 1].is_loaded, tail.poll(topic)
                for messages, runs in fetches:
                    for run in runs:
                        partitions[run.partition.number].take(messages, run)
                for number, progress in enumerate(partitions):
                    if progress.is_loaded:
                        self._apply(number, progress)
                loading_s = time.monotonic() if is_loading and fetches else loading_s
                if moment_s := ends.reached([progress.position for progress in partitions]):
                    self._reached(moment_s, partitions)
                if time.monotonic() - max(ends.oldest_s, loading_s) > _GIVE_UP_AFTER_S:
                    raise Unavailable(f"it is over {_GIVE_UP_AFTER_S:g} s behind, and starts from the newest snapshots")

    def _apply(self, number: int, progress: _Progress) -> None:
        """A snapshot is always loaded, since it may hold another model, and puts any rounding right."""
        latest = progress.latest
        if latest.damage:
            raise StateError(f"partition {number} of {self._config.topics.state}: {latest.damage}")
        if not latest.snapshot:
            if latest.journal:
                self._on_loop(self._replicas.apply(number, list(progress.batches(number))))
            return
        checkpoint, latest.snapshot = decode_checkpoint(latest.snapshot.data), None
        header, shard, before = checkpoint.header, checkpoint.shard, self._replicas.by_number.get(number)
        progress.sequence = header.sequence
        self._compile(shard.settings)
        for batch in progress.batches(number):
            replay(shard, batch)
        # A shard that `reshard` has retired has no inputs.
        events = tuple(source.partition for source in header.inputs if source.topic == header.inputs[0].topic)
        self._on_loop(self._replicas.replace(number, Replica(shard, events, header.shards) if events else None))
        if events and (not before or before.shard.generation != shard.generation):
            log.info("partition %d: serving generation %d at step %d", number, shard.generation, shard.model.learned)

    def _reached(self, asked_s: float, partitions: list[_Progress]) -> None:
        """The replicas hold all that the topic held at that moment."""
        if not self._replicas.is_ready:
            self._on_loop(self._replicas.all_loaded())
        if self._replicas.is_ready and all(partitions[number].sequence for number in self._replicas.by_number):
            self._replicas.current_s = asked_s
        else:
            self._warn(f"no worker has stored every shard in {self._config.topics.state}")

    def _compile(self, settings: ShardSettings) -> None:
        if settings not in self._compiled:
            warm_up(replace(settings, predictions=replace(settings.predictions, reasons=1)), self._stop)
            self._compiled.add(settings)

    def _on_loop(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _warn(self, cause: object) -> None:
        if not self._stop.is_set() and self._warning.is_due(time.monotonic()):
            replicas = self._replicas
            doing = f"answering from a model {replicas.age_s:.0f} s old" if replicas.is_ready else "waiting for a model"
            log.warning("%s: %s", doing, cause)


def _marks(cluster: Cluster, count: int) -> list[Mark | None]:
    """They only save reading old snapshots, so a login needs no right to see them."""
    try:
        return marks_of(cluster, [Partition(cluster.config.topics.events, number) for number in range(count)])
    except BrokerError:
        return [None] * count
