"""JSON Lines, and what it shares with Avro: records that are flat, or laid out as on the events topic."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import jiter

from streamlearn.datafiles.table import Batch, NoRows, Table, check_width
from streamlearn.datafiles.text import Block, is_blank_or_comment, parse_lines
from streamlearn.errors import InputError
from streamlearn.values.table import finite_or_none

# The keys of the default layout, which a worker matches exactly.
_EVENT_KEYS = ("id", "label", "time")

Record = dict[str, Any]


def open_json_lines(blocks: Iterator[Block]) -> Table:
    batches = (parse_lines(block, _parse_object) for block in blocks)
    first = next(batches)
    if first.faults and not first.lines:
        raise InputError(f"line {min(first.faults)}: JSON Lines has one object on each line, as `jq -c .` writes")
    return replace(table_of_records("JSON Lines", chain([first], batches)), has_schema=False)


def table_of_records(format_name: str, batches: Iterator[Batch]) -> Table:
    """The first records show the columns. Raises InputError."""
    if (first := next((batch for batch in batches if batch.lines), None)) is None:
        raise NoRows("it is empty")
    records: list[Record] = first.cells
    names = list(dict.fromkeys(chain.from_iterable(records)))
    check_width(len(names))
    paths = [path for path in dict.fromkeys(chain.from_iterable(map(_paths_in, records))) if path not in names]
    # The last column is the key that usually comes last, not a rare one that happens to be seen last.
    for last, _ in Counter(next(reversed(record)) for record in records if record).most_common(1):
        names.sort(key=last.__eq__)
    table = Table(format=format_name, names=names, paths=paths, batches=chain([first], batches), open_ended=True)
    events = list(filter(_is_event, records))
    label_records = sum(map(_is_label_record, records))
    if not events or 2 * len(events) < len(records) - label_records:
        return table
    return _as_events(replace(table, has_label_records=label_records > 0), events)


def _as_events(table: Table, events: list[Record]) -> Table:
    miscased = [name for name in table.names if name not in _EVENT_KEYS and name.casefold() in _EVENT_KEYS]
    names = [name for name in table.names if name not in ("features", *miscased)]
    if "label" not in names and (set(names) <= set(_EVENT_KEYS) or "label" in map(str.casefold, miscased)):
        # Labels may start further down.
        names.append("label")
    named = (event["features"] for event in events if isinstance(event["features"], dict))
    features = [name for name in dict.fromkeys(chain.from_iterable(named)) if name not in (*names, "id", "time")]
    return replace(
        table,
        format=f"{table.format} of events",
        names=features + names,
        paths=[*miscased, *table.paths],
        has_schema=False,
        has_events=True,
        event_features=frozenset(features),
    )


def events_among(batch: Batch) -> Batch:
    """Keep the records that the events topic would take."""
    fits = [_is_event(record) or _is_label_record(record) for record in batch.cells]
    reason = "it has neither an object or array of features, nor an id and a label"
    faults = {line: reason for line, is_fit in zip(batch.lines, fits, strict=True) if not is_fit}
    return Batch(list(compress(batch.lines, fits)), list(compress(batch.cells, fits)), batch.faults | faults)


def _paths_in(record: Record, prefix: str = "") -> Iterator[str]:
    for key, value in record.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _paths_in(value, f"{prefix}{key}.")


def _is_event(record: Record) -> bool:
    return isinstance(record.get("features"), dict | list)


def _is_label_record(record: Record) -> bool:
    features, identifier, label = (finite_or_none(record.get(key)) for key in ("features", "id", "label"))
    return features is None and identifier is not None and label is not None


def _parse_object(line: str) -> Record | None:
    # The brackets and commas of an array with one object on each line do no harm.
    text = line.strip().removeprefix("[").removesuffix("]").removesuffix(",")
    try:
        record = jiter.from_json(text.encode())
    except ValueError:
        record = None
    if isinstance(record, dict):
        return record
    if is_blank_or_comment(text):
        return None
    raise InputError("it isn't one valid JSON object")
