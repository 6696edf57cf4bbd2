"""Which fields moved a prediction most: the event is scored again without each of them in turn."""

from itertools import pairwise

import numpy as np

from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.features.columns import shown_name
from streamlearn.learn.array_types import Doubles, Indices, Singles
from streamlearn.records import Cells, Effect
from streamlearn.shard.model import Model
from streamlearn.shard.raw_predictions import RawPredictions

# So many cells and derived features are scored at a time, which bounds the memory.
_CELLS_AT_ONCE = 2**18
_NO_FIELD = -1
_DIGITS = 4


def reasons_for(
    model: Model,
    cells: Cells,
    times_ms: Integers,
    predicted: Doubles,
    rows: Integers,
    count: int,
    history: Singles | None = None,
) -> list[list[Effect]]:
    """For each of `rows`, in rising order, the `count` fields of the largest effects. Changes nothing.

    An effect is the score with the field less the score without: in multiclass, the log odds of the `predicted`
    class. `history` has the derived features that each row of `cells` was scored on.
    """
    lengths = cells.starts[rows + 1] - cells.starts[rows]
    # Each row is tried whole, and then without each of its fields.
    tried = np.empty((2, int(lengths.sum()) + len(rows)), np.int64)
    places, fields = tried[:, : _list_fields(cells.starts, cells.fields, rows, np.full(len(cells.names), -1), tried)]
    sources, scores = rows[places], np.empty(len(places))
    if history is not None:
        history = np.pad(history, ((0, 0), (0, model.derived_sizes[0] - history.shape[1])), constant_values=np.nan)
    pieces = (lengths[places] + model.derived_sizes[0] + 1).cumsum() // _CELLS_AT_ONCE
    for start, stop in pairwise([*np.flatnonzero(np.diff(pieces, prepend=-1)).tolist(), len(places)]):
        own, size = sources[start:stop], int(lengths[places[start:stop]].sum())
        parts = np.empty(len(own) + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.int64)
        _leave_out(cells.starts, cells.fields, cells.values, own, fields[start:stop], *parts)
        derived = None if history is None else history[own]
        raw = model.score_cells(Cells(cells.names, cells.keys, *parts), times_ms[own], derived)
        scores[start:stop] = _log_odds(raw, predicted[own]) if raw.class_scores.shape[1] else raw.scores
    wholes = np.flatnonzero(fields == _NO_FIELD)
    effects = scores[wholes][places] - scores
    order = np.lexsort((cells.keys[fields] if len(cells.keys) else fields, -np.abs(effects), places))
    chosen = order[(np.arange(len(order)) - wholes[places] < count) & (np.abs(effects[order]) > 0)]
    names = {field: shown_name(cells.names[field]) for field in set(fields[chosen].tolist())}
    reasons: list[list[Effect]] = [[] for _ in rows]
    for place, field, effect in zip(*(column[chosen].tolist() for column in (places, fields, effects)), strict=True):
        reasons[place].append({"feature": names[field], "effect": float(f"{effect:.{_DIGITS}g}")})
    return reasons


def _log_odds(raw: RawPredictions, predicted: Doubles) -> Doubles:
    """Of each row's predicted class against all others. 0 where either is lacking."""
    is_own = np.arange(raw.class_scores.shape[1]) == predicted[:, None]
    if is_own.shape[1] < 2:
        return np.zeros(len(predicted))
    others = np.logaddexp.reduce(np.where(is_own, -np.inf, raw.class_scores), axis=1)
    return np.where(is_own.any(axis=1), (raw.class_scores * is_own).sum(axis=1) - others, 0.0)


@kernel
def _list_fields(starts: Integers, fields: Indices, rows: Integers, last_seen: Integers, out: Integers) -> int:
    """Write each row's place with no field, and then with each field that it has. Returns how many pairs."""
    count = 0
    for place in range(len(rows)):
        out[0, count], out[1, count] = place, _NO_FIELD
        count += 1
        for cell in range(starts[rows[place]], starts[rows[place] + 1]):
            if last_seen[fields[cell]] != place:
                last_seen[fields[cell]] = out[0, count] = place
                out[1, count] = fields[cell]
                count += 1
    return count


@kernel
def _leave_out(
    starts: Integers,
    fields: Indices,
    values: Integers,
    rows: Integers,
    left_out: Integers,
    new_starts: Integers,
    new_fields: Indices,
    new_values: Integers,
) -> None:
    end = new_starts[0] = 0
    for place in range(len(rows)):
        for cell in range(starts[rows[place]], starts[rows[place] + 1]):
            if fields[cell] != left_out[place]:
                new_fields[end], new_values[end] = fields[cell], values[cell]
                end += 1
        new_starts[place + 1] = end
