"""Where producers put a key, and telling from where keys landed which partitioner theirs uses."""

from confluent_kafka import consistent, fnv1a, murmur2

# Twelve keys fit a wrong partitioner by chance at most once in 4,096 times.
_MIN_KEYS = 12
_PARTITIONERS = {
    "murmur2 (Java's default; librdkafka's murmur2_random)": murmur2,
    "CRC32 (librdkafka's default, consistent_random)": consistent,
    "FNV-1a (Sarama's default; librdkafka's fnv1a_random)": fnv1a,
}


def default_partition(key: bytes, partitions: int) -> int:
    """Where Java's producer and `streamlearn produce` put a key."""
    return int(murmur2(key, partitions))


def partitioner_of(placed: dict[bytes, int], partitions: int) -> str | None:
    """The name of the one that puts every key in its partition. None if no known one does, or the keys are too few."""
    if len(placed) < _MIN_KEYS:
        return None
    for name, partition_of in _PARTITIONERS.items():
        if all(partition_of(key, partitions) == number for key, number in placed.items()):
            return name
    return None
