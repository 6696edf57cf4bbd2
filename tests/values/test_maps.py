"""A list of keys and values is read as the object that it stands for."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.codecs.decoder import Decoder
from streamlearn.config.settings import FeaturesConfig
from streamlearn.features.reading import Reader, Reading
from tests.support.events import messages_of

KEYS = st.sampled_from(["plan", "age", "a.b", "created_at", "q7"])
SCALARS = st.sampled_from([0, 1.5, 2**62, "free", "two words", "12 kg", "1700000000", True])
OBJECTS = st.dictionaries(
    KEYS, st.recursive(SCALARS, lambda inner: st.dictionaries(KEYS, inner, min_size=1), max_leaves=3)
)


def cells_by_row(rows, path="decode", **features):
    config = FeaturesConfig(**features)
    reader, found = Reader(config, Reading(), gives_terms=True), []
    for _, batch in getattr(Decoder(config), path)(messages_of({"features": row} for row in rows)).parts:
        cells = reader.read(batch.features)
        named = [(cells.names[field], value) for field, value in zip(cells.fields, cells.values.tolist(), strict=True)]
        found += [named[start:stop] for start, stop in zip(cells.starts[:-1], cells.starts[1:], strict=True)]
    return found


def as_list(value, random):
    if not isinstance(value, dict):
        return value
    entries = [{"key": key, "value": as_list(item, random)} for key, item in value.items()]
    return random.sample(entries, len(entries))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(OBJECTS, min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_a_list_in_any_order_gives_the_cells_of_its_object_on_both_paths_of_decoding(objects, random):
    lists = [{"x": 1, "params": as_list(value, random)} for value in objects]
    expected = cells_by_row([{"x": 1, "params": value} for value in objects])
    assert cells_by_row(lists) == cells_by_row(lists, "decode_each") == expected


@pytest.mark.parametrize(
    "entry",
    [
        {"key": "depth", "value": {"string_value": None, "int_value": "3", "double_value": None}},
        {"key": "depth", "value": {"intValue": 3}},
        {"Key": "depth", "Value": 3},
    ],
)
def test_other_ways_of_writing_an_entry(entry):
    assert cells_by_row([{"params": [entry]}]) == cells_by_row([{"params": {"depth": 3}}])


def test_a_key_without_a_value_stays_a_tag():
    (cells,) = cells_by_row([{"issues": [{"key": "ABC-1", "status": "open"}]}])
    assert [name for name, _ in cells] == ["issues.key", "issues.status"]


@pytest.mark.parametrize(
    "key", ["10.1.2.3", "2001:db8::1", "ann@example.com", "4242 4242 4242 4242", "555-123-4567", "10.9.8.7:443"]
)
def test_a_key_that_may_be_personal_becomes_no_name(key):
    (cells,) = cells_by_row([{"hits": [{"key": key, "value": 3}]}])
    assert [name for name, _ in cells[:2]] == ["hits.0.value", "hits.key"]


@pytest.mark.parametrize("chosen", [{"include": ("params.plan",)}, {"exclude": ("params.email",)}], ids=str)
def test_the_settings_name_a_value_by_its_key(chosen):
    row = {"params": [{"key": "email", "value": "a@example.com"}, {"key": "plan", "value": "pro"}]}
    assert cells_by_row([row], **chosen) == cells_by_row([{"params": {"plan": "pro"}}])


def test_keys_that_never_recur_are_read_without_a_table_of_every_row_by_every_key():
    rows = [{"params": [{"key": f"k{row}", "value": row}]} for row in range(1000)]
    assert cells_by_row(rows) == cells_by_row([{"params": {f"k{row}": row}} for row in range(1000)])
    ((_, batch),) = Decoder().decode(messages_of({"features": row} for row in rows)).parts
    parts = Reader(FeaturesConfig(), Reading(), gives_terms=True).resolve(batch.features)
    assert sum(part.numbers.size for part, _ in parts) < 200_000


def test_keys_that_are_numbers_are_fields_of_their_own():
    rows = cells_by_row([{"answers": [{"key": key, "value": "yes"}]} for key in (101, "202")])
    assert [[name for name, _ in cells] for cells in rows] == [["answers.#101"], ["answers.#202"]]


def test_every_value_of_a_repeated_key_counts():
    colours = [("red", "blue"), ("green", "blue"), ("red", "green")]
    rows = cells_by_row([{"p": [{"key": "colour", "value": value} for value in pair]} for pair in colours])
    assert {name for cells in rows for name, _ in cells} == {"p.colour"}
    assert len(set(map(tuple, rows))) == 3


def test_a_derived_field_can_be_included_without_its_source():
    row = {"x": 1, "y": 2, "ip": "10.1.2.3", "pickup": "POINT(-73.98 40.75)"}
    (cells,) = cells_by_row([row], include=("x", "ip.network", "pickup.latitude"))
    assert {name for name, _ in cells} == {"x", "ip.network", "pickup.latitude"}
