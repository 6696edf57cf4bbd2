"""The gradients of the paper's losses with respect to the score. None exceeds 1 in size."""

import math
from typing import Final

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined
from streamlearn.config.settings import LossName

HINGE, SMOOTH_HINGE, LOGISTIC, L1, EPSILON_INSENSITIVE = range(5)

LOSS_CODES: Final[dict[LossName, int]] = {
    "hinge": HINGE,
    "smooth_hinge": SMOOTH_HINGE,
    "logistic": LOGISTIC,
    "l1": L1,
    "epsilon_insensitive": EPSILON_INSENSITIVE,
}

# The logistic gradient is never zero, so every record joins. Capping the margin keeps that true in float32.
_MAX_MARGIN = 50.0


@inlined
def gradient(loss: int, target: float, score: float, tau: float, epsilon: float) -> float:
    """The gradient for a target of -1 or +1, or for a real one."""
    margin = target * score
    if loss == LOGISTIC:
        return -target / (1.0 + math.exp(min(margin, _MAX_MARGIN)))
    if loss == HINGE:
        return -target if margin <= 1.0 else 0.0
    if loss == SMOOTH_HINGE:
        return -target * min(max((1.0 - margin) / tau, 0.0), 1.0)
    if score == target or (loss == EPSILON_INSENSITIVE and abs(score - target) < epsilon):
        return 0.0
    return 1.0 if score > target else -1.0


@inlined
def multiclass_gradient(loss: int, label: int, scores: Doubles) -> None:
    """Replace the classes' scores by the gradient of the softmax loss, or of Crammer and Singer's hinge."""
    label_score = scores[label]
    rival, rival_score = label, -math.inf
    for c in range(len(scores)):
        if c != label and scores[c] > rival_score:
            rival, rival_score = c, scores[c]
    if loss == HINGE:
        for c in range(len(scores)):
            scores[c] = 0.0
        if label_score - rival_score <= 1.0:
            scores[label], scores[rival] = -1.0, 1.0
        return
    top, others = max(label_score, rival_score), 0.0
    for c in range(len(scores)):
        scores[c] = math.exp(max(scores[c] - top, -_MAX_MARGIN))
        others += scores[c] if c != label else 0.0
    share = 1.0 / (others + scores[label])
    # The other classes' total, because p - 1 would round to zero when p is near 1.
    scores[label] = -others
    for c in range(len(scores)):
        scores[c] *= share
