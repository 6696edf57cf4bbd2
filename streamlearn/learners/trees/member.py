"""Boosted trees on a sample of the latest rows. One forest serves, while the next is grown a few trees at a time.

The next is due when the labels have grown by a fifth. The rows that came meanwhile are new to the forest that served,
and so show how many trees are best.
"""

import math

import numpy as np

from streamlearn.compiled.array_types import Doubles, Integers, Singles
from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.vector import padded
from streamlearn.learners.draws import uniform
from streamlearn.learners.loss import negative_gradient
from streamlearn.learners.member import INDICATOR, SCORE, Examples, Member, Roles, shares, widened
from streamlearn.learners.rows import BINARY, MULTICLASS, REGRESSION
from streamlearn.learners.trees.binning import BINS, NO_EDGE, edges_of, fill_bins, fills_of
from streamlearn.learners.trees.boosting import Fit, Round, add_tree, blank_fit
from streamlearn.learners.trees.forest import BLOCK, add_scores, blank_forest, by_feature, check_forest, scores_of
from streamlearn.learners.trees.sample import FEATURES, MOST_ROWS, TARGET, WEIGHT, Sample
from streamlearn.stored import State, require

# By task, the most trees and their learning rate. Regression has two forests, and in multiclass a tree splits for all.
TREES = {REGRESSION: 72, BINARY: 100, MULTICLASS: 128}
RATES = {REGRESSION: 0.17, BINARY: 0.14, MULTICLASS: 0.3}
LEAVES, GROWTH = 32, 0.2
MAX_FEATURES = 512
# A feature's gains count by the root of its relevance, so trees can use one that matters only together with others.
LEAST_RELEVANCE = 1 / 32
# A forest comes after so many labels at least, and at most. It is grown during the last third of them, or so many.
SHORTEST_PERIOD, LONGEST_PERIOD, LONGEST_GROWING = 16, 200_000, 16_384
# The shares of the most trees that are compared, on at most so many new rows. Earlier comparisons fade.
STAGES = np.array([0, 1, 3, 6, 11, 18, 28, 42, 62, 90, 128]) / 128
# A forest is grown to this stage at least.
USUAL_STAGE = 6
JUDGED_ROWS, LOSSES_KEPT = 8192, 0.7
# So many of the latest rows show what is usual, and whether a feature is ever missing.
FILL_ROWS = 2048
# Once there are so many labels, a class that was predicted well is mostly left out of the sample, and weighted up.
ALL_TAKEN, LEAST_CHANCE, CHANCE_PER_ERROR = 8192, 0.1, 10.0
# The sample is given up once the error has been half as large again as is usual, for so many labels in a row.
CHANGED_FOR = 1000
RECENT, USUAL, RUN = range(3)


