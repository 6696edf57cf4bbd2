"""From the consumer to each running shard's inbox, and out again in batches of a fitting size."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from streamlearn.codecs.messages import Messages
from streamlearn.kafka.cluster import Partition
from streamlearn.kafka.fetcher import Fetcher
from streamlearn.kafka.fetching import Polled, Run
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.observe.metrics import PartitionMetrics
from streamlearn.worker.arrivals import Arrivals
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.inbox import EARLIEST, Inbox, InputBuffer
from streamlearn.worker.pool import MessagePool

# For all inboxes together. Half is shared out evenly, so that inputs which wait for a merge can't starve the others,
# and any input may fill the rest. Only two records of each input may go beyond it.
MAX_BUFFERED_BYTES = 64 * 2**20
_WEIGH_EVERY_S = 0.25
# A slow model gets smaller batches, to keep commits on time. Reasons come from the model at their batch's end.
MAX_BATCH_RECORDS, _MAX_EXPLAINED_RECORDS = 8192, 2048
_MIN_BATCH_RECORDS = 16
_BATCH_TIME_S = 0.025
# How long a merge waits for inputs that have records but deliver none, as when their leader is down.
_PATIENCE_S = 10.0
# After this long the paused inputs are tried too, so that all of a dead broker's are waited for at the same time.
_PROBE_AFTER_S = 2.0
# Producers send each partition's records in batches of their own, so a live stream arrives a little out of order.
# Where a shard reads several partitions of a topic, a record waits this long for an earlier one on an idle partition.
_REORDER_S = 0.05
# A merge has a cost for each input, so that of many inputs waits this long for more: with a backlog, and without.
_MERGE_BEHIND_S, _MERGE_EVERY_S = 0.01, 0.04
# How long producers retry a record by default: librdkafka's delivery.timeout.ms, which is longer than Java's.
_RETRIED_FOR_S = 300.0


class Taken(NamedTuple):
    messages: Messages | None
    # For each input, the offset that follows them.
    offsets: list[int]
    # As in a Batch.
    read_until_ms: int | None


@dataclass(slots=True)
class _Input:
    """The flow control of one partition."""

    partition: Partition
    buffer: InputBuffer
    is_labels: bool
    # A paused input isn't fetched. It is resumed from its buffer's fetch offset.
    is_paused: bool = True
    # It is paused when it holds more than its window, and resumed at half of that. A busy input has a larger one.
    weight: float = 0.0
    weighed_bytes: int = 0
    # When it last delivered or was resumed, and the later of that and when it last held enough for the merge.
    # Both are by the intake's own clock, `_waited_s`.
    heard_s: float = 0.0
    awaited_since_s: float = 0.0
    # While it waits for a schema: how many answers the registry had given when it began to.
    registry_answers: int | None = None
    unreadable_since_s: float = 0.0
    # Whether it has stayed silent since it last delivered.
    is_unreachable: bool = False
    # Whether the merge has gone on without records of it, and those have yet to be given out.
    is_passed: bool = False


@dataclass(slots=True)
class _Flow:
    """One shard's inputs, on their way through its inbox."""

    inbox: Inbox
    inputs: list[_Input]
    # Whether it reads several partitions of a topic.
    is_spread: bool
    batch_limit: int = _MIN_BATCH_RECORDS
    merged_s: float = -math.inf
    probed_s: float = -math.inf
    # Whether its last batch left records that are ready to be applied.
    has_more: bool = False
    # Until a record has been read, a backlog is known only to be as old as the shard's start.
    last_timestamp_ms: int = field(default_factory=lambda: time.time_ns() // 1_000_000)


class Intake:
    """Owns which inputs are paused, and what was fetched and not yet applied. It never polls.

    Each turn of the loop calls `resume`, hands a poll's records to `receive`, and calls `take` for each shard.
    Dropping a fetched record is always safe, because a paused input is resumed from the offset that it lacks.
    """

    def __init__(self, fetcher: Fetcher, formats: RecordFormats, explains: bool = False) -> None:
        """`explains` says that predictions have reasons."""
        self._fetcher, self._formats = fetcher, formats
        self._most_records = _MAX_EXPLAINED_RECORDS if explains else MAX_BATCH_RECORDS
        self._shards: dict[int, _Flow] = {}
        self._inputs: dict[Partition, _Input] = {}
        self._pool = MessagePool()
        self._poll_was_full = False
        self._weighed_s, self._outage_s = 0.0, -math.inf
        # A clock that stands still while polls are full: an input's records may then be further back in the client's
        # queue, which a slow model takes long to get through, so its silence says nothing.
        self._waited_s, self._polled_s = 0.0, time.monotonic()

    @property
    def is_behind(self) -> bool:
        return self._poll_was_full or any(flow.has_more for flow in self._shards.values())

    @property
    def time_left_s(self) -> float:
        """How long a poll may wait before there may be a batch to apply without it."""
        shards = self._shards.values()
        if any(flow.has_more for flow in shards):
            return 0.0
        merging = [flow for flow in shards if flow.is_spread and any(source.buffer.count for source in flow.inputs)]
        # While records keep coming, the next fetch ends sooner than this, and brings the merge about.
        return min((1.5 * self._merge_every_s(flow) for flow in merging), default=math.inf)

    @property
    def poll_limit(self) -> int:
        """Enough for a batch. A backlog is left with the client, whose queue has a limit of its own.

        A shard with many inputs goes on polling as it applies, so that its next merge is worth its cost.
        """
        shards = self._shards.values()
        if any(flow.is_spread and not flow.has_more for flow in shards):
            return self._most_records
        batch_limit = max((flow.batch_limit for flow in shards), default=1)
        return max(1, batch_limit - sum(flow.inbox.ready for flow in shards if not flow.is_spread))

    def start(self, shard: DurableShard) -> None:
        """Read the shard's inputs from its offsets on."""
        inbox = Inbox(shard.offsets, self._formats.decoder.times_ms, self._pool)
        partitions = shard.partitions
        inputs = [
            _Input(partition, buffer, is_labels=partition.topic != partitions[0].topic)
            for partition, buffer in zip(partitions, inbox.buffers, strict=True)
        ]
        is_spread = len({partition.topic for partition in partitions}) < len(partitions)
        self._shards[shard.number] = _Flow(inbox, inputs, is_spread)
        self._inputs |= {source.partition: source for source in inputs}

    def stop(self, shard: DurableShard) -> None:
        """Pause the shard's inputs, and forget what was fetched for it."""
        flow = self._shards.pop(shard.number)
        flow.inbox.clear()
        for source in flow.inputs:
            if not self._inputs.pop(source.partition).is_paused:
                self._fetcher.stop(source.partition)

    def resume(self) -> None:
        """Resume the inputs that have room again, and let merges go on without those that have kept them waiting."""
        now_s, answers, spare = time.monotonic(), self._formats.answers, self._spare_bytes()
        if now_s - self._weighed_s >= _WEIGH_EVERY_S:
            self._weigh(now_s)
        for flow in self._shards.values():
            blocked_s = self._waited_s
            for source in flow.inputs:
                buffer = source.buffer
                if source.registry_answers == answers:
                    # Labels that can't be read must not hold up predictions for long. Events hold up their labels.
                    buffer.is_idle = source.is_labels and now_s - source.unreadable_since_s > _PATIENCE_S
                elif source.is_paused:
                    if buffer.is_short or 2 * buffer.size_bytes < min(self._window(source), self._share + spare):
                        self._resume(source)
                elif not buffer.is_short:
                    source.awaited_since_s = self._waited_s
                elif not buffer.is_idle:
                    blocked_s = min(blocked_s, source.awaited_since_s)
            if self._waited_s - blocked_s > _PROBE_AFTER_S:
                self._unblock(flow, blocked_s)

    def receive(self, polled: list[Polled]) -> None:
        self._poll_was_full = sum(len(topic.messages) for topic in polled) >= self.poll_limit
        before_s, self._polled_s = self._polled_s, time.monotonic()
        if not self._poll_was_full:
            self._waited_s += self._polled_s - before_s
        for topic in polled:
            self._receive(topic)

    def _receive(self, polled: Polled) -> None:
        (messages, runs), answers = polled, self._formats.answers
        parsed = self._formats.parse(messages) if messages else messages
        if len(parsed) < len(messages) and len(runs) > 1:
            # A schema that is pending holds up only the partitions that need it.
            for run in runs:
                self._receive(
                    Polled(messages[run.start : run.stop], [run._replace(start=0, stop=run.stop - run.start)])
                )
            return
        spare, share, now_s = self._spare_bytes(), self._share, time.monotonic()
        with Arrivals(parsed, self._formats.decoder.times_ms, self._pool) as arrivals:
            for run in runs:
                if not (source := self._inputs.get(run.partition)) or source.is_paused:
                    continue
                buffer, readable = source.buffer, run
                if run.stop > len(parsed):
                    source.registry_answers, source.unreadable_since_s = answers, now_s
                    readable = Run(run.partition, 0, len(parsed), messages.offsets.item(len(parsed)), False)
                before = max(buffer.size_bytes, share)
                self._accept(source, arrivals, readable, before + spare - buffer.size_bytes, now_s)
                # No successors come while a schema is pending.
                buffer.fit_look_ahead(share // 4 if readable is run else 0)
                spare -= max(buffer.size_bytes, share) - before
                # What the client has fetched ahead is lost by a pause, so one comes early, and lasts.
                is_full = buffer.size_bytes > share and buffer.size_bytes > self._window(source)
                if buffer.fetch_offset < run.next_offset or (is_full and not buffer.is_short):
                    self._fetcher.stop(run.partition)
                    source.is_paused = True

    def take(self, shard: DurableShard, share: float) -> Taken:
        """The shard's next batch, of at most this `share` of the largest size."""
        flow, now_s = self._shards[shard.number], time.monotonic()
        flow.batch_limit = max(_MIN_BATCH_RECORDS, min(flow.batch_limit, int(share * self._most_records)))
        if flow.inbox.ready <= flow.batch_limit and now_s - flow.merged_s >= self._merge_every_s(flow):
            flow.inbox.merge(now_s - self._hold_s(flow))
            flow.merged_s = now_s
        read_until_ms = self._read_until_ms(flow) if flow.inbox.ready and len(flow.inputs) > 1 else None
        messages = flow.inbox.take(flow.batch_limit)
        flow.has_more = flow.inbox.ready > 0
        if messages:
            flow.last_timestamp_ms = int(messages.timestamps_ms[-1])
        return Taken(messages, flow.inbox.offsets, read_until_ms)

    def waited_s(self, shard: DurableShard) -> float:
        """How long the batch that `take` has just given may have been held back, at the broker and for the merge."""
        if self.is_behind or not self._fetcher.linger_s:
            return 0.0
        return self._fetcher.linger_s + self._hold_s(self._shards[shard.number])

    def note_outage(self) -> None:
        """Kafka is failing. Producers that retry for ever may have records of any age to send once it is back."""
        self._outage_s = time.time()

    def pace(self, shard: DurableShard, records: int, took_s: float) -> None:
        """Size the shard's next batch. Only a slow one shrinks it, since a small one's time is mostly fixed cost."""
        flow, fitting = self._shards[shard.number], int(records * _BATCH_TIME_S / max(took_s, 1e-6))
        floor = flow.batch_limit // 2 if took_s > _BATCH_TIME_S else flow.batch_limit
        flow.batch_limit = min(max(floor, fitting), self._most_records)

    def report_lag(self, shard: DurableShard, series: PartitionMetrics) -> None:
        """A topic's lag is the sum over the shard's partitions of it."""
        flow, lags, is_behind = self._shards[shard.number], Counter[str](), False
        # What is only being put in order is no backlog.
        is_current = not flow.has_more and all(source.buffer.is_idle for source in flow.inputs)
        for source, committed, applied in zip(flow.inputs, series.offsets, shard.offsets, strict=True):
            if (end := self._fetcher.end_offset(source.partition)) is not None:
                lags[source.partition.topic] += max(0, end - committed)
                is_behind |= not source.is_labels and end > (source.buffer.fetch_offset if is_current else applied)
        for topic, lag in lags.items():
            series.set("lag_records", lag, topic)
        age_s = time.time() - flow.last_timestamp_ms / 1000 if is_behind and flow.last_timestamp_ms > 0 else 0
        series.set("lag_seconds", max(0, age_s))

    def _hold_s(self, flow: _Flow) -> float:
        """The earlier record that is waited for may linger at its broker too."""
        return (_REORDER_S + self._fetcher.linger_s) * flow.is_spread

    def _merge_every_s(self, flow: _Flow) -> float:
        if not flow.is_spread:
            return 0.0
        is_live = self._fetcher.linger_s and all(source.buffer.is_idle for source in flow.inputs)
        return _MERGE_EVERY_S if is_live else _MERGE_BEHIND_S

    def _resume(self, source: _Input) -> None:
        self._fetcher.start(source.partition, source.buffer.fetch_offset)
        source.is_paused, source.heard_s, source.awaited_since_s = False, self._waited_s, self._waited_s

    def _unblock(self, flow: _Flow, blocked_s: float) -> None:
        """For a merge that has waited for an input since `blocked_s`. In the end it gives up on all that are silent."""
        probes, now_s = flow.probed_s < blocked_s, self._waited_s
        flow.probed_s = now_s
        for source in flow.inputs:
            if not source.is_paused:
                is_silent = now_s - blocked_s > _PATIENCE_S and now_s - source.heard_s > _PATIENCE_S / 2
                if is_silent and not source.buffer.is_idle:
                    source.buffer.is_idle = source.is_unreachable = True
            elif probes and source.registry_answers != self._formats.answers:
                self._resume(source)

    def _read_until_ms(self, flow: _Flow) -> int | None:
        """The merge goes on without records that can't be read, are behind an open transaction, or are being retried.

        A retry for one partition shows neither here nor in its topic's watermark, so it is always allowed for.
        """
        times_ms, retried_since_s = [], time.time() - _RETRIED_FOR_S
        follows_outage = self._outage_s > retried_since_s
        delivered_ms = EARLIEST if follows_outage else int(1000 * retried_since_s)
        for at, source in enumerate(flow.inputs):
            buffer = source.buffer
            if buffer.is_idle and (source.is_unreachable or buffer.fetch_offset < self._end_of(source)):
                source.is_passed = True
            elif source.is_passed and buffer.is_idle:
                source.is_passed = flow.inbox.offsets[at] < buffer.fetch_offset
            # The last input is of a labels topic, if there is one.
            has_labels = source.is_labels == flow.inputs[-1].is_labels
            if source.is_passed:
                times_ms.append(flow.inbox.taken_ms.item(at))
            elif flow.is_spread and buffer.fetch_offset and (has_labels or follows_outage):
                times_ms.append(max(flow.inbox.taken_ms.item(at), delivered_ms))
        return min(times_ms, default=None)

    def _end_of(self, source: _Input) -> int:
        return self._fetcher.end_offset(source.partition) or 0

    @property
    def _share(self) -> int:
        return MAX_BUFFERED_BYTES // 2 // max(len(self._inputs), 1)

    def _window(self, source: _Input) -> float:
        return self._share + source.weight * MAX_BUFFERED_BYTES / 4

    def _spare_bytes(self) -> int:
        """What is left of the half that any input may fill."""
        share, merged = self._share, sum(flow.inbox.merged_bytes for flow in self._shards.values())
        beyond = sum(max(source.buffer.size_bytes - share, 0) for source in self._inputs.values())
        return MAX_BUFFERED_BYTES // 2 - merged - beyond

    def _weigh(self, now_s: float) -> None:
        """Move each input's weight towards its part of what was merged lately."""
        self._weighed_s, sources = now_s, self._inputs.values()
        if total := sum(source.buffer.popped_bytes - source.weighed_bytes for source in sources):
            for source in sources:
                source.weight += ((source.buffer.popped_bytes - source.weighed_bytes) / total - source.weight) / 2
                source.weighed_bytes = source.buffer.popped_bytes

    def _accept(self, source: _Input, arrivals: Arrivals, run: Run, room_bytes: int, now_s: float) -> None:
        """Buffer as much as can be."""
        buffer = source.buffer
        source.heard_s = source.awaited_since_s = self._waited_s
        source.is_unreachable = False
        buffer.add_rows(arrivals, run.start, run.stop, run.next_offset, room_bytes, now_s)
        buffer.is_idle = run.is_end and buffer.fetch_offset >= run.next_offset
        if buffer.is_merged and not buffer.is_idle:
            # A partition that is written to without a break never reports its end.
            end = self._fetcher.end_offset(run.partition)
            buffer.is_idle = end is not None and buffer.fetch_offset >= end
