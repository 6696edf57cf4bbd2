"""Merging each instance of a request into its context. Either could hide that the other is in the wrong shape."""

from typing import Any

from streamlearn.codecs.envelopes import Envelope
from streamlearn.codecs.paths import places_of, value_at
from streamlearn.config.settings import WHOLE_RECORD, RecordsConfig
from streamlearn.errors import InputError, quoted

_NESTED = frozenset({dict, list})


class Merger:
    """Its methods raise InputError or Unusable."""

    def __init__(self, records: RecordsConfig) -> None:
        events = records.events
        self._features, self._envelope = events.features, Envelope(events.envelope, events.label)
        self._read = {events.features, events.value, *events.parts, *records.predictions.copy_fields}
        if events.envelope == "debezium":
            self._read.add("op")

    def opened(self, context: dict[str, Any]) -> dict[str, Any]:
        """What `merged` takes."""
        if self._envelope.name != "none" and context.keys() == {"payload"}:
            context = context | {"schema": None}
        context = self._envelope.unwrap(context)
        if not isinstance(context, dict) or not isinstance(value_at(context, self._features), dict | None):
            raise InputError("its features must be an object")
        self._refuse_unread(context)
        return context

    def merged(self, context: dict[str, Any], event: Any) -> Any:
        event = self._envelope.unwrap(event)
        if isinstance(event, dict) and value_at(event, self._features) is None:
            self._refuse_unread(event)
        merged = _merged(context, event)
        if "." in self._features and len(places_of(merged, self._features)) > 1:
            raise InputError(f"it and `context` nest {quoted(self._features)} in different ways")
        return merged

    def _refuse_unread(self, part: dict[str, Any], prefix: str = "") -> None:
        for key, value in part.items():
            if self._features == WHOLE_RECORD or (path := prefix + key) in self._read:
                continue
            if not (isinstance(value, dict) and any(read.startswith(f"{path}.") for read in self._read if read)):
                features = quoted(self._features)
                raise InputError(f"the layout reads nothing at {quoted(path)}: features go under {features}")
            self._refuse_unread(value, f"{path}.")


def _merged(shared: Any, own: Any) -> Any:
    """Objects are merged key by key, and any other value of its own stands. Reading changes it, so none is shared."""
    if type(shared) is not dict or own is None:
        return own
    if type(own) is not dict:
        raise InputError(f"it has {quoted(own)} where `context` has an object")
    merged = shared | own
    if not _NESTED.isdisjoint(map(type, shared.values())):
        for key, value in shared.items():
            if type(value) in _NESTED:
                merged[key] = _merged(value, own[key]) if key in own else _copied(value)
    return merged


def _copied(value: Any) -> Any:
    if type(value) is list:
        return list(map(_copied, value))
    return _merged(value, {}) if type(value) is dict else value
