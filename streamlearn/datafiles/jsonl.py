"""JSON Lines: flat objects, or records as they are on the events topic."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import jiter

from streamlearn.datafiles.cells import is_missing
from streamlearn.datafiles.rows import Findings, Reader, Roles, Rows, check_width, rows_from_records
from streamlearn.datafiles.text import Block, is_blank_or_comment, parse_lines
from streamlearn.errors import InputError
from streamlearn.values.labels import quantity
from streamlearn.values.table import finite_or_none

# The keys of the default layout, which a worker matches exactly.
_KEYS = ("id", "label", "time")

Object = dict[str, Any]


def open_jsonl(sample: Block, rest: Iterator[Block], findings: Findings) -> Reader:
    trial = Findings()
    _, records = parse_lines(sample, _parse_object, trial)
    if not records:
        line, reason = trial.first_bad_rows[0]
        raise InputError(f"line {line}: {reason}. JSON Lines has one object on each line, as `jq -c .` writes")
    events = list(filter(_is_event, records))
    label_records = sum(map(_is_label_record, records))
    event_layout = bool(events) and 2 * len(events) >= len(records) - label_records
    names = list(dict.fromkeys(chain.from_iterable(records)))
    paths = [path for path in dict.fromkeys(chain.from_iterable(map(_paths_in, records))) if path not in names]
    check_width(len(names))
    # The last column is the key that usually comes last, not a rare one that happens to be seen last.
    for last, _ in Counter(next(reversed(record)) for record in records if record).most_common(1):
        names.sort(key=last.__eq__)
    nested: list[str] = []
    if event_layout:
        names.remove("features")
        miscased = [name for name in names if name not in _KEYS and name.casefold() in _KEYS]
        names, paths = [name for name in names if name not in miscased], miscased + paths
        if "label" not in names and (set(names) <= set(_KEYS) or "label" in map(str.casefold, miscased)):
            # Labels may start further down.
            names.append("label")
        inside = dict.fromkeys(chain.from_iterable(map(_named_features, events)))
        nested = [name for name in inside if name not in (*names, "id", "time")]
    return Reader(
        format="JSON Lines of events" if event_layout else "JSON Lines",
        names=nested + names,
        paths=paths,
        read=partial(_read, chain([sample], rest), findings, set(nested) if event_layout else None),
        open_ended=True,
        event_layout=event_layout,
        has_label_records=event_layout and label_records > 0,
    )


def _read(blocks: Iterator[Block], findings: Findings, nested: set[str] | None, roles: Roles) -> Iterator[Rows]:
    """`nested` has the names that stand inside `features`, and is None for flat objects."""
    has_words = has_numbers = False
    for block in blocks:
        lines, records = parse_lines(block, _parse_object if nested is None else _parse_record, findings)
        rows = rows_from_records(
            lines, records, roles, lambda name: f"features.{name}" if name in (nested or ()) else name
        )
        if nested is not None:
            yield replace(rows, features=[finite_or_none(own.get("features")) for own in records])
            continue
        texts = {label for label in rows.labels if isinstance(label, str)}
        has_words |= any(isinstance(quantity(text), str) and not is_missing(text) for text in texts)
        has_numbers |= any(isinstance(label, int | float) for label in rows.labels)
        # Among numbers alone, "NA" is no class.
        if gaps := set(filter(is_missing, texts)) if has_numbers and not has_words else texts & {""}:
            rows = replace(rows, labels=[None if isinstance(own, str) and own in gaps else own for own in rows.labels])
        yield rows


def _paths_in(record: Object, prefix: str = "") -> Iterator[str]:
    for key, value in record.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _paths_in(value, f"{prefix}{key}.")


def _named_features(record: Object) -> Object:
    features = record.get("features")
    return features if isinstance(features, dict) else {}


def _is_event(record: Object) -> bool:
    return isinstance(record.get("features"), dict | list)


def _is_label_record(record: Object) -> bool:
    features, identifier, label = (finite_or_none(record.get(key)) for key in ("features", "id", "label"))
    return features is None and identifier is not None and label is not None


def _parse_object(line: str) -> Object | None:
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


def _parse_record(line: str) -> Object | None:
    record = _parse_object(line)
    if record is not None and not (_is_event(record) or _is_label_record(record)):
        raise InputError("it has neither an object or array of features, nor an id and a label")
    return record
