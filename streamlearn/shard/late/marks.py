"""A class's mark: a number by which the join knows it, whether or not the model has learned it yet."""

from collections.abc import Sequence

import numpy as np

from streamlearn.compiled.hashing import hash_texts
from streamlearn.features.labels import REFUSED, Classes, Spellings, flaw_of, meaning
from streamlearn.records import Label, Rejection
from streamlearn.shard.forecast import Floats


class Marks:
    """Gives labels their marks: NaN for none or a rejected one. Marks are stored state, and never change."""

    def __init__(self) -> None:
        self._spellings = Spellings()

    def read(self, labels: Sequence[Label | None], classes: Classes) -> tuple[Floats, list[Rejection]]:
        """Return the labels' marks, and the rows whose label can't be a class."""
        marks = self._spellings.read(labels, self._work_out)
        return marks, classes.reject(labels, marks)

    def of_classes(self, classes: Classes) -> Floats:
        """The marks by class code, with room for those to come."""
        marks = np.zeros(classes.limit)
        marks[: len(classes)] = self._spellings.read(classes.labels, self._work_out)
        return marks

    def _work_out(self, label: Label) -> float:
        if flaw_of(label):
            return REFUSED
        mark = _mark_of(label)
        self._spellings.remember(label, mark)
        return mark


def _mark_of(label: Label) -> float:
    value = meaning(label)
    text = f"={value}" if isinstance(value, str) else str(int(value)) if value == int(value) else float(value).hex()
    # As many bits as a float64 holds exactly.
    return float(hash_texts([text])[0, 0] >> 11)
