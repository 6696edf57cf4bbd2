"""What the labels of each category have been, and whether a field's categories recur at all."""

import math

from streamlearn.compiled import key_table
from streamlearn.compiled.array_types import Doubles, Integers, Singles
from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.key_table import ABSENT, FIRST, Parts
from streamlearn.features.fields import DISTINCT, NOVEL_RUN
from streamlearn.learners.rows import BINARY, MULTICLASS

# The places in a category's row. In multiclass LAST is a class, and the means are of whether a label repeated it.
# In a binary task its sign is the last label, and its size is 1 more than CLOCK was when that label's run began.
COUNT, MEAN, FAST_MEAN, LAST = range(FIRST, FIRST + 4)
WIDTH = 4
MEAN_WINDOW, FAST_RATE = 1000.0, 0.3
# A mean is drawn towards the stream's as if by so many labels. A larger count would only tell the stream's age.
SMOOTHING, MOST_COUNT = 3.0, 30.0

# The places in the stream's own totals. CLOCK counts all labels that categories have had.
# FIRST_S is the record time of the first event that was learned, or 0.
LABELS, STREAM_MEAN, CLOCK, FIRST_S = range(4)
STREAM_WINDOW = 100_000.0

# After so many new categories in a row a field is unique to each event, until one recurs. Meanwhile it gives no
# token, and only one category in WATCHED is remembered, chosen by its hash.
UNIQUE_AFTER, WATCHED = 1000, 16


@inlined
def describe(table: Parts, row: int, totals: Doubles, is_binary: bool, features: Singles) -> None:
    """Write a category's features. Each is 0 for one that has no labels, or has the stream's."""
    for place in range(WIDTH):
        features[place] = 0
    if row != ABSENT:
        count, mean = table.values[row, COUNT], totals[STREAM_MEAN]
        last = math.copysign(1.0, table.values[row, LAST]) if is_binary else table.values[row, LAST]
        features[0] = math.log1p(min(count, MOST_COUNT))
        features[1] = (table.values[row, MEAN] - mean) * count / (count + SMOOTHING)
        features[2], features[3] = table.values[row, FAST_MEAN] - mean, last - mean


@inlined
def streak(table: Parts, row: int, totals: Doubles) -> float:
    """For how many of the stream's labels a category's have been the same. Trouble tends to last a certain time."""
    return 0.0 if row == ABSENT else float(totals[CLOCK] + 1 - abs(table.values[row, LAST]))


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
def learn(table: Parts, key: int, target: float, weight: float, task: int, clock: float, field: Integers) -> None:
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
    if task == MULTICLASS:
        value = 1.0 * (history[LAST] == target) if history[COUNT] else 0.5
    history[COUNT] = min(history[COUNT] + weight, MEAN_WINDOW)
    count = max(history[COUNT], weight)
    history[MEAN] += weight * (value - history[MEAN]) / count
    history[FAST_MEAN] += (value - history[FAST_MEAN]) * min(weight * max(FAST_RATE, 1 / count), 1.0)
    if task != BINARY:
        history[LAST] = target
    elif history[LAST] * target <= 0:
        history[LAST] = target * (clock + 1)


@inlined
def add_to_totals(totals: Doubles, target: float, weight: float) -> None:
    totals[LABELS] = min(totals[LABELS] + weight, STREAM_WINDOW)
    totals[STREAM_MEAN] += weight * (target - totals[STREAM_MEAN]) / totals[LABELS]
