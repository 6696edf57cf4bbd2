"""What an entity has had to do with a category: how often they have met, how long ago, and with which labels."""

import math

from streamlearn.compiled import key_table
from streamlearn.compiled.array_types import Singles
from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.key_table import ABSENT, FIRST, Parts

# The places in a pair's row. Its last time takes two floats.
LAST_DAY, LAST_SECOND, EVENTS, LABELS, MEAN = range(FIRST, FIRST + 5)
WIDTH = 5
MEAN_WINDOW = 20.0


@inlined
def visit(table: Parts, key: int, now: tuple[float, float], records: bool, label: float, features: Singles) -> None:
    """Write those of a pair's three features that it has. Then add the event, and the label unless it is NaN."""
    row, features[0] = key_table.find(table, key), 0
    if row != ABSENT:
        history = table.values[row]
        features[0] = history[EVENTS]
        if history[EVENTS]:
            features[1] = 86_400.0 * (now[0] - history[LAST_DAY]) + (now[1] - history[LAST_SECOND])
        if history[LABELS]:
            features[2] = history[MEAN]
    if math.isnan(label) and not records:
        return
    if row == ABSENT:
        row = key_table.insert(table, key)
    else:
        key_table.use(table, row)
    history = table.values[row]
    if records:
        history[EVENTS], history[LAST_DAY], history[LAST_SECOND] = history[EVENTS] + 1, now[0], now[1]
    if not math.isnan(label):
        history[LABELS] = min(max(history[LABELS] + 1, 1.0), MEAN_WINDOW)
        history[MEAN] += (label - history[MEAN]) / history[LABELS]
