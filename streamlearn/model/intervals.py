"""Prediction intervals for regression, by adaptive conformal prediction on scaled errors.

An interval reaches one factor times the usual error below and above the prediction. The usual error follows the
latest errors, and is kept apart for each side and for low and high predictions. The factor is a steered quantile of
the errors in those units, so the coverage holds whether or not they are well estimated.
"""

import math
from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Integers
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.model.histogram import lower_edge
from streamlearn.model.quantile import BIN, SEEN, Arrays, Quantile, observe
from streamlearn.model.served import ABOVE, BELOW, ERRORS_SEEN, FACTOR, MODEL, OF_ANOTHER_MODEL
from streamlearn.steps import Steps
from streamlearn.stored import State, Stored, require
from streamlearn.values.labels import MAX_TARGET

# The places in the totals.
INTERVALS, HITS, WIDTH = range(3)
# The places in the means: the labels seen, the error's size, the prediction, and its distance from that mean.
LABELS, ERROR, CENTRE, SPREAD = range(4)
ERROR_WINDOW, PREDICTION_WINDOW, BAND_WINDOW = 50.0, 2000.0, 500.0
# Predictions fall in bands of half their spread. A band starts as if so many errors had been of the usual size.
BANDS, BAND_PRIOR = 12, 10.0
# One error counts as at most so many times a mean.
MOST_RATIO = 10.0
_Columns = tuple[Flags, Doubles, Doubles, Integers, Doubles]


class Errors(NamedTuple):
    means: Doubles
    # By band and side: the errors seen, and their mean as a ratio to the latest errors of all.
    counts: Doubles
    ratios: Doubles
    totals: Doubles


class Intervals(Stored):
    """Gives a shard's predictions their bounds, and counts how many held their labels. It owns the errors so far."""

    STORED = ("_errors", "_quantile")

    def __init__(self) -> None:
        self._errors = Errors(np.zeros(4), np.zeros((BANDS, 2)), np.ones((BANDS, 2)), np.zeros(3))
        self._quantile = Quantile()

    def update(self, coverage: float, steps: Steps, served: Doubles) -> None:
        """Give each event its bounds, which are NaN until there has been a label. Judge those that were `served`."""
        steps.bounds = np.full((len(steps), 2), np.nan)
        columns = steps.is_event, steps.predicted, steps.codes, steps.slots, steps.bounds
        _update(self._errors, self._quantile.arrays, 1 - coverage, columns, served)

    def totals(self) -> dict[str, float]:
        count, hits, width = self._errors.totals.tolist()
        return {"intervals": int(count), "interval_hits": int(hits), "interval_width": width}

    def load(self, state: State) -> None:
        super().load(state)
        means, *rest = self._errors
        require(all((array >= 0).all() for array in (np.delete(means, CENTRE), *rest)), "an interval's errors")


@kernel
def _update(errors: Errors, quantile: Arrays, miss_rate: float, steps: _Columns, all_served: Doubles) -> None:
    (is_event, predicted, targets, slots, bounds), (_, figures) = steps, quantile
    for step in range(len(targets)):
        served, target = all_served[slots[step]], targets[step]
        value = predicted[step] if is_event[step] else served[MODEL]
        band = _band_of(errors.means, value)
        if is_event[step] and not errors.means[LABELS]:
            served[FACTOR] = math.nan
        elif is_event[step]:
            served[ERRORS_SEEN] = figures[SEEN]
            served[FACTOR] = factor = lower_edge(int(figures[BIN]) + 1) if figures[SEEN] else 2.0
            served[BELOW] = min(factor * errors.means[ERROR] * errors.ratios[band, 0], MAX_TARGET)
            served[ABOVE] = min(factor * errors.means[ERROR] * errors.ratios[band, 1], MAX_TARGET)
            bounds[step, 0], bounds[step, 1] = value - served[BELOW], value + served[ABOVE]
        if math.isnan(target) or served[ERRORS_SEEN] == OF_ANOTHER_MODEL:
            continue
        side, size = int(target > value), abs(target - value)
        if not math.isnan(served[FACTOR]):
            holds = value - served[BELOW] <= target <= value + served[ABOVE]
            errors.totals[INTERVALS] += 1
            errors.totals[HITS] += holds
            errors.totals[WIDTH] += served[BELOW] + served[ABOVE]
            if served[BELOW + side] > 0:
                delay = figures[SEEN] - served[ERRORS_SEEN]
                # No error is exactly 0 here, which would belong with the negative values.
                observe(quantile, miss_rate, size / served[BELOW + side] * served[FACTOR] + 1e-9, not holds, delay)
        _follow(errors, band, side, size, value)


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
