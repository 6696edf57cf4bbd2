"""A model's classes, and their codes."""

from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from streamlearn.compiled.hashing import hash_texts
from streamlearn.config.settings import MAX_CLASSES, ModelConfig
from streamlearn.errors import ConfigError, StateError, quoted
from streamlearn.records import Label, Reason, Rejection
from streamlearn.stored import State, require, value_of
from streamlearn.values.labels import (
    REFUSED,
    UNSEEN,
    Codes,
    LabelCache,
    are_alike,
    canonical,
    class_name,
    flaw_of,
    side_of,
)

_REPEATED = 'is repeated. Put a code such as "1.10" in quotes to keep its spelling'

# A binary model's negative and positive class. None stands for the conventional labels of that side.
Pair = tuple[Label | None, Label | None]


class Classes:
    """A model's classes, as configured or in the order first learned, each in its first spelling.

    It owns their codes. A binary model knows from the start which labels are negative and which positive, and learns
    only how they are spelled. The `Model` and the join add classes, and a label that can't be one gives a `Rejection`,
    not an exception. Creating one raises ConfigError if the configured classes can't be used.
    """

    def __init__(self, config: ModelConfig, known: Sequence[Label] = (), pair: Pair = (None, None)) -> None:
        """The `known` classes keep their places, and so their codes. `model.classes` takes the place of `pair`.

        With `model.classes`, a known one that isn't listed gives its place to a listed one that isn't known. If there
        is none, it is `dropped`: its labels are refused.
        """
        self._binary = config.task == "binary"
        self._declared = config.classes or ()
        most = {"binary": 2, "multiclass": MAX_CLASSES, "regression": 0}[config.task]
        if len(self._declared) > most:
            raise ConfigError(f"model.classes: a {config.task} task can't have more than {most} classes")
        self.pair = cast(Pair, self._declared) if self._binary and self._declared else pair
        # The classes that aren't left to convention or to the stream.
        self._named: dict[float | str, Label] = {}
        for label in self._declared or [side for side in pair if side is not None]:
            if flaw := flaw_of(label) or (_REPEATED if canonical(label) in self._named else None):
                raise ConfigError(f"model.classes: {quoted(label)} {flaw}")
            self._named[canonical(label)] = label
        self._set_labels(_placed(self._named, known) if self._declared else list(known))
        self.limit = len(self.labels) if self._declared else most
        self._hashes = LabelCache()

    def _set_labels(self, labels: list[Label]) -> None:
        self.labels = labels
        self.names = tuple(map(class_name, labels))
        # Indexed by code, so that -1 gives None.
        self.by_code = np.array([*labels, None], object)
        keys = [key if key in self._named or not self._declared else None for key in map(canonical, labels)]
        self._codes = {self._key_of(labels[code]): code for code, key in enumerate(keys) if key is not None}
        # The codes of classes that `model.classes` has dropped.
        self.dropped = [code for code, key in enumerate(keys) if key is None]
        # The code that a binary task's positive class has, or will have.
        positive = 1 if self.pair[1] is None else canonical(self.pair[1])
        self.positive = self._codes.get(positive, 1)
        self._cache = LabelCache()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def full(self) -> bool:
        return len(self.labels) >= self.limit

    def add(self, label: Label) -> None:
        """Add a label whose code is UNSEEN."""
        self._set_labels([*self.labels, label])

    def _key_of(self, label: Label) -> float | str | None:
        """Which class a label is, known yet or not. None if it can be none."""
        if flaw_of(label):
            return None
        if (key := canonical(label)) in self._named or not (self._binary or self._named):
            return key
        if len(alike := [key for key, named in self._named.items() if are_alike(label, named)]) == 1:
            return alike[0]
        side = side_of(label) if self._binary else None
        return side if side is not None and self.pair[side] is None else None

    def code_of(self, label: Label) -> float:
        """A class's code, UNSEEN or REFUSED."""
        if (key := self._key_of(label)) is None:
            return REFUSED
        return self._codes.get(key, REFUSED if self.full else UNSEEN)

    def hash_of(self, label: Label) -> float:
        """How the join knows a label's class, even before the model does. Or else REFUSED."""
        key = self._key_of(label)
        return REFUSED if key is None else hash_label(key)

    def hashes_of(self, labels: Sequence[Label | None]) -> Codes:
        return self._hashes.read(labels, self.hash_of)

    def sides_of(self, labels: Sequence[Label | None]) -> Codes:
        """In a binary task, 1 for a label of the positive class, 0 for one of the negative, and else NaN."""
        hashes, positive = self.hashes_of(labels), self.hash_of(1 if self.pair[1] is None else self.pair[1])
        return np.where(hashes > REFUSED, hashes == positive, np.nan)

    def hashes(self) -> Codes:
        """By code, with room for all. NaN for a class that is dropped."""
        hashes = np.zeros(self.limit)
        hashes[: len(self)] = self.hashes_of(self.labels)
        hashes[self.dropped] = np.nan
        return hashes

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
            why = f"is neither {_side(self.pair[0], '0, -1, false or no')} nor {_side(self.pair[1], '1, true or yes')}"
            why += ": name the two classes in model.classes, the negative one first"
        else:
            why = f"is a new class, and the model has its limit of {MAX_CLASSES}"
        return Reason.UNKNOWN_CLASS, f"the label {quoted(label)} {why}"

    def to_state(self) -> State:
        return {"labels": list(self.labels), "pair": list(self.pair)}

    @classmethod
    def from_state(cls, config: ModelConfig, state: State) -> Self:
        """Raises StateError."""
        labels = value_of(state, "labels", list[Label])
        require(not any(map(flaw_of, labels)), "a class")
        require(len(set(map(canonical, labels))) == len(labels) <= MAX_CLASSES, "a class is repeated")
        try:
            classes = cls(config, labels, value_of(state, "pair", tuple[Label | None, Label | None]))
        except ConfigError as error:
            raise StateError(f"the stored state is damaged: {error}") from None
        require([*map(canonical, classes.labels)] == [*map(canonical, labels)], "a configured class is missing")
        require(len(labels) <= (2 if classes._binary else classes.limit), "there are too many classes")
        require(len(classes._codes.keys() - {None}) + len(classes.dropped) == len(labels), "a class has no side")
        return classes


def _side(named: Label | None, conventional: str) -> str:
    return conventional if named is None else quoted(named)


def hash_label(label: Label) -> float:
    """These hashes are stored, so they can never change."""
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
    for label in sorted(new, key=lambda listed: not any(are_alike(listed, known[code]) for code in free)):
        if free:
            code = next((code for code in free if are_alike(label, known[code])), free[0])
            labels[code] = label
            free.remove(code)
        else:
            labels.append(label)
    return labels
