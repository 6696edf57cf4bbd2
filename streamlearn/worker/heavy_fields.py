"""Metrics for the fields that a model relies on: their weights, and how many events have them."""

import numpy as np

from streamlearn.features.cells import count_rows
from streamlearn.features.reading import RECORD_TIME_FIELD
from streamlearn.model.model import Model
from streamlearn.observe.metrics import MAX_LABEL_LENGTH, PartitionMetrics
from streamlearn.records import Cells, Table

MOST_FIELDS = 32
_LEAST_WEIGHT = 0.04
_LEAST_LABELS = 100
_WEIGH_EVERY_S = 5.0


def watch_heavy_fields(model: Model, series: PartitionMetrics, now_s: float) -> None:
    """Refresh the weights now and then. A field stays watched, since one that has gone missing loses its weight."""
    if model.learned < _LEAST_LABELS or now_s < series.weighed_s + _WEIGH_EVERY_S:
        return
    series.weighed_s, fields = now_s, model.describe().fields
    # The paper's learners have no weights, and treat all fields alike.
    weights = {field.name: 1 / len(fields) if field.weight is None else field.weight for field in fields}
    for name in sorted(weights, key=lambda name: -weights[name]):
        is_heavy = weights[name] >= _LEAST_WEIGHT and name != RECORD_TIME_FIELD and len(name) <= MAX_LABEL_LENGTH
        if is_heavy and name not in series.fields and len(series.fields) < MOST_FIELDS:
            series.fields.add(name)
            series.set("field_events", 0, name)
    for name in series.fields:
        series.set("field_weight", weights.get(name, 0.0), name)


def count_heavy_fields(features: Table | Cells, series: PartitionMetrics) -> None:
    """Count the rows of a committed batch that have each watched field. A table's must hold no words."""
    if not (places := [place for place, name in enumerate(features.names) if name in series.fields]):
        return
    if isinstance(features, Table):
        counts = len(features.numbers) - np.isnan(features.numbers[:, places]).sum(axis=0)
    else:
        counts = count_rows(features)[places]
    for place, count in zip(places, counts.tolist(), strict=True):
        series.values["field_events", features.names[place]] += count
