"""A request's body to events, each with the partition that it would be in."""

import time
from typing import Any, NamedTuple

from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.layout import RecordLayout
from streamlearn.codecs.record import Record, Unusable, check_carried
from streamlearn.config.settings import Config
from streamlearn.errors import InputError, quoted
from streamlearn.features.columns import shown_name
from streamlearn.features.reading import list_field_of
from streamlearn.kafka.partitioners import default_partition
from streamlearn.serve.replicas import Replicas
from streamlearn.values.maps import is_entry
from streamlearn.values.table import Row, finite_or_none

MAX_INSTANCES = 10_000
_FIELDS_NAMED = 30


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


def check_fields(instances: list[Instance], replicas: Replicas) -> None:
    """Raises InputError for an event with no field that the model knows. The caller has the replicas' turn.

    A model that has no fields yet expects none, and answers as its worker would.
    """
    rows = [instance.record.features or {} for instance in instances]
    if all(_has_any(row, replicas.fields) for row in rows):
        return
    replicas.read_fields()
    fields = replicas.fields
    for at, row in enumerate(rows):
        if fields and not _has_any(row, fields):
            named = ", ".join(map(quoted, list(fields)[:_FIELDS_NAMED]))
            more = f" and {len(fields) - _FIELDS_NAMED:,} more" * (len(fields) > _FIELDS_NAMED)
            raise InputError(f"instances[{at}]: it has none of the model's fields, which are {named}{more}")


def _has_any(row: Row, fields: dict[str, None]) -> bool:
    """The model knows a list by its field, a point by its parts, and a map by its keys."""
    names = [name for name, value in row.items() if finite_or_none(value) is not None]
    if any(shown_name(name) in fields or shown_name(list_field_of(name)) in fields for name in names):
        return True
    return any(map(is_entry, names)) or not {field.rpartition(".")[0] for field in fields}.isdisjoint(names)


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
