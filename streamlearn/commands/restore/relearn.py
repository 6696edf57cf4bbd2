"""Learning again what a shard had read since its checkpoint."""

import time
from contextlib import closing

from msgspec.structs import replace

from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import Cluster, Span
from streamlearn.kafka.fetcher import Fetcher
from streamlearn.kafka.fetching import Partition
from streamlearn.kafka.reader import SILENCE_TIMEOUT_S
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.shard.shard import Shard
from streamlearn.worker.inbox import Inbox
from streamlearn.worker.intake import MAX_BATCH_RECORDS, MAX_BUFFERED_BYTES
from streamlearn.worker.pipeline import Pipeline

_REGISTRY_PATIENCE_S = 30.0


def relearn(cluster: Cluster, shard: Shard, stretches: dict[Partition, Span]) -> None:
    """Apply these stretches of its inputs, merged as a backlog is, and publish nothing. Raises BrokerError.

    Unlike a worker it never goes on without an input, since the model would then be another than was lost.
    """
    settings, records = shard.settings, cluster.config.records
    # Avro predictions would need their schema registered, only to be thrown away.
    records = replace(records, predictions=replace(records.predictions, format="json"))
    config = replace(cluster.config, features=settings.features, late_labels=settings.late_labels, records=records)
    formats = RecordFormats(config)
    inbox = Inbox([stretch.first for stretch in stretches.values()], formats.decoder.times_ms)
    buffers, pipeline = dict(zip(stretches, inbox.buffers, strict=True)), Pipeline(shard, formats)
    share_bytes, fetching, heard_s = MAX_BUFFERED_BYTES // len(buffers), set[Partition](), time.monotonic()
    with closing(Fetcher(cluster, len(buffers))) as fetcher:
        while any(buffer.count or not buffer.is_idle for buffer in inbox.buffers):
            for partition, buffer in buffers.items():
                buffer.is_idle = buffer.fetch_offset >= stretches[partition].end
                buffer.fit_look_ahead(share_bytes // 8)
                room = share_bytes if partition in fetching else share_bytes // 2
                is_wanted = not buffer.is_idle and (buffer.is_short or buffer.size_bytes < room)
                if is_wanted and partition not in fetching:
                    fetcher.start(partition, buffer.fetch_offset)
                    fetching.add(partition)
                elif partition in fetching and not is_wanted:
                    fetcher.stop(partition)
                    fetching.remove(partition)
            inbox.merge()
            while batch := inbox.take(MAX_BATCH_RECORDS):
                pipeline.process(batch)
                heard_s = time.monotonic()
            polled = fetcher.poll(4 * MAX_BATCH_RECORDS, 0.1)
            for partition, messages, next_offset in (fetched for own in polled for fetched in own.each()):
                wanted = messages and messages[: int((messages.offsets < stretches[partition].end).sum())]
                buffers[partition].add(wanted and formats.parse_all(wanted, _REGISTRY_PATIENCE_S), next_offset)
                # An end that comes too early is that of an open transaction.
                buffers[partition].is_idle, heard_s = False, time.monotonic()
            if time.monotonic() - heard_s > SILENCE_TIMEOUT_S:
                raise Unavailable(
                    f"the input gave nothing for {SILENCE_TIMEOUT_S:.0f} s: has every partition a leader?"
                )
