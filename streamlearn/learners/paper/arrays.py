"""What a DualSGD model is made of, as the compiled step reads and writes it.

The shrink is never applied. By Lemma 1 a true coefficient is the stored one over λ × t, where the
stored one is minus the gradient. Past the horizon t stands still, and new coefficients are
multiplied by a growing `boost` instead, by which all are then divided.

A *head* is one row of coefficients with its provision vector. An output has one head, or two when
averaging: the sum of all iterates so far is `harmonic` × the first head - the second.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.vector import LANES, aligned_zeros, padded
from streamlearn.compiled.vector_math import ROWS_PROJECTED
from streamlearn.learners.paper.settings import Rule

# Indices of `counts`: labels learned, support vectors held, merges done.
STEPS, HELD, MERGES = range(3)
# Indices of `factors`.
BOOST, HARMONIC = range(2)


class Arrays(NamedTuple):
    """B is the budget and D the number of frequencies, both padded to whole vectors."""

    counts: NDArray[np.int64]
    factors: Doubles
    # (features, B), (heads, B), and (B,): the step at which each joined, or 0 in a free slot.
    support: Singles
    coefficients: Singles
    born: Doubles
    # (heads, 2D): Σ coefficient × [cos, sin] over merged vectors. It grows without end, so float64.
    provision: Doubles

    # The rest follows from the above and the settings, and isn't stored.
    # (D / 16, features, 16), in turns; and 1 in the last vector's lanes that aren't padding.
    frequencies: Singles
    last_lanes: Singles
    # The provision, rounded for scoring.
    rounded: Singles
    # (budget, 2D): each slot's random Fourier features, [cos, sin], kept from scoring for the merge.
    fourier: Singles
    # (B,): each slot's largest |coefficient|.
    strength: Singles
    # From index counts[HELD] on: the free slots, lowest first.
    free: NDArray[np.int64]
    # Scratch: the next few rows' ωᵀx, (B,) kernel values, and (outputs,) scores that become gradients.
    angles: Singles
    similarity: Singles
    current: Doubles


def empty_arrays(rule: Rule, outputs: int) -> Arrays:
    """A model that has seen nothing, not even a feature."""
    slots, width, heads = padded(rule.budget), padded(rule.frequencies), outputs * (1 + rule.average)
    born, strength = aligned_zeros((slots,), np.float64), aligned_zeros((slots,))
    born[rule.budget :], strength[rule.budget :] = np.nan, np.inf
    return Arrays(
        counts=np.zeros(3, np.int64),
        factors=np.array([1.0, 0.0]),
        support=aligned_zeros((0, slots)),
        coefficients=aligned_zeros((heads, slots)),
        born=born,
        provision=aligned_zeros((heads, 2 * width), np.float64),
        frequencies=aligned_zeros((width // LANES, 0, LANES)),
        last_lanes=(np.arange(width - LANES, width) < rule.frequencies).astype(np.float32),
        rounded=aligned_zeros((heads, 2 * width)),
        fourier=aligned_zeros((rule.budget, 2 * width)),
        strength=strength,
        free=np.arange(rule.budget, dtype=np.int64),
        angles=aligned_zeros((ROWS_PROJECTED, width)),
        similarity=aligned_zeros((slots,)),
        current=np.zeros(outputs),
    )
