"""Slips in labels: other spellings of a class, and a typo that has taken one of a binary task's two places."""

from collections import Counter
from typing import NamedTuple, Self, cast

from streamlearn.config.settings import ShardSettings
from streamlearn.features.classes import Classes
from streamlearn.features.labels import canonical, flaw_of, is_misspelling, quantity
from streamlearn.records import Label
from streamlearn.stored import State, require, value_of

# A class with more labels than this keeps its place.
MOST_SLIPS = 10
# Another label takes the place once it has come so many times, and so many times as often as the class.
LEAST_LABELS, LEAST_RATIO = 8, 4
_MOST_COUNTED = 16

Labels = list[Label | None]
_Counts = Counter[float | str]


class Takeover(NamedTuple):
    """A label is to have the place of a class."""

    code: int
    label: Label


class LabelReview:
    """Goes through a model's labels before it does. It counts them until a binary task's classes are settled.

    What it decides for a label depends only on the labels before it, and not on where batches are cut.
    """

    def __init__(self, classes: Classes) -> None:
        """The classes that are known now keep their places."""
        # Each class that lost its place, with the label that took it. Whoever tells the user takes them out.
        self.slips: list[tuple[Label, Label]] = []
        self._counts: _Counts | None = None
        if classes.limit == 2 and not classes.full:
            self._counts = Counter(dict.fromkeys(map(canonical, classes.labels), MOST_SLIPS + 1))

    def take(self, labels: Labels, classes: Classes, settings: ShardSettings) -> Labels | Takeover:
        """The first of these labels, one at least, spelled as their classes are. They must be applied next.

        Or else a takeover, which the caller must make before it asks again.
        """
        model = settings.model
        if model.classes is None and model.task != "binary":
            return labels
        others = cast(set[Label], set(labels).difference([None], classes.labels))
        unknown = {label for label in others if classes.code_of(label) < 0 and not flaw_of(label)}
        if self._counts is not None and model.classes is None and not model.frozen:
            if not classes.full:
                labels = _up_to_new_class(labels, unknown, classes, [*self._counts, *_defaults(settings)])
                unknown = set(filter(classes.codes_like, unknown))
            if isinstance(taken := self._contest(self._counts, labels, unknown, classes, settings), Takeover):
                return taken
            labels = taken
        alike = {label: classes.codes_like(label) for label in unknown}
        spellings: dict[Label | None, Label] = {
            label: classes.labels[codes[0]] for label, codes in alike.items() if len(codes) == 1
        }
        return list(map(spellings.get, labels, labels)) if spellings else labels

    def _contest(
        self, counts: _Counts, labels: Labels, rivals: set[Label], classes: Classes, settings: ShardSettings
    ) -> Labels | Takeover:
        """Count the labels up to the first rival that takes a place. Another spelling can take only its own class's."""
        start = 0
        for row in (at for at, label in enumerate(labels) if label in rivals) if rivals else ():
            _count(counts, labels[start:row])
            unsettled, label, start = self.settle(classes, settings), cast(Label, labels[row]), row
            if self._counts is None:
                return labels
            codes = classes.codes_like(label) or [
                code for code in unsettled if _may_be_slip(classes, code, unsettled[code], label)
            ]
            places = [(unsettled[code], code) for code in codes if code in unsettled]
            if places and counts[canonical(label)] + 1 >= max(LEAST_LABELS, LEAST_RATIO * min(places)[0]):
                return labels[:row] if row else Takeover(min(places)[1], label)
        _count(counts, labels[start:])
        return labels

    def settle(self, classes: Classes, settings: ShardSettings) -> dict[int, int]:
        """By code, the count of each class that may still lose its place. Once both are safe, counting ends."""
        if self._counts is None:
            return {}
        default = list(map(canonical, _defaults(settings)))
        keys = enumerate(map(canonical, classes.labels))
        unsettled = {
            code: self._counts[key] for code, key in keys if key not in default and self._counts[key] <= MOST_SLIPS
        }
        if classes.full and (settings.model.classes or not unsettled):
            self._counts = None
        return unsettled

    def to_state(self) -> State | None:
        if self._counts is None:
            return None
        # Twice, so that 1, 1.0 and true are stored alike.
        return {"labels": [str(canonical(str(key))) for key in self._counts], "counts": list(self._counts.values())}

    @classmethod
    def from_state(cls, classes: Classes, state: State) -> Self:
        """Raises StateError."""
        review, labels, counts = (
            cls(classes),
            value_of(state, "labels", list[str]),
            value_of(state, "counts", list[int]),
        )
        require(len(labels) == len(counts) <= _MOST_COUNTED, "the counts of the first labels")
        review._counts = Counter(dict(zip(map(canonical, labels), counts, strict=True)))
        return review


def _may_be_slip(classes: Classes, code: int, count: int, rival: Label) -> bool:
    """Otherwise it is rather a rare class, and the rival is junk such as "pending"."""
    own, other = classes.labels[code], classes.labels[1 - code]
    if is_misspelling(own, rival) or is_misspelling(own, other):
        return True
    is_word, other_is_word, rival_is_word = (isinstance(quantity(label), str) for label in (own, other, rival))
    return count <= 1 and not is_word == other_is_word != rival_is_word


def _up_to_new_class(labels: Labels, unknown: set[Label], classes: Classes, earlier: list[Label]) -> Labels:
    """Where labels compete for a free place, only the model can say which gets it. So each new one goes by itself."""
    keys = set(map(canonical, [*unknown, *classes.labels, *earlier]))
    if len(keys) <= 2 and len({str(key).casefold() for key in keys}) == len(keys):
        return labels
    new = {label for label in unknown if not classes.codes_like(label)}
    return labels[: next((row or 1 for row, label in enumerate(labels) if label in new), None)]


def _count(counts: _Counts, labels: Labels) -> None:
    """When the table is full, a new label pushes out the rarest."""
    totals = Counter(labels)
    keys = {label: canonical(label) for label in totals if label is not None and not flaw_of(label)}
    has_room = len(counts.keys() | keys.values()) <= _MOST_COUNTED
    for label, count in totals.items() if has_room else ((label, 1) for label in labels):
        if label is None or label not in keys:
            continue
        if keys[label] not in counts and len(counts) == _MOST_COUNTED:
            del counts[min(counts, key=counts.__getitem__)]
        counts[keys[label]] += count


def _defaults(settings: ShardSettings) -> list[Label]:
    return [] if (default := settings.late_labels.default) is None else [default]


def as_in_format_1(labels: Labels, classes: Classes) -> Labels:
    """Format 1 took all spellings of a number for one class, and its journals are replayed as they were applied."""
    first = {quantity(label): label for label in reversed(classes.labels)}
    return [label if label is None or flaw_of(label) else first.setdefault(quantity(label), label) for label in labels]
