"""Which fields moved a prediction most: the event is scored again without each of them in turn."""

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.hashing import Integers
from streamlearn.features.columns import shown_name
from streamlearn.features.columns_kernel import NONE, VALUE_COUNTERS
from streamlearn.model import reasons_kernel as kernel
from streamlearn.model.model import Model
from streamlearn.records import Cells, Effect
from streamlearn.steps import Steps

# So many cells and derived features are scored at a time, which bounds the memory.
_CELLS_AT_ONCE = 2**18
# Of more numbers than the first, `auto` tries only the second, or three for each reason that is wanted.
MOST_NUMBERS, NUMBERS_TRIED = 24, 16
# A try costs as much as the event is wide, so only a bounded number of them keeps the cost linear.
MOST_FIELDS = 128
# How many are given on request, where the settings name no count.
USUAL_REASONS = 3


def reasons_for(model: Model, steps: Steps, rows: Integers, count: int) -> list[list[Effect]]:
    """For each of these steps, in rising order, the `count` fields of the largest effects. Changes nothing.

    An effect is the score with the field less the score without: in multiclass, the log odds of the predicted class.
    """
    cells, kept = steps.cells, steps.kept_features
    # Each row is tried whole, and then without each of its fields.
    tries = np.empty((2, len(rows) + kernel.count_cells(cells.starts, rows)), np.int64)
    screen = _likely_numbers(model, cells, rows, count)
    tries = tries[:, : kernel.list_tries(cells[2:], rows, screen, np.zeros_like(cells.keys), tries)]
    sources, left_out = _heaviest(model, cells, tries, max(MOST_FIELDS, count))
    scores, features, start = np.empty(len(sources)), model.learner.derived_sizes[0], 0
    costs = np.cumsum(np.diff(cells.starts)[sources] + features + 1)
    while start < len(sources):
        part = slice(start, int(costs.searchsorted(costs[start] + _CELLS_AT_ONCE)))
        tried = sources[part]
        again = Steps.scoring(_without(cells, tried, left_out[part]), steps.times_ms[tried])
        if kept and features:
            again.history = np.full((len(tried), features), np.nan, np.float32)
            again.history[:, : kept.values.shape[1]] = kept.values[tried]
        class_scores = model.run(again).class_scores[:, : model.task.known]
        scores[part] = _log_odds(class_scores, steps.predicted[tried]) if class_scores.shape[1] else again.scores
        start = part.stop
    shape = len(rows), min(count, len(cells.names))
    fields, effects = np.zeros(shape, np.int64), np.zeros(shape)
    kernel.keep_largest(left_out, scores, cells.keys, fields, effects)
    names = {field: shown_name(cells.names[field]) for field in set(fields.ravel().tolist())}
    return [
        [{"feature": names[field], "effect": effect} for field, effect in zip(*row, strict=True) if effect]
        for row in zip(fields.tolist(), effects.tolist(), strict=True)
    ]


def _likely_numbers(model: Model, cells: Cells, rows: Integers, count: int) -> tuple[Integers, Flags]:
    """Each name's numeric column, and for each row the columns to try: those far from their mean that weigh much."""
    columns = model.encoder.columns
    column_of = columns.numeric_columns(cells.keys) if len(columns) else np.full(len(cells.keys), NONE)
    weights, numbers = ~columns.indicators, np.count_nonzero(~columns.indicators)
    influence = model.learner.influence(len(columns)) if numbers > MOST_NUMBERS else None
    most = max(MOST_FIELDS if influence is None else NUMBERS_TRIED, 3 * count)
    likely = np.full((len(rows), len(columns)), numbers <= most)
    if likely.all():
        return column_of, likely
    if influence is not None:
        # Another member may use a number that the first ensemble doesn't, so none weighs nothing.
        weights = weights * np.sqrt(influence + 0.1 / len(columns))
    whole, nothing = _without(cells, rows, np.full(len(rows), kernel.NO_FIELD)), np.zeros(len(rows), np.bool_)
    for first, scaled in model.encoder.encode(whole, nothing, nothing, np.zeros(len(VALUE_COUNTERS), np.int64)):
        largest = np.argpartition(np.abs(scaled) * weights, -most)[:, -most:]
        np.put_along_axis(likely[first : first + len(scaled)], largest, True, axis=1)
    return column_of, likely


def _heaviest(model: Model, cells: Cells, tries: Integers, most: int) -> Integers:
    """The tries that are made. Of a row with more than `most` fields, those are the model's own that weigh most."""
    sources, left_out = tries
    places = np.arange(len(sources)) - sources.searchsorted(sources)
    if places.max(initial=0) <= most:
        return tries
    known = {field.name: field.weight or 0 for field in model.describe().fields}
    # The last weight is that of NO_FIELD, so that a row's whole try stays its first.
    weights = np.array([*(known.get(shown_name(name), -1) for name in cells.names), np.inf])[left_out]
    order = np.lexsort((-weights, sources))
    is_wide = np.isin(sources, sources[places > most])
    is_made = ~is_wide | ((places <= most) & (weights[order] >= 0))
    made: Integers = tries.take(order[is_made], axis=1)
    return made


def _without(cells: Cells, rows: Integers, left_out: Integers) -> Cells:
    size = kernel.count_cells(cells.starts, rows)
    starts, fields, values = np.empty(len(rows) + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.int64)
    kernel.leave_out(cells[2:], rows, left_out, (starts, fields, values))
    return Cells(cells.names, cells.keys, starts, fields, values)


def _log_odds(class_scores: Doubles, predicted: Doubles) -> Doubles:
    """Of each row's predicted class against all others. 0 where either is lacking."""
    is_predicted = np.arange(class_scores.shape[1]) == predicted[:, None]
    if is_predicted.shape[1] < 2:
        return np.zeros(len(predicted))
    others = np.logaddexp.reduce(np.where(is_predicted, -np.inf, class_scores), axis=1)
    return np.where(is_predicted.any(axis=1), (class_scores * is_predicted).sum(axis=1) - others, 0.0)
