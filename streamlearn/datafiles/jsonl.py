"""JSON Lines: flat objects, or records as they are on the events topic."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from streamlearn.datafiles.cells import MISSING, is_missing
from streamlearn.datafiles.rows import Findings, Reader, Roles, Rows, check_width
from streamlearn.datafiles.text import Block, is_remark
from streamlearn.errors import InputError

_OBJECT = msgspec.json.Decoder(dict[str, Any])
_MISSING_MARKER = re.compile('"(?:' + "|".join(map(re.escape, sorted(MISSING - {""}))) + ')"', re.IGNORECASE)

Object = dict[str, Any]


def open_jsonl(sample: Block, rest: Iterator[Block], findings: Findings) -> Reader:
    trial = Findings()
    _, records = _decode_block(sample, trial)
    if not records:
        line, reason = trial.first_bad_rows[0]
        raise InputError(f"line {line}: {reason}. JSON Lines has one object on each line, as `jq -c .` writes")
    events = [record for record in records if isinstance(record.get("features"), dict | list)]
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
        lines, records = _decode_block(block, findings)
        if nested is not None:
            lines, records = _keep_events_and_labels(lines, records, findings)
        elif _MISSING_MARKER.search("".join(block.lines)):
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
            features=records if nested is None else [record.get("features") for record in records],
        )


def _take(records: list[Object], nested: set[str], name: str) -> list[Any]:
    """Remove a key from every record, and return its values."""
    return [holder.pop(name, None) for holder in (map(_named_features, records) if name in nested else records)]


def _or_missing(value: object) -> object:
    return None if isinstance(value, str) and is_missing(value) else value


def _named_features(record: Object) -> Object:
    features = record.get("features")
    return features if isinstance(features, dict) else {}


def _is_label_record(record: Object) -> bool:
    return record.get("features") is None and record.get("id") is not None and record.get("label") is not None


def _keep_events_and_labels(
    lines: Sequence[int], records: list[Object], findings: Findings
) -> tuple[list[int], list[Object]]:
    kept_lines, kept = [], []
    for line, record in zip(lines, records, strict=True):
        if type(record.get("features")) in (dict, list) or _is_label_record(record):
            kept_lines.append(line)
            kept.append(record)
        else:
            findings.reject(line, "it has neither an object or array of features, nor an id and a label")
    return kept_lines, kept


def _decode_block(block: Block, findings: Findings) -> tuple[Sequence[int], list[Object]]:
    try:
        return range(block.first, block.first + len(block.lines)), list(map(_OBJECT.decode, block.lines))
    except (msgspec.DecodeError, RecursionError):
        pass
    lines, records = [], []
    for number, line in enumerate(block.lines, block.first):
        # The brackets and commas of an array with one object on each line do no harm.
        text = line.strip().removeprefix("[").removesuffix("]").removesuffix(",")
        if is_remark(text):
            continue
        try:
            records.append(_decode_line(text))
            lines.append(number)
        except (ValueError, RecursionError):
            findings.reject(number, "it isn't one valid JSON object")
    return lines, records


def _decode_line(text: str) -> Object:
    try:
        return _OBJECT.decode(text)
    except msgspec.DecodeError:
        # Python's own reader takes NaN and Infinity, which are then written as null.
        return _OBJECT.decode(msgspec.json.encode(json.loads(text)))
