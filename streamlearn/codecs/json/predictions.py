"""Predictions to JSON, and to the plain values that the JSON stands for."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from streamlearn.codecs.json.predictions_kernel import KEYS, Fields, write_predictions
from streamlearn.codecs.json.text_kernel import HEADER_BYTES, MAX_NUMBER_BYTES, text_of
from streamlearn.codecs.record import encode_copied
from streamlearn.records import Batch, Id, Predictions

Prediction = dict[str, Any]

# The keys, the five numbers that are always there, the two bounds, and the closing braces.
_FIXED_BYTES = HEADER_BYTES + sum(map(len, KEYS)) + 7 * MAX_NUMBER_BYTES + 2

_encoder = msgspec.json.Encoder()
_splitter = msgspec.msgpack.Decoder(list[bytes])


def encode_predictions(batch: Batch, predictions: Predictions, copied: Sequence[Any] = ()) -> list[bytes]:
    """One JSON object for each prediction. `copied` has each one's `fields`, if they get any."""
    ids, offsets, count = batch.ids, batch.offsets, len(predictions.rows)
    if count != len(batch):
        ids = [ids[row] for row in predictions.rows.tolist()]
    probabilities = np.empty((count, 0)) if predictions.probabilities is None else predictions.probabilities
    by_class = predictions.probabilities is not None and probabilities.ndim == 2
    classes = predictions.classes if by_class else ()
    fields = Fields(
        ids=text_of(_encoder.encode_lines(ids)),
        values=text_of(_encoder.encode_lines(predictions.values)),
        scores=predictions.scores,
        steps=predictions.steps,
        generation=predictions.generation,
        partitions=batch.partitions[predictions.rows],
        offsets=offsets[predictions.rows],
        probabilities=probabilities.reshape(count, 1) if probabilities.ndim == 1 else probabilities,
        by_class=by_class,
        classes=text_of(_encoder.encode_lines(classes)),
        bounds=np.empty((count, 0)) if predictions.bounds is None else predictions.bounds,
    )
    # Compiled code checks no bounds.
    assert len(predictions.values) == len(fields.scores) == len(fields.steps) == len(probabilities) == count
    assert fields.bounds.shape in ((count, 0), (count, 2))
    assert not by_class or len(classes) == probabilities.shape[1]
    row_bytes = _FIXED_BYTES + len(fields.classes) + fields.probabilities.shape[1] * (MAX_NUMBER_BYTES + 2)
    out = np.empty(HEADER_BYTES + len(fields.ids) + len(fields.values) + count * row_bytes, np.uint8)
    values = _splitter.decode(out.data[: write_predictions(fields, out)])
    for at, reasons in predictions.reasons.items():
        values[at] = b'%s,"reasons":%s}' % (values[at][:-1], _encoder.encode(reasons))
    if not copied:
        return values
    return [b'%s,"fields":%s}' % (value[:-1], encode_copied(own)) for value, own in zip(values, copied, strict=True)]


def as_records(
    predictions: Predictions, origins: Iterable[tuple[Id | None, int, int | None]], copied: Sequence[Any]
) -> list[Prediction]:
    """The keys of `encode_predictions`, in its order. `origins` has each event's id, partition and offset."""
    columns = origins, predictions.values, predictions.scores.tolist(), predictions.steps.tolist()
    records: list[Prediction] = [
        {
            "id": id_,
            "prediction": value,
            "score": score,
            "step": step,
            "generation": predictions.generation,
            "partition": partition,
            "offset": offset,
        }
        for (id_, partition, offset), value, score, step in zip(*columns, strict=True)
    ]
    if predictions.probabilities is not None:
        for record, own in zip(records, predictions.probabilities.tolist(), strict=True):
            if isinstance(own, list):
                record["probabilities"] = dict(zip(predictions.classes, own, strict=True))
            else:
                record["probability"] = own
    if predictions.bounds is not None:
        for record, bounds in zip(records, predictions.bounds.tolist(), strict=True):
            record["lower"], record["upper"] = bounds
    for at, reasons in predictions.reasons.items():
        records[at]["reasons"] = reasons
    for record, fields in zip(records, copied, strict=False):
        if fields:
            record["fields"] = fields
    return records
