"""Dotted paths into decoded records.

A path reads as flattening names a feature: `a.b` is the key "a.b" or the key "b" within "a", and `items.0` is
the first item of a list.
"""

from typing import Any

from streamlearn.config.settings import WHOLE_RECORD


def value_at(record: Any, path: str) -> Any:
    """None where the record has nothing."""
    if path == WHOLE_RECORD:
        return record
    if "." not in path and isinstance(record, dict):
        return record.get(path)
    return next((holder[key] for holder, key in _places(record, path)), None)


def remove(record: Any, path: str) -> None:
    """Take out whatever the path can mean. In a list it becomes null, so that the other items keep their names."""
    for holder, key in _places(record, path):
        if isinstance(holder, dict):
            del holder[key]
        else:
            holder[key] = None


def _places(record: Any, path: str) -> list[tuple[Any, Any]]:
    """Each object or list, with the key in it, that the path leads to."""
    key = _key_in(record, path)
    places = [] if key is None else [(record, key)]
    dot = path.find(".")
    while dot >= 0:
        if (key := _key_in(record, path[:dot])) is not None:
            places += _places(record[key], path[dot + 1 :])
        dot = path.find(".", dot + 1)
    return places


def _key_in(holder: Any, name: str) -> str | int | None:
    if isinstance(holder, dict):
        return name if name in holder else None
    return int(name) if isinstance(holder, list) and name.isdecimal() and int(name) < len(holder) else None
