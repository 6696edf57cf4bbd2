"""Labels to targets and back.

A label's code is its class's place, or its value in regression. NaN stands for no label.
"""

import math
import re
import struct
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.hashing import hash_texts
from streamlearn.config.settings import MAX_CLASSES, ModelConfig
from streamlearn.errors import ConfigError, quoted
from streamlearn.records import Label, Reason, Rejection
from streamlearn.stored import State, require, value_of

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
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_INTEGER = re.compile(r"[+-]?[0-9]+")
_BOOLEANS = {"true": 1, "false": 0}
_PLAIN_TYPES = frozenset({float, int, bool, type(None)})


def canonical(label: Label) -> float | str:
    """What a label stands for: 1, 1.0, "1", "+1.0", true and "True" all give 1."""
    if not isinstance(label, str):
        return label
    text = label.strip()
    if _INTEGER.fullmatch(text) and len(text) <= MAX_LABEL_CHARACTERS:
        return int(text)
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _BOOLEANS.get(text.lower(), text)


def class_name(label: Label) -> str:
    """A class as text, for where only text can stand: JSON keys, metric labels, reports."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def hash_label(label: Label) -> float:
    """How the join knows a class, even before the model does. These hashes are stored, so they can never change."""
    if flaw_of(label):
        return REFUSED
    value = canonical(label)
    text = f"={value}" if isinstance(value, str) else str(int(value)) if value == int(value) else float(value).hex()
    # As many bits as a float64 holds exactly.
    return float(hash_texts([text])[0, 0] >> 11)


def read_targets(labels: Sequence[Label | None]) -> tuple[Codes, list[Rejection]]:
    """Return regression labels as numbers, and the rows whose label isn't one. Those get NaN."""
    if _PLAIN_TYPES.issuperset(map(type, labels)):
        targets = np.array(labels, np.float64)
        if not (np.abs(targets) > MAX_TARGET).any():
            return targets, []
    targets, rejections = np.full(len(labels), np.nan), []
    for row, label in enumerate(labels):
        if label is None:
            continue
        number = canonical(label) if len(str(label)) <= MAX_LABEL_CHARACTERS else ""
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


class Classes:
    """A model's classes, as configured or in the order first learned, each in its first spelling.

    It owns their codes, which never change. The `Model` and the join add classes, and a label that can't be one gives
    a `Rejection`, not an exception. Creating one raises ConfigError if the configured classes can't be used.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.labels: list[Label] = []
        self.names: tuple[str, ...] = ()
        # Indexed by code, so that -1 gives None.
        self.by_code = np.array([None], object)
        self._binary = config.task == "binary"
        self._declared = config.classes is not None
        most = {"binary": 2, "multiclass": MAX_CLASSES, "regression": 0}[config.task]
        if len(config.classes or ()) > most:
            raise ConfigError(f"model.classes: a {config.task} task can't have more than {most} classes")
        self.limit = len(config.classes) if config.classes else most
        self._codes: dict[float | str, float] = {}
        self._cache = LabelCache()
        # The code of a word that came as the default label, and is negative however the two words sort.
        self._negative: int | None = None
        for label in config.classes or ():
            if self.code_of(label) != UNSEEN:
                raise ConfigError(f"model.classes: {quoted(label)} {flaw_of(label) or 'is repeated'}")
            self.add(label)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def full(self) -> bool:
        return len(self.labels) >= self.limit

    def positive_among(self, known: int) -> int:
        """The code of a binary task's positive class, while only the first `known` classes are known."""
        if self._declared or not known:
            return 1
        if self._negative is not None and self._negative < known:
            return 1 - self._negative
        first = canonical(self.labels[0])
        if known == 1:
            # A guess that spares the usual pairs, 0 and 1 or -1 and 1, a change of sign.
            return int(not isinstance(first, str) and first <= 0)
        second = canonical(self.labels[1])
        return int((isinstance(second, str), second) > (isinstance(first, str), first))

    def add(self, label: Label, *, is_default: bool = False) -> None:
        """Add a label whose code is UNSEEN."""
        if is_default and self._binary and isinstance(canonical(label), str):
            self._negative = len(self.labels)
        self._codes[canonical(label)] = len(self.labels)
        self.labels.append(label)
        self.names = (*self.names, class_name(label))
        self.by_code = np.array([*self.labels, None], object)

    def code_of(self, label: Label) -> float:
        """A class's code, UNSEEN or REFUSED."""
        if flaw_of(label):
            return REFUSED
        return self._codes.get(canonical(label), REFUSED if self.full else UNSEEN)

    def read(self, labels: Sequence[Label | None], *, add: bool) -> tuple[Codes, list[Rejection]]:
        """Return the labels' codes, and the rows to reject. Those get NaN.

        With `add`, new classes are added, in order, while there is room. Without, they are UNSEEN.
        """
        codes = self._cache.read(labels, self._admit if add else self.code_of)
        return codes, self.reject(labels, codes)

    def _admit(self, label: Label) -> float:
        if self.code_of(label) == UNSEEN:
            self.add(label)
        return self.code_of(label)

    def reject(self, labels: Sequence[Label | None], codes: Codes) -> list[Rejection]:
        """Reject the rows whose code is REFUSED, and give them NaN."""
        refused = (codes == REFUSED).nonzero()[0].tolist()
        if not refused:
            return []
        codes[refused] = np.nan
        return [Rejection(row, *self.refusal(cast(Label, labels[row]))) for row in refused]

    def refusal(self, label: Label) -> tuple[Reason, str]:
        """Why a label is refused."""
        if flaw := flaw_of(label):
            return Reason.INVALID_LABEL, f"the label {quoted(label)} {flaw}"
        if self._declared:
            why = "is not in model.classes"
        elif self._binary:
            why = f"is a third class in a binary task, after {' and '.join(map(quoted, self.labels))}"
        else:
            why = f"is a new class, and the model has its limit of {MAX_CLASSES}"
        return Reason.UNKNOWN_CLASS, f"the label {quoted(label)} {why}"

    def to_state(self) -> State:
        return {"labels": list(self.labels), "negative": self._negative}

    @classmethod
    def from_state(cls, config: ModelConfig, state: State) -> Self:
        """Raises StateError."""
        classes = cls(config)
        labels = value_of(state, "labels", list[Label])
        for code, label in enumerate(labels):
            if classes.code_of(label) == UNSEEN:
                classes.add(label)
            require(classes.code_of(label) == code, f"the class {quoted(label)}")
        require(len(labels) == len(classes), "a configured class is missing")
        if state.get("negative") is not None:
            classes._negative = value_of(state, "negative", int)
            require(classes._negative in (0, 1), "the negative class")
        return classes


def flaw_of(label: Label) -> str | None:
    """Why a label can't be a class in any task, or None."""
    if not isinstance(label, str):
        return None if math.isfinite(label) else "is not finite"
    if len(label) > MAX_LABEL_CHARACTERS:
        return f"is longer than {MAX_LABEL_CHARACTERS} characters"
    if label.encode(errors="ignore").decode() != label:
        return "is not valid Unicode"
    return None if label.strip() else "is empty"