class Trees(Member[Examples]):
    STORED = (
        *("sample", "_served", "_next", "_edges", "_fills", "_gains", "_losses", "_errors"),
        # In labels since the start or a change: the present, the last forest's end, and from there to the next's.
        *("_age", "_finished_at", "_period"),
        # The trees that serve, those that the next forest has and is to have, and the rows sampled since the last one.
        *("_used", "_grown", "_wanted", "_new_rows"),
    )

    def __init__(
        self, task: int, seed: int, description: str, longest_period: int = LONGEST_PERIOD, most_rows: int = MOST_ROWS
    ) -> None:
        self.descriptions, self._task, self._seed = (description,), task, seed
        self._served, self._next = (blank_forest(TREES[task], LEAVES, 0) for _ in range(2))
        self._stages = np.ceil(STAGES * TREES[task]).astype(int).tolist()
        self._edges, self._gains, self._width = np.zeros((0, BINS), np.float32), np.zeros(0), 0
        # By feature, what the served forest takes in place of a missing value.
        self._fills = np.zeros(0, np.float32)
        # Whether the sample has rows of kinds that the new ones lack, which then can't say that few trees will do.
        self.keeps_old_rows = False
        self._longest_period, self._most_rows = longest_period, most_rows
        self._start()

    def _start(self) -> None:
        self.sample, self._losses, self._errors = Sample(self._most_rows), np.zeros(len(STAGES) - 1), np.zeros(3)
        self._age = self._finished_at = self._used = self._grown = self._new_rows = 0
        self._wanted, self._period = int(self._stages[-1]), SHORTEST_PERIOD
        self._fit: Fit | None = None

    def grow(self, roles: Roles, outputs: int) -> None:
        self._columns = np.flatnonzero((roles != INDICATOR) & (roles != SCORE))[:MAX_FEATURES]
        self._outputs, width = outputs, padded(max(outputs, 1)) if self._task == MULTICLASS else 1
        if (added := len(self._columns) - len(self._gains)) or width != self._width:
            self._edges = np.pad(self._edges, ((0, added), (0, 0)), constant_values=NO_EDGE)
            self._gains, self._width, self._fit = np.pad(self._gains, (0, added)), width, None
            self._fills = np.pad(self._fills, (0, added))
            self.sample.grow(len(self._columns), width)
            shape = *self._served.leaves.shape[:2], width
            self._served, self._next = (widened(old, blank_forest(*shape)) for old in (self._served, self._next))

    def run(self, rows: Examples) -> Singles:
        columns, count, start = by_feature(rows.raw, self._columns), len(rows.targets), 0
        scores, labelled = np.empty((count, self._width), np.float32), np.flatnonzero(rows.targets == rows.targets)
        is_missing = np.isnan(columns)
        filled = columns.copy() if is_missing.any() else columns
        while start < count:
            due = labelled[labelled.searchsorted(start) :][: self._labels_until_growing()]
            stop = int(due[-1]) + 1 if len(due) == self._labels_until_growing() else count
            if filled is not columns:
                np.copyto(filled[:, start:stop], self._fills[:, None], where=is_missing[:, start:stop])
            scores_of(self._served, self._used, filled, start, stop, scores)
            if not self._used:
                scores[start:stop, : self._outputs] = rows.means[start:stop]
            start = self._learn(rows, columns, scores, due, stop) if len(due) else stop
        return scores[None, :, : self._outputs]

    def scores_of(self, columns: Singles, count: int) -> Singles:
        """For rows as a sample holds them."""
        scores = np.empty((count, self._width), np.float32)
        scores_of(self._served, self._used, columns, 0, count, scores)
        return scores

    def renew(self, rows: Integers) -> None:
        """Keep these rows of the sample for half a round more."""
        if len(rows):
            self.sample.renew(rows)
            self._fit = None

    def _learn(self, rows: Examples, columns: Singles, scores: Singles, labelled: Integers, stop: int) -> int:
        """Learn these rows, and return `stop`. After a change, return the first row that wasn't learned."""
        chances, neg_grads = np.empty(len(labelled)), np.empty(padded(self._outputs), np.float32)
        given = self._task, self._outputs, self._seed, self._age
        count = _choose(*given, self._errors, labelled, rows.targets, scores, neg_grads, chances)
        if self._errors[RUN] >= CHANGED_FOR:
            self._start()
            self.sample.grow(len(self._columns), self._width)
            return int(labelled[count - 1]) + 1
        taken = labelled[chances > 0]
        weights = rows.weights[taken] / chances[chances > 0]
        self.sample.add(rows.targets[taken], weights, columns.take(taken, axis=1))
        self._age, self._new_rows = self._age + count, self._new_rows + len(taken)
        if not self._labels_until_growing():
            self._grow_trees(np.sqrt(np.maximum(rows.relevance[self._columns], LEAST_RELEVANCE)))
        return stop

    def _plan(self) -> tuple[int, int]:
        """The labels during which the next forest is grown, and how many trees it will have after the next step."""
        growing = min(self._period // 3, LONGEST_GROWING)
        return growing, min(self._grown + math.ceil(self._wanted * 256 / growing), self._wanted)

    def _labels_until_growing(self) -> int:
        growing, grown = self._plan()
        return self._finished_at + self._period - growing * (self._wanted - grown) // self._wanted - self._age

    def _grow_trees(self, relevance: Singles) -> None:
        sample, stop = self.sample, self._plan()[1]
        if not self._grown:
            self._edges, self._fit = edges_of(sample.values[FEATURES:, : len(sample)]), None
            self._next = blank_forest(*self._next.leaves.shape)
        fit = self._caught_up()
        bins = int(np.count_nonzero(self._edges < NO_EDGE, axis=1).max(initial=0)) + 1
        # With one class alone, each tree would add certainty that nothing has earned.
        can_split = len(self._columns) and np.ptp(sample.values[TARGET, : len(sample)])
        for tree in range(self._grown, stop if can_split else 1):
            seed = (self._seed ^ self._age << 8 ^ tree) % 2**63
            round_ = Round(self._task, self._outputs, RATES[self._task], seed, len(sample), bins)
            add_tree(round_, sample.values, self._edges, fit, self._next, tree, self._gains, relevance)
        self._grown = stop
        if stop == self._wanted:
            self._serve_next()

    def _caught_up(self) -> Fit:
        """The bins of the sample's rows, and their scores by the next forest so far."""
        sample, columns = self.sample, self.sample.values[FEATURES:]
        if self._fit is None or len(self._fit.bins) != columns.shape[1]:
            self._fit, self._fitted = blank_fit(columns.shape[1], len(columns), self._next), 0
        for start, stop in sample.spans(sample.added - self._fitted):
            fill_bins(self._edges, columns, start, stop, self._fit.bins)
            scores_of(self._next, self._grown, columns, start, stop, self._fit.scores)
        self._fitted = sample.added
        return self._fit

    def _serve_next(self) -> None:
        best = self._stages[-1]
        if self._used:
            self._losses[:] = LOSSES_KEPT * self._losses + self._losses_by_stage()
            best = self._stages[max(1 + int(self._losses.argmin()), USUAL_STAGE * self.keeps_old_rows)]
        self._served, self._next, self._fit = self._next, blank_forest(*self._next.leaves.shape), None
        self._used, self._wanted = (
            min(best, self._grown),
            min(max(3 * best // 2, self._stages[USUAL_STAGE]), self._stages[-1]),
        )
        self._finished_at, self._grown, self._new_rows = self._age, 0, 0
        self._fills = fills_of(self.sample.latest(FILL_ROWS)[FEATURES:, :-BLOCK])
        # A full sample no longer grows, and only has to keep up with the stream.
        growth = 1 if len(self.sample) == self.sample.capacity else GROWTH
        self._period = min(max(int(growth * self._age), SHORTEST_PERIOD), self._longest_period)

    def _losses_by_stage(self) -> list[float]:
        count = min(self._new_rows, len(self.sample), JUDGED_ROWS)
        rows, scores, losses = self.sample.latest(count), np.zeros((count, self._width), np.float32), []
        for trees in zip(self._stages, self._stages[1:], strict=False):
            add_scores(self._served, trees, rows[FEATURES:], 0, count, scores)
            loss = _loss(self._task, scores[:, : self._outputs], rows[TARGET, :count])
            losses.append(float((rows[WEIGHT, :count] * loss).sum(dtype=np.float64)))
        return losses

    def influence(self, columns: int) -> Doubles:
        return np.bincount(self._columns, shares(self._gains**2), columns).astype(np.float64)

    def load(self, state: State) -> None:
        super().load(state)
        for forest in (self._served, self._next):
            check_forest(forest, len(self._columns))
        require(max(self._used, self._grown + 1) <= self._stages[-1] >= self._wanted > self._grown, "a count of trees")
        require(self._period >= SHORTEST_PERIOD and self._labels_until_growing() > 0, "the trees' schedule")
        targets = self.sample.values[TARGET, : len(self.sample)]
        require(self._task != MULTICLASS or np.isin(targets, range(self._outputs)).all(), "a sampled class")


def _loss(task: int, scores: Singles, targets: Singles) -> Singles:
    if task == MULTICLASS:
        scores = scores - scores.max(axis=1, keepdims=True)
        loss = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(scores)), targets.astype(int)]
    else:
        loss = np.logaddexp(0, -targets * scores[:, 0]) if task == BINARY else (scores[:, 0] - targets) ** 2
    return np.asarray(loss)


@kernel
def _choose(
    task: int,
    outputs: int,
    seed: int,
    age: int,
    errors: Doubles,
    labelled: Integers,
    targets: Doubles,
    scores: Singles,
    neg_grads: Singles,
    chances: Doubles,
) -> int:
    """Write each row's chance of being sampled, or 0 if it isn't. Returns how many came before a change stopped it."""
    for at, row in enumerate(labelled):
        error, seen = negative_gradient(task, scores[row, :outputs], targets[row], neg_grads), age + at + 1
        errors[RECENT] += (error + 1e-9 - errors[RECENT]) / min(seen, 100)
        errors[USUAL] += (error + 1e-9 - errors[USUAL]) / min(seen, 20_000)
        errors[RUN] = errors[RUN] + 1 if errors[RECENT] > 1.5 * errors[USUAL] + 0.02 else 0
        if errors[RUN] >= CHANGED_FOR:
            return at + 1
        chance = min(LEAST_CHANCE + CHANCE_PER_ERROR * error, 1.0) if task != REGRESSION and seen > ALL_TAKEN else 1.0
        chances[at] = chance if chance == 1 or uniform(seed, seen, 0, 0) < chance else 0
    return len(labelled)
