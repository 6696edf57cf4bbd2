"""Rows as the values that they hold, in a form that doesn't depend on their table's columns."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers, hash_texts
from streamlearn.errors import InputError
from streamlearn.learn.array_types import Doubles, Indices
from streamlearn.records import Table

# A value is the bits of a float64. A word is a NaN whose 51 spare bits are the word's hash.
_WORD = 0x7FF8 << 48
_WORD_HASH = 2**51 - 1
_NO_WORDS = np.zeros((0, 2), np.int64)


class Cells(NamedTuple):
    """Row i holds `values[starts[i]:starts[i + 1]]`, in the order of their fields' keys."""

    names: Sequence[str]
    # The hash of each name.
    keys: Integers
    starts: Integers
    # For each value, its field's place in `names`.
    fields: Indices
    values: Integers


def cells_of(table: Table) -> Cells:
    """Keep the values that a table holds. Raises InputError if its parts disagree in size."""
    rows, width = table.numbers.shape
    if width != len(table.names) or any(len(words) != rows for words in table.words.values()):
        raise InputError("a table's names, numbers and words differ in size")
    keys, order = _keys_of(table.names)
    word_starts, words = np.empty(width, np.int64), _NO_WORDS
    word_starts.fill(-1)
    if table.words:
        texts: list[str | None] = []
        for column, column_words in table.words.items():
            word_starts[column] = len(texts)
            texts += column_words
        words = hash_texts(texts)
    starts = np.empty(rows + 1, np.int64)
    fields, values = np.empty(rows * width, np.uint32), np.empty(rows * width, np.int64)
    numbers = np.ascontiguousarray(table.numbers, np.float64)
    # Numba would compile a second time for an array that is read-only.
    numbers = numbers if numbers.flags.writeable else numbers.copy()
    count = _pack(numbers, word_starts, words, order, starts, fields, values)
    return Cells(table.names, keys, starts, fields[:count], values[:count])


@inlined
def is_word(value: int) -> bool:
    return value & _WORD == _WORD


@functools.lru_cache(maxsize=16)
def _keys_of(names: tuple[str, ...]) -> tuple[Integers, Indices]:
    keys = hash_texts(names)[:, 0].copy()
    # A name that is repeated counts once, so that no row has more values than there are names.
    return keys, np.unique(keys, return_index=True)[1].astype(np.uint32)


@kernel
def _pack(
    numbers: Doubles,
    word_starts: Integers,
    words: Integers,
    order: Indices,
    starts: Integers,
    fields: Indices,
    values: Integers,
) -> int:
    # Unsigned indexes spare the loop Numba's checks for negative ones.
    count = starts[0] = np.uint64(0)
    for row in range(len(numbers)):
        row_numbers = numbers[row]
        for place in range(len(order)):
            column = order[place]
            number = row_numbers[column]
            if abs(number) < np.inf:
                # Adding zero makes one value of 0.0 and -0.0.
                values[count] = np.float64(number + 0.0).view(np.int64)
            elif word_starts[column] >= 0 and words[word_starts[column] + row, 0] != 0:
                values[count] = _WORD | words[word_starts[column] + row, 0] & _WORD_HASH
            else:
                continue
            fields[count] = column
            count += np.uint64(1)
        starts[row + 1] = count
    return int(count)
