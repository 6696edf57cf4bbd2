"""The small loops around a learner: its targets, and its scores as choices and probabilities."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.compiling import kernel
from streamlearn.learn.array_types import Doubles, Flags

# The choice of a model that knows no class yet.
NO_CLASS = -1.0


class Forecast(NamedTuple):
    """What the model said of each row, before it learned that row."""

    # A class's code, NO_CLASS, or the value in regression.
    choices: Doubles
    scores: Doubles
    # By row and class code, NaN for a class not known yet. No columns if there are no probabilities.
    chances: Doubles
    # Binary alone: the probability of the class that was the positive one at the time.
    positive_chances: Doubles
    steps: NDArray[np.int64]


@kernel
def count_steps(codes: Doubles, learned: int, learns: Flags, steps: NDArray[np.int64]) -> int:
    """Flag the rows that learn, and count the labels learned before each. Returns the count after all."""
    for row in range(len(codes)):
        learns[row], steps[row] = not math.isnan(codes[row]), learned
        learned += learns[row]
    return learned


@kernel
def sign_codes(codes: Doubles, positive: int, signs: Doubles) -> None:
    """Turn a binary task's codes into +1 and -1. NaN stays."""
    for row in range(len(codes)):
        signs[row] = (2 * codes[row] - 1) * (2 * positive - 1)


@kernel
def decide_binary(
    margins: Doubles, known: int, positive: int, choices: Doubles, chances: Doubles, positive_chances: Doubles
) -> None:
    """Fill in rows that were scored with `known` classes, of which `positive` is the positive one."""
    for row in range(len(margins)):
        margin = margins[row]
        choices[row] = known - 1 if known < 2 else positive if margin > 0 else 1 - positive
        if chances.shape[1]:
            odds = math.exp(-abs(margin))
            likely, unlikely = 1 / (1 + odds), odds / (1 + odds)
            chances[row, positive] = positive_chances[row] = likely if margin > 0 else unlikely
            chances[row, 1 - positive] = unlikely if margin > 0 else likely


@kernel
def decide_multiclass(outputs: Doubles, known: int, choices: Doubles, scores: Doubles, chances: Doubles) -> None:
    """Fill in rows that were scored with the first `known` classes. The earlier class wins a tie."""
    for row in range(len(outputs)):
        best = 0
        for code in range(1, known):
            if outputs[row, code] > outputs[row, best]:
                best = code
        choices[row] = best if known else NO_CLASS
        scores[row] = outputs[row, best] if known else 0.0
        total = 0.0
        for code in range(chances.shape[1]):
            chances[row, code] = math.exp(outputs[row, code] - scores[row]) if code < known else math.nan
            total += chances[row, code] if code < known else 0.0
        for code in range(min(known, chances.shape[1])):
            chances[row, code] /= total
