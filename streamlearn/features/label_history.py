"""What the labels of each category have been, and whether a field's categories recur at all."""

import math

from streamlearn.compiled import key_table
from streamlearn.compiled.array_types import Doubles, Integers, Singles
from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.key_table import ABSENT, FIRST, Parts
from streamlearn.features.fields import DISTINCT, NOVEL_RUN

# The places in a category's row. In multiclass LAST is a class, and the means are of whether a label repeated it.
COUNT, MEAN, FAST_MEAN, LAST = range(FIRST, FIRST + 4)
WIDTH = 4
MEAN_WINDOW, FAST_RATE = 1000.0, 0.3
# A mean is drawn towards the stream's as if by so many labels. A larger count would only tell the stream's age.
SMOOTHING, MOST_COUNT = 3.0, 30.0

# The places in the stream's own totals. The mean target, or each class's share, follows.
LABELS, MEANS = range(2)
STREAM_WINDOW = 100_000.0

# After so many new categories in a row a field is unique to each event, until one recurs. Meanwhile it gives no
# token, and only one category in WATCHED is remembered, chosen by its hash.
UNIQUE_AFTER, WATCHED = 1000, 16


@inlined
def describe(table: Parts, row: int, totals: Doubles, features: Singles) -> None:
    """Write a category's features. Each is 0 for one that has no labels, or has the stream's."""
    for place in range(WIDTH):
        features[place] = 0
    if row != ABSENT:
        count, mean = table.values[row, COUNT], totals[MEANS]
        features[0] = math.log1p(min(count, MOST_COUNT))
        features[1] = (table.values[row, MEAN] - mean) * count / (count + SMOOTHING)
        features[2], features[3] = table.values[row, FAST_MEAN] - mean, table.values[row, LAST] - mean


@inlined
def describe_classes(table: Parts, row: int, features: Singles, votes: Singles) -> None:
    """In multiclass, a category also votes for its last class, as far as its labels tend to repeat."""
    for place in range(WIDTH):
        features[place] = 0
    if row != ABSENT:
        features[0] = math.log1p(min(table.values[row, COUNT], MOST_COUNT))
        features[1], features[2] = table.values[row, MEAN], table.values[row, FAST_MEAN]
        if 0 <= table.values[row, LAST] < len(votes):
            votes[int(table.values[row, LAST])] += 4 * features[1] * features[2]


@inlined
def learn(table: Parts, key: int, target: float, is_class: bool, field: Integers) -> None:
    row = key_table.find(table, key)
    if row != ABSENT:
        key_table.use(table, row)
        field[NOVEL_RUN] = 0
    else:
        field[NOVEL_RUN] += 1
        if field[NOVEL_RUN] > UNIQUE_AFTER and (key >> 40) % WATCHED:
            return
        field[DISTINCT] += 1
        row = key_table.insert(table, key)
    history, value = table.values[row], target
    if is_class:
        value = 1.0 * (history[LAST] == target) if history[COUNT] else 0.5
    history[COUNT] = min(history[COUNT] + 1, MEAN_WINDOW)
    history[MEAN] += (value - history[MEAN]) / history[COUNT]
    history[FAST_MEAN] += (value - history[FAST_MEAN]) * max(FAST_RATE, 1 / history[COUNT])
    history[LAST] = target


@inlined
def score_by_totals(totals: Doubles, is_class: bool, is_binary: bool, scores: Singles) -> None:
    """The scores of always predicting the stream's mean, or its classes' shares."""
    count = totals[LABELS]
    for output in range(len(scores)):
        mean = totals[MEANS + output]
        if is_binary:
            mean = math.log((count * (1 + mean) + 1) / (count * (1 - mean) + 1))
        scores[output] = math.log((count * mean + 0.5) / (count + 1)) if is_class else mean


@inlined
def add_to_totals(totals: Doubles, target: float, is_class: bool, outputs: int) -> None:
    totals[LABELS] = min(totals[LABELS] + 1, STREAM_WINDOW)
    for output in range(outputs):
        value = 1.0 * (output == target) if is_class else target
        totals[MEANS + output] += (value - totals[MEANS + output]) / totals[LABELS]
