"""The model's losses beside those of the baseline and of the incumbent, on the same labels, in each segment."""

import math
from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Integers
from streamlearn.compiled.calling import typed_once
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.learners.rows import BINARY, MULTICLASS, REGRESSION
from streamlearn.model.served import BASELINE, IS_TRAINED, MODEL, SCORE, VALUE, WEIGHT
from streamlearn.quality import confidence
from streamlearn.quality.confidence import LARGEST, observe
from streamlearn.quality.scores import ABSOLUTE_ERROR, INCUMBENT, LEAST_PROBABILITY, LOG_LOSS, MISTAKES, SQUARED_ERROR
from streamlearn.quality.segments import ALL, Membership, others_of
from streamlearn.stored import State, Stored, require

# What the model is compared with.
TO_BASELINE, TO_INCUMBENT = range(2)
# One more measure follows those of the running scores: the share of pairs of labels that a score puts in the wrong
# order. Each positive label is paired with the latest negatives since the last one, so that no label counts twice.
RANKING = 4
_NEGATIVES_KEPT = 16
# A segment's counts: all its labels, the weight of the judged ones, and the number and weight of those that the
# incumbent answered too.
LABELS, JUDGED, COMPARED_LABELS, COMPARED = range(4)
# In a binary task, the judged labels that were positive. Then by weight: those positives, the ones that were flagged,
# all that were flagged, the value of the first two, and the positives that the incumbent answered.
POSITIVE_LABELS, POSITIVES, HITS, FLAGGED, POSITIVE_VALUE, HIT_VALUE, COMPARED_POSITIVES = range(4, 11)
# And how many of its scores were between 0 and 1, and how many beyond them.
FRACTIONS, NO_PROBABILITIES = range(11, 13)


class Judged(NamedTuple):
    """The steps of one call to a model, as they bear on its quality."""

    # NaN without a label. In regression it is the target, and in a binary task 1 for the positive class, or else 0.
    labels: Doubles
    # What was served for each step's event.
    served: Doubles
    # The incumbent's number, or NaN. In multiclass it is 1 where that names another class than the label, or else 0.
    theirs: Doubles
    # By predictor and measure, without weights. NaN where there is none.
    losses: Doubles


class Sums(NamedTuple):
    """By segment, or of one."""

    counts: Doubles
    # By rival and measure, as `confidence` has them.
    losses: Doubles


class Comparison(Stored):
    """Owns the sums, which add up over segments and over shards."""

    STORED = ("sums", "_negatives", "_waiting")

    def __init__(self, task: int, segments: int) -> None:
        self._task = task
        self.sums = Sums(
            np.zeros((segments, NO_PROBABILITIES + 1)), np.zeros((segments, 2, RANKING + 1, confidence.SIZE))
        )
        # By segment and rival, the weight and both scores of the negatives that wait for a positive, and their count.
        self._negatives = np.zeros((segments, 2, _NEGATIVES_KEPT, 3))
        self._waiting = np.zeros((segments, 2), np.int64)

    def update(self, judged: Judged, membership: Membership) -> None:
        """Also fills in the incumbent's losses."""
        _update(self._task, judged, membership, self.sums, self._negatives, self._waiting)

    def load(self, state: State) -> None:
        super().load(state)
        require(all((array >= 0).all() for array in (*self.sums, self._waiting)), "a compared loss is negative")


def pooled(parts: list[Sums]) -> Sums:
    counts, losses = map(np.array, zip(*parts, strict=True))
    return Sums(counts.sum(axis=0), confidence.pooled(losses))


@typed_once
@kernel
def _update(
    task: int, judged: Judged, membership: Membership, sums: Sums, negatives: Doubles, waiting: Integers
) -> None:
    fields = membership.segments.shape[1]
    for step in range(len(judged.labels)):
        for field in range(fields):
            if membership.is_new[step, field]:
                _move(sums, membership.segments[step, field], others_of(field))
                waiting[membership.segments[step, field]].fill(0)
        label, served, losses = judged.labels[step], judged.served[step], judged.losses[step]
        if math.isnan(label) or not served[WEIGHT] > 0:
            continue
        theirs, otherwise = judged.theirs[step], 0.0
        if served[IS_TRAINED] and not math.isnan(theirs):
            otherwise = _judge_incumbent(task, label, served, theirs, losses, sums)
        for field in range(-1, fields):
            segment = ALL if field < 0 else membership.segments[step, field]
            sums.counts[segment, LABELS] += 1
            if not served[IS_TRAINED]:
                continue
            sums.counts[segment, JUDGED] += served[WEIGHT]
            sums.counts[segment, COMPARED_LABELS] += not math.isnan(theirs)
            sums.counts[segment, COMPARED] += served[WEIGHT] * (not math.isnan(theirs))
            for measure in range(RANKING):
                ours, baseline, incumbent = (
                    losses[MODEL, measure],
                    losses[BASELINE, measure],
                    losses[INCUMBENT, measure],
                )
                if not math.isnan(ours + baseline):
                    observe(sums.losses[segment, TO_BASELINE, measure], served[WEIGHT], ours, baseline, 0.0)
                if not math.isnan(ours + incumbent):
                    observe(sums.losses[segment, TO_INCUMBENT, measure], served[WEIGHT], ours, incumbent, otherwise)
            if task == BINARY:
                _count(sums.counts[segment], label, served, theirs, losses[MODEL, MISTAKES])
                for rival in range(2):
                    of_rival, kept = sums.losses[segment, rival, RANKING], negatives[segment, rival]
                    score = theirs if rival == TO_INCUMBENT else 0.0
                    waiting[segment, rival] = _rank(of_rival, kept, waiting[segment, rival], label, served, score)


