"""Strings that hold numbers or whole records, which the model reads as mere words. `evaluate` and `check` share it."""

import re
from collections.abc import Iterable, Iterator

from streamlearn.errors import quoted
from streamlearn.model.model import Model
from streamlearn.records import Batch, Table
from streamlearn.values.numbers import spellings_of

_MOST_FIELDS = 5
# Fewer distinct values are learned well as categories.
_LEAST_DISTINCT = 20
_JSON = r"""\s*"?(?:\[\s*)?\{\s*\\?["'][^:]*:|\s*\[\s*-?\d[\d.eE+-]*\s*,"""
_RECORD = re.compile(rf"{_JSON}|[\w.]+=-?\d[\d.]*(?:[&;, ] ?[\w.]+=[^&;,]*)+$")


def packed_fields(batches: Iterable[Batch], model: Model) -> list[str]:
    """A sentence for each such field that isn't declared to be a category or text."""
    categories = model.reader.categories(batch.features for batch in batches if isinstance(batch.features, Table))
    return [sentence for name in sorted(categories) for sentence in _sentences(name, categories[name])][:_MOST_FIELDS]


def _sentences(name: str, words: set[str]) -> Iterator[str]:
    most = max(0.8 * len(words), _LEAST_DISTINCT)
    if sum(bool(_RECORD.match(word)) for word in words) >= most:
        yield (
            f"{quoted(name)} holds JSON or other fields inside a string, which is read as words. Send them as nested "
            "values, or as columns."
        )
    if len(numbers := [word for word in words if "," in word and spellings_of(word)]) >= most:
        yield f"{quoted(name)} holds numbers such as {quoted(min(numbers))} as categories. Send a decimal point."
