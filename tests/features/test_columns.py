"""Which fields and categories get columns, and what ends up in them."""

import numpy as np
import pytest

from streamlearn.compiled.hashing import hash_texts
from streamlearn.config.settings import FeaturesConfig
from streamlearn.errors import InputError
from streamlearn.features.columns import ColumnMap, FieldDescription
from streamlearn.features.columns_kernel import MAX_CATEGORIES, MAX_FIELD_CATEGORIES, MAX_FIELDS, VALUE_COUNTERS, Limits
from streamlearn.features.encoder import MAX_UNSCALED, Encoder
from streamlearn.features.reading import Reader, Reading
from streamlearn.records import Table
from tests.support.batches import table_of


def cells_of(table):
    return Reader(FeaturesConfig(), Reading(kinds=()), gives_terms=False).read(table)


def feed(encoder, rows, learn=True):
    """Returns the pieces that the rows were cut into, and the value counters by name."""
    counters, table = np.zeros(len(VALUE_COUNTERS), np.int64), rows if isinstance(rows, Table) else table_of(rows)
    flags = np.ones(len(table.numbers), bool)
    pieces = [piece[1] for piece in encoder.encode(cells_of(table), flags & learn, flags, counters)]
    return pieces, dict(zip(VALUE_COUNTERS, counters.tolist(), strict=True))


def words_of(name, words):
    return Table((name,), np.full((len(words), 1), np.nan), {0: list(words)})


def test_fields_new_in_one_row_take_columns_in_natural_order():
    (raw,), _ = feed(ColumnMap([], Limits()), [{"f10": 10, "f2": 2, "10": -10, "f1": 1, "9": -9, "g": 11}])
    assert raw.tolist() == [[-9, -10, 1, 2, 10, 11]]


def test_a_field_that_comes_later_gets_the_next_column_at_that_row():
    pieces, counters = feed(ColumnMap([], Limits()), [{"b": 1}, {"b": 2}, {"a": 3, "b": 4}, {"a": 5}])
    np.testing.assert_equal(pieces, [[[1], [2]], [[4, 3], [np.nan, 5]]])
    assert counters["missing_values"] == 1


def test_a_category_counts_from_its_second_sighting():
    columns = ColumnMap([], Limits())
    pieces, counters = feed(columns, [{"c": word} for word in "abab"] + [{}, {"c": "a"}])
    assert [row for piece in pieces for row in piece.tolist()] == [[], [], [1], [0, 1], [0, 0], [1, 0]]
    assert counters["ignored_values"] == 2
    assert columns.fields() == [FieldDescription("c", "category", 2)]


def test_numbers_in_a_categorical_field_are_categories():
    columns = ColumnMap(["zip"], Limits())
    _, counters = feed(columns, [{"zip": code} for code in (0.0, -0.0, 10115, 10115, "EC1", "EC1")])
    assert columns.fields() == [FieldDescription("zip", "category", 3)]
    assert columns.indicators.tolist() == [True] * 3
    assert counters["type_changes"] == 0


def test_a_field_that_starts_with_a_word_still_becomes_numeric():
    columns = ColumnMap([], Limits())
    pieces, counters = feed(columns, [{"age": value} for value in ("N/A", 30, 40, 50, "unknown", 60)])
    np.testing.assert_equal(pieces[-1], [[30], [40], [50], [np.nan], [60]])
    assert columns.fields() == [FieldDescription("age", "number", 0)]
    assert counters["type_changes"] == 2


def test_a_stray_number_among_words_is_counted_once():
    _, counters = feed(ColumnMap([], Limits()), [{"country": value} for value in ["DE"] * 5 + [7] + ["DE"] * 5])
    assert counters["type_changes"] == 1


def test_type_changes_are_counted_in_rows_that_are_only_scored():
    columns = ColumnMap([], Limits())
    feed(columns, [{"x": 1}, {"x": 2}])
    assert feed(columns, [{"x": "one"}] * 4, learn=False)[1]["type_changes"] == 4


