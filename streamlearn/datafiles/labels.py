"""What a file's labels say: which task they pose, and whether the file is sorted by them."""

from collections import Counter
from collections.abc import Sequence
from operator import ge, le, ne

from streamlearn.config.settings import MAX_CLASSES, TaskName
from streamlearn.errors import InputError, quoted
from streamlearn.features.labels import canonical, is_misspelling, quantity
from streamlearn.features.values import EXACT_BELOW
from streamlearn.records import Label

_MAX_DISTINCT = 4 * MAX_CLASSES
# Up to this many distinct whole numbers are classes, whatever they are.
_FEW_CLASSES = 20
_MIN_SORTED_ROWS = 20
# A misspelling comes so many times at most, and both classes come so many times as often.
_MOST_TYPOS, _TYPO_RATIO = 3, 20


class LabelStatistics:
    """The counts and order of the labels that `EventFile` adds, in bounded memory. Only `infer_task` raises."""

    def __init__(self) -> None:
        self.total = 0
        self._counts: Counter[Label] = Counter()
        self._last: list[Label] = []
        self._changes = 0
        self._orders = [le, ge]

    @property
    def saturated(self) -> bool:
        """Whether there are too many distinct labels for more of them to change the task."""
        return len(self._counts) > _MAX_DISTINCT

    def add(self, labels: Sequence[Label | None]) -> None:
        known = [label for label in labels if label is not None]
        self.total += len(known)
        if not self.saturated:
            self._counts.update(known)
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
        by_chance = self.total * (1 - sum((count / self.total) ** 2 for count in self._counts.values()))
        in_runs = self._changes <= min(by_chance / 5, 3 * len(self._counts))
        return in_runs or (bool(self._orders) and by_chance >= _MIN_SORTED_ROWS / 2)

    def only(self) -> Label | None:
        """The first label, if all are the same."""
        return next(iter(self._counts)) if len(self._classes()) == 1 else None

    def infer_task(self, column: str | None, *, nominal: bool) -> TaskName:
        """`nominal` says that the file declares the labels to be classes. Raises InputError."""
        classes = self._classes()
        numbers: Counter[float] = Counter()
        for label, count in classes.items():
            if not isinstance(number := quantity(label), str):
                numbers[number] += count
        if len(classes) <= 2 or _are_two_with_slips(classes):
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

    def _classes(self) -> Counter[float | str]:
        classes: Counter[float | str] = Counter()
        for label, count in self._counts.items():
            classes[canonical(label)] += count
        return classes


def _are_versions(classes: Counter[float | str]) -> bool:
    """Such as 1.9 and 1.10. Quantities with a zero at the end all have as many decimals."""
    decimals = {len(str(label).partition(".")[2]) for label in classes if isinstance(label, str) or label % 1}
    return len(decimals) > 1 and any(isinstance(label, str) for label in classes)


def _are_two_with_slips(classes: Counter[float | str]) -> bool:
    """Whether all other labels are two words in other letter cases, or rare misspellings of them."""
    words: Counter[str] = Counter()
    for label, count in classes.items():
        if not isinstance(quantity(label), str):
            return False
        words[str(label).casefold()] += count
    ranked = words.most_common()
    usual, least = [word for word, _ in ranked[:2]], ranked[:2][-1][1]
    return len(usual) == 2 and all(
        count <= min(_MOST_TYPOS, least / _TYPO_RATIO) and any(is_misspelling(word, own) for own in usual)
        for word, count in ranked[2:]
    )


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
