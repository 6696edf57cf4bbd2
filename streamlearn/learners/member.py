"""What every learner in `auto` is to the blend above it."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.stored import State, Stored, part_of, require

# What a column holds: a category as 1 or 0, a number, a derived feature, or one that only trees get.
INDICATOR, NUMBER, DERIVED, FOR_TREES = range(4)
Roles = NDArray[np.uint8]

Input = TypeVar("Input")
Arrays = TypeVar("Arrays", bound=tuple[Any, ...])


class Examples(NamedTuple):
    """Rows of scaled features, in which 0 is usual or missing."""

    matrix: Singles
    # -1 or +1, a class's code, or a scaled value. NaN for a row that is only scored.
    targets: Doubles


class Usage(NamedTuple):
    """Support vectors held, the most that fit, and the merges so far."""

    support: int = 0
    budget: int = 0
    merges: int = 0


class Member(Stored, ABC, Generic[Input]):
    """An online learner on `Examples`, on their values that aren't 0, or on tokens.

    Its scores are the same bit for bit however its rows are cut into calls, and a row without a target changes nothing.
    It may run on any thread, beside the other members. `grow` comes before `run` and `load`.
    """

    # One for each score that it gives.
    descriptions: tuple[str, ...]

    @abstractmethod
    def grow(self, roles: Roles, outputs: int) -> None:
        """Widen to these columns and outputs. Every earlier row is taken to have held 0 in a new column."""

    @abstractmethod
    def run(self, rows: Input) -> NDArray[np.floating]:
        """Score each row and then learn it. The shape is (descriptions, rows, outputs)."""

    def influence(self, columns: int) -> Doubles:
        """Each column's share in its recent scores, or zeros if it can't tell."""
        return np.zeros(columns)

    def weighted_influence(self, weights: dict[str, float], columns: int, extra: float = 0.0) -> Doubles:
        """`weights` are those of a blend's inputs, by description."""
        return (sum(weights[text] for text in self.descriptions) + extra) * self.influence(columns)

    def usage(self) -> Usage:
        return Usage()


def stored_members(members: dict[str, Member[Input]], state: State) -> dict[str, Member[Input]]:
    """Those of today's members that a stored model has. Raises StateError."""
    names = part_of(state, "members").keys()
    require(names and names <= members.keys(), "the names of its members")
    return {name: member for name, member in members.items() if name in names}


def widened(old: Arrays, blank: Arrays) -> Arrays:
    """The blank arrays, with the old ones in their corners."""
    for array, corner in zip(blank, old, strict=True):
        array[tuple(map(slice, corner.shape))] = corner
    return blank


def capacity_for(features: int) -> int:
    """Room for features, at most a quarter too much, so that adding them one by one copies little."""
    unit = 1 << max(features.bit_length() - 3, 3)
    return -(-features // unit) * unit


def shares(sizes: Doubles) -> Doubles:
    whole = sizes.sum()
    return sizes / whole if whole > 0 else np.full(len(sizes), 1 / max(len(sizes), 1))