@inlined
def _judge_incumbent(task: int, label: float, served: Doubles, theirs: float, losses: Doubles, sums: Sums) -> float:
    """Fill in its losses. Returns the weighted difference that another label would have made, if that is known."""
    if task == REGRESSION:
        losses[INCUMBENT, ABSOLUTE_ERROR], losses[INCUMBENT, SQUARED_ERROR] = abs(theirs - label), (theirs - label) ** 2
        return 0.0
    if task == MULTICLASS:
        losses[INCUMBENT, MISTAKES] = theirs
        return float(served[WEIGHT])
    if not 0 <= theirs <= 1 or math.isnan(served[SCORE]):
        return 0.0
    chance = theirs if label else 1 - theirs
    losses[INCUMBENT, LOG_LOSS] = -math.log(max(chance, LEAST_PROBABILITY))
    ours = losses[MODEL, LOG_LOSS] + (served[SCORE] if label else -served[SCORE])
    # Where one class is sampled, the other label would have had the weight that is usual in its class.
    labels, weight = sums.counts[ALL, POSITIVE_LABELS], sums.counts[ALL, POSITIVES]
    if label:
        labels = sums.losses[ALL, TO_BASELINE, MISTAKES, confidence.LABELS] - labels
        weight = sums.counts[ALL, JUDGED] - weight
    weight = weight / labels if labels else served[WEIGHT]
    return float(weight * (ours + math.log(max(1 - chance, LEAST_PROBABILITY))))


@inlined
def _count(counts: Doubles, label: float, served: Doubles, theirs: float, is_mistake: float) -> None:
    weight, value = served[WEIGHT], served[VALUE] if served[VALUE] >= 0 else 0.0
    counts[FLAGGED] += weight * (label != is_mistake)
    counts[FRACTIONS] += 0 < theirs < 1
    counts[NO_PROBABILITIES] += theirs < 0 or theirs > 1
    if label:
        counts[POSITIVE_LABELS] += 1
        counts[POSITIVES] += weight
        counts[HITS] += weight * (1 - is_mistake)
        counts[POSITIVE_VALUE] += weight * value
        counts[HIT_VALUE] += weight * value * (1 - is_mistake)
        counts[COMPARED_POSITIVES] += weight * (not math.isnan(theirs))


@inlined
def _rank(sums: Doubles, negatives: Doubles, waiting: int, label: float, served: Doubles, theirs: float) -> int:
    """Keep a negative, or pair a positive with those that were kept. Returns how many wait then."""
    ours = served[SCORE]
    if math.isnan(ours + theirs) or (label and not waiting):
        return waiting
    if not label:
        kept = negatives[waiting % _NEGATIVES_KEPT]
        kept[0], kept[1], kept[2] = served[WEIGHT], ours, theirs
        return waiting + 1
    weight = our_errors = their_errors = 0.0
    for kept in negatives[: min(waiting, _NEGATIVES_KEPT)]:
        weight += kept[0]
        our_errors += kept[0] * ((kept[1] > ours) + 0.5 * (kept[1] == ours))
        their_errors += kept[0] * ((kept[2] > theirs) + 0.5 * (kept[2] == theirs))
    if weight > 0:
        observe(sums, served[WEIGHT], our_errors / weight, their_errors / weight, 0.0)
    return 0


@inlined
def _move(sums: Sums, segment: int, into: int) -> None:
    for place in range(sums.counts.shape[1]):
        sums.counts[into, place] += sums.counts[segment, place]
    for rival, measure, place in np.ndindex(sums.losses.shape[1:]):
        moved, had = sums.losses[segment, rival, measure, place], sums.losses[into, rival, measure, place]
        sums.losses[into, rival, measure, place] = max(moved, had) if place == LARGEST else moved + had
    sums.counts[segment].fill(0)
    sums.losses[segment].fill(0)
