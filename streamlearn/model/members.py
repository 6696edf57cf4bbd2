"""Which members `auto` has. To add one, write a `Member` in `learners/`, and name it here.

A stored model keeps the members that it had, under these names. A blend takes at most 16 scores.
"""

import numpy as np

from streamlearn.learners.blend import Prior
from streamlearn.learners.dual_arrays import Design
from streamlearn.learners.dualsgd import DualSGD
from streamlearn.learners.ensemble import EnrichedEnsemble
from streamlearn.learners.grids import Grids
from streamlearn.learners.linear import Linear
from streamlearn.learners.logarithms import Logarithmic
from streamlearn.learners.member import Examples, Member
from streamlearn.learners.rows import BINARY, REGRESSION, Rows
from streamlearn.learners.trees import Trees

STEADY = Design(128, 32, width=1.6, step=1.2, decay=0.0, width_rate=0.2, frequency_rate=0.03, iterates=2)
PRESENT = STEADY._replace(frequencies=64, width=0.8, width_rate=0.4, frequency_rate=0.02, starts_over=True)
RECENT = Design(32, 96, width=1.5, step=3.0, decay=1 / 500, width_rate=0.3, frequency_rate=0.1)
LATEST = Design(32, 32, width=1.0, step=4.0, decay=1 / 25, width_rate=0.3, frequency_rate=0.1)

# The scores that label history gives.
MEAN, VOTES = "the mean label so far", "each category's last class"
# The last blend's inputs in order, each with its first weight in regression, a binary task and multiclass.
FIRST_WEIGHTS = {
    "ensemble": (0.15, 0.1, 0.2),
    "DualSGD, grids and linear, on tokens' scores and history": (0.25, 0.2, 0.3),
    MEAN: (0, 0.1, 0),
    "boosted trees": (0.4, 0.3, 0),
    VOTES: (0, 0, 0),
    "tokens and pairs, long memory": (0, 0.3, 0),
    "tokens and pairs": (0, 0, 0.25),
    "tokens, short memory": (0, 0, 0),
    "tokens and pairs, short memory": (0, 0, 0.25),
    "linear in the target's logarithm": (0.2, 0, 0),
}
PRIOR_VARIANCE = 0.002


def on_columns(task: int, seed: int) -> dict[str, Member[Rows]]:
    """The first ensemble, which every stream has."""
    seeds = [seed ^ (member << 56) for member in range(5)]
    return {
        "steady": DualSGD(STEADY, seeds[0], "DualSGD, long memory"),
        "present": DualSGD(PRESENT, seeds[1], "DualSGD, new since the last abrupt change"),
        "recent": DualSGD(RECENT, seeds[2], "DualSGD, about the last 500 records"),
        "latest": DualSGD(LATEST, seeds[3], "DualSGD, about the last 25 records"),
        "grids": Grids(task, seeds[4]),
        "linear": Linear(),
    }


def on_derived_features(task: int, seed: int) -> dict[str, Member[Examples]]:
    """Those that a model gains with its first field that is no number."""
    # Derived features follow the stream themselves, so this ensemble needs no short memory.
    inner = on_columns(task, seed)
    members: dict[str, Member[Examples]] = {
        "enriched": EnrichedEnsemble(task, {name: inner[name] for name in ("steady", "grids", "linear")})
    }
    if task == BINARY:
        members["trees"] = Trees(task, seed)
    if task == REGRESSION:
        members["logarithmic"] = Logarithmic(task, seed)
    return members


def prior_of(task: int, inputs: list[str]) -> Prior:
    weights = np.array([FIRST_WEIGHTS[description][task] for description in inputs], np.float64)
    return Prior(weights, PRIOR_VARIANCE, is_exact=True, mean_learner=inputs.index(MEAN) if task == BINARY else -1)
