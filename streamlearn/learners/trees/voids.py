"""What `auto` knew of a kind of event, kept while that kind gets void labels in place of real ones.

Members that follow a stream forget what it stops showing them, and would come to score blocked payments as they do the
rest. So a forest learns which events are voided, and never what their outcome is. As far as an event is likely to be,
its score is the boosted trees', and labelled rows like it stay in those trees' sample.
"""

import math

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Singles
from streamlearn.compiled.compiling import kernel
from streamlearn.learners.member import Examples, Roles
from streamlearn.learners.rows import BINARY
from streamlearn.learners.trees.member import Trees
from streamlearn.stored import Stored

# A kind that starts to be voided is noticed within so many labels. The forest's sample is far smaller than the trees',
# so that it has forgotten when such events had labels by the time that it is asked about them.
LONGEST_PERIOD, MOST_ROWS = 8192, 8192
_UNLIKELY = -20.0


class Voids(Stored):
    """`grow` comes before `run` and `load`."""

    STORED = ("_forest", "_sifted")

    def __init__(self, seed: int) -> None:
        self._forest = Trees(BINARY, seed, "void labels", LONGEST_PERIOD, MOST_ROWS)
        # How many of the rows that the trees have sampled have had their chance to stay.
        self._sifted = 0

    def grow(self, roles: Roles) -> None:
        self._forest.grow(roles, 1)

    def run(self, rows: Examples, is_void: Flags | None, of_trees: Singles, blended: Doubles) -> None:
        """Move the `blended` scores towards the trees', and learn which rows were voided."""
        targets = np.where(np.isnan(rows.targets), np.nan, -1.0)
        if is_void is not None:
            targets[is_void] = 1
        means, relevance = np.full((len(targets), 1), _UNLIKELY, np.float32), np.ones_like(rows.relevance)
        own = Examples(rows.scaled, rows.raw, targets, np.ones(len(targets)), means, relevance)
        _restore(self._forest.run(own)[0, :, 0], rows.means, of_trees, blended)

    def keep_rows(self, trees: Trees, ahead: int) -> None:
        """Each of the rows that so many more would push out of the sample stays with the chance of a void label."""
        first, self._sifted = trees.sample.next_to_go(self._sifted, ahead)
        if count := self._sifted - first:
            log_odds = self._forest.scores_of(trees.sample.features_of(first, count), count)[:, 0]
            # NumPy freezes this generator's stream for good.
            draws = np.random.RandomState(first % 2**32).logistic(size=count)
            trees.renew(first + np.flatnonzero(draws < log_odds))


@kernel
def _restore(log_odds: Singles, means: Singles, of_trees: Singles, blended: Doubles) -> None:
    """By the square of the chance of a void label, which is little where labels are voided at random.

    Forgetting draws a score to the mean label's, so one that lies beyond the trees' has forgotten nothing.
    """
    for row in range(len(blended)):
        share = 1 / (1 + math.exp(-log_odds[row])) ** 2
        for output in range(blended.shape[1]):
            gap = of_trees[row, output] - blended[row, output]
            if blended.shape[1] > 1 or gap * (of_trees[row, 0] - means[row, 0]) > 0:
                blended[row, output] += share * gap
