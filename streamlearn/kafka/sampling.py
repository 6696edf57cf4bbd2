"""A few of a topic's records, read without joining the group."""

import contextlib
import time

from streamlearn.codecs.messages import Messages
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Cancelled, Reader

MAX_RECORDS = 1000
_MAX_PARTITIONS = 16
_MAX_BYTES = 32 * 2**20
_TIME_LIMIT_S = 4.0


def sample(cluster: Cluster, topic: str, partitions: int, *, newest: bool = True) -> Messages:
    """The newest records of some partitions, or else the oldest, as far as a few seconds go. Raises BrokerError."""
    deadline_s, size = time.monotonic() + _TIME_LIMIT_S, 0
    each = MAX_RECORDS // min(partitions, _MAX_PARTITIONS)
    found: dict[int, Messages] = {}

    def wanted() -> bool:
        return time.monotonic() < deadline_s and size < _MAX_BYTES

    with contextlib.closing(Reader(cluster)) as reader, contextlib.suppress(Cancelled):
        for number in range(partitions):
            if len(found) == _MAX_PARTITIONS or not wanted():
                break
            first, end = cluster.span(topic, number)
            stretch = (max(first, end - each), end) if newest else (first, min(end, first + each))
            for fetched in reader.read(topic, number, *stretch, wanted):
                if messages := fetched.messages:
                    found[number] = Messages.concat([found[number], messages]) if number in found else messages
                    size += messages.size_bytes()
    return Messages.concat(list(found.values()) or [Messages.of_events([], [])])
