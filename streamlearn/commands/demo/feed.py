"""The demo's producer, which keeps pace with the worker."""

from collections import deque
from collections.abc import Callable, Iterable

from streamlearn.config.settings import Config
from streamlearn.kafka.sender import Sender
from streamlearn.observe.metrics import Metrics
from streamlearn.records import EVENTS

# The embedded broker drops a partition's oldest records past 5 MiB.
_MAX_UNREAD_BYTES = 3 * 2**20
_SLICE_BYTES = 2**18

# Each has keys and values.
Chunks = Iterable[tuple[list[bytes], list[bytes]]]


class Feed:
    """Sends to partition 0 of the events topic, never further ahead of the worker than the broker can hold."""

    def __init__(
        self, sender: Sender, config: Config, metrics: Metrics, wait_until: Callable[[Callable[[], bool]], bool]
    ) -> None:
        """`wait_until` blocks until its condition holds, and returns False if the demo was stopped first."""
        self._sender, self._topic, self._metrics, self._wait_until = sender, config.topics.events, metrics, wait_until
        self._sent = 0
        # The end offset and the size of each chunk that the worker hasn't committed.
        self._unread: deque[tuple[int, int]] = deque()

    def send(self, chunks: Chunks) -> bool:
        """Blocks until the worker has committed them all. Returns False if the demo was stopped first."""
        for keys, values in chunks:
            step = max(1, _SLICE_BYTES // max(map(len, values), default=1))
            for start in range(0, len(values), step):
                if not self._wait_until(lambda: self._unread_bytes() < _MAX_UNREAD_BYTES):
                    return False
                part = slice(start, start + step)
                self._sender.send(self._topic, keys[part], values[part], partition=0)
                self._sent += len(values[part])
                self._unread.append((self._sent, sum(map(len, values[part])) + sum(map(len, keys[part]))))
        self._sender.flush()
        return self._wait_until(lambda: not self._unread_bytes())

    def _unread_bytes(self) -> int:
        series = self._metrics.partitions.get(0)
        while series and self._unread and self._unread[0][0] <= series.offsets[EVENTS]:
            self._unread.popleft()
        return sum(size for _, size in self._unread)
