"""The compiled pass over a batch changes nothing but the speed, whatever the bytes."""

import json
import math
import random
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from streamlearn.codecs.decoder import Decoder
from streamlearn.codecs.json.scan import Scanner
from streamlearn.codecs.json.scan_kernel import scan_records
from streamlearn.codecs.json.text_kernel import joined, text_of
from streamlearn.codecs.record import MAX_RECORD_BYTES
from streamlearn.config.settings import EventLayout, LabelLayout
from tests.support.events import messages_of
from tests.support.foreign import everything_in, rows_of

NUMBERS = ["0", "-0", "-0.0", "1", "2.5", "-1E+2", "1e-400", "1e308", "9007199254740993", "1" + "0" * 30, "null"]
WORDS = ["true", "false", "NaN", '"12.5"', '" 7 "', '""', '"nan"', '"DE"', '"a\\"],"', '"\\\\"', '"é"', "9" * 400]
ODD = ["1e999", "-NaN", "Infinity", "[1]", '{"q":1}', "01", "1.", ".5", "+1", "1e", "-", "nul", "nullx", '"\\ud800"']
MEMBERS = {
    "id": (['"a"', '""', "0", "7", "null", '"a,b"'], ["1.5", "true", "[]", str(2**63)]),
    "label": (["0", "1.0", "true", '"b"', "null"], ["[]", "NaN", "1e999"]),
    "time": (["5", '"2024-01-01"', "null"], ['"soon"', "[1]", "1e999"]),
    "other": (["1", '"}"', '{"id":[1,{"a":"]"}]}', "1e999"], ["[1}", "[1,]", "tru", "NaN", "[" * 40 + "]" * 40]),
}
NOISE = [b"\0", b"\xff", b"\n", b"\\u0069", *(bytes([byte]) for byte in b'{}[]",:\\ 0-.e')]


def made_up_record(draw, is_array):
    def one_of(usual, odd):
        return draw.choice(odd if draw.random() < 0.02 else usual)

    def joined(items):
        return ",".join(draw.choice(["", "", " ", "\r\n\t"]).join(["", *item, ""]) for item in items)

    names = draw.sample(["a", "b", "0", "", "ab", one_of(["é"], ["\\u0061", "\\u00e9", "a"])], draw.randrange(6))
    values = [one_of(NUMBERS + WORDS, ODD) for _ in names]
    features = "{" + joined([f'"{name}"', ":", value] for name, value in zip(names, values, strict=True)) + "}"
    if one_of([is_array], [not is_array]):
        features = "[" + joined([value] for value in values) + "]"
    members = [(key, one_of(*MEMBERS[key])) for key in draw.sample(list(MEMBERS), draw.randrange(5))]
    members += [("features", one_of([features] * 9 + ["null"], ["1", '"x"']))]
    members += one_of([[]], [members[:1], [("l\\u0061bel", "3")]])
    draw.shuffle(members)
    record = ("{" + joined([f'"{key}"', ":", value] for key, value in members) + "}").encode()
    while draw.random() < 0.15:
        at = draw.randrange(len(record) + 1)
        record = record[:at] + draw.choice(NOISE) * draw.randrange(2) + record[at + draw.choice([0, 0, 1, 99]) :]
    return record


def scan(records):
    return Scanner((EventLayout(), LabelLayout()), ()).scan(records, np.zeros(len(records), np.uint8))


def test_a_batch_decodes_as_its_records_do_one_by_one():
    draw, scanned = random.Random(0), 0
    for _ in range(8000):
        is_array = draw.random() < 0.3
        records = [made_up_record(draw, is_array) for _ in range(draw.randint(1, 3))]
        messages = replace(messages_of(records), keys=[b"key"] * len(records))
        messages.sources[-1] = draw.random() < 0.1
        decoder = Decoder()
        assert everything_in(decoder.decode(messages)) == everything_in(decoder.decode_each(messages)), records
        scanned += not scan(records).unusual
    assert 3000 < scanned < 7000


