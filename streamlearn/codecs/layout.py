"""Finding a record's id, features, label and time where the configuration says that they are."""

from decimal import Decimal
from typing import Any

import msgspec

from streamlearn.codecs.envelopes import UPDATE, Envelope
from streamlearn.codecs.paths import remove, value_at
from streamlearn.codecs.record import Record, Unusable, digits_if_long, read_id
from streamlearn.codecs.times import parse_time_ms
from streamlearn.config.settings import WHOLE_RECORD, EventLayout, LabelLayout
from streamlearn.errors import InputError, quoted
from streamlearn.features.values import finite_or_none, flatten
from streamlearn.records import Label, Reason

# How the detail of a dead letter starts whose time can't be read.
BAD_TIME = "`time`: "


class RecordLayout:
    """One topic's envelope and paths. It takes plain values, and so serves every format."""

    def __init__(self, config: LabelLayout, copied: tuple[str, ...], reads_time: bool) -> None:
        """`copied` are the paths that a prediction gets. Without `reads_time`, a bad time counts as none."""
        self._config, self._copied, self._reads_time = config, copied, reads_time
        self.envelope = Envelope(config.envelope, config.label)
        self._features = config.features if isinstance(config, EventLayout) else None
        # A label left among the features would give the answer away.
        prefix = "" if self._features == WHOLE_RECORD else f"{self._features}."
        paths = (config.id, config.label, config.time) if self._features else ()
        self._not_features = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]

    def fill(self, record: Record, value: Any) -> None:
        """Takes `value` apart. Raises Unusable; the time is set first, since a dead letter is merged by it too."""
        config = self._config
        if (row := self.envelope.open(value)) is None:
            return
        record.time_ms = self._time_ms(row)
        record.is_update = config.envelope == "debezium" and row["op"] == UPDATE
        if self._copied:
            # A deep copy, since the id and the label are about to be taken out of the row.
            record.copied = msgspec.to_builtins(
                {path: value_at(row, path) for path in self._copied}, builtin_types=[Decimal]
            )
        record.id, label = read_id(_at(row, config.id)), digits_if_long(_at(row, config.label))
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
        else:
            record.fault = Reason.INVALID_LABEL, f"the label {quoted(label)} is no string, number or boolean"
        # Rows of a table of labels are often inserted first and labelled by a later update.
        if features is None and label is None and (self._features or config.envelope != "debezium"):
            lacks = f"no features at {quoted(self._features)} and " if self._features else ""
            raise Unusable(Reason.INVALID_RECORD, f"the record has {lacks}no label at {quoted(config.label)}")

    def _time_ms(self, row: Any) -> int | None:
        """Raises Unusable."""
        try:
            time = _at(row, self._config.time)
            return None if time is None else parse_time_ms(time)
        except InputError as error:
            if not self._reads_time:
                return None
            raise Unusable(Reason.INVALID_RECORD, f"{BAD_TIME}{error}") from None

    def _features_of(self, row: Any) -> Any:
        """None where nothing is left, as in a flat record that holds only an id and a label."""
        features = self._features and _at(row, self._features)
        remove(features, self._not_features)
        return None if self._not_features and features == {} else features


def _at(row: Any, path: str) -> Any:
    return finite_or_none(value_at(row, path))
