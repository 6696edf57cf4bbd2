"""What the join's loop writes: steps for the model, notes for Python, and counts."""

import math
from typing import NamedTuple

from streamlearn.compiled.array_types import Doubles, Integers
from streamlearn.compiled.compiling import inlined
from streamlearn.records import VOID
from streamlearn.values.labels import REFUSED, UNSEEN

# The counters, named as in `Totals`, and their places.
JOIN_COUNTERS = (
    "expired_events",
    "overflowed_events",
    "repeated_events",
    "expired_labels",
    "overflowed_labels",
    "duplicate_labels",
    "corrected_labels",
    "too_late_labels",
    "default_labels",
)
EXPIRED_EVENTS, OVERFLOWED_EVENTS, REPEATED_EVENTS, EXPIRED_LABELS, OVERFLOWED_LABELS = range(5)
DUPLICATES, CORRECTIONS, TOO_LATE, DEFAULTS = range(5, len(JOIN_COUNTERS))
# What a note can say: about a row, about a waiting label's position, or about the default label.
WAITS, ROW_REFUSED, ROW_ADDS_CLASS, ROW_TOO_LATE = range(4)
WAITING_REFUSED, WAITING_ADDS_CLASS, EXPIRED, OVERFLOWED = range(4, 8)
DEFAULT_ADDS_CLASS = 8
# The places in the sizes: steps and notes written, classes known, the most classes, and whether to add any.
STEPS, NOTES, CLASSES, MOST_CLASSES, ADDS_CLASSES = range(5)
# The rows of the steps: the event's position, the row that is scored or ABSENT, and whether its label is a straggler.
POSITION, ROW, IS_STRAGGLER = range(3)
# The rows of the codes, NaN where there is none: the one that a step learns, that of a class that it brings, and the
# one that it adds to the label history of its event's categories.
LEARNED, BROUGHT, REMEMBERED = range(3)


class Draft(NamedTuple):
    """A plan as it is written. Nothing checks that its arrays have room."""

    class_hashes: Doubles
    sizes: Integers
    steps: Integers
    codes: Doubles
    notes: Integers
    counters: Integers


@inlined
def code_of(draft: Draft, label_hash: float) -> float:
    """A class's code, UNSEEN, REFUSED or VOID. In regression, the value itself."""
    sizes = draft.sizes
    if not sizes[MOST_CLASSES] or label_hash == VOID:
        return label_hash
    for code in range(sizes[CLASSES]):
        if draft.class_hashes[code] == label_hash:
            return code
    return UNSEEN if sizes[CLASSES] < sizes[MOST_CLASSES] else REFUSED


@inlined
def is_new_class(draft: Draft, label_hash: float) -> bool:
    return bool(draft.sizes[ADDS_CLASSES] and label_hash == label_hash and code_of(draft, label_hash) == UNSEEN)


@inlined
def bring_class(draft: Draft, label_hash: float, what: int, where: int) -> None:
    """Have the last step bring a new class. The note says where its label is."""
    sizes = draft.sizes
    draft.codes[BROUGHT, sizes[STEPS] - 1], draft.class_hashes[sizes[CLASSES]] = sizes[CLASSES], label_hash
    sizes[CLASSES] += 1
    note(draft, what, where)


@inlined
def step(draft: Draft, position: int, row: int) -> None:
    at = draft.sizes[STEPS]
    draft.steps[POSITION, at], draft.steps[ROW, at], draft.steps[IS_STRAGGLER, at] = position, row, 0
    draft.codes[LEARNED, at] = draft.codes[BROUGHT, at] = draft.codes[REMEMBERED, at] = math.nan
    draft.sizes[STEPS] += 1


@inlined
def learn(draft: Draft, code: float) -> None:
    """Have the last step learn."""
    draft.codes[LEARNED, draft.sizes[STEPS] - 1] = code


@inlined
def remember(draft: Draft, code: float) -> None:
    """Have the last step add to label history, which may take a label before its window closes."""
    draft.codes[REMEMBERED, draft.sizes[STEPS] - 1] = code


@inlined
def note(draft: Draft, what: int, where: int) -> None:
    draft.notes[draft.sizes[NOTES], 0], draft.notes[draft.sizes[NOTES], 1] = what, where
    draft.sizes[NOTES] += 1
