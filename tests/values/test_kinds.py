"""What each kind of string is read as."""

import math
import re
from datetime import timedelta

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from streamlearn.config.settings import FeaturesConfig
from streamlearn.features.reading import Reader, Reading
from streamlearn.values.kinds import KINDS
from streamlearn.values.labels import read_targets
from streamlearn.values.numbers import lone_number
from streamlearn.values.table import table_from_flat_rows

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def read(text, gives_terms=True, **features):
    """The number or else the word of each field that a value in the field `f` gives."""
    reader = Reader(FeaturesConfig(**features), Reading(), gives_terms=gives_terms)
    ((table, _),) = reader.resolve(table_from_flat_rows([{"f": text}]))
    numbers = table.numbers[0].tolist()
    values = [table.words.get(at, [None])[0] if math.isnan(number) else number for at, number in enumerate(numbers)]
    return dict(zip(table.names, values, strict=True))


NUMBERS = {"$12.50": 12.5, "-$3": -3, "$-3": -3, "($3.50)": -3.5, "£ 1,234": 1234, "$1.234": 1.234, "₹1,500": 1500}
NUMBERS |= {"1.234,50 €": 1234.5, "1\u202f234,5\xa0€": 1234.5, "€0.125": 0.125, "3.125%": 3.125, "12,5 %": 12.5}
NUMBERS |= {"1,234": 1234, "1,234,567,890": 1234567890, "1,234.50": 1234.5, "1.234,5": 1234.5, "1'234": 1234}
NUMBERS |= {"1 234": 1234, "(12)": -12, "12-": -12, "−3": -3, "−1.5e3": -1500, "１２．５": 12.5, " (12) ": -12}
DURATIONS = {"PT1H12M5S": 4325, "P1DT2H": 93_600, "P2W": 1_209_600, "-PT0.5S": -0.5, "PT-1H-30M": -5400, "P1M": 2629746}
DURATIONS |= {"1h12m": 4320, "-1h30m": -5400, "250ms": 0.25, "45m": 2700, "1 hour, 5 mins": 3900, "3 days": 259_200}
DURATIONS |= {"2 Hours": 7200, "30 MINUTES": 1800, "2 yrs": 63_113_904, "1 Week": 604_800}
CATEGORIES = ["12,5", "1.234 €", "€1,234", "1,234%", "$5 off", "$", "$1%", "1,23.4", "1.234.567", "555 123 456", "10²"]
CATEGORIES += ["4242424242424242 visa", "(123456789)", "P", "PT", "P1", "PTO", "123456d", "3D", "none", "Nat", "-"]
CATEGORIES += ["1,2", "1.5,2", "256.1.1.1", "00:1a:2b:3c:4d:5e", "POINT EMPTY", "412.5, 980.25", "12 Market 24"]


@pytest.mark.parametrize("gives_terms", [True, False])
def test_a_quantity_is_a_number_in_any_spelling_and_what_only_resembles_one_is_a_category(gives_terms):
    expected = NUMBERS | DURATIONS | {text: text for text in CATEGORIES} | {"True": 1, "NA": None, "#DIV/0!": None}
    assert {text: read(text, gives_terms) for text in expected} == {text: {"f": it} for text, it in expected.items()}


@SEEDED
@given(st.lists(st.sampled_from([*"(-)−$€%.,' \xa0°", "1", "23", "456", "７", "e2", " kg"]), max_size=7).map("".join))
def test_the_quick_search_misses_no_number_of_the_grammar(text):
    if (number := lone_number(text)) and not number.is_long:
        assert read(text)["f"] == float(number.plain)


def test_a_unit_is_kept_beside_its_number():
    assert read("1,200.5 kg") == {"f": 1200.5, "f.unit": "kg"}
    assert read("-3°C") == {"f": -3, "f.unit": "°C"}
    assert read("12 m") == {"f": 12, "f.unit": "m"}


def test_a_target_is_read_by_the_same_grammar_but_takes_no_unit():
    targets, rejections = read_targets([*NUMBERS, "12 kg"])
    assert (targets[:-1].tolist(), [row for row, *_ in rejections]) == (list(NUMBERS.values()), [len(NUMBERS)])


def test_a_declared_category_keeps_its_spelling():
    for text in [*NUMBERS, *DURATIONS, "NA", "N/A", "na", "12 kg", "POINT(1 2)"]:
        assert read(text, categorical=("f",)) == {"f": text}
    assert read("null", categorical=("f",)) == read("NaN", categorical=("f",)) == {"f": None}


@SEEDED
@given(st.timedeltas(timedelta(days=-9999), timedelta(days=9999)))
def test_the_text_of_a_timedelta_is_its_seconds(delta):
    texts = [str(delta), str(pd.Timedelta(delta)), pd.Timedelta(delta).isoformat()]
    assert [read(text)["f"] for text in texts] == [delta.total_seconds()] * 3


@pytest.mark.parametrize("declared", [{}, {"entities": ("f",)}], ids=["undeclared", "entity"])
@pytest.mark.parametrize(
    ("address", "same", "neighbour", "in_wide_network", "stranger"),
    [
        ("10.1.2.3", "::ffff:10.1.2.3", "10.1.2.200", "10.1.9.3", "10.2.2.3"),
        ("2001:db8:1::5", "2001:0DB8:0001:0:0:0:0:5", "2001:db8:1:ff::9", "2001:db8:2::5", "2001:db9:1::5"),
    ],
)
def test_an_address_is_a_category_with_its_networks(declared, address, same, neighbour, in_wide_network, stranger):
    def shared(other):
        return [name for name, _ in sorted(read(address, **declared).items() & read(other, **declared).items())]

    assert shared(same) == ["f", "f.network", "f.wide_network"]
    assert shared(neighbour) == ["f.network", "f.wide_network"]
    assert (shared(in_wide_network), shared(stranger)) == (["f.wide_network"], [])


@pytest.mark.parametrize(
    "text",
    [
        "POINT(-73.98 40.75)",
        "SRID=4326;Point (-73.98 40.75)",
        "POINT Z (-73.98 40.75 9)",
        "40.75,-73.98",
        "(40.75, -73.98)",
    ],
)
def test_a_point_is_its_two_numbers(text):
    assert read(text) == {"f": None, "f.latitude": 40.75, "f.longitude": -73.98}


@pytest.mark.parametrize("name", KINDS)
@settings(SEEDED, max_examples=40, phases=[Phase.generate], suppress_health_check=[HealthCheck.filter_too_much])
@given(data=st.data())
@pytest.mark.slow
def test_a_kind_reads_all_that_its_pattern_picks_without_raising(name, data):
    # Hypothesis draws from possessive patterns badly.
    text = data.draw(st.from_regex(re.sub(r"(?<=[+*?}])\+", "", KINDS[name].pattern), fullmatch=True))
    assert all(value is None or isinstance(value, str) or math.isfinite(value) for value in read(text).values())
