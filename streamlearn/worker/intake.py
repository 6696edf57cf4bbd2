"""From the consumer to each running shard's inbox, and out again in batches of a fitting size."""

import time
from dataclasses import dataclass, field

from streamlearn.codecs.messages import Messages
from streamlearn.kafka.fetching import Fetched, Partition
from streamlearn.kafka.group import Group
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.observe.metrics import PartitionMetrics
from streamlearn.records import EVENTS
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.inbox import LOOK_AHEAD, Inbox, InputBuffer

# For all inboxes together. Any input may fill the first half. The second is shared out evenly, so that inputs
# which wait for a merge can't starve the others. Only the LOOK_AHEAD records of each input may go beyond it.
MAX_BUFFERED_BYTES = 64 * 2**20
# Larger batches fall out of the CPU's cache, and a slow model gets smaller ones to keep commits on time.
MAX_BATCH_RECORDS = 2048
_MIN_BATCH_RECORDS = 16
_BATCH_TIME_S = 0.025
# How long a merge waits for an input that has records but delivers none, as when its leader is down.
_PATIENCE_S = 10.0


@dataclass(slots=True)
class _Input:
    """The flow control of one partition."""

    buffer: InputBuffer
    is_labels: bool
    # The client fetches it only after a seek to the buffer's fetch offset, and until it is next paused.
    is_paused: bool = True
    # When it last delivered, was resumed, or held enough for the merge to go on.
    awaited_since_s: float = field(default_factory=time.monotonic)
    # While it waits for a schema: how many answers the registry had given when it began to.
    registry_answers: int | None = None


