"""Strings that hold numbers or whole records, which the model reads as mere words. `evaluate` and `check` share it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from streamlearn.datafiles.cells import are_dotted_codes, is_number
from streamlearn.errors import quoted
from streamlearn.features.reading import list_field_of
from streamlearn.model.model import Model
from streamlearn.records import Batch, Table

_MOST_FIELDS = 5
# Fewer distinct values are learned well as categories.
_LEAST_DISTINCT = 20
_JSON = re.compile(r"""\s*"?(?:\[\s*)?\{\s*\\?["'][^:]*:|\s*\[\s*-?\d[\d.eE+-]*\s*,""")
_PAIRS = re.compile(r"[\w.]+=-?\d[\d.]*(?:[&;, ] ?[\w.]+=[^&;,]*)+")
# Digits in groups alone, or before a word, may well be a telephone number or an address.
_MEASURE = re.compile(r"[,.$€£¥%°]")


def packed_fields(batches: Iterable[Batch], model: Model) -> Iterator[str]:
    """A sentence for each such field that isn't declared to be a category or text."""
    words, config = defaultdict[str, set[str]](set), model.settings.features
    for table in (model.respelled(batch.features) for batch in batches if isinstance(batch.features, Table)):
        for column, own in table.words.items():
            is_word = table.numbers[:, column] != table.numbers[:, column]
            words[list_field_of(table.names[column])].update(
                word for word, fits in zip(own, is_word, strict=True) if word and fits
            )
    found = (_sentence(name, words[name]) for name in sorted(words.keys() - {*config.categories, *config.text}))
    yield from list(filter(None, found))[:_MOST_FIELDS]


def _sentence(name: str, words: set[str]) -> str | None:
    def most(count: int) -> bool:
        return len(words) >= _LEAST_DISTINCT and count >= 0.8 * len(words)

    if most(sum(bool(_JSON.match(word) or _PAIRS.fullmatch(word)) for word in words)):
        return (
            f"{quoted(name)} holds JSON or other fields inside a string, which is read as words. Send them as nested "
            "values, or as columns."
        )
    if most(sum(bool(_MEASURE.search(word)) and is_number(word) for word in words)) and not are_dotted_codes(words):
        return (
            f"{quoted(name)} holds numbers in strings such as {quoted(min(words))}, which are read as categories. "
            "Send plain numbers."
        )
    return None
