"""Which members `auto` has. To add one, write a `Member` in `learners/`, and name it in `members_of`.

A stored model keeps the members that it had, and gains the others at zero weight.
"""

import numpy as np
from msgspec import Struct

from streamlearn.compiled.array_types import Doubles
from streamlearn.learners import sparse
from streamlearn.learners.dual_arrays import Design
from streamlearn.learners.dualsgd import DualSGD
from streamlearn.learners.grids import Grids
from streamlearn.learners.group import Group
from streamlearn.learners.linear import Linear
from streamlearn.learners.logarithms import Logarithmic
from streamlearn.learners.member import DERIVED, INDICATOR, NUMBER, SCORE, Examples, Member, shares
from streamlearn.learners.rows import MULTICLASS, REGRESSION, Rows
from streamlearn.learners.trees.fixed import FixedTrees
from streamlearn.learners.trees.member import Trees

STEADY = Design(128, 32, width=1.6, step=1.2, decay=0.0, width_rate=0.2, frequency_rate=0.03, iterates=2)
PRESENT = STEADY._replace(frequencies=64, width=0.8, width_rate=0.4, frequency_rate=0.02, starts_over=True)
LATEST = Design(32, 32, width=1.0, step=4.0, decay=1 / 25, width_rate=0.3, frequency_rate=0.1)
# Only a model of an earlier format has this one.
RECENT = Design(32, 96, width=1.5, step=3.0, decay=1 / 500, width_rate=0.3, frequency_rate=0.1)

MEAN, VOTES, TREES = "the mean label", "each category's last class", "boosted trees"
# A new blend's weights, before they are brought to a sum of 1. Any other is 0.
FIRST_WEIGHTS = {
    TREES: 0.6,
    "boosted trees on the target's logarithm": 0.4,
    "DualSGD, long memory": 0.02,
    "DualSGD, long memory, averaged": 0.1,
    "DualSGD, new since the last abrupt change": 0.05,
    "DualSGD, new since the last abrupt change, averaged": 0.05,
    "DualSGD, about the last 25 records": 0.03,
    "random grids": 0.15,
    "linear": 0.25,
    "tokens and pairs, long memory": 0.08,
    "tokens and pairs": 0.3,
}


class Lineup(Struct, frozen=True):
    """What differs between models of different releases. It is stored with each."""

    kernels: tuple[str, ...]
    sparse: tuple[str, ...]
    # Whether those members add to the mean label's score, so that they needn't learn how rare a class is.
    starts_from_mean: bool
    # Whether it had strings or times in format 2, which gave it further members.
    had_tokens: bool = False


def new_lineup(task: int) -> Lineup:
    designs = ("usual", "brief") if task == MULTICLASS else ("long", "short")
    return Lineup(("steady", "present", "latest", "grids", "linear"), designs, starts_from_mean=task != MULTICLASS)


def members_of(task: int, seed: int, lineup: Lineup) -> dict[str, Member[Examples]]:
    """Raises KeyError for a name that this release doesn't know."""
    scales = {INDICATOR: 1.0, NUMBER: 1.0} | ({} if lineup.had_tokens else {DERIVED: 0.5, SCORE: 0.3})
    members: dict[str, Member[Examples]] = {
        "kernels": Group(task, scales, _on_rows(task, seed, lineup.kernels), starts_from_mean=lineup.starts_from_mean),
        "trees": Trees(task, seed, TREES),
    }
    if task == REGRESSION:
        members["logarithm"] = Logarithmic(Trees(task, seed ^ 1, TREES))
    if lineup.had_tokens:
        enriched = _on_rows(task, seed, ("steady", "grids", "linear"), " on history")
        members["enriched"] = Group(task, {NUMBER: 1.0, DERIVED: 0.3, SCORE: 0.3}, enriched, starts_from_mean=False)
    if lineup.had_tokens and task != MULTICLASS:
        members["fixed"] = Logarithmic(FixedTrees(), "earlier ") if task == REGRESSION else FixedTrees()
    return members


def sparse_of(task: int, lineup: Lineup, most_bytes: int) -> sparse.Sparse:
    return sparse.Sparse(task, [sparse.DESIGNS[name] for name in lineup.sparse], most_bytes)


def _on_rows(task: int, seed: int, names: tuple[str, ...], on: str = "") -> dict[str, Member[Rows]]:
    seeds = [seed ^ (member << 56) for member in range(5)]
    members: dict[str, Member[Rows]] = {
        "steady": DualSGD(STEADY, seeds[0], f"DualSGD{on}, long memory"),
        "present": DualSGD(PRESENT, seeds[1], f"DualSGD{on}, new since the last abrupt change"),
        "recent": DualSGD(RECENT, seeds[2], f"DualSGD{on}, about the last 500 records"),
        "latest": DualSGD(LATEST, seeds[3], f"DualSGD{on}, about the last 25 records"),
        "grids": Grids(task, seeds[4], f"random grids{on}"),
        "linear": Linear(f"linear{on}"),
    }
    return {name: members[name] for name in names}


def first_weights(inputs: list[str]) -> Doubles:
    """For a blend whose first input is the mean label: a row to start with, and one for after an abrupt change.

    The second leaves out the trees, which take longer to notice a change.
    """
    first = np.array([FIRST_WEIGHTS.get(description, 0.0) for description in inputs[1:]])
    after_change = first * ["trees" not in description for description in inputs[1:]]
    return np.array([np.append(1, shares(weights)) for weights in (first, after_change)])
