"""Which segment each event is in: one for each of a field's commonest values, and one for all the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Integers
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import hash_texts
from streamlearn.steps import Steps
from streamlearn.stored import State, Stored, require, value_of

MOST_VALUES = 50
# The first segment is of all events. Then each field has one for its other values, and one for each value.
ALL = 0
OF_A_FIELD = 1 + MOST_VALUES
OTHER_NAME, MISSING_NAME = "(other)", "(missing)"

_KEY, _COUNT = range(2)
# Values without a segment are counted in so many buckets, where each takes from the count of any that it meets.
_BUCKETS = 4096
# A value takes the place of the rarest once it is clearly commoner. Counts are halved after so many events.
_MARGIN, _LEAST_LEAD, _HALVED_AFTER = 1.25, 8, 2**17


class Membership(NamedTuple):
    """By step and field."""

    segments: Integers
    # Where the step's value has just been given its segment. What that segment held belongs with the other values.
    is_new: Flags


class Segments(Stored):
    """Owns the values that have a segment, by key and by name. Events decide which those are."""

    STORED = ("_values", "_candidates", "_events")

    def __init__(self, fields: tuple[str, ...]) -> None:
        self.fields = fields
        self._values, self._candidates = np.zeros((len(fields), MOST_VALUES, 2)), np.zeros((len(fields), _BUCKETS, 2))
        self._events = np.zeros(1, np.int64)
        self._names: dict[int, str] = {}

    def __len__(self) -> int:
        return 1 + len(self.fields) * OF_A_FIELD

    def assign(self, steps: Steps, keys: Doubles, texts: Sequence[Sequence[str | None]]) -> Membership:
        """`keys` are by step and field, and `texts` by field and the batch's row."""
        found = Membership(np.empty(keys.shape, np.int64), np.zeros(keys.shape, np.bool_))
        if self.fields:
            _assign(keys, steps.is_recorded, self._values, self._candidates, self._events, found)
            for step, field in np.argwhere(found.is_new).tolist():
                self._names[found.segments.item(step, field)] = _name_of(texts[field][steps.rows[step]])
        return found

    def of_keys(self, keys: Doubles) -> Integers:
        """The segments that these keys have now."""
        found = Membership(np.empty(keys.shape, np.int64), np.zeros(keys.shape, np.bool_))
        _assign(keys, np.zeros(len(keys), np.bool_), self._values, self._candidates, self._events, found)
        return found.segments

    def names(self) -> dict[int, tuple[str, str]]:
        """The field and the value of each segment in use, but the first."""
        names = self._names | dict.fromkeys(range(1, len(self), OF_A_FIELD), OTHER_NAME)
        return {segment: (self.fields[field_of(segment)], name) for segment, name in names.items()}

    def to_state(self) -> State:
        return super().to_state() | {"names": sorted(self._names.items())}

    def load(self, state: State) -> None:
        super().load(state)
        self._names = dict(value_of(state, "names", list[tuple[int, str]]))
        require(all(ALL < segment < len(self) for segment in self._names), "a segment's number")


def keys_of(texts: Sequence[str | None]) -> Doubles:
    """Hashes that a float holds exactly, as a waiting event keeps them. None of them is 0."""
    return (hash_texts(texts)[:, 0] >> 12) + 0.5


def _name_of(text: str | None) -> str:
    return MISSING_NAME if text is None else repr(text) if text in (MISSING_NAME, OTHER_NAME) else text


@inlined
def field_of(segment: int) -> int:
    return (segment - 1) // OF_A_FIELD


@inlined
def others_of(field: int) -> int:
    return 1 + field * OF_A_FIELD


@kernel
def _assign(
    keys: Doubles, is_counted: Flags, values: Doubles, candidates: Doubles, events: Integers, found: Membership
) -> None:
    """A key is NaN for an event that came before its field had segments."""
    for step in range(len(keys)):
        for field in range(len(values)):
            key, place = keys[step, field], 0
            while place < MOST_VALUES and values[field, place, _KEY] != key:
                place += 1
            if is_counted[step] and place < MOST_VALUES:
                values[field, place, _COUNT] += 1
            elif is_counted[step] and not math.isnan(key):
                place = _admit(key, values[field], candidates[field, int(key) % _BUCKETS])
                found.is_new[step, field] = place < MOST_VALUES
            found.segments[step, field] = others_of(field) + (place + 1) % OF_A_FIELD
        events[0] += is_counted[step]
        if is_counted[step] and events[0] % _HALVED_AFTER == 0:
            for field in range(len(values)):
                _halve(values[field])
                _halve(candidates[field])


@inlined
def _admit(key: float, values: Doubles, candidate: Doubles) -> int:
    """Count a value that has no segment. Returns the place that it gets, or MOST_VALUES."""
    if candidate[_KEY] != key and candidate[_COUNT] > 1:
        candidate[_COUNT] -= 1
        return MOST_VALUES
    candidate[_KEY], candidate[_COUNT] = key, 1 + candidate[_COUNT] * (candidate[_KEY] == key)
    rarest = 0
    for place in range(MOST_VALUES):
        rarest = place if values[place, _COUNT] < values[rarest, _COUNT] else rarest
    if values[rarest, _KEY] and candidate[_COUNT] < _MARGIN * values[rarest, _COUNT] + _LEAST_LEAD:
        return MOST_VALUES
    values[rarest, _KEY], values[rarest, _COUNT] = key, candidate[_COUNT]
    candidate[_KEY] = candidate[_COUNT] = 0
    return rarest


@inlined
def _halve(counted: Doubles) -> None:
    for place in range(len(counted)):
        counted[place, _COUNT] /= 2
