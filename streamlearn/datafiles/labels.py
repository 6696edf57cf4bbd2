"""What a file's labels say: which task they pose, with which classes, and whether the file is sorted by them."""

import json
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from operator import ge, le, ne

from streamlearn.config.settings import MAX_CLASSES, TaskName
from streamlearn.datafiles.cells import is_missing
from streamlearn.errors import InputError, quoted
from streamlearn.records import Label
from streamlearn.values.labels import canonical, flaw_of, quantity, side_of, target_of, voids_among
from streamlearn.values.numbers import EXACT_BELOW

_MAX_DISTINCT = 4 * MAX_CLASSES
# Up to this many distinct whole numbers are classes, whatever they are.
_FEW_CLASSES = 20
_MIN_SORTED_ROWS = 20
# A label is a stray beside one that comes so many times as often.
_STRAY_RATIO = 20
# A misspelling comes so many times at most. Each placeholder beside the conventional pair has this share at most.
_MOST_TYPOS, _PLACEHOLDER_SHARE = 3, 0.01


class LabelStatistics:
    """The counts and order of the labels that `EventFile` adds, in bounded memory. Only `infer_task` raises."""

    def __init__(self) -> None:
        self.total = 0
        self.counts: Counter[Label] = Counter()
        self._last: list[Label] = []
        self._changes = 0
        self._orders = [le, ge]

    @property
    def saturated(self) -> bool:
        """Whether there are too many distinct labels for more of them to change the task."""
        return len(self.counts) > _MAX_DISTINCT

    def add(self, labels: Sequence[object], void: Sequence[Label] = ()) -> None:
        known = [label for label in labels if isinstance(label, Label)]
        if voids := voids_among(known, void):
            known = [label for label in known if label not in voids]
        self.total += len(known)
        if not self.saturated:
            self.counts.update(known)
        # A target such as 1.50 has kept its spelling.
        values: dict[Label, Label] = {label: quantity(label) for label in set(known) if isinstance(label, str)}
        run = self._last + (list(map(values.get, known, known)) if values else known)
        self._changes += sum(map(ne, run, run[1:]))
        try:
            self._orders = [order for order in self._orders if all(map(order, run, run[1:]))]
        except TypeError:
            self._orders = []
        self._last = run[-1:]

    def is_sorted(self) -> bool:
        """Whether the labels only rise, only fall, or come in a few long runs."""
        if self.total < _MIN_SORTED_ROWS or not self._changes:
            return False
        if self.saturated:
            return bool(self._orders)
        by_chance = self.total * (1 - sum((count / self.total) ** 2 for count in self.counts.values()))
        in_runs = self._changes <= min(by_chance / 5, 3 * len(self.counts))
        return in_runs or (bool(self._orders) and by_chance >= _MIN_SORTED_ROWS / 2)

    def only(self) -> Label | None:
        """The first label, if all are the same."""
        return next(iter(self.counts)) if len(_classes_of(self.counts)) == 1 else None

    def infer_task(self, column: str | None, *, nominal: bool) -> TaskName:
        """`nominal` says that the file declares the labels to be classes. Raises InputError."""
        counts = _without_gaps(self.counts)
        classes = _classes_of(counts)
        numbers: Counter[float] = Counter()
        # A few labels such as `$5` are classes, and many are amounts.
        number_of = quantity if len(classes) <= _FEW_CLASSES else target_of
        for label, count in classes.items():
            if not isinstance(number := number_of(label), str):
                numbers[number] += count
        if _are_two_with_strays(counts):
            return "binary"
        are_codes = len(classes) <= _FEW_CLASSES and (len(numbers) < len(classes) or _are_versions(classes))
        are_codes &= numbers.total() == classes.total()
        if numbers.total() >= 0.9 * classes.total() and not (nominal or are_codes or _are_class_numbers(numbers)):
            return "regression"
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"column {quoted(column)} holds over {MAX_CLASSES} different values, too many to be classes: "
                "name the label column with --label"
            )
        return "multiclass"


def _classes_of(counts: Counter[Label]) -> Counter[float | str]:
    classes: Counter[float | str] = Counter()
    for label, count in counts.items():
        classes[canonical(label)] += count
    return classes


