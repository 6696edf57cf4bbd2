"""What `auto` takes a value for."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from streamlearn.config.settings import FeaturesConfig
from streamlearn.estimators.inputs import table_of
from streamlearn.features import cells as kinds
from streamlearn.features.reading import Reader, Reading
from streamlearn.features.text import MAX_WORDS

NOON = datetime(2024, 3, 25, 14, 5, 9)
DAY, MINUTE = NOON.replace(hour=0, minute=0, second=0), NOON.replace(second=0)


def cells_by_row(rows, **features):
    """For each row, its cells as (field, kind, value)."""
    cells = Reader(FeaturesConfig(**features), Reading(), gives_terms=True).read(table_of(rows)[0])
    found = [
        (cells.names[field], kinds.kind_of(value), value)
        for field, value in zip(cells.fields, cells.values.tolist(), strict=True)
    ]
    return [found[start:stop] for start, stop in zip(cells.starts[:-1], cells.starts[1:], strict=True)]


def of_kind(kind, value, name="field", **features):
    return [cell for _, own, cell in cells_by_row([{name: value}], **features)[0] if own == kind]


def moments(value, name="field"):
    (cells,) = cells_by_row([{name: value}])
    times = [cell for _, kind, cell in cells if kinds.TIME <= kind < kinds.RECORD_TIME]
    return [datetime.min + timedelta(seconds=cell & kinds.PAYLOAD) for cell in times]


@pytest.mark.parametrize(
    ("spelling", "moment"),
    [
        ("2024-03-25T14:05:09Z", NOON),
        ("2024-03-25T14:05:09.123456789+05:30", NOON),
        ("2024-03-25T14:05:09+01:00[Europe/Paris]", NOON),
        ("2024-03-25 14:05:09 UTC", NOON),
        ("2024/03/25 14:05", MINUTE),
        ("3/25/2024 2:05:09 PM", NOON),
        ("25/03/24", DAY),
        ("25.03.2024, 14:05", MINUTE),
        ("Mon, 25 Mar 2024 14:05:09 GMT", NOON),
        ("25/Mar/2024:14:05:09 -0700", NOON),
        ("March 25th, 2024 at 2:05 pm", MINUTE),
        ("20240325T140509Z", NOON),
        ("2024-03-25 14:05:09.123 +0000 UTC", NOON),
        ("2024-03-25 14:05:09 America/New_York", NOON),
        ("Mon Mar 25 14:05:09 2024", NOON),
        ("Mon Mar 25 14:05:09 +0000 2024", NOON),
        ("25-03-24 2:05 p.m.", MINUTE),
        ("25.03.24", DAY),
        ("25 Mar 24", DAY),
        ("25MAR2024:14:05:09", NOON),
        ("2024年3月25日 14:05", MINUTE),
        (" 2024-03-25 ", DAY),
        ("12:05 am", datetime(1, 1, 1, 0, 5)),
        (NOON, NOON),
        (np.datetime64(NOON), NOON),
    ],
    ids=str,
)
def test_a_date_is_read_as_the_time_that_it_shows(spelling, moment):
    assert moments(spelling) == [moment]


@pytest.mark.parametrize("number", [1_711_375_509, 1_711_375_509_000, 1_711_375_509 * 10**9, 20240325140509])
def test_a_number_is_a_time_only_in_a_field_that_is_named_as_one(number):
    for name in ("created_at", "eventTime", "order.DATE", "timestamp_ms", "last-updated"):
        assert moments(number, name) == moments(str(number), name) == [NOON], name
    for name in ("amount", "candidate_id", "lifetime_value", "mandateRef", "sentiment"):
        assert moments(number, name) == moments(str(number), name) == [], name


def test_a_date_that_reads_two_ways_keeps_both():
    assert moments("01/02/2024") == [datetime(2024, 1, 2), datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    "text",
    [
        "2024-13-45",
        "1.2.24",
        "12 Market 24",
        "3 Decks 2024",
        "Sunset 18:30",
        "12:30 lunch",
        "25:61",
        "12-10-11",
        "May",
        "0000-00-00",
        "2024-03-25-0007",
        "25 Mar 14:05:09",
    ],
)
def test_what_only_resembles_a_date_is_a_category(text):
    assert (moments(text), len(of_kind(kinds.CATEGORY, text))) == ([], 1)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("Claim your REFUND, now", "refund"),
        ("Die GRÖSSE passt nicht", "größe"),
        ("café au lait", "café"),
        ("Верните ДЕНЬГИ!", "деньги"),
        ("أريد استرداد، الآن", "استرداد"),
        ("मुझे पैसे चाहिए।", "पैसे"),
        ("我要退货", "退"),
        ("ขอคืนเงิน", "ง"),
        ("환불 해주세요", "환불"),
        ("so good🙂", "🙂"),
        ("🙂🔥", "🔥"),
        ("ﾍﾝﾋﾟﾝ", "ピ"),
        ("shop.com/cart", "cart"),
        ("a/cart/b", "cart"),
        ("C:\\cart", "cart"),
        ("3310 white", "white"),
        ("ann@example.com", "example"),
        ("/cart/checkout?step=2", "checkout"),
    ],
)
def test_text_in_any_script_gives_its_words(text, word):
    (cell,) = of_kind(kinds.WORD, word, text=("field",))
    assert cell in of_kind(kinds.WORD, text)


def test_a_long_text_gives_its_first_words_and_half_a_surrogate_pair_does_no_harm():
    assert len(of_kind(kinds.WORD, "\ud83d word " * 1000)) == MAX_WORDS


def test_a_tag_is_the_same_wherever_it_stands_and_numbers_in_a_list_keep_their_places():
    first, second, numbers = cells_by_row([{"tags": ["a", "b"]}, {"tags": ["b", "a"]}, {"tags": [1, 2]}])
    assert sorted(first) == sorted(second)
    assert [cell[:2] for cell in first] == [("tags", kinds.TAG)] * 2
    assert [cell[:2] for cell in numbers] == [("tags.0", kinds.NUMBER), ("tags.1", kinds.NUMBER)]


def test_declared_codes_are_told_apart_exactly():
    def code(value):
        (cell,) = of_kind(kinds.CATEGORY, value, categorical=("field",))
        return cell

    distinct = [2**62, 2**62 + 1, "1.10", "1.1", "007", 7]
    assert len(set(map(code, distinct))) == len(distinct)
    assert code(7) == code("7") == code(7.0)
    assert code(2**62) == code(str(2**62))


def test_a_rows_cells_do_not_depend_on_the_rows_beside_it():
    values = ["two words", "word", "2024-03-25", "01/02/2024", 1_711_375_509, 20240325, "007", 2**62, None, ["a", 1]]
    rows = [dict.fromkeys(("free", "time", "code", "text"), value) for value in values]
    declared = {"categorical": ("code",), "text": ("text",)}
    assert cells_by_row(rows, **declared) == [cells_by_row([row], **declared)[0] for row in rows]
