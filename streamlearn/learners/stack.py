"""What `auto` adds to its ensemble where a stream has tokens: a second ensemble, trees, and a blend of them all.

A kernel suffers from every input that says nothing. So the first ensemble never sees a derived feature, and the blend
can always fall back on it.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.sharing import run_all
from streamlearn.config.settings import TaskName
from streamlearn.learners import blend, linear, rows, sparse, trees
from streamlearn.learners.ensemble import Auto, capacity_for, shares
from streamlearn.learners.logarithms import take_logarithms, undo_logarithms
from streamlearn.learners.rows import BINARY, MULTICLASS, REGRESSION
from streamlearn.stored import State, array_of, part_of, require

# The places among the blend's members. The sparse learners follow, and in regression the log-linear one is last.
ENSEMBLE, ENRICHED, BASE, TREES, SPARSE = range(5)
# Multiclass has no trees, and the votes of label history in their place.
VOTES = TREES
PRIOR_VARIANCE = 0.002
LINE_SHARE = 0.5
# What a column holds: a category as 1 or 0, a number, a derived feature, or one that only the trees get.
INDICATOR, NUMBER, DERIVED, FOR_TREES = range(4)
Roles = NDArray[np.uint8]
# Against a number, a derived feature starts with this weight in the second ensemble's kernels.
DERIVED_SCALE = 0.3
# Its inputs follow the stream themselves, so it needs no short memory.
ENRICHED_DUALS = ("steady",)
# So many rows are worth a second core.
LEAST_SHARED_ROWS = 600

_LEADING = ("ensemble", "DualSGD, grids and linear, on tokens' scores and history", "the mean label so far")
_SPARSE = tuple(design.description for design in sparse.DESIGNS)
DESCRIPTIONS = {
    BINARY: (*_LEADING, "boosted trees", *_SPARSE),
    REGRESSION: (*_LEADING, "boosted trees", *_SPARSE, "linear in the target's logarithm"),
    MULTICLASS: (*_LEADING, "each category's last class", *(own.description for own in sparse.MULTICLASS_DESIGNS)),
}
_FIRST_WEIGHTS = {
    BINARY: (0.1, 0.2, 0.1, 0.3, 0.3, 0, 0, 0),
    REGRESSION: (0.15, 0.25, 0, 0.4, 0, 0, 0, 0, 0.2),
    MULTICLASS: (0.2, 0.3, 0, 0, 0.25, 0.25),
}


class Floor(NamedTuple):
    depth: Doubles


class Stack:
    """Owns the arrays of its learners and of its blend. `from_state` raises StateError, and nothing else does."""

    def __init__(self, task: TaskName, seed: int, *, trusts_ensemble: bool = False) -> None:
        """`grow` must follow. With `trusts_ensemble` the other members start at zero weight."""
        self._task, self._seed = rows.TASKS[task], seed
        self.descriptions = DESCRIPTIONS[self._task]
        self._enriched = Auto(task, seed, ENRICHED_DUALS)
        first, mean = np.array(_FIRST_WEIGHTS[self._task], np.float64), BASE if self._task == BINARY else -1
        self._prior = blend.Prior(first, PRIOR_VARIANCE, is_exact=True, mean_learner=mean)
        self._parts: dict[str, Any] = {"blend": blend.blank_blend(self._prior), "floor": Floor(np.zeros(1))}
        if trusts_ensemble:
            self._parts["blend"].weights[: len(self.descriptions)] = np.arange(len(self.descriptions)) == ENSEMBLE
        self._tree_scratch = trees.tree_scratch()
        self._tree_columns = np.zeros(0, np.int64)

    @property
    def weights(self) -> Doubles:
        return np.array(self._parts["blend"].weights[: len(self.descriptions)]).clip(0)

    def grow(self, roles: Roles, outputs: int) -> None:
        """Widen to one column for each role, of which one is derived at least."""
        self._enriched_columns = np.flatnonzero((roles == NUMBER) | (roles == DERIVED))
        self._scales = np.where(roles == DERIVED, DERIVED_SCALE, 1).astype(np.float32)[self._enriched_columns]
        self._enriched.grow(len(self._enriched_columns), outputs)
        self._blend_scratch = blend.blend_scratch(outputs)
        self._is_in_line = roles != FOR_TREES
        before, self._tree_columns = len(self._tree_columns), np.flatnonzero(roles != INDICATOR)[: trees.MAX_FEATURES]
        new: dict[str, Any] = {}
        if self._task != MULTICLASS and len(self._tree_columns) > before:
            new["trees"] = trees.blank_trees(len(self._tree_columns))
        if self._task == REGRESSION:
            capacity = capacity_for(len(roles))
            new |= {"counts": rows.blank_counts(capacity), "linear": linear.blank_linear(capacity, 1)}
        for name, part in new.items():
            for array, old in zip(part, self._parts.get(name, ()), strict=False):
                array[tuple(map(slice, old.shape))] = old
        self._parts |= new
        if self._task == REGRESSION:
            self._line_scratch = linear.linear_scratch(self._parts["linear"])

    def score(self, dense: Singles, targets: Doubles, members: Singles) -> None:
        """Score each row and then learn it, into this stack's own places in `members`: (members, rows, outputs)."""
        jobs = [partial(run, dense, targets, members) for run in (self._run_enriched, self._run_others)]
        run_all(jobs, is_long=len(dense) >= LEAST_SHARED_ROWS)

    def _run_enriched(self, dense: Singles, targets: Doubles, members: Singles) -> None:
        members[ENRICHED] = self._enriched.run(dense.take(self._enriched_columns, axis=1) * self._scales, targets)

    def _run_others(self, dense: Singles, targets: Doubles, members: Singles) -> None:
        if self._task == BINARY:
            self._run_trees(dense, targets, members[TREES, :, 0])
        elif self._task == REGRESSION:
            depths, logarithms = np.empty((2, len(targets)))
            take_logarithms(self._parts["floor"].depth, targets, depths, logarithms)
            line = self._parts["linear"]
            sparse_rows = rows.sparse_rows(self._parts["counts"], REGRESSION, dense * self._is_in_line, logarithms)
            linear.run_linear(line, self._line_scratch, sparse_rows, members[-1])
            # Trees can't extrapolate, and a line can overdo it. So they learn what a part of the line leaves.
            offsets = LINE_SHARE * members[-1, :, 0]
            self._run_trees(dense, logarithms - offsets, members[TREES, :, 0])
            members[TREES, :, 0] += offsets
            for member in (TREES, -1):
                undo_logarithms(members[member, :, 0], depths)

    def _run_trees(self, dense: Singles, targets: Doubles, scores: Singles) -> None:
        state = self._parts["trees"], self._tree_scratch
        trees.run_trees(self._task, self._seed, *state, dense.take(self._tree_columns, axis=1), targets, scores)

    def blend(self, members: Singles, targets: Doubles) -> Doubles:
        """Blend each row's scores, and then learn from them."""
        blended, scratch = np.empty(members.shape[1:]), self._blend_scratch
        blend.run_blend(self._prior, self._parts["blend"], scratch, self._task, targets, members, blended)
        return blended

    def explain(self) -> Doubles:
        """Each column's share in the second ensemble and in the trees, times their shares of the blend."""
        weights, by_column = shares(self.weights), np.zeros(len(self._is_in_line))
        by_column[self._enriched_columns] = weights[ENRICHED] * self._enriched.feature_shares(self._scales)
        if self._task != MULTICLASS:
            # Cuts in noise gain a little too, and most derived features are no better than that.
            gains = self._parts["trees"].gains
            by_column[self._tree_columns] += weights[TREES] * shares(np.maximum(gains - np.median(gains), 0))
        return by_column

    def to_state(self) -> State:
        return {"enriched": self._enriched.to_state()} | {name: part._asdict() for name, part in self._parts.items()}

    @classmethod
    def from_state(cls, task: TaskName, seed: int, roles: Roles, outputs: int, state: State) -> Self:
        """Raises StateError."""
        stack, enriched = cls(task, seed), part_of(state, "enriched")
        stack.grow(roles, outputs)
        stack._enriched = Auto.from_state(task, seed, enriched, ENRICHED_DUALS)
        sizes = enriched["features"], enriched["outputs"]
        require(sizes == (len(stack._enriched_columns), outputs), "the second ensemble's sizes")
        for name, part in stack._parts.items():
            for key, array in part._asdict().items():
                array[...] = array_of(part_of(state, name), key, array.dtype, array.shape)
        if grown := stack._parts.get("trees"):
            require(grown.features.max() < len(grown.gains), "a tree's feature")
            require(grown.clock.min() >= 0 and grown.clock.max() < 2**62, "the trees' counts")
        return stack
