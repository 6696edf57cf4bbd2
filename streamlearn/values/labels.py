"""Which class or number a label is.

A label's code is its class's place, or its value in regression. NaN stands for no label.
"""

import math
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from operator import itemgetter
from typing import cast

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import quoted
from streamlearn.records import Label, Reason, Rejection
from streamlearn.values.numbers import lone_number, plain_number

Codes = NDArray[np.float64]

MAX_LABEL_CHARACTERS = 256
# Beyond this a squared error could overflow.
MAX_TARGET = 1e100
# The code of a class that the model doesn't have, and has room for.
UNSEEN = -2.0
# The code of a label that can't be used.
REFUSED = -math.inf

_MAX_CACHED = 4096
_pack = struct.Struct("d").pack
# The spellings in which programs write a whole number.
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]*([eE][+-]?[0-9]{1,3})?)?")
_BOOLEANS = {"true": 1, "false": 0}
_SIDES: dict[float | str, int] = {1: 1, "yes": 1, 0: 0, -1: 0, "no": 0}
_PLAIN_TYPES = frozenset({float, int, bool, type(None)})


def canonical(label: Label) -> float | str:
    """Which class a label is. 1, 1.0, "1", "+1.0", true and "True" all give 1.

    A string that says more than its number stays a string, as the codes "007" and "1E3" and the version "1.10" do.
    """
    value = quantity(label)
    if isinstance(value, str) or not isinstance(label, str) or (text := label.strip()).lower() in _BOOLEANS:
        return value
    if text == repr(value):
        return value
    if _WHOLE.fullmatch(text) and (exact := Decimal(text)) == exact.to_integral_value():
        return int(exact)
    return text


def quantity(label: Label) -> float | str:
    """The plain number that a label is or spells, or else its text."""
    if not isinstance(label, str):
        return label
    text = label.strip()
    return _BOOLEANS.get(text.lower(), text) if (number := plain_number(text)) is None else number


def target_of(label: Label) -> float | str:
    """The number that a label spells in any way, or else its text. A unit is refused, since the next may differ."""
    if isinstance(value := quantity(label), str) and (number := lone_number(value)) and not number.unit:
        return float(number.plain)
    return value


def side_of(label: Label) -> int | None:
    """By convention 1, true and yes are positive, and 0, -1, false and no are negative. Gives 1, 0 or None."""
    value = canonical(label)
    return _SIDES.get(value.casefold() if isinstance(value, str) else value)


def are_alike(one: Label, other: Label) -> bool:
    """Whether labels differ only in letter case, or one is a number, which has no spelling, and the other spells it."""
    first, second = quantity(one), quantity(other)
    if isinstance(first, str) and isinstance(second, str):
        return first.casefold() == second.casefold()
    if isinstance(one, str) and isinstance(other, str):
        return canonical(one) == canonical(other)
    return first == second


def voids_among(labels: Iterable[Label | None], void: Sequence[Label]) -> set[Label]:
    """Those of the labels that `late_labels.void` lists, in any letter case."""
    if not void:
        return set()
    keys = set(map(_folded, void))
    return {label for label in set(labels) if label is not None and _folded(label) in keys}


def _folded(label: Label) -> float | str:
    value = canonical(label) if isinstance(label, str) else label
    return value.casefold() if isinstance(value, str) else value


def class_name(label: Label) -> str:
    """A class as text, for where only text can stand: JSON keys, metric labels, reports."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def read_targets(labels: Sequence[Label | None]) -> tuple[Codes, list[Rejection]]:
    """Return regression labels as numbers, and the rows whose label isn't one. Those get NaN."""
    numbers = labels
    if not _PLAIN_TYPES.issuperset(map(type, labels)):
        numbers = [math.inf if isinstance(label, str) else label for label in labels]
    targets, rejections = np.array(numbers, np.float64), []
    for row in (np.abs(targets) > MAX_TARGET).nonzero()[0].tolist():
        label, targets[row] = cast(Label, labels[row]), np.nan
        number = target_of(label) if len(str(label)) <= MAX_LABEL_CHARACTERS else ""
        if isinstance(number, str) or not abs(number) <= MAX_TARGET:
            detail = f"regression needs a number within ±{MAX_TARGET:g}, and the label is {quoted(label)}"
            rejections.append(Rejection(row, Reason.INVALID_LABEL, detail))
        else:
            targets[row] = number
    return targets, rejections


class LabelCache:
    """A cache of a number for each way of writing a label, so that a batch is read without a Python loop.

    Its owner, `Classes` or the join, must always give a label the same number, once that isn't UNSEEN or REFUSED.
    """

    def __init__(self) -> None:
        self._packed: dict[Label | None, bytes] = {None: _pack(math.nan)}

    def read(self, labels: Sequence[Label | None], compute: Callable[[Label], float]) -> Codes:
        """Return NaN for None. `compute` is called once for each label that isn't cached, in order."""
        # Two more keys, because `itemgetter` gives a tuple only for several.
        look_up = itemgetter(None, None, *labels)
        try:
            packed = look_up(self._packed)
        except KeyError:
            found: dict[Label | None, bytes] = {None: _pack(math.nan)}
            for label in dict.fromkeys(labels):
                if label is not None:
                    found[label] = self._packed.get(label) or self._remember(label, compute(label))
            packed = look_up(found)
        return np.frombuffer(bytearray().join(packed), np.float64)[2:]

    def _remember(self, label: Label, number: float) -> bytes:
        if len(self._packed) >= _MAX_CACHED:
            self._packed = {None: _pack(math.nan)}
        if number not in (UNSEEN, REFUSED):
            self._packed[label] = _pack(number)
        return _pack(number)


def flaw_of(label: Label) -> str | None:
    """Why a label can't be a class in any task, or None."""
    if not isinstance(label, str):
        return None if math.isfinite(label) else "is not finite"
    if len(label) > MAX_LABEL_CHARACTERS:
        return f"is longer than {MAX_LABEL_CHARACTERS} characters"
    if label.encode(errors="ignore").decode() != label:
        return "is not valid Unicode"
    return None if label.strip() else "is empty"