@pytest.mark.parametrize(
    "records",
    [
        [b'{"features":[1]}\0{"features":[2]}'],
        [b'{"features":[1]}\0{"features":[2]}', b""],
        [b'{"id":"a', b'","features":[1]}'],
        [b'{"id":"a\\', b'","features":[1]}'],
        [b'{"features":[1],"x":[', b"]}"],
    ],
)
def test_no_record_runs_into_the_next(records):
    assert scan(records).unusual == set(range(len(records)))


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":"), "ensure_ascii": False}])
def test_what_producers_usually_send_is_scanned(style):
    first = {"id": "é", "features": {"größe": 0.1 + 0.2, "land": "DE", "new": True, "age": math.nan}, "label": "b"}
    second = {"meta": {"tags": ["a"]}, "time": 5, "features": {"land": 7, "more": None, "größe": -3}}
    read, unusual = scan([json.dumps(record, **style).encode() for record in (first, second, {"id": 7, "label": 1})])
    assert (unusual, read.ids, read.labels) == (set(), ["é", None, 7], ["b", None, 1])
    assert (read.timed.tolist(), read.times_ms[1]) == ([False, True, False], 5000)
    assert read.has_features.tolist() == [True, True, False]
    assert (read.features.names, read.features.words) == ((*first["features"], "more"), {1: ["DE", None, None]})
    numbers = np.nan_to_num(read.features.numbers, nan=9).tolist()
    assert numbers == [[0.1 + 0.2, 9, 1, 9, 9], [-3, 7, 9, 9, 9], [9] * 5]


@pytest.mark.parametrize(
    "record",
    [
        b'{"a":0}',
        b'{"features":[%s]}' % b",".join([b"0"] * 5000),
        b'{"features":[%s]}' % b",".join([b"x"] * 5000),
        b'{"features":{%s}}' % b",".join(b'"%c":0' % byte for byte in range(93, 256)),
        b"[%s]" % b",".join([b"[]"] * 5000),
    ],
    ids=["shortest", "cells", "words", "names", "arrays"],
)
def test_the_densest_records_fit_the_room_that_is_made(record):
    data, sizes = joined([record, record])
    values, _ = scan_records(text_of(data), sizes, np.zeros(2, np.uint8))
    assert 0 < 2 * values.firsts[1] == values.firsts[2] <= len(values.kinds)


def test_a_batch_of_large_records_is_scanned_in_parts():
    records = [{"id": row, "features": [row], "photo": "x" * 100_000} for row in range(400)]
    messages, decoder = messages_of([b"{", *records, None]), Decoder()
    decoded, expected = decoder.decode(messages), decoder.decode_each(messages)
    assert max(part.size_bytes() for part, _ in decoded.parts) <= MAX_RECORD_BYTES
    assert (rows_of(decoded), decoded.dead_letters, decoded.tombstones) == (rows_of(expected), expected.dead_letters, 1)
    assert decoder.decode(messages[:0]).parts == []


def test_numbers_are_read_to_the_nearest_float():
    draw = np.random.default_rng(0)
    floats = draw.integers(0, 0x7FEF << 48, 20_000).view(np.float64).tolist() + draw.normal(size=20_000).tolist()
    texts = [*map(repr, floats), *(f"{value:.{draw.integers(19)}e}" for value in floats)]
    texts += [f"{value:.20f}" for value in draw.normal(0, 1e-3, 5000)]
    # Half way between two floats, and a hair to either side.
    texts += [str((2**53 + odd) * 2**shift + off) for odd in (1, 3, -1) for shift in range(11) for off in (-1, 0, 1)]
    halves = [(Decimal(value) + Decimal(math.nextafter(value, 0))) / 2 for value in floats[::10]]
    texts += [f"{half:.18e}" for half in halves] + [f"{2**52 + odd}.5" for odd in range(4)]
    read = scan([b'{"features":[%s]}' % text.encode() for text in texts]).raw
    assert read.features.numbers[:, 0].tolist() == list(map(float, texts))
