"""Dead letters as Kafka records."""

from streamlearn.config.settings import TopicsConfig
from streamlearn.kafka.transactions import Headers, Transactions
from streamlearn.records import DeadLetter, size_of_headers

_MAX_DETAIL_LENGTH = 500
_ROOM_FOR_HEADERS = 4096


def write_dead_letter(
    transactions: Transactions,
    topics: TopicsConfig,
    partition: int,
    letter: DeadLetter,
    message_bytes: int,
    needs_key: bool = False,
) -> None:
    """Write the original bytes, cut if they don't fit, with the reason and their origin in headers."""
    key, value = letter.original
    # A label can outlive the setting of the topic that it came from.
    topic = topics.inputs[letter.source] if letter.source < len(topics.inputs) else ""
    if key is None and needs_key:
        key = f"{topic}:{partition}:{letter.offset}".encode()
    headers: Headers = [
        *letter.headers,
        ("reason", letter.reason.value),
        ("detail", letter.detail[:_MAX_DETAIL_LENGTH].encode(errors="replace")),
        ("topic", topic),
        ("partition", str(partition)),
        ("offset", str(letter.offset)),
    ]
    room = message_bytes - _ROOM_FOR_HEADERS - size_of_headers(letter.headers)
    if (size := len(key or b"") + len(value)) > room:
        key = key and key[: room // 2]
        value = value[: room - len(key or b"")]
        headers.append(("truncated_from", str(size)))
    transactions.write(topics.dead_letters, key, value, headers=headers)
