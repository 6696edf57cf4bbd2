"""The losses that the members and the blend descend, and the CUSUM test that detects a rise in one."""

import math

import numpy as np

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.vector import LANES, load, splat, store, total
from streamlearn.compiled.vector_math import LOG2_E, exp2
from streamlearn.learners.rows import BINARY, REGRESSION

# The Huber loss turns linear at this residual. Its curvature is that of the logistic loss at even odds,
# so that one step size suits every task.
HUBER_LIMIT, HUBER_CURVATURE = 2.0, 0.25
# Smaller gradients count as 0. Learners skip those, so a step costs only the classes that are probable.
LEAST_GRAD, LEAST_CLASS_GRAD = 1e-7, 2e-3

# The places in the estimate of a regression's noise.
SEEN, VARIANCE = range(2)
NOISE_SIZE = 2
NOISE_WINDOW, LEAST_NOISE = 100.0, 1e-6

# The places in a CUSUM test's array.
OBSERVED, MEAN_ERROR, EXCESS, RUN = range(4)
CUSUM_SIZE = 4
CUSUM_WINDOW = 2000
SLACK, RELATIVE_SLACK, ALARM_AT = 0.02, 0.25, 15.0
# A change is abrupt if the alarm came within so many records, after so many without one.
ABRUPT_WITHIN, CALM_FOR = 200, 3000
STEADY, DRIFTING, ABRUPT = range(3)


@inlined
def negative_gradient(task: int, scores: Singles, target: float, neg_grads: Singles) -> float:
    """Write -∂loss/∂scores to the padded `neg_grads`. Returns the error: its largest magnitude, from 0 to 1."""
    if task == REGRESSION:
        neg_grad = HUBER_CURVATURE * min(max(target - scores[0], -HUBER_LIMIT), HUBER_LIMIT)
    elif task == BINARY:
        neg_grad = target / (1 + math.exp(min(target * scores[0], 50.0)))
    else:
        return _softmax_negative_gradient(scores, int(target), neg_grads)
    neg_grads[0] = neg_grad if abs(neg_grad) > (LEAST_GRAD if task == REGRESSION else LEAST_CLASS_GRAD) else 0.0
    return abs(float(neg_grads[0]))


@inlined
def _softmax_negative_gradient(scores: Singles, target: int, neg_grads: Singles) -> float:
    highest = scores[0]
    for output in range(len(scores)):
        highest = max(highest, scores[output])
        neg_grads[output] = scores[output]
    for output in range(len(scores), len(neg_grads)):
        neg_grads[output] = -math.inf
    sums = splat(0.0)
    for at in range(0, len(neg_grads), LANES):
        powers = exp2((load(neg_grads, at) - highest) * LOG2_E)
        store(neg_grads, at, powers)
        sums += powers
    share, error = 1 / total(sums), 0.0
    for output in range(len(scores)):
        probability = neg_grads[output] * share
        probability = probability if probability > LEAST_CLASS_GRAD and output != target else 0.0
        neg_grads[output] = -probability
        error += probability
    # The gradient sums to 0, so nothing pushes all the scores up together. The target's part is a little
    # under 1 - p, as it leaves out the classes whose probability is too small to count.
    neg_grads[target] = error
    return float(np.float32(error))


@inlined
def weigh(task: int, neg_grads: Singles, error: float, weight: float, step: float) -> float:
    """Scale a row's gradient for a first-order step, and return the factor.

    That is the weight, less what would overshoot: the gradient shrinks while so many steps of this size are taken.
    """
    if weight == 1:
        return 1.0
    factor = weight / (1 + max(weight - 1, 0.0) * step * (HUBER_CURVATURE if task == REGRESSION else error))
    for output in range(len(neg_grads)):
        neg_grads[output] *= factor
    return factor


@inlined
def weighted_curvature(curvature: float, neg_grad: float, weight: float) -> float:
    """For a second-order step. A confident mistake has hardly any curvature, which would let a heavy row jump."""
    return float(min(weight, 1.0) * curvature + max(weight - 1, 0.0) * max(curvature, abs(neg_grad)))


@inlined
def precision_after(noise: Doubles, residual: float) -> float:
    """One over the recent mean squared residual, this one included. The first few may be small by luck."""
    noise[SEEN] = min(noise[SEEN] + 1, NOISE_WINDOW)
    noise[VARIANCE] += (residual * residual + LEAST_NOISE - noise[VARIANCE]) / noise[SEEN]
    return float(1 / max(noise[VARIANCE], LEAST_NOISE, 1 / noise[SEEN] ** 3))


@inlined
def detect_drift(cusum: Doubles, error: float) -> int:
    """Page's cumulative sum: whether errors have run well above their usual size, and how suddenly."""
    cusum[OBSERVED] += 1
    cusum[MEAN_ERROR] += (error + LEAST_GRAD - cusum[MEAN_ERROR]) / min(cusum[OBSERVED], CUSUM_WINDOW)
    cusum[EXCESS] = max(cusum[EXCESS] + error - (1 + RELATIVE_SLACK) * cusum[MEAN_ERROR] - SLACK, 0.0)
    cusum[RUN] = cusum[RUN] + 1 if cusum[EXCESS] else 0
    if cusum[EXCESS] < ALARM_AT:
        return STEADY
    abrupt = cusum[RUN] < ABRUPT_WITHIN and cusum[OBSERVED] > CALM_FOR
    cusum[OBSERVED] = cusum[EXCESS] = 0
    return ABRUPT if abrupt else DRIFTING
