"""Gradient-boosted trees, for thresholds and rules, grown on a sample of the latest rows.

Every so many rows the oldest tree is replaced by one that is fitted to what it gave, plus a Newton step on the loss
(Chen and Guestrin, "XGBoost", KDD 2016). The model thus keeps its size and follows the stream. Binary rows that
were predicted well are mostly left out of the sample, and the rest of them weighted up.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles, Integers, Singles
from streamlearn.compiled.calling import typed_once
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.learners.draws import uniform
from streamlearn.learners.loss import ABRUPT, CUSUM_SIZE, HUBER_CURVATURE, HUBER_LIMIT, detect_drift
from streamlearn.learners.member import INDICATOR, Examples, Member, Roles, shares, widened
from streamlearn.learners.rows import REGRESSION
from streamlearn.stored import State, require

TREES, DEPTH, SAMPLE_ROWS = 96, 4, 8192
# Cuts are sought among fewer than so many of those rows, and leaves are fitted to all.
SEARCHED_ROWS = 3000
LEAVES = 2**DEPTH
MAX_FEATURES = 256
# Features are scaled, so the bins are even between ±RANGE. A bin is a signed byte, and 0 holds the value 0.
BINS, RANGE = 128, 6.0
STEP, L2, REGRESSION_L2, LARGEST_LEAF, LEAST_CURVATURE = 0.2, 10.0, 5.0, 2.0, 1e-4
# Each level of a tree looks at about this share of the features, within these counts.
FEATURE_SHARE, FEWEST_FEATURES, MOST_FEATURES = 0.3, 4, 12
# The next tree is due once the sample has taken this share of all its rows so far, within these counts.
GROWTH, FIRST_PERIOD, SHORTEST_PERIOD, LONGEST_PERIOD = 0.02, 20, 6, 256
LEAST_KEPT, KEPT_PER_ERROR = 0.1, 10.0

# The rows of `TreeArrays.sample`, and the places in `TreeArrays.clock`.
TARGET, WEIGHT, SCORE = range(3)
SEEN, KEPT, WAITED, GROWN = range(4)


class TreeArrays(NamedTuple):
    """The learner's state. Every array starts as zeros. The children of node n are 2n and 2n + 1, and the root is 1."""

    features: NDArray[np.uint8]
    # A row goes right if its bin is above the cut.
    cuts: NDArray[np.int8]
    leaves: Singles
    # The sample is a ring, with a column for each row.
    bins: NDArray[np.int8]
    sample: Singles
    # By feature, the recent gain of its splits.
    gains: Doubles
    clock: Integers
    cusum: Doubles


class TreeScratch(NamedTuple):
    """Working space. A histogram's bin, like a row of `grads`, holds a negative gradient and a curvature."""

    row: NDArray[np.int8]
    nodes: NDArray[np.uint8]
    grads: Singles
    histograms: Singles
    best: Doubles


class Trees(Member[Examples]):
    """For a binary task or regression, on a matrix with at least one column that is no indicator."""

    STORED = ("arrays",)
    descriptions = ("boosted trees",)

    def __init__(self, task: int, seed: int) -> None:
        self._task, self._seed = task, seed
        self.arrays, self._scratch = _blank(0), _scratch()

    def grow(self, roles: Roles, outputs: int) -> None:
        self._columns = np.flatnonzero(roles != INDICATOR)[:MAX_FEATURES]
        if len(self._columns) > len(self.arrays.gains):
            self.arrays = widened(self.arrays, _blank(len(self._columns)))

    def run(self, rows: Examples) -> Singles:
        matrix, scores = rows.matrix.take(self._columns, axis=1), np.empty(len(rows.targets), np.float32)
        _run(self._task, self._seed, self.arrays, self._scratch, matrix, rows.targets, scores)
        return scores.reshape(1, -1, 1)

    def influence(self, columns: int) -> Doubles:
        # Splits in noise gain a little too, and most derived features are no better than that.
        gains = np.maximum(self.arrays.gains - np.median(self.arrays.gains), 0)
        return np.bincount(self._columns, shares(gains), columns).astype(np.float64)

    def load(self, state: State) -> None:
        super().load(state)
        require(self.arrays.features.max() < len(self._columns), "a tree's feature")
        require(self.arrays.clock.min() >= 0 and self.arrays.clock.max() < 2**62, "the trees' counts")


