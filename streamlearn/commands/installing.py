"""Making shards the live state, while no worker runs."""

from msgspec.structs import replace

from streamlearn.errors import BrokerError, StateError
from streamlearn.kafka.cluster import Cluster, Partition
from streamlearn.kafka.reader import GroupOffsets, Reader
from streamlearn.kafka.topics import Layout
from streamlearn.kafka.transactions import Aborted, Receipt, TransactionalProducer
from streamlearn.records import DeadLetter
from streamlearn.state.chunks import Kind, cut, size_of
from streamlearn.worker.durable import DurableShard, offsets_to_commit
from streamlearn.worker.pipeline import Processed
from streamlearn.worker.publisher import Publisher

_PREPARE_TIMEOUT_S = 30.0
# The transaction's time-out grows with its size, up to the most that a broker allows by default.
_TIMEOUT_MS = range(20_000, 900_000)
_BYTES_PER_MS = 2000


def refuse_if_running(cluster: Cluster) -> None:
    with Reader(cluster) as reader:
        # This waits for the group's coordinator, which a cluster that was never used has yet to set up.
        reader.committed([Partition(cluster.config.topics.events, 0)])
    if members := len(cluster.group().members):
        raise StateError(
            f"{members} worker(s) of {cluster.config.name} are running, or died within the last session time-out: "
            "stop them all, then try again"
        )


def install(
    cluster: Cluster, layout: Layout, shards: list[DurableShard], seen: GroupOffsets, letters: list[DeadLetter]
) -> None:
    """Write the snapshots, the dead letters and the group's offsets in one transaction, so that all or none count.

    `seen` are the offsets from which the shards were worked out. Raises StateError or BrokerError.
    """
    config = cluster.config
    snapshots = [shard.snapshot(config.name) for shard in shards]
    needed_ms = _TIMEOUT_MS.start + sum(size_of(snapshot.pieces) for snapshot in snapshots) // _BYTES_PER_MS
    timeout_ms = max(min(needed_ms, _TIMEOUT_MS.stop), cluster.clients.number("transaction.timeout.ms", 0))
    patient = Cluster(replace(config, kafka=config.kafka | {"transaction.timeout.ms": str(timeout_ms)}))
    producer = TransactionalProducer(patient, layout.message_bytes).prepared(_PREPARE_TIMEOUT_S)
    refuse_if_running(cluster)
    with Reader(cluster) as reader:
        if reader.offsets_of(list(seen)) != seen:
            raise StateError("a worker ran while this command did, so nothing was installed: run it again")
        publisher = Publisher(config, layout, producer)
        try:
            producer.begin()
            publisher.write_output(Processed(dead_letters=letters))
            receipts = [Receipt() for _ in shards]
            for shard, snapshot, receipt in zip(shards, snapshots, receipts, strict=True):
                for index, value in enumerate(cut(Kind.SNAPSHOT, snapshot.pieces, publisher.chunk_bytes)):
                    publisher.write_state(shard.number, value, None if index else receipt)
            producer.flush()
            for shard, snapshot, receipt in zip(shards, snapshots, receipts, strict=True):
                shard.snapshot_written(snapshot, receipt.offset)
            producer.commit(offsets_to_commit(shards), reader.metadata())
        except (Aborted, BrokerError) as error:
            producer.abort()
            raise BrokerError(f"the transaction failed ({error}): run the command again") from None
    # The broker doesn't fence a commit from outside the group.
    if cluster.group().members:
        raise StateError("a worker started during the installation, and may undo it: stop it, and run this again")
