"""Members that learn from the same columns, and so share the work of listing each row's values."""

from collections.abc import Callable
from functools import partial

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.learners.member import Examples, Member, Roles, Scores, Usage, capacity_for, widened
from streamlearn.learners.rows import Rows, blank_counts, sparse_rows


class Group(Member[Examples]):
    """`scales` has a factor for the columns of each role. Those of other roles are left out."""

    STORED = ("_counts", "members")

    def __init__(
        self, task: int, scales: dict[int, float], members: dict[str, Member[Rows]], *, starts_from_mean: bool
    ) -> None:
        self._task, self._counts, self._outputs, self._starts_from_mean = task, blank_counts(0), -1, starts_from_mean
        self._scale_of_role, self.members = scales, members
        self.descriptions = tuple(text for member in members.values() for text in member.descriptions)

    def grow(self, roles: Roles, outputs: int) -> None:
        scales = np.array([self._scale_of_role.get(role, 0) for role in roles.tolist()], np.float32)
        self._columns = np.flatnonzero(scales)
        self._scales, capacity = scales[self._columns], capacity_for(len(self._columns))
        if (capacity, outputs) != (len(self._counts.appearances), self._outputs):
            self._counts, self._outputs = widened(self._counts, blank_counts(capacity)), outputs
            for member in self.members.values():
                member.grow(roles[self._columns], outputs)

    def run(self, rows: Examples) -> Scores:
        return np.concatenate([job() for job in self.jobs(rows)])

    def jobs(self, rows: Examples) -> list[Callable[[], Scores]]:
        own = rows if self._starts_from_mean else rows._replace(means=np.zeros_like(rows.means))
        sparse = sparse_rows(self._counts, self._task, own, self._columns, self._scales)
        return [partial(member.run, sparse) for member in self.members.values()]

    def weighted_influence(self, weights: dict[str, float], columns: int) -> Doubles:
        own = sum(member.weighted_influence(weights, len(self._columns)) for member in self.members.values())
        return np.bincount(self._columns, own, columns).astype(np.float64)

    def usage(self) -> Usage:
        return Usage._make(np.sum([member.usage() for member in self.members.values()], axis=0).tolist())
