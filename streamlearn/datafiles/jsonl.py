"""JSON Lines: flat objects, or records as they are on the events topic."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import jiter

from streamlearn.datafiles.cells import MISSING, is_missing
from streamlearn.datafiles.rows import Findings, Reader, Roles, Rows, check_width
from streamlearn.datafiles.text import Block, is_blank_or_comment
from streamlearn.errors import InputError
from streamlearn.features.values import finite_or_none

_MISSING_MARKER = re.compile('"(?:' + "|".join(map(re.escape, sorted(MISSING - {""}))) + ')"', re.IGNORECASE)

Object = dict[str, Any]


def open_jsonl(sample: Block, rest: Iterator[Block], findings: Findings) -> Reader:
    trial = Findings()
    _, records = _decode_block(sample, trial)
    if not records:
        line, reason = trial.first_bad_rows[0]
        raise InputError(f"line {line}: {reason}. JSON Lines has one object on each line, as `jq -c .` writes")
    events = list(filter(_is_event, records))
    label_records = sum(map(_is_label_record, records))
    event_layout = bool(events) and 2 * len(events) >= len(records) - label_records
    names = list(dict.fromkeys(chain.from_iterable(records)))
    check_width(len(names))
    # The last column is the key that usually comes last, not a rare one that happens to be seen last.
    for last, _ in Counter(next(reversed(record)) for record in records if record).most_common(1):
        names.sort(key=last.__eq__)
    nested: list[str] = []
    if event_layout:
        names.remove("features")
        if set(names) <= {"id", "time"}:
            # Labels may start further down.
            names.append("label")
        inside = dict.fromkeys(chain.from_iterable(map(_named_features, events)))
        nested = [name for name in inside if name not in (*names, "id", "time")]
    return Reader(
        format="JSON Lines of events" if event_layout else "JSON Lines",
        names=nested + names,
        read=partial(_read, chain([sample], rest), findings, set(nested) if event_layout else None),
        open_ended=True,
        event_layout=event_layout,
        has_label_records=event_layout and label_records > 0,
    )


def _read(blocks: Iterator[Block], findings: Findings, nested: set[str] | None, roles: Roles) -> Iterator[Rows]:
    """`nested` has the names that stand inside `features`, and is None for flat objects."""
    for block in blocks:
        lines, records = _decode_block(block, findings, events_only=nested is not None)
        if nested is None and _MISSING_MARKER.search("".join(block.lines)):
            records = [{key: _or_missing(value) for key, value in record.items()} for record in records]
        take = partial(_take, records, nested or set())
        for name in roles.ignored:
            take(name)
        yield Rows(
            lines=lines,
            labels=list(map(_or_missing, take(roles.label))) if roles.label is not None else [None] * len(lines),
            ids=take(roles.id) if roles.id else None,
            event_times=take(roles.event_time) if roles.event_time else None,
            label_times=take(roles.label_time) if roles.label_time else None,
            features=records if nested is None else _take(records, set(), "features"),
        )


def _take(records: list[Object], nested: set[str], name: str) -> list[Any]:
    """Remove a key from every record, and return its values."""
    holders = map(_named_features, records) if name in nested else records
    return [finite_or_none(holder.pop(name, None)) for holder in holders]


def _or_missing(value: object) -> object:
    return None if isinstance(value, str) and is_missing(value) else value


def _named_features(record: Object) -> Object:
    features = record.get("features")
    return features if isinstance(features, dict) else {}


def _is_event(record: Object) -> bool:
    return isinstance(record.get("features"), dict | list)


def _is_label_record(record: Object) -> bool:
    features, identifier, label = (finite_or_none(record.get(key)) for key in ("features", "id", "label"))
    return features is None and identifier is not None and label is not None


def _decode_block(block: Block, findings: Findings, *, events_only: bool = False) -> tuple[list[int], list[Object]]:
    lines, records = [], []
    for number, line in enumerate(block.lines, block.first):
        # The brackets and commas of an array with one object on each line do no harm.
        text = line.strip().removeprefix("[").removesuffix("]").removesuffix(",")
        try:
            record = jiter.from_json(text.encode())
        except ValueError:
            record = None
        if not isinstance(record, dict):
            if not is_blank_or_comment(text):
                findings.reject(number, "it isn't one valid JSON object")
        elif events_only and not (_is_event(record) or _is_label_record(record)):
            findings.reject(number, "it has neither an object or array of features, nor an id and a label")
        else:
            lines.append(number)
            records.append(record)
    return lines, records