def _blank(features: int) -> TreeArrays:
    return TreeArrays(
        np.zeros((TREES, LEAVES), np.uint8),
        np.zeros((TREES, LEAVES), np.int8),
        np.zeros((TREES, LEAVES), np.float32),
        np.zeros((features, SAMPLE_ROWS), np.int8),
        np.zeros((3, SAMPLE_ROWS), np.float32),
        np.zeros(features),
        np.zeros(4, np.int64),
        np.zeros(CUSUM_SIZE),
    )


def _scratch() -> TreeScratch:
    return TreeScratch(
        np.zeros(MAX_FEATURES, np.int8),
        np.zeros(SAMPLE_ROWS, np.uint8),
        np.zeros((SAMPLE_ROWS, 2), np.float32),
        np.zeros((LEAVES * BINS, 2), np.float32),
        np.zeros(LEAVES),
    )


@typed_once
@kernel
def _run(
    task: int, seed: int, trees: TreeArrays, scratch: TreeScratch, rows: Singles, targets: Doubles, scores: Singles
) -> None:
    clock, bins = trees.clock, scratch.row
    for row in range(len(rows)):
        for feature in range(rows.shape[1]):
            bins[feature] = np.rint(min(max(rows[row, feature] * (BINS / RANGE / 2), -BINS / 2), BINS / 2 - 1))
        score = np.float32(0)
        for tree in range(min(clock[GROWN], TREES)):
            node = np.uint32(1)
            for _ in range(DEPTH):
                node = np.uint32(2 * node + (bins[trees.features[tree, node]] > trees.cuts[tree, node]))
            score += trees.leaves[tree, np.uint32(node - LEAVES)]
        scores[row] = score
        if math.isnan(targets[row]):
            continue
        clock[SEEN] += 1
        error = abs(_derivatives(task, score, targets[row])[0])
        error = HUBER_CURVATURE * min(error, HUBER_LIMIT) if task == REGRESSION else error
        if detect_drift(trees.cusum, error) == ABRUPT:
            trees.leaves.fill(0)
            clock[KEPT] = clock[WAITED] = clock[GROWN] = 0
            continue
        is_sampled = task != REGRESSION and 4 * clock[KEPT] >= SAMPLE_ROWS
        chance = min(LEAST_KEPT + KEPT_PER_ERROR * error, 1.0) if is_sampled else 1.0
        if chance < 1 and uniform(seed, clock[SEEN], DEPTH, 0) >= chance:
            continue
        at = clock[KEPT] % SAMPLE_ROWS
        for feature in range(rows.shape[1]):
            trees.bins[feature, at] = bins[feature]
        trees.sample[TARGET, at], trees.sample[WEIGHT, at], trees.sample[SCORE, at] = targets[row], 1 / chance, score
        clock[KEPT], clock[WAITED] = clock[KEPT] + 1, clock[WAITED] + 1
        if clock[KEPT] >= FIRST_PERIOD and clock[WAITED] >= min(SHORTEST_PERIOD + GROWTH * clock[KEPT], LONGEST_PERIOD):
            _replace_oldest(task, seed, trees, scratch, min(clock[KEPT], SAMPLE_ROWS))
            clock[WAITED], clock[GROWN] = 0, clock[GROWN] + 1


@inlined
def _derivatives(task: int, score: Any, target: float) -> tuple[float, float]:
    if task == REGRESSION:
        return target - score, 1.0
    miss = 1 / (1 + math.exp(target * score))
    return target * miss, max(miss * (1 - miss), LEAST_CURVATURE)


