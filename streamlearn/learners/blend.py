"""The blend: a weight per learner on the raw scores, by online Newton steps that never stop adapting.

No weight is negative, but for the mean label's. Otherwise the blend could bet against a learner that echoes the last
few labels, which would be reading a pattern in the labels' order, and none in the features.
"""

import math
from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.calling import typed_once
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.vector import (
    LANES,
    aligned_zeros,
    fma,
    load,
    maximum,
    minimum,
    padded,
    splat,
    store,
    total,
    widen,
)
from streamlearn.learners.loss import (
    ABRUPT,
    CUSUM_SIZE,
    HUBER_CURVATURE,
    NOISE_SIZE,
    detect_drift,
    negative_gradient,
    precision_after,
)
from streamlearn.learners.rows import BINARY, REGRESSION
from streamlearn.stored import Stored

PRIOR_VARIANCE, PROCESS_NOISE = 0.1, 1e-6
MOST_WEIGHT = 10.0
# Sharpening timid scores lowers a rare class's mean probability, and only a weight below 0 on the mean can raise it
# again. With more room than this, late labels make the blend correct what its learners have corrected since.
LEAST_MEAN_WEIGHT = -0.1
MULTICLASS_CURVATURE = 0.7


class Prior(NamedTuple):
    """Where a blend starts, and starts again after an abrupt change."""

    weights: Doubles
    variance: float = PRIOR_VARIANCE
    # Whether binary gradients count however small, and residuals however large. That keeps the mean prediction true
    # where a class is rare or a target has a long tail.
    is_exact: bool = False
    # The learner that gives the mean label, if its weight may go down to LEAST_MEAN_WEIGHT.
    mean_learner: int = -1


class BlendArrays(NamedTuple):
    """The blend's state. Lanes past the last learner stay 0."""

    weights: Doubles
    covariance: Doubles
    noise: Doubles
    cusum: Doubles


class BlendScratch(NamedTuple):
    """Working space."""

    scores: Singles
    neg_grads: Singles
    inputs: Doubles
    gains: Doubles


class Blend(Stored):
    """Blends at most LANES scores."""

    STORED = ("_arrays",)

    def __init__(self, task: int, prior: Prior) -> None:
        self._task, self._prior = task, prior
        weights = aligned_zeros((LANES,), np.float64)
        covariance = aligned_zeros((len(prior.weights), LANES), np.float64)
        np.fill_diagonal(covariance, prior.variance)
        self._arrays = BlendArrays(weights, covariance, np.zeros(NOISE_SIZE), np.zeros(CUSUM_SIZE))
        self._scratch = _scratch_for(outputs=0)
        self.weights = weights[: len(prior.weights)]
        self.weights[:] = prior.weights

    def run(self, scores: Singles, targets: Doubles) -> Doubles:
        """Blend each row's scores and then learn from them. Their shape is (learners, rows, outputs)."""
        if len(self._scratch.scores) != scores.shape[2]:
            self._scratch = _scratch_for(outputs=scores.shape[2])
        blended = np.empty(scores.shape[1:])
        _run(self._prior, self._arrays, self._scratch, self._task, targets, scores, blended)
        return blended


def _scratch_for(outputs: int) -> BlendScratch:
    inputs, gains = aligned_zeros((2, LANES), np.float64)
    return BlendScratch(aligned_zeros((outputs,)), aligned_zeros((padded(outputs),)), inputs, gains)


@typed_once
@kernel
def _run(
    prior: Prior,
    blend: BlendArrays,
    scratch: BlendScratch,
    task: int,
    targets: Doubles,
    scores: Singles,
    blended: Doubles,
) -> None:
    learners, _, outputs = scores.shape
    for row in range(len(targets)):
        for output in range(outputs):
            score = 0.0
            for learner in range(learners):
                score += blend.weights[learner] * scores[learner, row, output]
            blended[row, output] = scratch.scores[output] = score
        if math.isnan(targets[row]):
            continue
        error = negative_gradient(task, scratch.scores, targets[row], scratch.neg_grads)
        for learner in range(learners):
            scratch.inputs[learner] = scores[learner, row, 0]
        if task == REGRESSION:
            residual = scratch.neg_grads[0] / HUBER_CURVATURE
            curvature = precision_after(blend.noise, residual)
            residual = targets[row] - blended[row, 0] if prior.is_exact else residual
            neg_grad = residual * curvature
        elif task == BINARY and prior.is_exact:
            miss = 1 / (1 + math.exp(min(targets[row] * blended[row, 0], 50.0)))
            neg_grad, curvature = targets[row] * miss, miss * (1 - miss)
        elif task == BINARY:
            neg_grad, curvature = scratch.neg_grads[0], error * (1 - error)
        else:
            _project_on_neg_grads(scratch, scores, row)
            neg_grad, curvature = 1.0, MULTICLASS_CURVATURE
        _newton_step(blend, scratch, neg_grad, curvature, prior)
        if detect_drift(blend.cusum, error) == ABRUPT:
            for learner in range(learners):
                blend.weights[learner] = prior.weights[learner]
                store(blend.covariance, (learner, 0), widen(splat(0.0)))
                blend.covariance[learner, learner] = prior.variance


@inlined
def _project_on_neg_grads(scratch: BlendScratch, scores: Singles, row: int) -> None:
    for learner in range(len(scores)):
        projection = 0.0
        for output in range(scores.shape[2]):
            projection += scratch.neg_grads[output] * scores[learner, row, output]
        scratch.inputs[learner] = projection


@inlined
def _newton_step(blend: BlendArrays, scratch: BlendScratch, neg_grad: float, curvature: float, prior: Prior) -> None:
    covariance, learners = blend.covariance, len(blend.covariance)
    gains = widen(splat(0.0))
    for learner in range(learners):
        gains = fma(load(covariance, (learner, 0)), scratch.inputs[learner], gains)
    store(scratch.gains, 0, gains)
    damping = 1 / (1 + curvature * max(total(gains * load(scratch.inputs, 0)), 0.0))
    store(blend.weights, 0, fma(gains, neg_grad * damping, load(blend.weights, 0)))
    for learner in range(learners):
        shrink = -curvature * damping * scratch.gains[learner]
        store(covariance, (learner, 0), fma(gains, shrink, load(covariance, (learner, 0))))
    for learner in range(learners):
        if covariance[learner, learner] < prior.variance:
            covariance[learner, learner] += PROCESS_NOISE
    for learner in range(learners):
        least = LEAST_MEAN_WEIGHT if learner == prior.mean_learner else 0.0
        if blend.weights[learner] < least:
            # The nearest weights in the covariance's metric, so that the others make up for this one.
            shift = (least - blend.weights[learner]) / max(covariance[learner, learner], PROCESS_NOISE)
            store(blend.weights, 0, fma(load(covariance, (learner, 0)), shift, load(blend.weights, 0)))
    mean_weight = min(max(blend.weights[prior.mean_learner], LEAST_MEAN_WEIGHT), MOST_WEIGHT)
    store(blend.weights, 0, minimum(maximum(load(blend.weights, 0), 0.0), MOST_WEIGHT))
    if prior.mean_learner >= 0:
        blend.weights[prior.mean_learner] = mean_weight
