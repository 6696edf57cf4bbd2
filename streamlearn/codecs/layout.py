"""Finding a record's id, features, label and time where the configuration says that they are."""

import math
from decimal import Decimal
from typing import Any

import msgspec

from streamlearn.codecs.envelopes import UPDATE, Envelope
from streamlearn.codecs.paths import remove, value_at
from streamlearn.codecs.record import Record, RefusedLabel, Unusable, digits_if_long, read_id
from streamlearn.config.settings import EventLayout, LabelLayout
from streamlearn.errors import InputError, quoted
from streamlearn.records import Label, Reason
from streamlearn.values.record_time import parse_time_ms
from streamlearn.values.stakes import read_values, read_weights, weight_fault
from streamlearn.values.table import finite_or_none, flatten


class RecordLayout:
    """One topic's envelope and paths. It takes plain values, and so serves every format."""

    def __init__(self, config: LabelLayout, copied: tuple[str, ...]) -> None:
        """`copied` are the paths that a prediction gets."""
        self._config, self._copied = config, copied
        self.envelope = Envelope(config.envelope, config.label)
        self._events = events = config if isinstance(config, EventLayout) else None
        self._features = events.features if events else None
        # A label left among the features would give the answer away.
        prefix = events.features_prefix if events else ""
        self._not_features = [path.removeprefix(prefix) for path in config.parts if events and path.startswith(prefix)]

    def fill(self, record: Record, value: Any) -> None:
        """Takes `value` apart. Raises Unusable; the time is set first, since a dead letter is merged by it too."""
        config = self._config
        if (row := self.envelope.open(value)) is None:
            return
        try:
            time = _at(row, config.time)
            record.time_ms = None if time is None else parse_time_ms(time)
        except InputError as error:
            record.time_fault = str(error)
        record.is_update = config.envelope == "debezium" and row["op"] == UPDATE
        if self._copied:
            # A deep copy, since the id and the label are about to be taken out of the row.
            values = {path: value_at(row, path) for path in self._copied}
            values = {path: None if isinstance(value, RefusedLabel) else value for path, value in values.items()}
            record.copied = msgspec.to_builtins(values, builtin_types=[Decimal])
        record.id, label = read_id(_at(row, config.id)), digits_if_long(_at(row, config.label))
        weight = value_at(row, self._events.weight) if self._events and self._events.weight else None
        stake = value_at(row, self._events.value) if self._events and self._events.value else None
        if config.compare:
            record.compared = _answer(_at(row, config.compare))
        features = self._features_of(row)
        if not isinstance(features, dict | list | None):
            raise Unusable(
                Reason.INVALID_RECORD, f"the features, {quoted(features)}, are neither an object nor an array"
            )
        try:
            record.features = None if features is None else flatten(features)
        except InputError as error:
            raise Unusable(Reason.TOO_LARGE, str(error)) from None
        if isinstance(label, Label | None):
            record.label = label
        elif isinstance(label, RefusedLabel):
            record.fault = Reason.INVALID_LABEL, label.detail
        else:
            record.fault = Reason.INVALID_LABEL, f"the label {quoted(label)} is no string, number or boolean"
        if features is not None and stake is not None:
            record.value = read_values([stake]).item()
        if features is not None and weight is not None:
            record.weight = read_weights([weight]).item()
            if math.isnan(record.weight):
                record.weight, record.label, record.fault = 0.0, None, (Reason.INVALID_WEIGHT, weight_fault(weight))
        # Rows of a table of labels are often inserted first and labelled by a later update.
        if features is None and label is None and (self._features or config.envelope != "debezium"):
            lacks = f"no features at {quoted(self._features)} and " if self._features else ""
            raise Unusable(Reason.INVALID_RECORD, f"the record has {lacks}no label at {quoted(config.label)}")

    def _features_of(self, row: Any) -> Any:
        """None where nothing is left, as in a flat record that holds only an id and a label."""
        features = self._features and _at(row, self._features)
        remove(features, self._not_features)
        return None if self._not_features and features == {} else features


def _answer(value: Any) -> Label | None:
    """What can be no label can be no prediction of one."""
    value = finite_or_none(float(value)) if isinstance(value, Decimal) else digits_if_long(value)
    return value if isinstance(value, Label) else None


def _at(row: Any, path: str) -> Any:
    return finite_or_none(value_at(row, path))
