"""The one test of whether a field is of use: do a value's earlier labels foretell its next?

Each label's surprise is multiplied by how its value's earlier surprises lean, less how those of the row before it do.
If the field says nothing the two values could as well be swapped, so the products are symmetric about 0 however rare
a class is, and their sum seldom reaches a few times the root of their squares (Efron, JASA 1969).

The arrays are of either precision, and each quantity takes two neighbouring places.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined
from streamlearn.learners.rows import MULTICLASS

STANDARD_DEVIATIONS = 3.2
# A test forgets over so many labels, so a field that comes to matter late is still found soon.
KEPT = 1 - 1 / 20_000
RECENT_LABELS, LARGEST_SURPRISE = 100, 3.0
_GOLDEN_RATIO = 0.618033988749895


@inlined
def as_number(task: int, target: float) -> float:
    """Each class gets one that is far from those of the classes just before it."""
    return 2 * (target * _GOLDEN_RATIO % 1) - 1 if task == MULTICLASS else target


@inlined
def surprise(recent: Doubles, value: float, weight: float) -> float:
    """How far a value is from the recent mean, times its weight. `recent` starts with a count and that mean."""
    offset = weight * min(max(value - recent[1], -LARGEST_SURPRISE), LARGEST_SURPRISE)
    recent[0] = min(recent[0] + weight, RECENT_LABELS)
    recent[1] += offset / max(recent[0], weight)
    return float(offset) if abs(offset) > 1e-9 else 0.0


@inlined
def leaning(sums: Any, at: int) -> float:
    """The sum of a value's surprises, scaled so that a common value has no more to say than a rare one."""
    return float(sums[at] / math.sqrt(sums[at + 1] + 3))


@inlined
def add_surprise(sums: Any, at: int, offset: float) -> None:
    sums[at], sums[at + 1] = sums[at] * KEPT + offset + 1e-20, sums[at + 1] * KEPT + 1


@inlined
def add_evidence(test: Any, at: int, product: float) -> bool:
    """Returns whether the test is passed."""
    test[at] = test[at] * KEPT + product + 1e-20
    test[at + 1] = test[at + 1] * KEPT * KEPT + product * product + 1e-20
    return bool(test[at] > 0 and test[at] * test[at] > STANDARD_DEVIATIONS**2 * test[at + 1])


def pass_together(tests: NDArray[np.floating]) -> bool:
    """Whether fields that each say too little pass as a whole. Each has a row that starts with its evidence."""
    deviations = tests[:, 0] / np.sqrt(np.maximum(tests[:, 1], 1e-9))
    return bool(deviations.sum() > STANDARD_DEVIATIONS * math.sqrt(len(tests)))
