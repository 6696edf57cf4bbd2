"""The `records` section: defaults that depend on other keys, and paths that can't be meant."""

from streamlearn.config.document import Document
from streamlearn.config.settings import USUAL_REASONS, WHOLE_RECORD, EventLayout, LabelLayout
from streamlearn.errors import ConfigError, quoted

_PARTS = ("id", "label", "time", "features")
_PLAIN_PATHS = {part: getattr(EventLayout(), part) for part in _PARTS}
_DEBEZIUM_PATHS = {"id": "after.id", "label": "after.label", "time": "source.ts_ms", "features": "after"}
_DEBEZIUM_ROOTS = ("after", "before", "source", "op", "transaction", "ts_ms", "ts_us", "ts_ns")


def records_with_defaults(document: Document) -> Document:
    """The section with both input layouts written out. Raises ConfigError."""
    records = document.get("records", {})
    events = _with_defaults(records.get("events", {}), "events")
    predictions = records.get("predictions", {})
    for path in predictions.get("copy_fields", ()):
        _check_path(path, events, "records.predictions.copy_fields")
    if predictions.get("reasons_for") == "all":
        predictions.setdefault("reasons", USUAL_REASONS)
    if not document.get("topics", {}).get("labels"):
        if records.get("labels"):
            raise ConfigError("records.labels describes topics.labels, which isn't set")
        return {"events": events, "predictions": predictions}
    given = records.get("labels", {})
    # Paths into one envelope mean nothing in another.
    envelopes = [events.get("envelope"), given.get("envelope", events.get("envelope"))]
    shares_paths = envelopes.count("debezium") != 1
    shared = LabelLayout.__struct_fields__ if shares_paths else ("format",)
    labels = _with_defaults({key: events[key] for key in shared if key in events} | given, "labels")
    del labels["features"]
    return {"events": events, "labels": labels, "predictions": predictions}


def _with_defaults(given: Document, topic: str) -> Document:
    layout = (_DEBEZIUM_PATHS if given.get("envelope") == "debezium" else _PLAIN_PATHS) | given
    parts = [part for part in (*_PARTS, "weight", "value", "compare") if part in layout]
    parts = [part for part in parts if topic == "events" or part != "features"]
    for index, part in enumerate(parts):
        key, path = f"records.{topic}.{part}", layout[part]
        if path == WHOLE_RECORD and part != "features":
            raise ConfigError(f"{key} can't be the whole record: give the path of a field")
        _check_path(path, layout, key)
        if same := [other for other in parts[:index] if layout[other] == path]:
            raise ConfigError(f"{key} and records.{topic}.{same[0]} are both {quoted(path)}")
    return layout


def _check_path(path: str, layout: Document, key: str) -> None:
    if layout.get("envelope") == "debezium" and path.partition(".")[0] not in _DEBEZIUM_ROOTS:
        meant = "after" if path == WHOLE_RECORD else f"after.{path}"
        raise ConfigError(f"{key} is {quoted(path)}, but a Debezium path starts at the envelope: {quoted(meant)}?")
