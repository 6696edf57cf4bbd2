"""Dotted paths into decoded records.

A path reads as flattening names a feature: `a.b` is the key "a.b" or the key "b" within "a", and `items.0` is
the first item of a list.
"""

from functools import cache
from typing import Any

from streamlearn.config.settings import WHOLE_RECORD


def value_at(record: Any, path: str) -> Any:
    """None where the record has nothing."""
    if path == WHOLE_RECORD:
        return record
    if "." not in path and isinstance(record, dict):
        return record.get(path)
    for holder, key in places_of(record, path):
        return holder[key]
    return None


def remove(record: Any, paths: list[str]) -> None:
    """Take out whatever each path can mean. In a list it becomes null, so that the other items keep their names."""
    for path in paths:
        if "." not in path and isinstance(record, dict):
            record.pop(path, None)
            continue
        for holder, key in places_of(record, path):
            if isinstance(holder, dict):
                del holder[key]
            else:
                holder[key] = None


def places_of(record: Any, path: str) -> list[tuple[Any, Any]]:
    """Each object or list, with the key in it, that the path leads to."""
    places: list[tuple[Any, Any]] = []
    for name, rest in _splits(path):
        key = (name if name in record else None) if isinstance(record, dict) else _index_in(record, name)
        if key is not None:
            places += [(record, key)] if rest is None else places_of(record[key], rest)
    return places


@cache
def _splits(path: str) -> list[tuple[str, str | None]]:
    """Each way to read the path as a first key and the rest. Paths come from the configuration, so they are few."""
    return [(path, None), *((path[:at], path[at + 1 :]) for at, letter in enumerate(path) if letter == ".")]


def _index_in(holder: Any, name: str) -> int | None:
    return int(name) if isinstance(holder, list) and name.isdecimal() and int(name) < len(holder) else None