@pytest.mark.parametrize(
    ("words", "most_columns"),
    [
        (lambda rng: [f"id{n}" for n in range(50_000)], 0),
        (lambda rng: [f"user{n}" for n in rng.integers(20_000, size=50_000)], 4),
        (lambda rng: [f"10:00:{n // 50}" for n in range(50_000)], 16),
        (lambda rng: [f"10:00:{(n + rng.integers(60)) // 50}" for n in range(50_000)], 16),
    ],
    ids=["unique ids", "recurring ids", "timestamps", "timestamps out of order"],
)
def test_ids_and_timestamps_take_few_columns_and_leave_room_for_real_categories(words, most_columns):
    columns, rng = ColumnMap([], Limits()), np.random.default_rng(0)
    pieces, _ = feed(columns, words_of("noise", words(rng)))
    assert len(columns) <= most_columns
    assert len(pieces) < 60
    feed(columns, [{"noise": f"new{n}", "colour": "rgb"[n % 3]} for n in range(6)])
    assert columns.fields()[1] == FieldDescription("colour", "category", 3)


def test_ids_as_keys_take_few_columns_and_leave_room_for_real_fields():
    columns = ColumnMap([], Limits())
    pieces, _ = feed(columns, [{"x": 1, f"order{n}": 1} for n in range(1000)])
    assert len(columns) == len(pieces) + 1 == 9
    feed(columns, [{"y": 1}, {"y": 2}])
    assert columns.fields()[-1].name == "y"


def test_a_hundred_ordinary_categories_are_all_taken_in():
    columns = ColumnMap([], Limits())
    feed(columns, words_of("airport", [f"a{n}" for n in np.random.default_rng(0).integers(100, size=5000)]))
    assert len(columns) == 100


def test_fields_past_the_limit_are_ignored_and_counted_without_cutting_the_batch():
    columns = ColumnMap([], Limits())
    wide = Table(tuple(f"f{n}" for n in range(MAX_FIELDS + 10)), np.ones((20, MAX_FIELDS + 10)))
    pieces, counters = feed(columns, wide)
    assert [piece.shape for piece in pieces] == [(20, MAX_FIELDS)]
    assert counters["ignored_values"] == 200
    assert columns.fields()[-1].name == f"f{MAX_FIELDS - 1}"


@pytest.mark.parametrize(
    ("fields", "values", "limit"), [(1, MAX_FIELD_CATEGORIES + 20, MAX_FIELD_CATEGORIES), (700, 3, MAX_CATEGORIES)]
)
def test_categories_stop_at_their_limits(fields, values, limit):
    names = tuple(f"f{n}" for n in range(fields))
    columns = ColumnMap(names, Limits())
    feed(columns, Table(names, np.random.default_rng(0).integers(values, size=(100 * values, fields)) * 1.0))
    assert len(columns) == limit


def test_without_scaling_missing_is_zero_and_huge_values_are_clipped():
    (rows,), counters = feed(Encoder(FeaturesConfig(scale="none"), Limits()), [{"a": 1.5, "b": -1e300}, {"b": np.inf}])
    assert rows.tolist() == [[1.5, np.float32(-MAX_UNSCALED)], [0, 0]]
    assert (counters["clipped_values"], counters["missing_values"]) == (1, 2)


def test_a_table_whose_parts_disagree_is_refused_before_compiled_code():
    with pytest.raises(InputError, match="differ in size"):
        cells_of(Table(("a",), np.zeros((3, 1)), {0: ["short"]}))


def test_hashes_are_the_same_in_every_release():
    assert hash_texts(["", "country", None]).tolist() == [
        [-2621219949251702497, -7253983449794625826],
        [1279640948672529566, -1641030356366985497],
        [0, 0],
    ]


def test_texts_of_every_length_hash_apart_and_the_same_in_any_list():
    texts = ["\0" * n for n in (0, 1, 2, 31, 32, 255, 256, 65_535, 65_536)] + ["é", "\ud800", "None", None]
    alone = [hash_texts([text])[0].tolist() for text in texts]
    for padding in (0, 16, 70_000):
        assert hash_texts([*texts, *["x"] * padding])[: len(texts)].tolist() == alone
    assert len({first for first, _ in alone}) == len(texts)
    many = hash_texts([f"{n:08}" for n in range(100_000)])
    assert len(np.unique(many & (2**40 - 1))) == many.size


def test_numpy_strings_hash_like_plain_ones():
    assert hash_texts([np.str_("a"), np.str_(""), None]).tolist() == hash_texts(["a", "", None]).tolist()


def test_a_repeated_name_counts_once():
    (raw,), _ = feed(ColumnMap([], Limits()), Table(("a", "a"), np.array([[1.0, 2.0]])))
    assert raw.tolist() == [[1]]
