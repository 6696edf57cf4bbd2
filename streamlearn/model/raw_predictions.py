"""The small loops around a learner: its targets, and its scores as predicted classes and probabilities."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.compiling import kernel

# The prediction of a model that knows no class yet.
NO_CLASS = -1.0
# The log odds of `late_labels.default` until a label is learned: silence is the usual thing.
DEFAULT_MARGIN = math.log(99)


class RawPredictions(NamedTuple):
    """What the model predicted for each row before it learned that row, with classes still as codes."""

    # A class's code, NO_CLASS, or the value in regression.
    predicted: Doubles
    scores: Doubles
    # By row and class code, NaN for a class not known yet. No columns if there are no probabilities.
    probabilities: Doubles
    # Binary alone: the probability of the class that was the positive one at the time.
    positive_probabilities: Doubles
    steps: NDArray[np.int64]
    # Multiclass alone: by row and class code, for the classes known at the time.
    class_scores: Doubles


@kernel
def count_steps(codes: Doubles, learned: int, learns: Flags, steps: NDArray[np.int64]) -> int:
    """Flag the rows that learn, and count the labels learned before each. Returns the count after all."""
    for row in range(len(codes)):
        learns[row], steps[row] = not math.isnan(codes[row]), learned
        learned += learns[row]
    return learned


@kernel
def sign_codes(learned: Doubles, remembered: Doubles, positive: int, signs: Doubles) -> None:
    """Turn a binary task's codes into +1 and -1, in the two rows of `signs`. NaN stays."""
    for row in range(len(learned)):
        signs[0, row] = (2 * learned[row] - 1) * (2 * positive - 1)
        signs[1, row] = (2 * remembered[row] - 1) * (2 * positive - 1)


@kernel
def decide_binary(
    margins: Doubles,
    known: int,
    positive: int,
    predicted: Doubles,
    probabilities: Doubles,
    positive_probabilities: Doubles,
) -> None:
    """Fill in rows that were scored with `known` classes, of which `positive` is the positive one."""
    for row in range(len(margins)):
        margin = margins[row]
        predicted[row] = known - 1 if known < 2 else positive if margin > 0 else 1 - positive
        if probabilities.shape[1]:
            odds = math.exp(-abs(margin))
            likely, unlikely = 1 / (1 + odds), odds / (1 + odds)
            probabilities[row, positive] = positive_probabilities[row] = likely if margin > 0 else unlikely
            probabilities[row, 1 - positive] = unlikely if margin > 0 else likely


@kernel
def decide_multiclass(
    outputs: Doubles, known: int, predicted: Doubles, scores: Doubles, probabilities: Doubles
) -> None:
    """Fill in rows that were scored with the first `known` classes. The earlier class wins a tie."""
    for row in range(len(outputs)):
        best = 0
        for code in range(1, known):
            if outputs[row, code] > outputs[row, best]:
                best = code
        predicted[row] = best if known else NO_CLASS
        scores[row] = outputs[row, best] if known else 0.0
        total = 0.0
        for code in range(probabilities.shape[1]):
            probabilities[row, code] = math.exp(outputs[row, code] - scores[row]) if code < known else math.nan
            total += probabilities[row, code] if code < known else 0.0
        for code in range(min(known, probabilities.shape[1])):
            probabilities[row, code] /= total
