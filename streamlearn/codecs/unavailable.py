"""What Debezium puts in a column whose value it doesn't have, such as a large one that an update left unchanged."""

import base64
import contextlib
import hashlib
import json
import uuid
from typing import Any

_TEXT = "__debezium_unavailable_value"
_BYTES = _TEXT.encode()
# Every format's reader gives bytes in Base64.
_BASE64 = base64.b64encode(_BYTES).decode()
_UUID = str(uuid.UUID(bytes=hashlib.md5(_BYTES, usedforsecurity=False).digest(), version=3))
# In a column of text, of bytes, and of an hstore that is written as JSON.
_WORDS = frozenset({_TEXT, _BASE64, json.dumps({_TEXT: _TEXT}, separators=(",", ":"))})
# In arrays of text, bytes, UUIDs and integers, and in an hstore that is written as a map.
_COLLECTIONS = ([_TEXT], [_BASE64], [_UUID], list(_BYTES), {_TEXT: _TEXT})
_STRINGS = _WORDS | {_UUID}
# How an array of integers that holds the placeholder ends.
LAST_POSITION, LAST_ITEM = len(_BYTES) - 1, _BYTES[-1]


def clear_unavailable(row: dict[str, Any]) -> None:
    """Makes null of each column that holds the placeholder."""
    try:
        if _WORDS.isdisjoint(row.values()):
            return
    except TypeError:
        # A list or an object has no hash. `contextlib.suppress` would cost an ordinary row more than the search does.
        pass
    for column, value in row.items():
        if value in _WORDS if isinstance(value, str) else isinstance(value, (list, dict)) and value in _COLLECTIONS:
            row[column] = None


def placeholders_among(values: list[Any]) -> list[int]:
    """The places of the values that hold a placeholder, or a string of one."""
    with contextlib.suppress(TypeError):
        if _STRINGS.isdisjoint(values):
            return []
    return [at for at, value in enumerate(values) if _holds_placeholder(value)]


def _holds_placeholder(value: Any) -> bool:
    if isinstance(value, (list, dict)):
        return value in _COLLECTIONS or any(map(_holds_placeholder, value.values() if type(value) is dict else value))
    return value in _STRINGS
