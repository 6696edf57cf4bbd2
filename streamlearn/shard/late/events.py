"""Events that wait for their labels: their raw values, and what was served for them."""

from itertools import filterfalse
from typing import Self

import numpy as np

from streamlearn.compiled.hashing import Integers, hash_texts
from streamlearn.errors import StateError
from streamlearn.features.cells import Cells
from streamlearn.learn.array_types import Doubles
from streamlearn.shard.late.queue import Queue
from streamlearn.shard.late.storage import Array, GrowableArray, Ragged
from streamlearn.shard.scores_kernel import SERVED_SIZE
from streamlearn.stored import State, array_of, part_of, require, value_of

# In the queue's details, the event's partition follows what was served for it.
PARTITION = SERVED_SIZE
DETAILS_SIZE = PARTITION + 1
_FIELDS = 0
_FIELD_TYPES = (np.uint8, np.uint16, np.uint32)
# NumPy widens an index to 64 bits, so the fields of all events are gone through so many at a time.
_PIECE_VALUES = 2**18


class WaitingEvents:
    """The join's store of events: it owns their queue, and by position their raw values and served probabilities.

    Each new position needs `add_cells` and then `add_probabilities`.
    A value takes 8 bytes, and its field 1 (up to 256 names).
    """

    def __init__(self) -> None:
        self.queue = Queue(DETAILS_SIZE)
        self._cells = Ragged(np.zeros(1, np.int64), np.zeros(0, np.uint8), np.zeros(0, np.int64))
        self._probabilities = Ragged(np.zeros(1, np.int64), np.zeros(0, np.float32))
        self._set_names([])

    def _set_names(self, names: list[str]) -> None:
        self._names = names
        self._places = {name: place for place, name in enumerate(names)}
        self._keys = GrowableArray(hash_texts(names)[:, 0].copy())
        self._names_kept = len(names)

    def add_cells(self, cells: Cells, rows: Integers) -> None:
        """Keep the values of the rows that have just taken positions in the queue."""
        if new := dict.fromkeys(filterfalse(self._places.__contains__, cells.names)):
            old = len(self._names)
            self._names += new
            self._places.update(zip(new, range(old, len(self._names)), strict=True))
            self._keys.fit(len(self._names))
            self._keys.array[old : len(self._names)] = hash_texts(list(new))[:, 0]
            self._cells.convert_part(_FIELDS, _field_type(len(self._names)))
        places = np.fromiter(map(self._places.get, cells.names), _field_type(len(self._names)))
        self._cells.extend(cells.starts, rows, (places.take(cells.fields), cells.values))

    def cells(self, positions: Integers) -> Cells:
        starts, (fields, values) = self._cells.take(positions)
        return Cells(self._names, self._keys.array, starts, fields.astype(np.uint32), values)

    def add_probabilities(self, probabilities: Doubles) -> None:
        """Keep the probabilities that were served for the same rows, without the NaN that ends a row."""
        known = probabilities == probabilities
        starts = np.zeros(len(probabilities) + 1, np.int64)
        np.cumsum(known.sum(axis=1), out=starts[1:])
        self._probabilities.extend(starts, np.arange(len(probabilities)), (probabilities[known].astype(np.float32),))

    def probabilities(self, positions: Integers, classes: int) -> Doubles:
        starts, (values,) = self._probabilities.take(positions)
        probabilities = np.full((len(positions), classes), np.nan)
        probabilities[np.arange(classes) < (starts[1:] - starts[:-1])[:, None]] = values
        return probabilities

    def compact(self) -> None:
        """Give back the room of events that no longer wait. Positions change."""
        kept = self.queue.compact()
        if len(kept) < self._cells.rows:
            self._cells.keep(kept)
            self._probabilities.keep(kept)
        if len(self._names) > 2 * self._names_kept + 128:
            self._tidy_names()

    def _tidy_names(self) -> None:
        """Keep only the names in use, sorted, which also erases where batches were cut."""
        fields = self._cells.part(_FIELDS)
        used = np.zeros(len(self._names), np.bool_)
        for piece in _pieces(fields):
            used[piece] = True
        kept = sorted(np.flatnonzero(used).tolist(), key=self._names.__getitem__)
        if kept != list(range(len(self._names))):
            places = np.zeros(len(self._names), fields.dtype)
            places[kept] = np.arange(len(kept))
            for piece in _pieces(fields):
                piece[:] = places[piece]
            self._cells.convert_part(_FIELDS, _field_type(len(kept)))
        self._set_names([self._names[place] for place in kept])

    def to_state(self) -> State:
        self.compact()
        self._tidy_names()
        return {
            "queue": self.queue.to_state(),
            "names": [name.encode(errors="surrogatepass") for name in self._names],
            "starts": self._cells.starts,
            "fields": self._cells.part(0),
            "values": self._cells.part(1),
            "chance_starts": self._probabilities.starts,
            "chances": self._probabilities.part(0),
        }

    @classmethod
    def from_state(cls, state: State, classes: int) -> Self:
        """`classes` is the most probabilities that an event can have. Raises StateError."""
        events = cls()
        events.queue = Queue.from_state(DETAILS_SIZE, part_of(state, "queue"))
        names = [_text(name) for name in value_of(state, "names", list[bytes])]
        events._set_names(names)
        rows = (len(events.queue) + 1,)
        starts = array_of(state, "starts", np.int64, rows)
        fields = array_of(state, "fields", _field_type(len(names)), (None,))
        events._cells = Ragged(starts, fields, array_of(state, "values", np.int64, (None,)))
        require(not len(fields) or fields.max() < len(names), "a waiting value's field")
        require(np.diff(starts).max(initial=0) <= len(names), "a waiting event's length")
        starts = array_of(state, "chance_starts", np.int64, rows)
        events._probabilities = Ragged(starts, array_of(state, "chances", np.float32, (None,)))
        require(np.diff(starts).max(initial=0) <= classes, "a waiting event's probabilities")
        return events


def _field_type(names: int) -> type[np.unsignedinteger]:
    return _FIELD_TYPES[(names > 2**8) + (names > 2**16)]


def _pieces(array: Array) -> list[Array]:
    return [array[start : start + _PIECE_VALUES] for start in range(0, len(array), _PIECE_VALUES)]


def _text(name: bytes) -> str:
    try:
        return name.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise StateError("the stored state is damaged: a waiting field's name") from None
