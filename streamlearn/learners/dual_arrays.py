"""What a DualSGD member is made of. Every array starts as zeros."""

from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Indices, Singles
from streamlearn.compiled.vector import aligned_zeros, padded
from streamlearn.learners.loss import CUSUM_SIZE

# The columns of `Dual.features`. A feature is unknown, and has no effect, while its WIDTH_SQUARES is 0.
# WIDTH_NEG_GRAD sums -∂loss/∂LOG_WIDTH between refreshes, and the SQUARES are AdaGrad's sums.
LOG_WIDTH, WIDTH, WIDTH_NEG_GRAD, WIDTH_SQUARES, FREQUENCY_SQUARES, INFLUENCE = range(6)
# The rows of `Dual.slots`: a support vector's |α|, its ‖s∘x‖², and the sum since the last refresh of
# +∂loss/∂(d²/2), d being its distance from each row.
STRENGTH, NORM, DISTANCE_GRAD = range(3)
# The places in `Dual.clock`. AGE restarts on drift. Weights are stored multiplied by 1 + BOOST, which
# stands in for their decay between refreshes. A refresh is due by PENDING steps and their values, WORK.
AGE, BOOST, PENDING, WORK, KNOWN, MERGES = range(6)


class Design(NamedTuple):
    """A learner's fixed settings."""

    # Both are multiples of 32.
    frequencies: int
    budget: int
    # The inverse length scale that every feature starts with, for rows of unit length.
    width: float
    step: float
    # The share of the function that is forgotten per record. With none, the step shrinks instead.
    decay: float
    width_rate: float
    frequency_rate: float
    # With 2, the averaged iterate gives a second score. That takes a learner without decay.
    iterates: int = 1
    # Whether an abrupt change makes the learner draw its kernel afresh. That takes a learner without decay too.
    starts_over: bool = False


class Dual(NamedTuple):
    """A learner's state. The weights of an output are those of the cosines, the sines, and then the α."""

    frequencies: Singles
    support: Singles
    # Shape (iterates, outputs, weights): the current iterate, and the averaged one if there is one.
    weights: Singles
    features: Doubles
    slots: Singles
    clock: Doubles
    cusum: Doubles


class DualScratch(NamedTuple):
    """Working space, and an index of the support vectors that is rebuilt on loading."""

    # The row's Fourier features and kernel values, laid out like an output's weights.
    basis: Singles
    # -∂loss/∂basis at first. Then -∂loss by the phases, and +∂loss by half the squared distances.
    back: Singles
    # Per support vector, minus twice the kernel's derivative by the squared distance.
    slopes: Singles
    leaving: Singles
    # Per value of a row, its factors in the phases and in the squared distances.
    factors: Singles
    distance_factors: Singles
    neg_grads: Singles
    # By slot, the features in which the support vector isn't 0, and how many those are.
    held: Indices
    held_counts: Indices


def blank_dual(design: Design, features: int, outputs: int) -> Dual:
    return Dual(
        aligned_zeros((features, design.frequencies)),
        aligned_zeros((features, design.budget)),
        aligned_zeros((design.iterates, outputs, 2 * design.frequencies + design.budget)),
        np.zeros((features, 6)),
        aligned_zeros((3, design.budget)),
        np.zeros(6),
        np.zeros(CUSUM_SIZE),
    )


def scratch_for(dual: Dual) -> DualScratch:
    _, outputs, weights = dual.weights.shape
    used = dual.support.T != 0
    return DualScratch(
        aligned_zeros((weights,)),
        aligned_zeros((weights,)),
        aligned_zeros((len(used),)),
        aligned_zeros((2 * dual.frequencies.shape[1],)),
        aligned_zeros((len(dual.support),)),
        aligned_zeros((len(dual.support),)),
        aligned_zeros((padded(outputs),)),
        np.ascontiguousarray(np.argsort(~used, axis=1, kind="stable"), np.uint32),
        used.sum(axis=1, dtype=np.uint32),
    )
