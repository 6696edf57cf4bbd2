"""From the consumer to each running partition's inbox, and out again in batches of a fitting size."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from streamlearn.codecs.messages import Messages
from streamlearn.kafka.fetching import Fetched
from streamlearn.kafka.group import Group
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.observe.metrics import PartitionMetrics
from streamlearn.records import EVENTS
from streamlearn.worker.inbox import Inbox
from streamlearn.worker.partition import Partition

# Larger batches fall out of the CPU's cache, and a slow model gets smaller ones to keep commits on time.
MAX_BATCH_RECORDS = 2048
_MIN_BATCH_RECORDS = 16
_BATCH_TIME_S = 0.025
# How long one topic is held back for another that has records but delivers none, as when its leader is down.
_PATIENCE_S = 10.0


@dataclass(slots=True)
class _Feed:
    partition: Partition
    inbox: Inbox
    paused: set[int]
    # By source, when it last delivered.
    heard_s: list[float]
    given_offsets: list[int]
    # Until a record has been read, a backlog is known only to be as old as this feed.
    last_timestamp_ms: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    # The sources that are paused for the registry, and how many answers it had given by then.
    awaited: dict[int, int] = field(default_factory=dict)


class Intake:
    def __init__(self, group: Group, formats: RecordFormats) -> None:
        self._group, self._formats = group, formats
        self._feeds: dict[int, _Feed] = {}
        self._limit = _MIN_BATCH_RECORDS
        self._has_more = self._poll_was_full = False

    @property
    def is_behind(self) -> bool:
        """Whether more records seem to be at hand."""
        return self._has_more or self._poll_was_full

    def start(self, partition: Partition) -> None:
        """Read from the partition's committed offsets."""
        offsets = partition.offsets
        inbox, heard_s = Inbox(offsets, self._formats.decoder.times_ms), [time.monotonic()] * len(offsets)
        self._feeds[partition.number] = _Feed(partition, inbox, set(range(len(offsets))), heard_s, offsets)

    def stop(self, number: int) -> None:
        """Forget what was fetched for the partition and not yet given out."""
        if feed := self._feeds.pop(number, None):
            for source in range(len(feed.inbox.queues)):
                self._group.pause(number, source)

    def poll(self, timeout_s: float, share: float) -> None:
        """Blocks for up to `timeout_s` if there is nothing to give out. Rebalances happen inside this call.

        The next batches have this `share` of their usual size at most.
        """
        self._limit = max(_MIN_BATCH_RECORDS, min(self._limit, int(share * MAX_BATCH_RECORDS)))
        for feed in self._feeds.values():
            if feed.paused or len(feed.heard_s) > 1:
                self._regulate(feed)
        polled = self._group.poll(self._limit, 0 if self._has_more else timeout_s)
        self._poll_was_full = sum(len(fetched.messages or ()) for fetched in polled) == self._limit
        for fetched in polled:
            if (owner := self._feeds.get(fetched.partition)) and fetched.source not in owner.paused:
                self._receive(owner, fetched)

    def batches(self) -> Iterator[tuple[Partition, Messages | None, list[int]]]:
        """For each partition that has moved on: its next records, and the offsets that follow them."""
        self._has_more = False
        for feed in list(self._feeds.values()):
            messages = feed.inbox.take(self._limit)
            offsets = [queue.next_offset for queue in feed.inbox.queues]
            if offsets == feed.given_offsets:
                continue
            feed.given_offsets, started_s = offsets, time.monotonic()
            yield feed.partition, messages, offsets
            if messages:
                feed.last_timestamp_ms = int(messages.timestamps_ms[-1])
                self._has_more |= any(queue.held for queue in feed.inbox.queues)
                fitting = int(len(messages) * _BATCH_TIME_S / max(time.monotonic() - started_s, 1e-6))
                self._limit = max(_MIN_BATCH_RECORDS, self._limit // 2, min(fitting, MAX_BATCH_RECORDS))

    def report_lag(self, partition: Partition, series: PartitionMetrics) -> None:
        feed = self._feeds[partition.number]
        for source, stored in enumerate(partition.inputs):
            if (end := self._group.end_offset(partition.number, source)) is not None:
                series.set("lag_records", max(0, end - stored.offset), stored.topic)
        events = feed.inbox.queues[EVENTS]
        is_behind = (self._group.end_offset(partition.number, EVENTS) or 0) > events.next_offset
        age_s = time.time() - feed.last_timestamp_ms / 1000 if is_behind and feed.last_timestamp_ms > 0 else 0
        series.set("lag_seconds", max(0, age_s))

    def _receive(self, feed: _Feed, fetched: Fetched) -> None:
        answers = self._formats.answers
        messages = fetched.messages and self._formats.parse(fetched.messages)
        if fetched.messages and (count := len(messages or ())) < len(fetched.messages):
            # The rest is fetched again once the registry has answered. Meanwhile the loop commits and polls.
            feed.inbox.add(fetched.source, messages, int(fetched.messages.offsets[count]))
            self._group.pause(fetched.partition, fetched.source)
            feed.paused.add(fetched.source)
            feed.awaited[fetched.source], feed.heard_s[fetched.source] = answers, time.monotonic()
            return
        feed.inbox.add(fetched.source, messages, fetched.reached)
        if len(feed.heard_s) > 1:
            feed.heard_s[fetched.source] = time.monotonic()
            # A topic that is written to without a break never reports its end.
            end = self._group.end_offset(fetched.partition, fetched.source)
            feed.inbox.queues[fetched.source].drained |= end is not None and fetched.reached >= end

    def _regulate(self, feed: _Feed) -> None:
        number, now_s = feed.partition.number, time.monotonic()
        for source, queue in enumerate(feed.inbox.queues):
            if feed.awaited.get(source) == self._formats.answers:
                # Labels that can't be read must not hold up predictions for long. Events hold up their labels.
                queue.drained = source != EVENTS and now_s - feed.heard_s[source] > _PATIENCE_S
            elif source in feed.paused:
                if (queue.fullness < 0.5 or len(queue.held) < 2) and self._group.read_from(
                    number, source, queue.reached
                ):
                    feed.paused.remove(source)
                    feed.heard_s[source] = now_s
            elif queue.fullness >= 1 and len(queue.held) > 1:
                self._group.pause(number, source)
                feed.paused.add(source)
            elif len(queue.held) > 1:
                feed.heard_s[source] = now_s
            elif now_s - feed.heard_s[source] > _PATIENCE_S:
                queue.drained = True
