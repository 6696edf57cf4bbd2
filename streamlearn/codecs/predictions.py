"""The one definition of a published prediction, from which its JSON, its Avro and `serve`'s answers are made."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.records import Batch, Id, Predictions
from streamlearn.values.table import finite_or_none

Prediction = dict[str, Any]


class Origins(NamedTuple):
    """Of each prediction's event. One that is in no topic has no offset."""

    ids: Sequence[Id | None]
    partitions: NDArray[np.integer] | Sequence[int]
    offsets: NDArray[np.integer] | list[None]
    # The fields that each prediction copies, if they copy any.
    copied: Sequence[Any] = ()

    @classmethod
    def of(cls, batch: Batch, predictions: Predictions, copied: Sequence[Any]) -> "Origins":
        rows = predictions.rows
        ids = batch.ids if len(rows) == len(batch) else [batch.ids[row] for row in rows.tolist()]
        return cls(ids, batch.partitions[rows], batch.offsets[rows], copied)


class ByName(NamedTuple):
    """A map of numbers for each row. NaN stands only at a row's end, and is left out."""

    names: Sequence[str]
    numbers: NDArray[np.float64]


Column = NDArray[Any] | Sequence[Any] | ByName


class Field(NamedTuple):
    name: str
    avro_type: Any
    # Gives None if these predictions lack the field.
    column: Callable[[Predictions, Origins], Column | None]
    # The version of the Avro schema that added it. Avro has the fields in that order.
    since: int = 1
    # An optional field's null is its default in Avro, and is left out of JSON unless it stands for a NaN.
    is_optional: bool = True


def _probability(predictions: Predictions, _: Origins) -> Column | None:
    of_positive = predictions.probabilities
    return of_positive if of_positive is not None and of_positive.ndim == 1 else None


def _probabilities(predictions: Predictions, _: Origins) -> Column | None:
    by_class = predictions.probabilities
    return ByName(predictions.classes, by_class) if by_class is not None and by_class.ndim == 2 else None


def _quantiles(predictions: Predictions, _: Origins) -> Column | None:
    return None if predictions.quantiles is None else ByName(predictions.levels, predictions.quantiles)


_NUMBERS = {"type": "map", "values": "double"}
_SCALAR = ["null", "string", "boolean", "long", "double"]
_REASON = [{"name": "feature", "type": "string"}, {"name": "effect", "type": "double"}]
_REASONS = {"type": "array", "items": {"type": "record", "name": "Reason", "fields": _REASON}}
FIELDS = (
    Field("id", ["null", "string", "long"], lambda _, origins: origins.ids, is_optional=False),
    Field("prediction", _SCALAR, lambda made, _: made.values, is_optional=False),
    Field("score", "double", lambda made, _: made.scores, is_optional=False),
    Field("step", "long", lambda made, _: made.steps, is_optional=False),
    Field(
        "generation",
        "long",
        lambda made, _: np.array([made.generation]).repeat(len(made.rows)),
        since=3,
        is_optional=False,
    ),
    Field("partition", "int", lambda _, origins: origins.partitions, is_optional=False),
    Field("offset", "long", lambda _, origins: origins.offsets, is_optional=False),
    Field("probability", "double", _probability),
    Field("probabilities", _NUMBERS, _probabilities),
    Field("lower", "double", lambda made, _: None if made.bounds is None else made.bounds[:, 0], since=2),
    Field("upper", "double", lambda made, _: None if made.bounds is None else made.bounds[:, 1], since=2),
    Field("quantiles", _NUMBERS, _quantiles, since=3),
    Field("reasons", _REASONS, lambda made, _: made.reasons, since=2),
    Field("fields", {"type": "map", "values": _SCALAR}, lambda _, origins: origins.copied or None),
)


def avro_schema() -> dict[str, Any]:
    """A field that was added has a default, so that every version of the schema reads what the others wrote."""
    fields = []
    for field in sorted(FIELDS, key=lambda field: field.since):
        default = {"default": None} if field.is_optional else {"default": 0} if field.since > 1 else {}
        avro_type = ["null", field.avro_type] if field.is_optional else field.avro_type
        fields.append({"name": field.name, "type": avro_type, **default})
    return {"type": "record", "name": "Prediction", "namespace": "streamlearn", "fields": fields}


def columns_of(predictions: Predictions, origins: Origins) -> list[tuple[Field, Column]]:
    """The fields that these predictions have."""
    return [(field, column) for field in FIELDS if (column := field.column(predictions, origins)) is not None]


def as_records(predictions: Predictions, origins: Origins) -> list[Prediction]:
    """The plain values that the predictions' JSON stands for."""
    columns: dict[str, Any] = {}
    left_out: list[str] = []
    for (name, _, _, _, is_optional), column in columns_of(predictions, origins):
        if type(column) is np.ndarray:
            columns[name] = list(map(finite_or_none, column.tolist())) if is_optional else column.tolist()
        elif type(column) is ByName:
            rows = (zip(column.names, row, strict=True) for row in column.numbers.tolist())
            columns[name] = [{key: number for key, number in row if number == number} for row in rows]
        else:
            columns[name] = column
            left_out += [name] * is_optional
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for name in left_out:
        for record in records:
            if record[name] is None:
                del record[name]
    return records
