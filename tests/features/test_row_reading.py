"""A lone row gives the cells that it gives in a table."""

import math

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.compiled.packing import integer_at, packed
from streamlearn.config.settings import FeaturesConfig
from streamlearn.features.reading import Reader, Reading
from streamlearn.features.row_reading import RowReader
from streamlearn.values.table import table_from_flat_rows

WORDS = [
    *(
        "red",
        "Red",
        "a b52 c",
        "größe",
        "退货 🙂",
        "cafe\u0301",
        "x,y",
        "a@b.org",
        "/a/b",
        "",
        " ",
        "a\0null",
        "\ud800 x",
    ),
    *(
        "NA",
        "null",
        "?",
        "true",
        "FALSE",
        "nan",
        "-inf",
        "1e999",
        "12",
        " 7 ",
        "007",
        "1.10",
        "123456789",
        "0123456789",
    ),
    *(
        "12345678901234567890",
        "1700000000",
        "20240131",
        "$1,234.50",
        "12,5",
        "5%",
        "12 kg",
        "20240131 kg",
        "(12)",
        "１２",
    ),
    *(
        "10.0.0.1",
        "2001:db8::1",
        "POINT(-73.98 40.75)",
        "40.7,-74.1",
        "PT1H12M",
        "1:02:03",
        "5 min",
        "Jan",
        "Mon 12:30",
    ),
    *("2024-01-31", "2024-01-31T12:00:00Z", "01/02/2024", "31.01.2024 10:00", "é" * 300, "w" * 257, "word " * 900),
]
NUMBERS = [0, -0.0, 1, 7, -33, 200, 2.5, 10**8, 20240131, 1_700_000_000, 1.7e12, 2**53, -(2**63), 10**30, 10**400]
VALUES = st.sampled_from([*WORDS, *NUMBERS, True, False, None, math.nan, math.inf]) | st.text(max_size=5) | st.floats()
NAMES = ["a", "b", "code", "code.0", "kept", "note", "note.1", "tags.0", "tags.1", "created_at", "a.network", "b.unit"]
DECLARED = FeaturesConfig(categorical=("code", "kept", "a.network"), text=("note",))
READERS = {
    "plain": Reader(FeaturesConfig(), Reading(), gives_terms=True),
    "declared": Reader(DECLARED, Reading(keeps_numbers=("kept",)), gives_terms=True),
    "of format 2": Reader(DECLARED, Reading(kinds=("gap", "time"), keeps_columns=True), gives_terms=True),
    "paper": Reader(FeaturesConfig(categorical=("code", "a.network")), Reading(), gives_terms=False),
    "excluding": Reader(FeaturesConfig(exclude=("a", "tags", "(record time)")), Reading(), gives_terms=True),
    "including": Reader(FeaturesConfig(include=("a.network", "b")), Reading(), gives_terms=True),
}


def listed(cells, row=0):
    span = slice(cells.starts[row], cells.starts[row + 1])
    named = [(cells.names[field], cells.keys[field]) for field in cells.fields[span]]
    return list(zip(named, cells.values[span].tolist(), strict=True))


@pytest.mark.parametrize("name", READERS)
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(rows=st.lists(st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=6), min_size=1, max_size=8))
def test_each_row_gives_the_cells_that_it_has_in_a_table(name, rows):
    times_ms, timed = 1_700_000_000_000 + np.arange(len(rows)), np.arange(len(rows)) % 2 == 0
    together, reader = READERS[name].read(table_from_flat_rows(rows), times_ms, timed), RowReader(READERS[name], ())
    for at, row in enumerate(rows):
        reader.times_ms[0], reader.timed[0] = times_ms[at], timed[at]
        if reader.put(row):
            reader.read()
            assert listed(reader.cells) == listed(together, at), row
        else:
            assert {"a", "a.network"} <= row.keys() or {"b", "b.unit"} <= row.keys() or len(str(row)) > 8000


def test_a_row_that_was_changed_in_place_is_read_again():
    reader, row = RowReader(READERS["plain"], ()), {"a": 1.5, "b": "red"}
    for value in (2.5, "2.5", "red", 2**60, float(2**60)):
        row["a"] = value
        assert reader.put(row)
        reader.read()
        assert listed(reader.cells) == listed(READERS["plain"].read(table_from_flat_rows([row])))


@pytest.mark.parametrize(
    "row", [{"a": [1]}, {1: 2}, {"a": np.float32(1)}, {"a" * 513: 1}, {"m.0.key": "k", "m.0.value": 1}], ids=str
)
def test_what_takes_more_than_a_row_is_left_to_a_table(row):
    assert not RowReader(READERS["plain"], ()).put(row)


def test_an_integer_of_any_size_is_unpacked():
    for number in (sign * 2**bits - less for sign in (1, -1) for bits in range(63) for less in (0, 1)):
        data = packed(number)
        assert integer_in(np.frombuffer(data, np.uint8)) == (number, len(data))


@numba.njit
def integer_in(data):
    return integer_at(data, 0)
