"""Keeping the replicas current: the newest snapshot of each shard, and then its journal as it is committed."""

import asyncio
import contextlib
import gc
import logging
import threading
import time
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from streamlearn.config.settings import Config, ShardSettings
from streamlearn.errors import BrokerError, StateError
from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import CONNECT_TIMEOUT_S, Cluster, Span, Topic
from streamlearn.kafka.fetching import Fetched, Partition
from streamlearn.kafka.state_tail import StateTail
from streamlearn.kafka.state_topic import foreign_owner
from streamlearn.serve.replicas import Replica, Replicas
from streamlearn.state.checkpoint import decode_checkpoint
from streamlearn.state.chunks import Assembler, Entry, Kind
from streamlearn.state.journal import decode_journal
from streamlearn.stored import require
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS, warm_up

log = logging.getLogger(__name__)

_ASK_EVERY_S = 0.2
_RETRY_AFTER_S = 1.0
_WARN_EVERY_S = 10.0
# Once it is this far behind it starts afresh, with new clients and from the newest snapshots.
_GIVE_UP_AFTER_S = 30.0


@dataclass(slots=True)
class _Progress:
    """One partition of the state topic."""

    # All below this offset has been read. Nothing is served from it until that is where the partition once ended.
    position: int
    first_end: int
    assembler: Assembler = field(default_factory=Assembler)
    # Read and not applied. A snapshot makes all before it needless.
    entries: list[Entry] = field(default_factory=list)
    # Of the last entry applied. None before the first snapshot.
    sequence: int | None = None
    is_ours: bool = False

    @property
    def is_loaded(self) -> bool:
        return self.position >= self.first_end


class Follower:
    """Runs on a thread of its own, which reads and decodes. Whatever touches a served shard goes to the event loop."""

    def __init__(
        self, config: Config, replicas: Replicas, loop: asyncio.AbstractEventLoop, stop: threading.Event
    ) -> None:
        self._config, self._replicas, self._loop, self._stop = config, replicas, loop, stop
        self._compiled: set[ShardSettings] = set()
        self._warned_s = -_WARN_EVERY_S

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
            self._stop.wait(_RETRY_AFTER_S)

    def _follow(self, cluster: Cluster) -> None:
        cluster.connect(CONNECT_TIMEOUT_S, lambda: not self._stop.is_set())
        asked_s, topic = time.monotonic(), _state_topic(cluster)
        spans = _spans(cluster, topic)
        with contextlib.closing(StateTail(cluster)) as tail, ThreadPoolExecutor(1, "ends") as asking:
            unread = deque(_Progress(start, span.end) for start, span in zip(tail.starts(spans), spans, strict=True))
            for number in self._replicas.by_number.keys() - range(len(spans)):
                self._on_loop(self._replicas.replace(number, None))
            partitions: list[_Progress] = []
            # Where the partitions ended at some moments, oldest first, until the replicas have got that far.
            ends = deque([(asked_s, spans)])
            question: Future[list[Span]] | None = None
            moved_s = time.monotonic()
            while not self._stop.is_set():
                # One shard is loaded at a time, which bounds the memory for it.
                while unread and all(own.is_loaded for own in partitions[-1:]):
                    tail.add(len(partitions), unread[0].position)
                    partitions.append(unread.popleft())
                for fetched in tail.poll(0.05):
                    self._take(fetched, partitions[fetched.partition.number])
                    moved_s = moved_s if partitions[-1].is_loaded else time.monotonic()
                for number, progress in enumerate(partitions):
                    if progress.entries and progress.is_loaded:
                        self._apply(number, progress)
                if question and question.done():
                    ends.append((asked_s, question.result()))
                    question = None
                if not question and time.monotonic() >= asked_s + _ASK_EVERY_S:
                    asked_s, question = time.monotonic(), asking.submit(_spans, cluster, topic)
                while (
                    not unread
                    and ends
                    and all(own.position >= at.end for own, at in zip(partitions, ends[0][1], strict=True))
                ):
                    self._reached(ends.popleft()[0], partitions)
                    moved_s = time.monotonic()
                if time.monotonic() - moved_s > _GIVE_UP_AFTER_S:
                    raise Unavailable(
                        f"{self._config.topics.state} couldn't be read to its end for {_GIVE_UP_AFTER_S:g} s"
                    )

    def _take(self, fetched: Fetched, progress: _Progress) -> None:
        messages, name = fetched.messages, self._config.name.encode()
        for key, value, offset in (
            zip(messages.keys, messages.values, messages.offsets.tolist(), strict=True) if messages else ()
        ):
            if key != name and not progress.is_ours:
                raise foreign_owner(self._config, key)
            progress.is_ours = True
            # A record that fits no entry leaves a gap in the sequence, unless a snapshot follows.
            with contextlib.suppress(StateError):
                if key == name and (entry := progress.assembler.add(offset, value or b"")):
                    progress.entries = [entry] if entry.kind == Kind.SNAPSHOT else [*progress.entries, entry]
        progress.position = fetched.next_offset

    def _apply(self, number: int, progress: _Progress) -> None:
        """A snapshot is always loaded, since it may hold another model, and puts any rounding right."""
        entries, progress.entries, checkpoint = deque(progress.entries), [], None
        if entries[0].kind == Kind.SNAPSHOT:
            checkpoint = decode_checkpoint(entries.popleft().data)
            progress.sequence = checkpoint.header.sequence
            self._compile(checkpoint.shard.settings)
        while entries:
            entry = decode_journal(entries.popleft().data, number)
            require(entry.sequence - 1 == progress.sequence, f"an entry of shard {number} is missing")
            progress.sequence = entry.sequence
            if checkpoint is None:
                self._on_loop(self._replicas.apply(number, entry.batches))
            for batch in entry.batches if checkpoint else ():
                assert checkpoint
                checkpoint.shard.apply(batch, explains=False)
        if checkpoint:
            header, shard, before = checkpoint.header, checkpoint.shard, self._replicas.by_number.get(number)
            events = tuple(own.partition for own in header.inputs if own.topic == header.inputs[0].topic)
            self._on_loop(self._replicas.replace(number, Replica(shard, events, header.shards) if events else None))
            if events and (not before or before.shard.generation != shard.generation):
                log.info(
                    "partition %d: serving generation %d at step %d", number, shard.generation, shard.model.learned
                )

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
        if time.monotonic() - self._warned_s >= _WARN_EVERY_S and not self._stop.is_set():
            self._warned_s, replicas = time.monotonic(), self._replicas
            doing = f"answering from a model {replicas.age_s:.0f} s old" if replicas.is_ready else "waiting for a model"
            log.warning("%s: %s", doing, cause)


def _state_topic(cluster: Cluster) -> Topic:
    name = cluster.config.topics.state
    if not (topic := cluster.topics([name]).get(name)):
        raise Unavailable(f"the state topic {name} doesn't exist: has a worker run?")
    return topic


def _spans(cluster: Cluster, topic: Topic) -> list[Span]:
    """Raises Unavailable too if the state topic is no longer this one."""
    name = cluster.config.topics.state
    if _state_topic(cluster)[:2] != topic[:2]:
        raise Unavailable(f"the state topic {name} was re-created or has more partitions")
    return list(cluster.spans([Partition(name, number) for number in range(topic.partitions)]).values())