def _without_gaps(counts: Counter[Label]) -> Counter[Label]:
    """Among numbers alone, "NA" is no class."""
    rest = Counter({label: count for label, count in counts.items() if not is_missing(str(label))})
    return counts if any(isinstance(quantity(label), str) for label in rest) else rest


def binary_classes(counts: Counter[Label], default: Label | None) -> tuple[Label, ...] | None:
    """What `model.classes` should be for these labels: the commonest or else the `default`, and then the next.

    None where the conventional pair fits them. The result has only one class if the labels show no other.
    """
    merged = _by_class(counts)
    if default is not None:
        merged = _by_class(merged + Counter({default: merged.total() + 1}))
    ranked = sorted(merged, key=lambda label: (-merged[label], str(label)))
    if default is not None and side_of(default) is None:
        return tuple(ranked[:2])
    unconventional = [label for label in ranked if side_of(label) is None]
    negatives, positives = (sum(merged[label] for label in merged if side_of(label) == side) for side in (0, 1))
    if negatives and positives:
        fits = all(merged[label] <= _STRAY_RATIO * min(negatives, positives) for label in unconventional)
    else:
        fits = not unconventional and len(ranked) < 2
    return None if fits else tuple(ranked[:2])


def classes_advice(classes: tuple[Label, ...]) -> str:
    """For what `binary_classes` gave."""
    is_printable = all(str(label).isprintable() for label in classes)
    listed = json.dumps([*classes, "THE OTHER LABEL"][:2], ensure_ascii=not is_printable)
    return f"Set model.classes, with the positive class second, by this line under `model`: classes: {listed}"


def _by_class(counts: Counter[Label]) -> Counter[Label]:
    """The usable labels, each in the commonest of its spellings."""
    spellings: dict[float | str, Label] = {}
    merged: Counter[Label] = Counter()
    for label, count in counts.most_common():
        if not flaw_of(label):
            value = canonical(label)
            key = value.casefold() if isinstance(value, str) else value
            merged[spellings.setdefault(key, label.strip() if isinstance(label, str) else label)] += count
    return merged


def _are_versions(classes: Counter[float | str]) -> bool:
    """Such as 1.9 and 1.10. Quantities with a zero at the end all have as many decimals."""
    decimals = {len(str(label).partition(".")[2]) for label in classes if isinstance(label, str) or label % 1}
    return len(decimals) > 1 and any(isinstance(label, str) for label in classes)


def _are_two_with_strays(counts: Counter[Label]) -> bool:
    """Whether all labels but two are rare words: misspellings of those, or any beside the conventional pair."""
    merged = _by_class(counts)
    if len(merged) <= 2:
        return True
    words = [label for label in merged if side_of(label) is None and isinstance(quantity(label), str)]
    sides = [side_of(label) for label in merged if label not in words]
    if sides in ([0, 1], [1, 0]) and max(merged[word] for word in words) <= _PLACEHOLDER_SHARE * merged.total():
        return True
    (first, _), (second, least), *others = merged.most_common()
    are_words = all(isinstance(quantity(label), str) for label in merged)
    are_rare = are_words and others[0][1] <= min(_MOST_TYPOS, least / _STRAY_RATIO)
    return are_rare and all(_is_misspelling(label, first) or _is_misspelling(label, second) for label, _ in others)


def _is_misspelling(one: Label, other: Label) -> bool:
    first, second = str(one).casefold(), str(other).casefold()
    return abs(len(first) - len(second)) <= 1 and SequenceMatcher(None, first, second).ratio() >= 0.65


def _are_class_numbers(counts: Counter[float]) -> bool:
    """Few whole numbers that repeat, or more that are too long to measure, or counted from 0 or 1 and as common."""
    if any(number % 1 for number in counts):
        return False
    rows = sum(counts.values())
    if all(type(number) is int and number >= EXACT_BELOW for number in counts) and len(counts) <= MAX_CLASSES:
        return True
    counted = min(counts) in (0, 1) and max(counts) - min(counts) == len(counts) - 1
    if len(counts) <= _FEW_CLASSES:
        return counted or rows >= 3 * len(counts)
    even = min(counts.values()) >= max(3, max(counts.values()) / 10)
    return counted and even and len(counts) <= MAX_CLASSES
