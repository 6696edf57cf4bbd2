"""A model's classes, and their codes."""

from collections.abc import Sequence
from copy import copy
from typing import Self, cast

import numpy as np

from streamlearn.compiled.hashing import hash_texts
from streamlearn.config.settings import MAX_CLASSES, ModelConfig
from streamlearn.errors import ConfigError, quoted
from streamlearn.features.labels import (
    REFUSED,
    UNSEEN,
    Codes,
    LabelCache,
    are_alike,
    canonical,
    class_name,
    flaw_of,
    quantity,
)
from streamlearn.records import Label, Reason, Rejection
from streamlearn.stored import State, require, value_of

_REPEATED = 'is repeated. Put a code such as "1.10" in quotes to keep its spelling'


class Classes:
    """A model's classes, as configured or in the order first learned, each in its first spelling.

    It owns their codes. The `Model` and the join add classes, and a label that can't be one gives
    a `Rejection`, not an exception. Creating one raises ConfigError if the configured classes can't be used.
    """

    def __init__(self, config: ModelConfig, known: Sequence[Label] = ()) -> None:
        """The `known` classes keep their places, and so their codes.

        With `model.classes`, a known one that isn't listed gives its place to a listed one that isn't known. If there
        is none, it is `dropped`: its labels are refused.
        """
        self._binary = config.task == "binary"
        self._declared = config.classes or ()
        most = {"binary": 2, "multiclass": MAX_CLASSES, "regression": 0}[config.task]
        if len(self._declared) > most:
            raise ConfigError(f"model.classes: a {config.task} task can't have more than {most} classes")
        listed: dict[float | str, Label] = {}
        for label in self._declared:
            if flaw := flaw_of(label) or (_REPEATED if canonical(label) in listed else None):
                raise ConfigError(f"model.classes: {quoted(label)} {flaw}")
            listed[canonical(label)] = label
        self._set_labels(_placed(listed, known) if listed else list(known))
        self.limit = len(self.labels) if listed else most
        # The code of a word that came as the default label, and is negative however the two words sort.
        self.negative: int | None = None

    def _set_labels(self, labels: list[Label]) -> None:
        self.labels = labels
        self.names = tuple(map(class_name, labels))
        # Indexed by code, so that -1 gives None.
        self.by_code = np.array([*labels, None], object)
        self._codes: dict[float | str, float] = {canonical(label): code for code, label in enumerate(labels)}
        if self._declared:
            self._codes = {key: self._codes[key] for key in map(canonical, self._declared)}
        # The codes of classes that `model.classes` has dropped.
        self.dropped = sorted(set(range(len(labels))).difference(self._codes.values()))
        self._cache = LabelCache()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def full(self) -> bool:
        return len(self.labels) >= self.limit

    def positive_among(self, known: int) -> int:
        """The code of a binary task's positive class, while only the first `known` classes are known."""
        if self._declared:
            return int(self.code_of(self._declared[1]))
        if not known:
            return 1
        if self.negative is not None and self.negative < known:
            return 1 - self.negative
        first = quantity(self.labels[0])
        if known == 1:
            # A guess that spares the usual pairs, 0 and 1 or -1 and 1, a change of sign.
            return int(not isinstance(first, str) and first <= 0)
        second = quantity(self.labels[1])
        return int((isinstance(second, str), second, self.names[1]) > (isinstance(first, str), first, self.names[0]))

    def add(self, label: Label, *, is_default: bool = False) -> None:
        """Add a label whose code is UNSEEN."""
        if is_default and self._binary and isinstance(quantity(label), str):
            self.negative = len(self.labels)
        self._set_labels([*self.labels, label])

    def renamed(self, code: int, label: Label) -> Self:
        """A copy in which a label has the place of a class."""
        classes = copy(self)
        classes._set_labels([label if own == code else known for own, known in enumerate(self.labels)])
        return classes

    def hashes(self, cache: LabelCache) -> Codes:
        """By code, with room for all, the hash by which the join knows each class. NaN for one that isn't listed."""
        hashes = np.zeros(self.limit)
        hashes[: len(self)] = cache.read(self.labels, hash_label)
        for code in self.dropped:
            hashes[code] = np.nan
        return hashes

    def codes_like(self, label: Label) -> list[int]:
        """Of the classes that a label may be another spelling of. A number is none while it can be a class itself."""
        if not (self.full or isinstance(quantity(label), str)):
            return []
        return [int(code) for code in self._codes.values() if are_alike(label, self.labels[int(code)])]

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
        return {"labels": list(self.labels), "negative": self.negative}

    @classmethod
    def from_state(cls, config: ModelConfig, state: State) -> Self:
        """Raises StateError."""
        labels = value_of(state, "labels", list[Label])
        require(not any(map(flaw_of, labels)), "a class")
        require(len(set(map(canonical, labels))) == len(labels) <= MAX_CLASSES, "a class is repeated")
        classes = cls(config, labels)
        require([*map(canonical, classes.labels)] == [*map(canonical, labels)], "a configured class is missing")
        require(len(labels) <= (2 if classes._binary else classes.limit), "there are too many classes")
        if state.get("negative") is not None:
            classes.negative = value_of(state, "negative", int)
            require(classes.negative in (0, 1), "the negative class")
        return classes


def hash_label(label: Label) -> float:
    """How the join knows a class, even before the model does. These hashes are stored, so they can never change."""
    if flaw_of(label):
        return REFUSED
    value = canonical(label)
    text = f"={value}" if isinstance(value, str) else str(int(value)) if value == int(value) else float(value).hex()
    # As many bits as a float64 holds exactly.
    return float(hash_texts([text])[0, 0] >> 11)


def _placed(listed: dict[float | str, Label], known: Sequence[Label]) -> list[Label]:
    """A new class takes the place of its other spelling, or else of the first that is no longer listed."""
    labels = [listed.get(canonical(label), label) for label in known]
    free = [code for code, label in enumerate(known) if canonical(label) not in listed]
    taken = set(map(canonical, known))
    new = [label for key, label in listed.items() if key not in taken]
    for label in sorted(new, key=lambda own: not any(are_alike(own, known[code]) for code in free)):
        if free:
            code = next((own for own in free if are_alike(label, known[own])), free[0])
            labels[code] = label
            free.remove(code)
        else:
            labels.append(label)
    return labels
