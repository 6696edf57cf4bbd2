"""Records in a company's own layout and format, rewritten as records of the default one.

This stands in front of the decoder and of the merge by time, so neither knows of layouts, and the default
layout pays nothing for them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from streamlearn.codecs.envelopes import Envelope
from streamlearn.codecs.json.record import Record, Unusable, read_json
from streamlearn.codecs.messages import Extra, Messages
from streamlearn.codecs.paths import remove, value_at
from streamlearn.config.settings import WHOLE_RECORD, EventLayout, LabelLayout, RecordsConfig
from streamlearn.errors import quoted
from streamlearn.records import EVENTS, KafkaHeaders, Reason, size_of_headers

# With the longest key, a prediction then still fits in the smallest record that a topic may be limited to.
MAX_COPIED_BYTES = 32_768
SCHEMA_HEADER = "__value_schema_id"

# Decodes a value, given the header that may name its schema. Raises Unusable or SchemaPending.
ValueReader = Callable[[bytes, bytes | None], Any]

_encode = msgspec.json.Encoder(decimal_format="number").encode


class SchemaPending(Exception):
    """The record's schema has been asked for, and hasn't come yet."""


class Translator:
    def __init__(self, config: RecordsConfig, readers: Mapping[str, ValueReader] | None = None) -> None:
        """`readers` are by format, for those other than JSON."""
        self._is_idle = config.has_default_inputs and not (config.predictions.copy_fields or config.reads_headers)
        readers = {"json": lambda value, _: read_json(value), **(readers or {})}
        self._copied_headers = frozenset(config.predictions.copy_headers)
        self._layouts = (
            _Layout(config.events, readers[config.events.format], config.predictions.copy_fields),
            _Layout(config.labels, readers[config.labels.format], ()),
        )

    def translate(self, messages: Messages) -> Messages:
        """The records up to the first whose schema is pending. One that can't be used carries its fault."""
        if self._is_idle:
            return messages
        values, extras, count = [], [], len(messages)
        for row, (value, source) in enumerate(zip(messages.values, messages.sources.tolist(), strict=True)):
            extra = self._extra(value, messages.extras[row].headers if messages.extras else ())
            try:
                values.append(self._translated(extra, source))
            except SchemaPending:
                # Going on asks for the other records' schemas at the same time.
                count = min(count, row)
            extras.append(extra)
        return replace(messages[:count], values=values[:count], extras=extras[:count])

    def _extra(self, value: bytes | None, headers: KafkaHeaders) -> Extra:
        if not headers:
            return Extra(value)
        copied = [header for header in headers if header[0] in self._copied_headers and header[0] != SCHEMA_HEADER]
        return Extra(value, copied, [header for header in headers if header[0] == SCHEMA_HEADER][-1:])

    def _translated(self, extra: Extra, source: int) -> bytes | None:
        if extra.original is None:
            return None
        try:
            value = self._layouts[source].translate(extra.original, extra)
        except Unusable as error:
            value, extra.fault = b"", (error.reason, error.detail)
        except RecursionError:
            value, extra.fault = b"", (Reason.TOO_LARGE, "the record is nested too deeply")
        if (size := _copied_bytes(extra)) > MAX_COPIED_BYTES:
            extra.headers = extra.schema_headers = ()
            if source == EVENTS and value:
                detail = f"the fields and headers to copy have {size:,} bytes; the limit is {MAX_COPIED_BYTES:,}"
                value, extra.fault = b"", (Reason.TOO_LARGE, detail)
        return value


def _copied_bytes(extra: Extra) -> int:
    return len(extra.fields or b"") + size_of_headers((*extra.headers, *extra.schema_headers))


class _Layout:
    """One topic's records."""

    def __init__(self, config: LabelLayout, read: ValueReader, copied: tuple[str, ...]) -> None:
        self._config, self._read, self._copied = config, read, copied
        self._is_default = config in (EventLayout(), LabelLayout()) and not copied
        self._envelope = Envelope(config.envelope)
        self._features = config.features if isinstance(config, EventLayout) else None
        # A label left among the features would give the answer away.
        prefix = "" if self._features == WHOLE_RECORD else f"{self._features}."
        paths = (config.id, config.label, config.time) if self._features else ()
        self._not_features = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    def translate(self, value: bytes, extra: Extra) -> bytes | None:
        """None for a record that is skipped like a tombstone. Sets `extra.fields`."""
        if self._is_default:
            return value
        config = self._config
        found = self._envelope.open(self._read(value, extra.schema_headers[0][1] if extra.schema_headers else None))
        if found is None:
            return None
        if self._copied:
            extra.fields = _encode({path: value_at(found, path) for path in self._copied})
        record = Record(value_at(found, config.id), None, value_at(found, config.label), value_at(found, config.time))
        if self._features:
            record.features = self._features_of(value_at(found, self._features))
        if record.features is None and record.label is None:
            if config.envelope == "debezium" and not self._features:
                # Rows of a table are often inserted first and labelled by a later update.
                return None
            lacks = f"no features at {quoted(self._features)} and " if self._features else ""
            raise Unusable(Reason.INVALID_RECORD, f"the record has {lacks}no label at {quoted(config.label)}")
        return _encode(record)

    def _features_of(self, features: Any) -> Any:
        """None where nothing is left, as in a flat record that holds only an id and a label."""
        for path in self._not_features:
            remove(features, path)
        return None if self._not_features and features == {} else features
