"""Writing predictions and dead letters into the open transaction."""

import logging
import time

from streamlearn.config.settings import TopicsConfig
from streamlearn.kafka.dead_letters import write_dead_letter
from streamlearn.kafka.topics import Layout
from streamlearn.kafka.transactions import Transactions
from streamlearn.records import DeadLetter, Reason
from streamlearn.worker.pipeline import Processed

log = logging.getLogger(__name__)

_WARN_EVERY_S = 60.0


class Publisher:
    def __init__(self, topics: TopicsConfig, layout: Layout, transactions: Transactions) -> None:
        self._topics, self._layout, self._transactions = topics, layout, transactions
        self._quiet_until_s: dict[Reason, float] = {}

    def publish(self, partition: int, processed: Processed) -> None:
        """Raises Aborted."""
        self._write_predictions(processed)
        room, needs_key = self._layout.message_bytes, self._topics.dead_letters in self._layout.compacted
        for letter in processed.dead_letters:
            write_dead_letter(self._transactions, self._topics, partition, letter, room, needs_key)
            self._warn(partition, letter)

    def _write_predictions(self, processed: Processed) -> None:
        topic, keys, values = self._topics.predictions, processed.keys, processed.values
        if not processed.headers:
            self._transactions.write_all(topic, keys, values)
            return
        for key, value, headers in zip(keys, values, processed.headers, strict=True):
            self._transactions.write(topic, key, value, headers=list(headers))

    def _warn(self, partition: int, letter: DeadLetter) -> None:
        now_s = time.monotonic()
        if now_s >= self._quiet_until_s.get(letter.reason, now_s):
            self._quiet_until_s[letter.reason] = now_s + _WARN_EVERY_S
            log.warning(
                "partition %d: offset %d goes to %s as %s: %s. This is logged once a minute for each reason",
                *(partition, letter.offset, self._topics.dead_letters, letter.reason, letter.detail),
            )
