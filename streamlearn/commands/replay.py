"""`streamlearn replay`: dead letters go back to their topics, each once."""

from collections import Counter
from pathlib import Path

from streamlearn.commands.output.plain_text import counted, name_of, show
from streamlearn.errors import BrokerError, ConfigError, StateError, quoted
from streamlearn.kafka.cluster import Cluster, Topic, connect_to
from streamlearn.kafka.dead_letters import Ledger, Letter, read_letters
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.topics import DEFAULT_MESSAGE_BYTES
from streamlearn.kafka.transactions import Aborted, TransactionalProducer
from streamlearn.records import Reason

_PREPARE_TIMEOUT_S = 30.0
# While a transaction is open, the workers can't read past it in their inputs.
LETTERS_AT_ONCE, _BYTES_AT_ONCE = 2000, 2**21
_MOST_LISTED = 1000


def replay_dead_letters(path: Path, reasons: list[str], dry_run: bool) -> None:
    """Print what was sent and what was left. Raises StreamlearnError."""
    if unknown := [reason for reason in reasons if reason not in tuple(Reason)]:
        raise ConfigError(f"--reason {quoted(unknown[0])} is none of {', '.join(Reason)}")
    cluster = connect_to(path)
    names = cluster.config.topics
    topics = cluster.topics([*names.inputs, names.dead_letters])
    if not (source := topics.pop(names.dead_letters, None)):
        raise StateError(f"topic {names.dead_letters} doesn't exist, so there are no dead letters")
    ledger = Ledger(cluster, source.id)
    sender = None if dry_run else _Sender(cluster, ledger)
    sent, earlier, left = Counter[tuple[str, str]](), 0, 0
    with Reader(cluster) as reader:
        # Only now: preparing to send has ended whatever an earlier run left open.
        ledger.load(reader, exists=not dry_run)
        for letters in read_letters(cluster, reader, source.partitions):
            for letter in (letter for letter in letters if not reasons or letter.reason in reasons):
                if obstacle := _obstacle(letter, topics):
                    left += 1
                    if left <= _MOST_LISTED:
                        place = f"partition {letter.partition}, offset {letter.offset} of {names.dead_letters}"
                        show(f"Left {place}: {obstacle}")
                elif ledger.has(letter):
                    earlier += 1
                elif letter.origin:
                    sent[letter.origin.topic, letter.reason] += 1
                    if sender:
                        sender.add(letter)
    if sender:
        sender.commit()
    verb = "Would send" if dry_run else "Sent"
    for (topic, reason), count in sorted(sent.items()):
        show(f"{verb} {counted(count, 'record')} back to {topic}, with the reason {name_of(reason)}")
    show(f"{verb} {counted(sent.total(), 'record')} in all. Sent before: {earlier:,}. Left: {left:,}.")


def _obstacle(letter: Letter, inputs: dict[str, Topic]) -> str | None:
    if letter.origin is None:
        return "it lacks a dead letter's headers"
    topic, partition, offset = letter.origin
    origin = f"partition {partition}, offset {offset} of {quoted(topic, 260)}"
    if letter.truncated_from is not None:
        return f"it was truncated from {letter.truncated_from:,} bytes. The original was at {origin}"
    if topic not in inputs or not 0 <= partition < inputs[topic].partitions:
        return f"it came from {origin}, which is no input of this configuration"
    return None


class _Sender:
    """Sends letters and enters them in the ledger, in the same transactions. A later run fences it."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        ledger.create()
        self._ledger, self._letters, self._bytes = ledger, list[Letter](), 0
        producer = TransactionalProducer(cluster, DEFAULT_MESSAGE_BYTES // 10, role="replay")
        self._producer = producer.prepared(_PREPARE_TIMEOUT_S)

    def add(self, letter: Letter) -> None:
        self._letters.append(letter)
        self._bytes += len(letter.value) + len(letter.key or b"")
        if len(self._letters) >= LETTERS_AT_ONCE or self._bytes >= _BYTES_AT_ONCE:
            self.commit()

    def commit(self) -> None:
        letters, producer, self._letters, self._bytes = self._letters, self._producer, [], 0
        if not letters:
            return
        try:
            producer.begin()
            for letter in letters:
                assert letter.origin
                # The same partition, so that a label reaches the shard that it reached before.
                topic, partition, _ = letter.origin
                producer.write(topic, letter.key, letter.value, partition=partition, headers=list(letter.headers))
            self._ledger.write(producer, letters)
            producer.commit_alone()
        except (Aborted, BrokerError) as error:
            producer.abort()
            raise BrokerError(
                f"the transaction failed ({error}), as it does when another replay starts. Run it again for the rest"
            ) from None
