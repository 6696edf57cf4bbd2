"""The losses that the bank and its blend descend, and the alarm that a rise in one sets off."""

import math

import numpy as np

from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.vector import LANES, load, splat, store, total
from streamlearn.compiled.vector_math import LOG2_E, exp2
from streamlearn.learn.array_types import Doubles, Singles
from streamlearn.learn.auto.rows import BINARY, REGRESSION

# The Huber loss turns linear at this residual. Its curvature is that of the logistic loss at even odds,
# so that one step size suits every task.
HUBER_LIMIT, HUBER_CURVATURE = 2.0, 0.25
# Smaller pulls count as 0. Learners skip those, so a step costs only the classes that are in doubt.
LEAST_PULL, LEAST_CLASS_PULL = 1e-7, 2e-3

# The places in the estimate of a regression's noise.
SEEN, VARIANCE = range(2)
NOISE_SIZE = 2
NOISE_WINDOW, LEAST_NOISE = 100.0, 1e-6

# The places in a drift watch.
WATCHED, USUAL_MISS, EXCESS, RUN = range(4)
WATCH_SIZE = 4
WATCH_WINDOW = 2000
SLACK, RELATIVE_SLACK, ALARM_AT = 0.02, 0.25, 15.0
# A change is abrupt if the alarm came within so many records, after so many without one.
ABRUPT_WITHIN, CALM_FOR = 200, 3000
STEADY, DRIFTING, ABRUPT = range(3)


@inlined
def find_pulls(task: int, scores: Singles, target: float, pulls: Singles) -> float:
    """Write the loss's negative gradient to the padded `pulls`. Returns how wrong the scores were, 0 to 1."""
    if task == REGRESSION:
        pull = HUBER_CURVATURE * min(max(target - scores[0], -HUBER_LIMIT), HUBER_LIMIT)
    elif task == BINARY:
        pull = target / (1 + math.exp(min(target * scores[0], 50.0)))
    else:
        return _softmax_pulls(scores, int(target), pulls)
    pulls[0] = pull if abs(pull) > (LEAST_PULL if task == REGRESSION else LEAST_CLASS_PULL) else 0.0
    return abs(float(pulls[0]))


@inlined
def _softmax_pulls(scores: Singles, target: int, pulls: Singles) -> float:
    highest = scores[0]
    for output in range(len(scores)):
        highest = max(highest, scores[output])
        pulls[output] = scores[output]
    for output in range(len(scores), len(pulls)):
        pulls[output] = -math.inf
    sums = splat(0.0)
    for at in range(0, len(pulls), LANES):
        powers = exp2((load(pulls, at) - highest) * LOG2_E)
        store(pulls, at, powers)
        sums += powers
    share, miss = 1 / total(sums), 0.0
    for output in range(len(scores)):
        chance = pulls[output] * share
        chance = chance if chance > LEAST_CLASS_PULL and output != target else 0.0
        pulls[output] = -chance
        miss += chance
    # The pulls sum to 0, so nothing pushes all the scores up together. A class that has a share of the
    # doubt too small to count leaves the target's pull a little short.
    pulls[target] = miss
    return float(np.float32(miss))


@inlined
def precision_after(noise: Doubles, residual: float) -> float:
    """One over the recent mean squared residual, this one included. The first few may be small by luck."""
    noise[SEEN] = min(noise[SEEN] + 1, NOISE_WINDOW)
    noise[VARIANCE] += (residual * residual + LEAST_NOISE - noise[VARIANCE]) / noise[SEEN]
    return float(1 / max(noise[VARIANCE], LEAST_NOISE, 1 / noise[SEEN] ** 3))


@inlined
def change_in(watch: Doubles, miss: float) -> int:
    """Page's cumulative sum: whether misses have run well above their usual size, and how suddenly."""
    watch[WATCHED] += 1
    watch[USUAL_MISS] += (miss + LEAST_PULL - watch[USUAL_MISS]) / min(watch[WATCHED], WATCH_WINDOW)
    watch[EXCESS] = max(watch[EXCESS] + miss - (1 + RELATIVE_SLACK) * watch[USUAL_MISS] - SLACK, 0.0)
    watch[RUN] = watch[RUN] + 1 if watch[EXCESS] else 0
    if watch[EXCESS] < ALARM_AT:
        return STEADY
    abrupt = watch[RUN] < ABRUPT_WITHIN and watch[WATCHED] > CALM_FOR
    watch[WATCHED] = watch[EXCESS] = 0
    return ABRUPT if abrupt else DRIFTING
