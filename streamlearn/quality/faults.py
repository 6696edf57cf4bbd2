"""Signs that the incumbent's answers are misread or no fair sample, so that beating them would prove nothing."""

from math import sqrt

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.config.settings import TaskName
from streamlearn.quality import comparison as of
from streamlearn.quality import sample
from streamlearn.quality.comparison import RANKING, TO_BASELINE, TO_INCUMBENT, Sums
from streamlearn.quality.confidence import LEAST_LABELS, difference_of
from streamlearn.quality.report import ratio
from streamlearn.quality.scores import ABSOLUTE_ERROR

# So many times the mean's error, or the other class's share of answers, is too much.
_FAR_OFF = 5
_MOST_STRANGERS = 0.05


def fault_of(task: TaskName, sums: Sums, rows: Doubles) -> str | None:
    """A clause that says why there can be no verdict. The sums and the sample's rows are of all labels."""
    counts = sums.counts.tolist()
    if not counts[of.COMPARED_LABELS]:
        return "no labelled event has had a usable answer from the incumbent" if counts[of.JUDGED] else None
    if counts[of.COMPARED_LABELS] < LEAST_LABELS:
        return None
    if task == "binary":
        return _one_sided(counts) or _misread(sums, rows[~np.isnan(rows[:, sample.THEIRS]), sample.THEIRS])
    if (strangers := counts[of.STRANGERS] / counts[of.COMPARED_LABELS]) > _MOST_STRANGERS:
        return f"{strangers:.0%} of the incumbent's answers are none of the classes, so it may spell them otherwise"
    errors, of_mean = (difference_of(sums.losses[rival, ABSOLUTE_ERROR]) for rival in (TO_INCUMBENT, TO_BASELINE))
    if errors and of_mean and errors.theirs > _FAR_OFF * of_mean.theirs > 0:
        times = errors.theirs / of_mean.theirs
        return f"the incumbent's error is {times:,.0f} times the mean's, so it may use another unit"
    return None


def _one_sided(counts: list[float]) -> str | None:
    of_positives = ratio(counts[of.COMPARED_POSITIVES], counts[of.POSITIVES])
    of_negatives = ratio(counts[of.COMPARED] - counts[of.COMPARED_POSITIVES], counts[of.JUDGED] - counts[of.POSITIVES])
    if of_positives is None or of_negatives is None:
        return None
    least, most = sorted((of_positives, of_negatives))
    if least * _FAR_OFF >= most or most * counts[of.POSITIVE_LABELS] <= _FAR_OFF:
        return None
    return (
        f"the incumbent's score came for {of_positives:.0%} of the positive labels and {of_negatives:.0%} of the "
        "negative ones, which is no fair sample. Send it with the event"
    )


def _misread(sums: Sums, scores: Doubles) -> str | None:
    outside = scores[(scores < 0) | (scores > 1)]
    if sums.counts[of.FRACTIONS] and len(outside) > 1 and outside.min() == outside.max():
        return (
            f"the incumbent gives probabilities and also {outside[0]:g}. If that means no score, leave the field empty"
        )
    if not sums.counts[of.FRACTIONS] and len(scores) and scores.min() == scores.max():
        return f"the incumbent's answer has always been {scores[0]:g}"
    order = difference_of(sums.losses[TO_INCUMBENT, RANKING])
    # An order is right or wrong by half a pair at most, which bounds its noise.
    if order and (order.theirs - 0.5) * sqrt(order.labels) > 2.5:
        return "the incumbent ranks worse than chance, so its score may be that of the negative class"
    return None
