"""Learning again what a shard had read since its checkpoint."""

from contextlib import closing

from msgspec.structs import replace

from streamlearn.kafka.cluster import Cluster, Partition, Span
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.shard.shard import Shard
from streamlearn.worker.inbox import Inbox, InputBuffer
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
    share_bytes = MAX_BUFFERED_BYTES // len(stretches)

    def refill(partition: Partition, buffer: InputBuffer) -> None:
        with closing(reader.read(*partition, buffer.fetch_offset, stretches[partition].end)) as fetches:
            for messages in fetches:
                buffer.add(formats.parse_all(messages, _REGISTRY_PATIENCE_S), messages.offsets.item(-1) + 1)
                buffer.fit_look_ahead(share_bytes // 8)
                if buffer.size_bytes >= share_bytes and not buffer.is_short:
                    return
        buffer.is_idle = True

    with Reader(cluster) as reader:
        while not all(buffer.is_idle for buffer in inbox.buffers):
            for partition, buffer in zip(stretches, inbox.buffers, strict=True):
                if not buffer.is_idle and (buffer.is_short or buffer.size_bytes < share_bytes // 2):
                    refill(partition, buffer)
            inbox.merge()
            while batch := inbox.take(MAX_BATCH_RECORDS):
                Pipeline(shard, formats).process(batch)