@dataclass(slots=True)
class _ShardInputs:
    inbox: Inbox
    batch_limit: int = _MIN_BATCH_RECORDS
    # Whether its last batch left records that are ready to be applied.
    has_more: bool = False
    # Until a record has been read, a backlog is known only to be as old as the shard's start.
    last_timestamp_ms: int = field(default_factory=lambda: time.time_ns() // 1_000_000)


class Intake:
    """Owns which inputs are paused, and what was fetched and not yet applied. It never polls, and never blocks.

    Each turn of the loop calls `resume`, hands a poll's records to `receive`, and calls `take` for each shard.
    Dropping a fetched record is always safe, because an input is resumed only by a seek to what it lacks.
    """

    def __init__(self, group: Group, formats: RecordFormats) -> None:
        self._group, self._formats = group, formats
        self._shards: dict[int, _ShardInputs] = {}
        self._inputs: dict[Partition, _Input] = {}
        self._poll_was_full = False

    @property
    def has_more(self) -> bool:
        """Whether there is a batch to apply without polling for it."""
        return any(inputs.has_more for inputs in self._shards.values())

    @property
    def is_behind(self) -> bool:
        return self._poll_was_full or self.has_more

    @property
    def buffered_bytes(self) -> int:
        return sum(source.buffer.size_bytes for source in self._inputs.values())

    @property
    def poll_limit(self) -> int:
        """Enough for a batch. A backlog is left with the client, whose queue has a limit of its own."""
        batch_limit = max((inputs.batch_limit for inputs in self._shards.values()), default=1)
        return max(1, batch_limit - sum(inputs.inbox.count for inputs in self._shards.values() if inputs.has_more))

    def start(self, shard: DurableShard) -> None:
        """Read the shard's inputs from its offsets on."""
        inbox = Inbox(shard.offsets, self._formats.decoder.times_ms)
        self._shards[shard.number] = _ShardInputs(inbox)
        for partition, buffer in zip(shard.partitions, inbox.buffers, strict=True):
            self._inputs[partition] = _Input(buffer, is_labels=partition.topic != shard.partitions[EVENTS].topic)

    def stop(self, shard: DurableShard) -> None:
        """Pause the shard's inputs, and forget what was fetched for it."""
        del self._shards[shard.number]
        for partition in shard.partitions:
            self._group.pause(partition)
            del self._inputs[partition]

    def forget_positions(self) -> None:
        """For a rebalance, which pauses every input: drop what the poll in progress brings, and seek again."""
        for source in self._inputs.values():
            source.is_paused = True

    def resume(self) -> None:
        """Resume the inputs that have room again, and let merges go on without those that have kept them waiting."""
        now_s, buffered = time.monotonic(), self.buffered_bytes
        for partition, source in self._inputs.items():
            buffer, is_overdue = source.buffer, now_s - source.awaited_since_s > _PATIENCE_S
            if source.registry_answers == self._formats.answers:
                # Labels that can't be read must not hold up predictions for long. Events hold up their labels.
                buffer.is_idle = source.is_labels and is_overdue
            elif source.is_paused:
                has_room = buffer.count < LOOK_AHEAD or self._room(buffer, buffered) > buffer.size_bytes
                if has_room and self._group.read_from(partition, buffer.fetch_offset):
                    source.is_paused, source.awaited_since_s = False, now_s
            elif buffer.count >= LOOK_AHEAD:
                source.awaited_since_s = now_s
            elif is_overdue:
                buffer.is_idle = True

    def receive(self, polled: list[Fetched]) -> None:
        self._poll_was_full = sum(len(fetched.messages or ()) for fetched in polled) >= self.poll_limit
        buffered = self.buffered_bytes
        for fetched in polled:
            if (source := self._inputs.get(fetched.partition)) and not source.is_paused:
                before = source.buffer.size_bytes
                if not self._accept(source, fetched, self._room(source.buffer, buffered)):
                    self._group.pause(fetched.partition)
                    source.is_paused = True
                buffered += source.buffer.size_bytes - before

    def take(self, shard: DurableShard, share: float) -> tuple[Messages | None, list[int]]:
        """The shard's next batch, of at most this `share` of the largest size, and the offsets that follow it."""
        inputs = self._shards[shard.number]
        inputs.batch_limit = max(_MIN_BATCH_RECORDS, min(inputs.batch_limit, int(share * MAX_BATCH_RECORDS)))
        messages = inputs.inbox.take(inputs.batch_limit)
        inputs.has_more = len(messages or ()) == inputs.batch_limit and inputs.inbox.count > 0
        if messages:
            inputs.last_timestamp_ms = int(messages.timestamps_ms[-1])
        return messages, inputs.inbox.offsets

    def pace(self, shard: DurableShard, records: int, took_s: float) -> None:
        """Size the shard's next batch. Only a slow one shrinks it, since a small one's time is mostly fixed cost."""
        inputs, fitting = self._shards[shard.number], int(records * _BATCH_TIME_S / max(took_s, 1e-6))
        floor = inputs.batch_limit // 2 if took_s > _BATCH_TIME_S else inputs.batch_limit
        inputs.batch_limit = min(max(floor, fitting), MAX_BATCH_RECORDS)

    def report_lag(self, shard: DurableShard, series: PartitionMetrics) -> None:
        inputs = self._shards[shard.number]
        ends = [self._group.end_offset(partition) for partition in shard.partitions]
        for partition, end, committed in zip(shard.partitions, ends, series.offsets, strict=True):
            if end is not None:
                series.set("lag_records", max(0, end - committed), partition.topic)
        is_behind = (ends[EVENTS] or 0) > shard.offsets[EVENTS]
        age_s = time.time() - inputs.last_timestamp_ms / 1000 if is_behind and inputs.last_timestamp_ms > 0 else 0
        series.set("lag_seconds", max(0, age_s))

    def _room(self, buffer: InputBuffer, buffered: int) -> int:
        half = MAX_BUFFERED_BYTES // 2
        return min(max(half - buffered, half // len(self._inputs) - buffer.size_bytes), MAX_BUFFERED_BYTES - buffered)

    def _accept(self, source: _Input, fetched: Fetched, room_bytes: int) -> bool:
        """Buffer as much as can be. False if the client's position is no longer the buffer's."""
        buffer, (partition, messages, next_offset) = source.buffer, fetched
        if messages and messages.offsets[0] < buffer.fetch_offset:
            # The client's look-up of the offset that it was assigned at can finish after a seek, and undo it.
            return False
        answers, source.awaited_since_s = self._formats.answers, time.monotonic()
        parsed = messages and self._formats.parse(messages)
        if messages and (count := len(parsed or ())) < len(messages):
            source.registry_answers, next_offset = answers, int(messages.offsets[count])
        buffer.add(parsed, next_offset, room_bytes)
        # A partition that is written to without a break never reports its end.
        end = self._group.end_offset(partition) if buffer.is_merged else None
        buffer.is_idle |= end is not None and buffer.fetch_offset >= end
        return buffer.fetch_offset >= fetched.next_offset
