"""A request's body to events, each with the partition that it would be in."""

import time
from typing import Any, NamedTuple

from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.layout import RecordLayout
from streamlearn.codecs.record import Record, Unusable, check_carried
from streamlearn.config.settings import Config
from streamlearn.errors import InputError, quoted
from streamlearn.kafka.partitioners import default_partition

MAX_INSTANCES = 10_000


class Instance(NamedTuple):
    record: Record
    partition: int
    # Stands in for the Kafka timestamp.
    received_ms: int


class InstanceReader:
    """Reads events as the worker does, from JSON whatever the topic's format."""

    def __init__(self, config: Config) -> None:
        records = config.records
        self._layout = RecordLayout(records.events, records.predictions.copy_fields)
        self._features = records.events.features

    def read(self, body: bytes, partition_count: int) -> list[Instance]:
        """Raises InputError for the first event that can't be used."""
        try:
            request = read_json(body)
        except Unusable as error:
            raise InputError(error.detail.replace("the record", "the body")) from None
        events = request.get("instances") if isinstance(request, dict) else None
        if not isinstance(events, list):
            raise InputError('the body must be {"instances": [EVENT, ...]}')
        if len(events) > MAX_INSTANCES:
            raise InputError(f"there are {len(events):,} instances; the limit is {MAX_INSTANCES:,}")
        keys, partitions = (_one_for_each(request, name, len(events)) for name in ("keys", "partitions"))
        instances, now_ms = [], time.time_ns() // 1_000_000
        for at, (event, key, partition) in enumerate(zip(events, keys, partitions, strict=True)):
            try:
                record = self._record(event)
                instances.append(Instance(record, _partition(record, key, partition, partition_count), now_ms))
            except (Unusable, InputError) as error:
                raise InputError(f"instances[{at}]: {error}") from None
        return instances

    def _record(self, event: Any) -> Record:
        record = Record()
        self._layout.fill(record, event)
        if record.features is None:
            raise InputError(f"the record has no features at {quoted(self._features)}")
        if record.copied:
            check_carried(None, (), record.copied)
        return record


def _one_for_each(request: dict[str, Any], name: str, count: int) -> list[Any]:
    if (values := request.get(name)) is None:
        return [None] * count
    if not isinstance(values, list) or len(values) != count:
        raise InputError(f"`{name}` must be a list with an item for each instance")
    return values


def _partition(record: Record, key: Any, partition: Any, count: int) -> int:
    if partition is not None:
        if type(partition) is not int or not 0 <= partition < count:
            raise InputError(f"its partition is {quoted(partition)}, and the events topic has 0 to {count - 1}")
        return partition
    if key is not None and type(key) not in (str, int):
        raise InputError(f"its key is {quoted(key)}: expected text or a whole number")
    key = record.id if key is None else key
    return 0 if key is None or count == 1 else default_partition(str(key).encode(), count)
