"""Whether a schema lets a NULL pass for a label.

Kafka Connect's converters write a column's default in its place. No record shows whether one has been told not to, so
that is only a warning. A plain proto3 field that was never set reads as 0, and such a label is refused.
"""

import logging
import re
from typing import Any

from streamlearn.config.settings import EnvelopeName
from streamlearn.errors import quoted

log = logging.getLogger(__name__)

WRAPPERS = "google/protobuf/wrappers.proto"
# What Debezium calls a row, and what Confluent's converter calls a record that has no name.
_CONNECTS_NAMES = re.compile(r"Value|ConnectDefault\d+")
_SETTING = "value.converter.optional.for.nullables=true (or wrapper.for.nullables) on the connector"


def warn_of_json_default(schema: dict[str, Any], label: str) -> bool:
    """`schema` is the JSON converter's, and `label` a path. Returns whether it warned."""
    field = schema
    for key in label.split("."):
        field = next((inner for inner in field.get("fields") or () if inner["field"] == key), {})
    if not field.get("optional") or field.get("default") is None:
        return False
    _warn(label, field["default"], "replace.null.with.default=false")
    return True


def warn_of_avro_default(schema: Any, named: dict[str, Any], label: str) -> None:
    """`schema` is parsed, with the types in `named`."""
    branches = _branches(schema, named)
    for key in label.split("."):
        fields = [field for kind in branches if kind["type"] == "record" for field in kind["fields"]]
        branches = [kind for field in fields if field["name"] == key for kind in _branches(field["type"], named)]
    defaults = [kind["connect.default"] for kind in branches if kind.get("connect.default") is not None]
    if defaults and any(kind["type"] == "null" for kind in branches):
        _warn(label, defaults[0], "ignore.default.for.nullables=true")


def _branches(kind: Any, named: dict[str, Any]) -> list[dict[str, Any]]:
    """A union's types, or else the one type, each as an object."""
    kinds = kind if isinstance(kind, list) else [kind]
    return [named.get(each, {"type": each}) if isinstance(each, str) else each for each in kinds]


def _warn(label: str, default: Any, setting: str) -> None:
    log.warning(
        "a NULL at %s is learned as its column's default, %s, unless the connector sets value.converter.%s",
        quoted(label),
        quoted(default),
        setting,
    )


def null_label_fault(kind: Any, envelope: EnvelopeName, label: str, is_labels: bool) -> str | None:
    """Why no label in a message of this descriptor may be learned, if so. Logs a warning about features' NULLs.

    Refusing the zeros alone would leave a model to learn from the other labels, which it couldn't unlearn.
    """
    field = _field_at(kind, label)
    # Text that was never set reads as the empty label, which is never learned.
    reads_as_zero = field is not None and not field.has_presence and field.cpp_type != field.CPPTYPE_STRING
    fault = f"the record's Protobuf schema can't tell an absent {quoted(label)} from 0 or false"
    if envelope == "debezium" or (envelope == "connect" and _CONNECTS_NAMES.fullmatch(kind.name)):
        # With either setting, the converter writes a plain field only for a column that is NOT NULL.
        if _marks_nulls(kind, set()):
            return None
        if reads_as_zero:
            # A flattened row of NOT NULL columns has the same schema with the setting as without it.
            return f"{fault}: set {_SETTING}, and let a column be NULL"
        log.warning("a NULL in the Protobuf message %s reads as 0, false or empty: set %s", kind.full_name, _SETTING)
    # On a labels topic every record is a label, so a 0 is meant.
    return f"{fault}: declare it `optional`" if reads_as_zero and not is_labels else None


def _field_at(kind: Any, path: str) -> Any:
    """The single field that a dotted path leads to, or None."""
    name, _, rest = path.partition(".")
    field = kind.fields_by_name.get(name) if kind else None
    if field is None or field.is_repeated:
        return None
    return _field_at(field.message_type, rest) if rest else field


def _marks_nulls(kind: Any, seen: set[str]) -> bool:
    """Whether a value anywhere in it is optional or wrapped. One in Debezium's envelope is, given either setting."""
    seen.add(kind.full_name)
    return kind.file.name == WRAPPERS or any(
        inner.full_name not in seen and _marks_nulls(inner, seen)
        if (inner := field.message_type)
        else field.has_presence
        for field in kind.fields
    )
