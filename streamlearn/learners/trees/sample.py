"""The latest rows, which trees are fitted to."""

import sys

import numpy as np

from streamlearn.compiled.array_types import Integers, Singles
from streamlearn.learners.trees.forest import BLOCK
from streamlearn.stored import Count, State, Stored, array_of, require, value_of

# These bound its memory, and the time that a tree takes. A row's scores count among its values.
MOST_ROWS, MOST_VALUES = 49_152, 2**21
# The rows of `Sample.values`.
TARGET, WEIGHT, FEATURES = range(3)


class Sample(Stored):
    """A ring, in which row n of all that were added has the place `n % capacity`. Its memory grows with its rows."""

    added = Count(0)

    def __init__(self, most_rows: int = MOST_ROWS) -> None:
        self.values, self.counts = np.zeros((FEATURES, BLOCK), np.float32), np.zeros(1, np.int64)
        self.added, self.capacity, self._most_rows = 0, most_rows, most_rows

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def grow(self, features: int, width: int) -> None:
        """Widen to so many features and scores. Fewer rows may then fit, and the oldest go."""
        added = FEATURES + features - len(self.values)
        self.values = np.pad(self.values, ((0, added), (0, 0)), constant_values=np.nan)
        if (capacity := min(self._most_rows, MOST_VALUES // (features + 3 * width))) != self.capacity:
            kept = min(len(self), capacity)
            self.values, self.added, self.capacity = self.latest(kept), kept, capacity

    def make_room(self, rows: int) -> None:
        """For so many more, which compiled code writes and counts."""
        if (wanted := min(self.added + rows, self.capacity)) + BLOCK > self.values.shape[1]:
            room = min(3 * wanted // 2, self.capacity) + BLOCK
            self.values = np.pad(self.values, ((0, 0), (0, room - self.values.shape[1])))

    def room_left(self) -> int:
        places = self.values.shape[1] - BLOCK
        return sys.maxsize if places >= self.capacity else places - self.added

    def spans(self, count: int) -> list[tuple[int, int]]:
        """The places of the latest rows, oldest first."""
        count = min(count, len(self))
        first = (self.added - count) % self.capacity
        return [(first, min(first + count, self.capacity)), (0, max(first + count - self.capacity, 0))]

    def latest(self, count: int) -> Singles:
        """A copy of so many rows, oldest first, with a block's room after them."""
        parts = [self.values[:, first:stop] for first, stop in self.spans(count)]
        return np.hstack([*parts, np.zeros((len(self.values), BLOCK), np.float32)])

    def next_to_go(self, first: int, ahead: int) -> tuple[int, int]:
        """The range of the rows from `first` on that so many new ones would push out, within the older half."""
        oldest = self.added - self.capacity
        stop = max(oldest + min(ahead, self.capacity // 2), 0)
        return min(max(first, oldest), stop), stop

    def features_of(self, first: int, count: int) -> Singles:
        """With a block's room after them."""
        return np.pad(
            self.values[FEATURES:].take(np.arange(first, first + count) % self.capacity, axis=1), ((0, 0), (0, BLOCK))
        )

    def renew(self, rows: Integers) -> None:
        """Let each of these take the place of the row that came half a round after it."""
        self.values[:, (rows + self.capacity // 2) % self.capacity] = self.values[:, rows % self.capacity]

    def to_state(self) -> State:
        return {"added": self.added, "values": self.values[:, : len(self)]}

    def load(self, state: State) -> None:
        self.added = value_of(state, "added", int)
        require(0 <= self.added < 2**62, "the count of sampled rows")
        values = array_of(state, "values", np.float32, (len(self.values), len(self)), finite=False)
        require(np.isfinite(values[:FEATURES]).all() and not np.isinf(values).any(), "a sampled row")
        self.values = np.pad(values, ((0, 0), (0, BLOCK)))
