"""`auto`'s ensemble: rows go through each learner and then through the blend."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.sharing import Job, run_all
from streamlearn.config.settings import MAX_CLASSES, TaskName
from streamlearn.learners import blend, dual_arrays, grids, linear, rows
from streamlearn.learners.dual_arrays import INFLUENCE, MERGES, STRENGTH, Design
from streamlearn.learners.dual_step import run_dual
from streamlearn.learners.inputs import MAX_FEATURES, check_growth, checked_rows, checked_targets
from streamlearn.learners.protocol import Usage
from streamlearn.stored import State, array_of, part_of, require, value_of

DESIGNS = {
    # These names are keys of the stored state.
    "steady": Design(128, 32, width=1.6, step=1.2, decay=0.0, width_rate=0.2, frequency_rate=0.03, iterates=2),
    "present": Design(
        64, 32, width=0.8, step=1.2, decay=0.0, width_rate=0.4, frequency_rate=0.02, iterates=2, starts_over=True
    ),
    "recent": Design(32, 96, width=1.5, step=3.0, decay=1 / 500, width_rate=0.3, frequency_rate=0.1),
    "latest": Design(32, 32, width=1.0, step=4.0, decay=1 / 25, width_rate=0.3, frequency_rate=0.1),
}
# The scores that each gives. In the blend, those of the grids and of the linear learner follow.
DESCRIPTIONS = {
    "steady": ("DualSGD, long memory", "DualSGD, long memory, averaged"),
    "present": ("DualSGD, new since the last abrupt change", "DualSGD, new since the last abrupt change, averaged"),
    "recent": ("DualSGD, about the last 500 records",),
    "latest": ("DualSGD, about the last 25 records",),
}

# The stored keys of the arrays whose key isn't their name.
_STORED_KEYS = {"cusum": "watch", "mixing": "says"}
# Rows go through the learners this many values at a time, which bounds the memory in between.
_VALUES_AT_ONCE = 1 << 17
# So many take a millisecond or more, which is worth a second core.
_LEAST_SHARED_VALUES = 10_000


class Explanation(NamedTuple):
    """Shares that sum to 1: of each feature in the DualSGD scores, and of each learner in the blend."""

    feature_weights: Doubles
    learners: list[tuple[str, float]]


class Auto:
    """The default `Learner`, which a `Model` calls. It works best on features scaled to unit spread.

    It owns the arrays of every member and of the blend, and is the only caller of their kernels. Those check no
    bounds, so `grow` and `run` raise InputError for what doesn't fit, and `from_state` raises StateError.
    """

    def __init__(self, task: TaskName, seed: int, duals: tuple[str, ...] = tuple(DESIGNS)) -> None:
        """`duals` names the DualSGD learners that it has."""
        self._designs = {name: DESIGNS[name] for name in duals}
        self._descriptions = [*(own for name in duals for own in DESCRIPTIONS[name]), "random grids", "linear"]
        self._prior = blend.Prior(np.full(len(self._descriptions), 1 / len(self._descriptions)))
        self.gives_probabilities = task != "regression"
        self._task = task
        # Each learner draws from a seed of its own.
        self._seeds = [int(seed) ^ (learner << 56) for learner in range(len(DESIGNS) + 1)]
        self._features = 0
        self._allocate(0, 0 if task == "multiclass" else 1, {})

    def grow(self, features: int, outputs: int) -> None:
        """Widen to these sizes. Raises InputError past the limits."""
        check_growth(self._task, (self._features, self._outputs), (features, outputs))
        if capacity_for(features) != capacity_for(self._features) or outputs != self._outputs:
            self._allocate(features, outputs, self._arrays())
        self._features = features

    def run(self, rows: Singles, targets: Doubles) -> Doubles:
        """Score each row and then learn it, unless its target is NaN. Raises InputError."""
        rows = checked_rows(rows, self._features)
        targets = checked_targets(targets, len(rows), self._task, self._outputs)
        scores = np.empty((len(rows), self._outputs))
        count = max(_VALUES_AT_ONCE // (self._features + len(self._descriptions) * self._outputs + 1), 1)
        for start in range(0, len(rows), count):
            part = slice(start, start + count)
            self._run(rows[part], targets[part], scores[part])
        return scores

    def usage(self) -> Usage:
        return Usage(
            support=sum(int(np.count_nonzero(dual.slots[STRENGTH])) for dual in self._duals),
            budget=sum(design.budget for design in self._designs.values()),
            merges=sum(int(dual.clock[MERGES]) for dual in self._duals),
        )

    def explain(self) -> Explanation:
        """A feature's weight is how far it has lately moved the scores of uncertain records."""
        weights = shares(self._blend.weights[: len(self._descriptions)])
        features, first = np.zeros(self._features), 0
        for dual in self._duals:
            # A learner that the blend ignores still counts a little, in case it ignores them all.
            weight = weights[first : first + len(dual.weights)].sum() + 1e-3
            features += weight * shares(dual.features[: self._features, INFLUENCE])
            first += len(dual.weights)
        return Explanation(shares(features), list(zip(self._descriptions, weights.tolist(), strict=True)))

    def feature_shares(self, spreads: Singles) -> Doubles:
        """`explain`'s feature weights, with the linear learner's part counted too, for features of these spreads."""
        in_duals, learners = self.explain()
        in_line = shares(((self._linear.weights[:, 1 : self._features + 1] * spreads) ** 2).sum(axis=0))
        return in_duals + dict(learners)["linear"] * (in_line - in_duals)

    def to_state(self) -> State:
        arrays = self._arrays()
        arrays["grids"]["cells"] = grids.rotated(self._grids.cells, -1)
        return {"features": self._features, "outputs": self._outputs, **arrays}

    @classmethod
    def from_state(cls, task: TaskName, seed: int, state: State, duals: tuple[str, ...] = tuple(DESIGNS)) -> Self:
        """Raises StateError. No stored value is used as an index, so right shapes keep access in bounds."""
        features, outputs = value_of(state, "features", int), value_of(state, "outputs", int)
        require(0 <= features <= MAX_FEATURES, f"{features} features")
        require(0 <= outputs <= MAX_CLASSES if task == "multiclass" else outputs == 1, f"{outputs} outputs")
        auto = cls(task, seed, duals)
        auto.grow(features, outputs)
        stored = {
            name: {key: array_of(part_of(state, name), key, a.dtype, a.shape) for key, a in arrays.items()}
            for name, arrays in auto._arrays().items()
        }
        stored["grids"]["cells"] = grids.rotated(stored["grids"]["cells"], 1)
        auto._allocate(features, outputs, stored)
        return auto

    def _run(self, dense: Singles, targets: Doubles, out: Doubles) -> None:
        sparse = rows.sparse_rows(self._counts, rows.TASKS[self._task], dense, targets)
        scores, first = np.empty((len(self._descriptions), *out.shape), np.float32), 0
        jobs: list[Job] = []
        for index, design in enumerate(self._designs.values()):
            own, first = scores[first : first + design.iterates], first + design.iterates
            state = self._seeds[index], self._duals[index], self._dual_scratch[index]
            jobs.append(partial(run_dual, design, *state, sparse, own))
        jobs += [
            partial(linear.run_linear, self._linear, self._linear_scratch, sparse, scores[first + 1]),
            partial(grids.run_grids, self._seeds[-1], self._grids, self._grid_scratch, sparse, scores[first]),
        ]
        run_all(jobs, is_long=sparse.starts.item(-1) >= _LEAST_SHARED_VALUES)
        blend.run_blend(self._prior, self._blend, self._blend_scratch, sparse.task, sparse.targets, scores, out)

    def _arrays(self) -> dict[str, dict[str, NDArray[Any]]]:
        parts: dict[str, Any] = dict(zip(self._designs, self._duals, strict=True))
        parts |= {"census": self._counts, "grids": self._grids, "linear": self._linear, "blend": self._blend}
        return {
            name: {_STORED_KEYS.get(field, field): array for field, array in part._asdict().items()}
            for name, part in parts.items()
        }

    def _allocate(self, features: int, outputs: int, old: dict[str, dict[str, NDArray[Any]]]) -> None:
        """Make arrays for these sizes, with `old` in their corners."""
        capacity, self._outputs = capacity_for(features), outputs
        self._counts = rows.blank_counts(capacity)
        self._duals = [dual_arrays.blank_dual(design, capacity, outputs) for design in self._designs.values()]
        self._grids = grids.blank_grids(rows.TASKS[self._task], capacity)
        self._linear = linear.blank_linear(capacity, outputs)
        self._blend = blend.blank_blend(self._prior)
        new = self._arrays()
        for name, arrays in old.items():
            for key, array in arrays.items():
                new[name][key][tuple(slice(length) for length in array.shape)] = array
        self._dual_scratch = [dual_arrays.scratch_for(dual) for dual in self._duals]
        self._grid_scratch = grids.grid_scratch(capacity, outputs)
        self._linear_scratch = linear.linear_scratch(self._linear)
        self._blend_scratch = blend.blend_scratch(outputs)


def capacity_for(features: int) -> int:
    """Room for features, at most a quarter too much, so that adding them one by one copies little."""
    unit = 1 << max(features.bit_length() - 3, 3)
    return -(-features // unit) * unit


def shares(sizes: Doubles) -> Doubles:
    whole = sizes.sum()
    return sizes / whole if whole > 0 else np.full(len(sizes), 1 / max(len(sizes), 1))