@inlined
def _replace_oldest(task: int, seed: int, trees: TreeArrays, scratch: TreeScratch, count: int) -> None:
    tree, nodes, grads, sample = trees.clock[GROWN] % TREES, scratch.nodes[:count], scratch.grads, trees.sample
    l2 = REGRESSION_L2 if task == REGRESSION else L2
    nodes.fill(1)
    for _ in range(DEPTH):
        _step_down(trees, tree, nodes)
    for at in range(count):
        old = trees.leaves[tree, nodes[at] - LEAVES]
        neg_grad, curvature = _derivatives(task, sample[SCORE, at], sample[TARGET, at])
        grads[at, 0] = sample[WEIGHT, at] * (STEP * neg_grad + curvature * old)
        grads[at, 1] = sample[WEIGHT, at] * curvature
        sample[SCORE, at] -= old
    nodes.fill(1)
    for level in range(DEPTH):
        _split_level(seed, trees, scratch, tree, level, count, l2)
        _step_down(trees, tree, nodes)
    sums = scratch.histograms[:LEAVES]
    sums.fill(0)
    for at in range(count):
        sums[nodes[at] - LEAVES, 0] += grads[at, 0]
        sums[nodes[at] - LEAVES, 1] += grads[at, 1]
    for leaf in range(LEAVES):
        trees.leaves[tree, leaf] = min(max(sums[leaf, 0] / (sums[leaf, 1] + l2), -LARGEST_LEAF), LARGEST_LEAF)
    for at in range(count):
        sample[SCORE, at] += trees.leaves[tree, nodes[at] - LEAVES]
    for feature in range(len(trees.gains)):
        trees.gains[feature] = trees.gains[feature] * (1 - 1 / TREES) if trees.gains[feature] > 1e-9 else 0.0


@inlined
def _step_down(trees: TreeArrays, tree: int, nodes: NDArray[np.uint8]) -> None:
    features, cuts = trees.features[tree], trees.cuts[tree]
    for at in range(len(nodes)):
        node = nodes[at]
        nodes[at] = 2 * node + (trees.bins[features[node], at] > cuts[node])


@inlined
def _split_level(
    seed: int, trees: TreeArrays, scratch: TreeScratch, tree: int, level: int, count: int, l2: float
) -> None:
    """Give each node of a level its best cut among some features. Half of the draws go to those that have gained."""
    first, histograms, features = 1 << level, scratch.histograms, len(trees.gains)
    grads, stride = scratch.grads, 1 + count // SEARCHED_ROWS
    for node in range(first, 2 * first):
        scratch.best[node], trees.features[tree, node], trees.cuts[tree, node] = 0.0, 0, BINS // 2
    wanted, all_gains = min(max(FEATURE_SHARE * features, FEWEST_FEATURES), MOST_FEATURES), 1e-9
    for gain in trees.gains:
        all_gains += gain
    for feature in range(features):
        chance = wanted * (1 / features + (trees.gains[feature] + 1e-9 / features) / all_gains) / 2
        if uniform(seed, trees.clock[SEEN], level, feature) >= chance:
            continue
        histograms[first * BINS : 2 * first * BINS].fill(0)
        bins = trees.bins[feature]
        for at in range(np.uint32(tree % stride), np.uint32(count), np.uint32(stride)):
            place = np.uint32(scratch.nodes[at] * BINS + ((bins[at] + BINS // 2) & (BINS - 1)))
            grad, curvature = histograms[place, 0] + grads[at, 0], histograms[place, 1] + grads[at, 1]
            histograms[place, 0], histograms[place, 1] = grad, curvature
        for node in range(first, 2 * first):
            gain, cut = _best_cut(histograms[node * BINS : (node + 1) * BINS], l2 / stride)
            if gain > scratch.best[node]:
                scratch.best[node], trees.features[tree, node], trees.cuts[tree, node] = gain, feature, cut
    for node in range(first, 2 * first):
        trees.gains[trees.features[tree, node]] += scratch.best[node]


@inlined
def _best_cut(histogram: Singles, l2: float) -> tuple[float, int]:
    """The gain of the best cut, and its bin."""
    grad = curvature = left_grad = np.float32(0)
    for at in range(BINS):
        grad, curvature = grad + histogram[at, 0], curvature + histogram[at, 1]
    left, both = np.float32(l2), curvature + np.float32(2 * l2)
    whole = best = grad * grad / (curvature + left) + np.float32(1e-9)
    cut = BINS
    for at in range(BINS - 1):
        left_grad, left = left_grad + histogram[at, 0], left + histogram[at, 1]
        right = both - left
        fit = (left_grad * left_grad * right + (grad - left_grad) ** 2 * left) / (left * right)
        if fit > best:
            best, cut = fit, at
    return float(best - whole), cut - BINS // 2
