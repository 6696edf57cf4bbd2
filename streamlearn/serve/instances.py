"""A request's body to events, each with the partition that it would be in."""

import time
from typing import Any, NamedTuple

from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.layout import RecordLayout
from streamlearn.codecs.record import Record, Unusable, check_carried, encode_copied
from streamlearn.config.settings import Config
from streamlearn.errors import InputError, quoted
from streamlearn.features.columns import shown_name
from streamlearn.features.reading import list_field_of
from streamlearn.kafka.partitioners import default_partition
from streamlearn.serve.context import Merger
from streamlearn.serve.replicas import Replicas
from streamlearn.values.maps import is_entry
from streamlearn.values.table import Row, finite_or_none

MAX_INSTANCES = 10_000
# Each instance gets a copy of the context, so this bounds the memory as the limit on a body does.
MAX_SHARED_BYTES = 16 * 2**20
_KEYS = dict.fromkeys(("instances", "inputs", "context", "keys", "partitions"))
_FIELDS_NAMED = 30


class Instance(NamedTuple):
    record: Record
    partition: int
    # Stands in for the Kafka timestamp.
    received_ms: int


class Request(NamedTuple):
    events: list[Any]
    # The part of an event that all share.
    context: dict[str, Any] | None
    keys: list[Any]
    partitions: list[Any]
    # Of the context, for all events together.
    shared_bytes: int


def read_request(body: bytes) -> Request:
    """Raises InputError."""
    try:
        given = read_json(body)
    except Unusable as error:
        raise InputError(error.detail.replace("the record", "the body")) from None
    events = given.get("instances", given.get("inputs")) if isinstance(given, dict) else None
    if not isinstance(events, list):
        raise InputError('the body must be {"instances": [EVENT, ...]}')
    if len(events) > MAX_INSTANCES:
        raise InputError(f"there are {len(events):,} instances; the limit is {MAX_INSTANCES:,}")
    if not given.keys() <= _KEYS.keys():
        unknown = next(key for key in given if key not in _KEYS)
        raise InputError(f"the body has the unknown key {quoted(unknown)}: expected {', '.join(_KEYS)}")
    if "instances" in given and "inputs" in given:
        raise InputError("give `instances` or `inputs`, not both")
    if (context := given.get("context")) is not None and not isinstance(context, dict):
        raise InputError("`context` must be an object, with the part of an event that the instances share")
    if (size := len(encode_copied(context)) * len(events) if context else 0) > MAX_SHARED_BYTES:
        raise InputError(f"`context` has {size:,} bytes for all instances together; the limit is {MAX_SHARED_BYTES:,}")
    return Request(
        events,
        context,
        _one_for_each(given, "keys", len(events)),
        _one_for_each(given, "partitions", len(events)),
        size,
    )


class InstanceReader:
    """Reads events as the worker does, from JSON whatever the topic's format."""

    def __init__(self, config: Config) -> None:
        records = config.records
        self._layout = RecordLayout(records.events, records.predictions.copy_fields)
        self._features, self._merger = records.events.features, Merger(records)

    def instances(self, request: Request, partition_count: int) -> list[Instance]:
        """Raises InputError for the first event that can't be used."""
        events, context, keys, partitions, _ = request
        try:
            context = context and self._merger.opened(context)
        except (Unusable, InputError) as error:
            raise InputError(f"`context`: {error}") from None
        instances, now_ms = [], time.time_ns() // 1_000_000
        for at, (event, key, partition) in enumerate(zip(events, keys, partitions, strict=True)):
            try:
                record = self._record(self._merger.merged(context, event) if context else event)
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
    for name, value in row.items():
        if name in fields and finite_or_none(value) is not None:
            return True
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
