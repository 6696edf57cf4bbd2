"""What an entity has had to do with a category: how often they have met, how long ago, and with which labels.

Events and labels have a table each, since a model that replaces another takes over its events alone.
"""

import math

from streamlearn.compiled import key_table
from streamlearn.compiled.array_types import Singles
from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.key_table import ABSENT, FIRST, Parts

# The places in a pair's row of events, where its last time takes two floats, and in its row of labels.
LAST_DAY, LAST_SECOND, EVENTS = range(FIRST, FIRST + 3)
LABELS, MEAN = range(FIRST, FIRST + 2)
EVENTS_WIDTH, LABELS_WIDTH = 3, 2
MEAN_WINDOW, NEVER_S = 20.0, 1e10


@inlined
def meet(table: Parts, key: int, now: tuple[float, float], records: bool, features: Singles) -> None:
    """Write the count of earlier events and the seconds since the last."""
    row, features[0], features[1] = key_table.find(table, key), 0, NEVER_S
    if row != ABSENT:
        history = table.values[row]
        features[0] = history[EVENTS]
        features[1] = 86_400.0 * (now[0] - history[LAST_DAY]) + (now[1] - history[LAST_SECOND])
    if records:
        history = table.values[key_table.take(table, key, row)]
        history[EVENTS], history[LAST_DAY], history[LAST_SECOND] = history[EVENTS] + 1, now[0], now[1]


@inlined
def remember(table: Parts, key: int, label: float, weight: float, features: Singles) -> None:
    """Write the mean of the earlier labels, if there were any. Then add this one, unless it is NaN."""
    row = key_table.find(table, key)
    if row != ABSENT:
        features[2] = table.values[row, MEAN]
    if not math.isnan(label):
        history = table.values[key_table.take(table, key, row)]
        history[LABELS] = min(max(history[LABELS] + weight, weight), MEAN_WINDOW)
        history[MEAN] += weight * (label - history[MEAN]) / max(history[LABELS], weight)
