"""A few of a topic's records, read without joining the group."""

import contextlib
import time

from streamlearn.codecs.messages import Messages
from streamlearn.kafka.clients import Cancelled
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Reader

MAX_RECORDS = 1000
_MAX_PARTITIONS = 16
_MAX_BYTES = 32 * 2**20
_TIME_LIMIT_S = 4.0


def sample(cluster: Cluster, topic: str, partitions: int, *, newest: bool = True) -> Messages:
    """The newest records of some partitions, or else the oldest, as far as a few seconds go. Raises BrokerError."""
    deadline_s, size = time.monotonic() + _TIME_LIMIT_S, 0
    each = MAX_RECORDS // min(partitions, _MAX_PARTITIONS)
    parts, sampled = [Messages.of_events([], [])], set[int]()

    def wanted() -> bool:
        return time.monotonic() < deadline_s and size < _MAX_BYTES

    with Reader(cluster) as reader, contextlib.suppress(Cancelled):
        for number in range(partitions):
            if len(sampled) == _MAX_PARTITIONS or not wanted():
                break
            first, end = cluster.span(topic, number)
            stretch = (max(first, end - each), end) if newest else (first, min(end, first + each))
            for messages in reader.read(topic, number, *stretch, wanted):
                parts.append(messages)
                sampled.add(number)
                size += messages.size_bytes()
    return Messages.concat(parts)
