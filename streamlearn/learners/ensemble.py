"""A member that is made of members: rows go through each of them, and then through a blend."""

from functools import partial

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.sharing import run_all
from streamlearn.learners.blend import Blend, Prior
from streamlearn.learners.linear import Linear
from streamlearn.learners.member import (
    DERIVED,
    NUMBER,
    Examples,
    Member,
    Roles,
    Usage,
    capacity_for,
    shares,
    stored_members,
    widened,
)
from streamlearn.learners.rows import Rows, blank_counts, sparse_rows
from streamlearn.stored import State

# Against a number, a derived feature starts with this weight in a kernel.
DERIVED_SCALE = 0.3
# Rows go through the members this many values at a time, which bounds the memory in between.
_VALUES_AT_ONCE = 1 << 17
# So many take a millisecond or more, which is worth a second core.
_LEAST_SHARED_VALUES = 10_000


class Ensemble(Member[Examples]):
    """Its members get only the values that aren't 0, and start with equal weights."""

    STORED = ("_counts", "members", "_blend")
    descriptions: tuple[str, ...] = ("ensemble",)

    def __init__(self, task: int, members: dict[str, Member[Rows]]) -> None:
        self._task, self._counts, self._outputs = task, blank_counts(0), -1
        self._set_members(members)

    def _set_members(self, members: dict[str, Member[Rows]]) -> None:
        self.members = members
        self._inputs = [text for member in members.values() for text in member.descriptions]
        self._blend = Blend(self._task, Prior(np.full(len(self._inputs), 1 / len(self._inputs))))

    def grow(self, roles: Roles, outputs: int) -> None:
        if (capacity_for(len(roles)), outputs) != (len(self._counts.appearances), self._outputs):
            self._counts, self._outputs = widened(self._counts, blank_counts(capacity_for(len(roles)))), outputs
            for member in self.members.values():
                member.grow(roles, outputs)

    def run(self, rows: Examples) -> Doubles:
        blended = np.empty((1, len(rows.targets), self._outputs))
        count = max(_VALUES_AT_ONCE // (rows.matrix.shape[1] + len(self._inputs) * self._outputs + 1), 1)
        for start in range(0, len(rows.targets), count):
            part = slice(start, start + count)
            sparse = sparse_rows(self._counts, self._task, rows.matrix[part], rows.targets[part])
            jobs = [partial(member.run, sparse) for member in self.members.values()]
            scores = run_all(jobs, is_long=sparse.starts.item(-1) >= _LEAST_SHARED_VALUES)
            blended[0, part] = self._blend.run(np.concatenate(scores), sparse.targets)
        return blended

    def weights(self) -> dict[str, float]:
        """Each score's share of the blend, by its description."""
        return dict(zip(self._inputs, shares(self._blend.weights).tolist(), strict=True))

    def influence(self, columns: int) -> Doubles:
        weights, by_column = self.weights(), np.zeros(columns)
        for member in self.members.values():
            # A member that the blend ignores still counts a little, in case it ignores them all.
            by_column += member.weighted_influence(weights, columns, extra=1e-3)
        return shares(by_column)

    def usage(self) -> Usage:
        return Usage._make(np.sum([member.usage() for member in self.members.values()], axis=0).tolist())

    def load(self, state: State) -> None:
        self._set_members(stored_members(self.members, state))
        super().load(state)


class EnrichedEnsemble(Ensemble):
    """An ensemble on numbers and derived features. Categories reach it through their history."""

    descriptions = ("DualSGD, grids and linear, on tokens' scores and history",)

    def grow(self, roles: Roles, outputs: int) -> None:
        self._columns = np.flatnonzero((roles == NUMBER) | (roles == DERIVED))
        self._scales = np.where(roles == DERIVED, DERIVED_SCALE, 1).astype(np.float32)[self._columns]
        super().grow(roles[self._columns], outputs)

    def run(self, rows: Examples) -> Doubles:
        return super().run(rows._replace(matrix=rows.matrix.take(self._columns, axis=1) * self._scales))

    def influence(self, columns: int) -> Doubles:
        """A line counts too, since most derived features act through one."""
        by_column, used = np.zeros(columns), super().influence(len(self._columns))
        for line in (member for member in self.members.values() if isinstance(member, Linear)):
            used += self.weights()[line.descriptions[0]] * (line.variance_shares(self._scales) - used)
        by_column[self._columns] = used
        return by_column
