"""DualSGD and FOGD as a model's learner."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.vector import LANES, aligned_zeros
from streamlearn.config.settings import MAX_CLASSES, ModelConfig
from streamlearn.learners.inputs import MAX_FEATURES, MAX_MAGNITUDE, check_growth, checked_rows, checked_targets
from streamlearn.learners.member import Usage
from streamlearn.learners.paper.arrays import BOOST, HARMONIC, HELD, MERGES, STEPS, empty_arrays
from streamlearn.learners.paper.losses import LOGISTIC
from streamlearn.learners.paper.settings import rule_for
from streamlearn.learners.paper.step import refill_fourier, run_rows
from streamlearn.stored import State, array_of, require, value_of


class DualLearner:
    """The paper's rule, which a `Model` or a `DualSGD` estimator calls.

    It owns the arrays that the compiled step works on, grows them and stores them. Creating one raises ConfigError for
    settings that don't fit together, and `grow` and `run` raise InputError for sizes and values that don't.
    """

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._rule = rule_for(config)
        self._arrays = empty_arrays(self._rule, outputs=0 if self._rule.multiclass else 1)

    @property
    def features(self) -> int:
        return len(self._arrays.support)

    @property
    def outputs(self) -> int:
        return len(self._arrays.current)

    @property
    def gives_probabilities(self) -> bool:
        return self._rule.loss == LOGISTIC

    def grow(self, features: int, outputs: int) -> None:
        old, rule = self._arrays, self._rule
        check_growth(self._config.task, (self.features, self.outputs), (features, outputs))
        if features > self.features:
            frequencies = aligned_zeros((len(old.frequencies), features, LANES))
            frequencies[:, : self.features] = old.frequencies
            # The kernel exp(-γ d²) needs a deviation of √(2γ) radians, and the step works in turns.
            deviation = math.sqrt(2 * rule.gamma) / math.tau
            draws = np.zeros((len(frequencies), LANES))
            for feature in range(self.features, features):
                draws.ravel()[: rule.frequencies] = standard_normals(self._config.seed, feature, rule.frequencies)
                frequencies[:, feature] = deviation * draws
            self._arrays = old._replace(frequencies=frequencies, support=_with_rows(old.support, features))
        if outputs > self.outputs:
            heads = outputs * (1 + rule.average)
            self._arrays = self._arrays._replace(
                coefficients=_with_rows(old.coefficients, heads),
                provision=_with_rows(old.provision, heads),
                rounded=_with_rows(old.rounded, heads),
                current=np.zeros(outputs),
            )

    def run(self, rows: ArrayLike, targets: ArrayLike, weights: Doubles | None = None) -> Doubles:
        rows = checked_rows(rows, self.features)
        targets = checked_targets(targets, len(rows), self._config.task, self.outputs)
        return self.run_checked(rows, targets, np.ones(len(rows)) if weights is None else weights)

    def run_checked(self, rows: Singles, targets: Doubles, weights: Doubles) -> Doubles:
        """For arrays that are as the checks would give them. A weight multiplies its row's loss."""
        scores = np.empty((len(rows), self.outputs))
        run_rows(self._arrays, self._rule, rows, targets, weights, scores)
        return scores

    def usage(self) -> Usage:
        if self._config.learner == "fogd":
            return Usage()
        return Usage(int(self._arrays.counts[HELD]), self._rule.budget, int(self._arrays.counts[MERGES]))

    def to_state(self) -> State:
        arrays, budget = self._arrays, self._rule.budget
        return {
            "steps": int(arrays.counts[STEPS]),
            "merges": int(arrays.counts[MERGES]),
            "boost": float(arrays.factors[BOOST]),
            "harmonic": float(arrays.factors[HARMONIC]),
            "support": arrays.support[:, :budget].copy(),
            # Adding 0 turns -0 into 0, so that equal models have equal bytes.
            "coefficients": arrays.coefficients[:, :budget] + np.float32(0),
            "born": arrays.born[:budget].astype(np.int64),
            "provision": self._unpadded_provision() + 0.0,
        }

    @classmethod
    def from_state(cls, config: ModelConfig, state: State) -> Self:
        """Rebuild a learner that was stored under these settings. Raises StateError."""
        learner = cls(config)
        learner._restore_weights(state)
        learner._restore_counts(state)
        return learner

    def _restore_weights(self, state: State) -> None:
        rule = self._rule
        support = array_of(state, "support", np.float32, (None, rule.budget))
        coefficients = array_of(state, "coefficients", np.float32, (None, rule.budget))
        provision = array_of(state, "provision", np.float64, (len(coefficients), 2, rule.frequencies))
        outputs, odd = divmod(len(coefficients), 1 + rule.average)
        fits = outputs <= MAX_CLASSES if rule.multiclass else outputs == 1
        require(fits and not odd, "the coefficients don't fit the task")
        require(len(support) <= MAX_FEATURES, "there are too many features")
        in_range = all((np.abs(array) <= MAX_MAGNITUDE).all() for array in (support, coefficients, provision))
        require(in_range, "a weight is out of range")

        self.grow(len(support), outputs)
        arrays = self._arrays
        arrays.support[:, : rule.budget] = support
        refill_fourier(arrays, support.T.copy())
        arrays.coefficients[:, : rule.budget] = coefficients
        arrays.strength[: rule.budget] = np.abs(coefficients[:: 1 + rule.average]).max(axis=0, initial=0)
        self._unpadded_provision()[:] = provision
        arrays.rounded[:] = arrays.provision

    def _restore_counts(self, state: State) -> None:
        arrays, budget = self._arrays, self._rule.budget
        steps, merges = value_of(state, "steps", int), value_of(state, "merges", int)
        boost, harmonic = value_of(state, "boost", float), value_of(state, "harmonic", float)
        born = array_of(state, "born", np.int64, (budget,))
        free, held = np.flatnonzero(born == 0), born[born != 0]
        require(0 <= merges <= steps < 2**53, "the step count is out of range")
        require(1 <= boost < 2 and 0 <= harmonic < 100, "a scale factor is out of range")
        require(((held > 0) & (held <= steps)).all(), "a support vector's age is out of range")
        require(len(np.unique(held)) == len(held), "two support vectors have the same age")
        require(len(free) > 0 and not arrays.coefficients[:, free].any(), "the free slots aren't free")

        arrays.counts[[STEPS, HELD, MERGES]] = steps, len(held), merges
        arrays.factors[[BOOST, HARMONIC]] = boost, harmonic
        arrays.born[:budget] = born
        arrays.free[len(held) :] = free

    def _unpadded_provision(self) -> Doubles:
        """A view of shape (heads, 2, frequencies): the weights of the cosines, then of the sines."""
        heads, width = self._arrays.provision.shape
        return self._arrays.provision.reshape(heads, 2, width // 2)[:, :, : self._rule.frequencies]


def standard_normals(seed: int, feature: int, count: int) -> Doubles:
    """One feature's draws from N(0, 1). They depend on nothing but the seed and the feature's index.

    They are not stored: NumPy freezes RandomState's streams for good, which it doesn't promise of Generator's.
    """
    return np.random.RandomState([seed & 0xFFFF_FFFF, seed >> 32, feature]).standard_normal(count)


def _with_rows(matrix: NDArray[Any], rows: int) -> NDArray[Any]:
    longer = aligned_zeros((rows, matrix.shape[1]), matrix.dtype)
    longer[: len(matrix)] = matrix
    return longer
