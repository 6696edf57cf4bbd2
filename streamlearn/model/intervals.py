"""Prediction intervals for regression, by adaptive conformal prediction on scaled errors.

An interval reaches one factor times the usual error below and above the prediction. The usual error follows the
latest errors, and is kept apart for each side and for low and high predictions. The factor is a steered quantile of
the errors in those units, so the coverage holds whether or not they are well estimated.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.model.histogram import lower_edge
from streamlearn.model.quantile import BIN, SEEN, Quantile, observe
from streamlearn.model.served import ABOVE, BELOW, ERRORS_SEEN, FACTOR, MODEL, OF_ANOTHER_MODEL, SIZES
from streamlearn.stored import State, array_of, part_of, require
from streamlearn.values.labels import MAX_TARGET

# The places in the totals, named as in `Totals`.
INTERVAL_TOTALS = ("intervals", "interval_hits", "interval_width")
INTERVALS, HITS, WIDTH = range(3)
# The places in the means: the labels seen, the error's size, the prediction, and its distance from that mean.
LABELS, ERROR, CENTRE, SPREAD = range(4)
ERROR_WINDOW, PREDICTION_WINDOW, BAND_WINDOW = 50.0, 2000.0, 500.0
# Predictions fall in bands of half their spread. A band starts as if so many errors had been of the usual size.
BANDS, BAND_PRIOR = 12, 10.0
# One error counts as at most so many times a mean.
MOST_RATIO = 10.0


class Errors(NamedTuple):
    means: Doubles
    # By band and side: the errors seen, and their mean as a ratio to the latest errors of all.
    counts: Doubles
    ratios: Doubles
    totals: Doubles


class Intervals:
    """Gives a shard's predictions their bounds, and counts how many held their labels. It owns the errors so far."""

    def __init__(self) -> None:
        self._errors = Errors(np.zeros(4), np.zeros((BANDS, 2)), np.ones((BANDS, 2)), np.zeros(3))
        self._quantile = Quantile.blank()

    def update(self, coverage: float, targets: Doubles, events: Flags, served: Doubles, slots: Integers) -> Doubles:
        """Go through the steps that `Scores.update` just has. Returns the bounds of those that serve an event.

        They are NaN until there has been a label.
        """
        bounds = np.empty((np.count_nonzero(events), 2))
        _update(self._errors, self._quantile, 1 - coverage, targets, events, served, slots, bounds)
        return bounds

    def bounds(self, predictions: Doubles) -> Doubles:
        """What `update` would give events with these predictions. Changes nothing."""
        count = len(predictions)
        served = np.zeros((count, SIZES["regression"]))
        served[:, MODEL] = predictions
        # Without labels the coverage has no effect.
        return self.update(0.5, np.full(count, np.nan), np.ones(count, np.bool_), served, np.arange(count))

    def totals(self) -> dict[str, float]:
        count, hits, width = self._errors.totals.tolist()
        return dict(zip(INTERVAL_TOTALS, (int(count), int(hits), width), strict=True))

    def to_state(self) -> State:
        return {**self._errors._asdict(), "quantile": self._quantile.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Raises StateError."""
        intervals = cls()
        for key, array in intervals._errors._asdict().items():
            array[...] = array_of(state, key, np.float64, array.shape)
        means, *rest = intervals._errors
        require(all((array >= 0).all() for array in (np.delete(means, CENTRE), *rest)), "an interval's errors")
        intervals._quantile = Quantile.from_state(part_of(state, "quantile"))
        return intervals


@kernel
def _update(
    errors: Errors,
    quantile: Quantile,
    miss_rate: float,
    targets: Doubles,
    events: Flags,
    served: Doubles,
    slots: Integers,
    bounds: Doubles,
) -> None:
    count = 0
    for step in range(len(targets)):
        own, target = served[slots[step]], targets[step]
        band = _band_of(errors.means, own[MODEL])
        if events[step] and not errors.means[LABELS]:
            own[FACTOR] = bounds[count, 0] = bounds[count, 1] = math.nan
            count += 1
        elif events[step]:
            own[ERRORS_SEEN] = seen = quantile.figures[SEEN]
            own[FACTOR] = factor = lower_edge(int(quantile.figures[BIN]) + 1) if seen else 2.0
            own[BELOW] = min(factor * errors.means[ERROR] * errors.ratios[band, 0], MAX_TARGET)
            own[ABOVE] = min(factor * errors.means[ERROR] * errors.ratios[band, 1], MAX_TARGET)
            bounds[count, 0], bounds[count, 1] = own[MODEL] - own[BELOW], own[MODEL] + own[ABOVE]
            count += 1
        if math.isnan(target) or own[ERRORS_SEEN] == OF_ANOTHER_MODEL:
            continue
        side, size = int(target > own[MODEL]), abs(target - own[MODEL])
        if not math.isnan(own[FACTOR]):
            holds = own[MODEL] - own[BELOW] <= target <= own[MODEL] + own[ABOVE]
            errors.totals[INTERVALS] += 1
            errors.totals[HITS] += holds
            errors.totals[WIDTH] += own[BELOW] + own[ABOVE]
            if own[BELOW + side] > 0:
                delay = quantile.figures[SEEN] - own[ERRORS_SEEN]
                # No error is exactly 0 here, which would belong with the negative values.
                observe(quantile, miss_rate, size / own[BELOW + side] * own[FACTOR] + 1e-9, not holds, delay)
        _follow(errors, band, side, size, own[MODEL])


@inlined
def _band_of(means: Doubles, prediction: float) -> int:
    place = 2 * (prediction - means[CENTRE]) / means[SPREAD] + BANDS / 2 if means[SPREAD] > 0 else 0.0
    return int(min(place, BANDS - 1)) if place > 0 else 0


@inlined
def _follow(errors: Errors, band: int, side: int, size: float, prediction: float) -> None:
    means = errors.means
    if means[ERROR] > 0:
        errors.counts[band, side] = count = min(errors.counts[band, side] + 1, BAND_WINDOW)
        ratio = min(size / means[ERROR], MOST_RATIO * errors.ratios[band, side])
        errors.ratios[band, side] += (max(ratio, 1e-3) - errors.ratios[band, side]) / (count + BAND_PRIOR)
    means[LABELS] += 1
    _move(means, ERROR, size, ERROR_WINDOW)
    _move(means, SPREAD, abs(prediction - means[CENTRE]) * (means[LABELS] > 1), PREDICTION_WINDOW)
    most = MOST_RATIO * means[SPREAD] if means[LABELS] > ERROR_WINDOW else math.inf
    means[CENTRE] += min(max(prediction - means[CENTRE], -most), most) / min(means[LABELS], PREDICTION_WINDOW)


@inlined
def _move(means: Doubles, place: int, size: float, window: float) -> None:
    """A mean of sizes that one outlier can't throw far."""
    if means[place] > 0 and means[LABELS] > ERROR_WINDOW:
        size = min(size, MOST_RATIO * means[place])
    means[place] += (size - means[place]) / min(means[LABELS], window)
    # A mean that had faded away would take too long to grow back.
    means[place] *= means[place] > 1e-30
