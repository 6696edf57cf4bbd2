"""The default layout: what each record becomes."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.codecs.decoder import Decoder
from streamlearn.codecs.messages import Messages
from streamlearn.codecs.record import MAX_ID_LENGTH, MAX_KEY_BYTES, MAX_RECORD_BYTES
from streamlearn.config.settings import EventLayout, FeaturesConfig, RecordsConfig
from streamlearn.errors import InputError
from streamlearn.records import LABELS
from streamlearn.values.record_time import parse_time_ms
from streamlearn.values.table import MAX_DEPTH, MAX_FIELDS, MAX_NAME_LENGTH, MAX_WORD_LENGTH
from tests.support.events import messages_of
from tests.support.foreign import rows_of

quick = settings(derandomize=True, max_examples=250, deadline=None, database=None)


def decode_one(record, key=None):
    return Decoder().decode(replace(messages_of([record]), keys=[key]))


@quick
@given(st.data())
def test_any_bytes_become_exactly_one_row_or_dead_letter_with_a_readable_time(data):
    good = b'{"id":"a","features":{"x":1.5,"w":"DE","n":{"k":[1,NaN]}},"label":1,"time":"2024-01-01T00:00:00Z"}'
    start, resume = (data.draw(st.integers(0, len(good))) for _ in range(2))
    noise = st.binary(max_size=8) | st.text('{}[]",:\\u0d8-e.9Na ', max_size=8).map(str.encode)
    value = good[:start] + data.draw(noise) + good[resume:]
    decoded = Decoder().decode(messages_of([value]))
    assert [letter.original.value for letter in decoded.dead_letters] + [value] * len(rows_of(decoded)) == [value]
    (time_ms,) = Decoder().times_ms(messages_of([value]))
    for _, batch in decoded.parts:
        assert not np.isinf(batch.features.numbers).any()
        assert batch.times_ms[0] == time_ms


@pytest.mark.parametrize(
    ("features", "read"),
    [
        ('{"a": 1, "b": true, "c": " -15 ", "d": "DE", "e": null, "f": ""}', {"a": 1, "b": 1, "c": -15, "d": "DE"}),
        ('{"a": NaN, "b": Infinity, "c": -Infinity, "d": 1e999, "e": "inf", "f": 2}', {"f": 2}),
        ('{"a": "NaN wins", "b": "say \\"Infinity\\"", "c": NaN}', {"a": "NaN wins", "b": 'say "Infinity"'}),
        ('{"a": {"b": [1, {"c": "x"}]}, "e": {}}', {"a.b.0": 1, "a.b.1.c": "x"}),
        ("[1.5, null, 3]", {"0": 1.5, "2": 3}),
        ('{"a": "1,5", "b": "0x10", "c": "1_000", "d": "١"}', {"a": "1,5", "b": "0x10", "c": "1_000", "d": "١"}),
        (json.dumps({"a": "w" * 5000, "b": 10**400}), {"a": "w" * MAX_WORD_LENGTH}),
        ("{}", {}),
    ],
)
def test_feature_values_are_read_as_numbers_words_or_missing(features, read):
    assert rows_of(decode_one(b'\xef\xbb\xbf {"features": %s}\r\n' % features.encode())) == [(None, read, None, 0)]


def test_a_number_in_an_unusual_spelling_keeps_it_in_case_it_is_a_code():
    ((_, batch),) = decode_one({"features": {"a": " -1.5e1 "}}).parts
    assert (batch.features.numbers.tolist(), batch.features.words) == ([[-15]], {0: ["-1.5e1"]})


def test_a_label_of_nan_is_no_label():
    assert rows_of(decode_one(b'{"features": [1], "label": NaN}')) == [(None, {"0": 1}, None, 0)]


@pytest.mark.parametrize(
    ("id_", "key", "read"),
    [(0, b"k", 0), ("", b"k", ""), (None, b"k", "k"), (None, b"\xff\x01", "ff01"), (None, b"k" * 1025, None)],
)
def test_the_key_is_the_id_only_where_the_record_has_none(id_, key, read):
    assert rows_of(decode_one({"id": id_, "features": [1]}, key))[0][0] == read


def nested(depth):
    return b'{"features":' + b"[" * depth + b"1" + b"]" * depth + b"}"


@pytest.mark.parametrize(
    ("record", "reason", "detail"),
    [
        (b"", "invalid_json", "EOF while parsing"),
        (b"{'features': [1]}", "invalid_json", "JSON is malformed"),
        (b'{"features": [1]} {"features": [2]}', "invalid_json", "trailing characters"),
        (b'{"features": ["\xe9"]}', "invalid_json", "UTF-8"),
        (b"Obj\x01\x04", "wrong_format", "the record is an Avro container file, not JSON"),
        (b"\0\0\0\0\x07\x02a", "wrong_format", "with schema id 7. Set the topic's `format` under `records`"),
        ([1, 2], "invalid_record", "no features at 'features'"),
        ({"amount": 1}, "invalid_record", "no features at 'features' and no label at 'label'"),
        ({"features": "1,2"}, "invalid_record", "neither an object nor an array"),
        ({"features": [1], "id": 1.5}, "invalid_record", "the id 1.5 is neither a string nor a whole number"),
        (
            {"features": [1], "id": "i" * (MAX_ID_LENGTH + 1)},
            "invalid_record",
            "the id is longer than 1,024 characters",
        ),
        ({"id": 1, "label": [1]}, "invalid_label", "is no string, number or boolean"),
        ({"features": [1], "id": 1e19}, "invalid_record", "a float that has lost digits"),
        ({"features": [0] * (MAX_FIELDS + 1)}, "too_large", "the record has more than 16,384 features"),
        ({"features": dict.fromkeys(range(MAX_FIELDS + 1), 0)}, "too_large", "more than 16,384 features"),
        ({"features": {"n" * (MAX_NAME_LENGTH + 1): 1}}, "too_large", "is longer than 512 characters"),
        (nested(MAX_DEPTH + 1), "too_large", "the features are nested more than 32 deep"),
        (nested(100_000), "too_large", "the record is nested too deeply"),
        (b'{"features":[1]}'.ljust(MAX_RECORD_BYTES + 1), "too_large", "the limit is 8,388,608"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unusable_record_says_why_and_spares_its_neighbours(record, reason, detail):
    for good in ({"features": [1]}, {"features": {"a": 1}}):
        decoded = Decoder().decode(messages_of([good, record, good]))
        (letter,) = decoded.dead_letters
        assert (letter.offset, letter.reason, len(rows_of(decoded))) == (1, reason, 2)
        assert detail in letter.detail


def test_records_at_the_limits_are_read():
    records = [
        {"features": [0] * MAX_FIELDS, "id": "i" * MAX_ID_LENGTH, "label": 2**63 - 1},
        {"features": {"n" * MAX_NAME_LENGTH: 1}},
        nested(MAX_DEPTH),
        b'{"features":[1]}'.ljust(MAX_RECORD_BYTES),
    ]
    assert [len(rows_of(decode_one(record, b"k" * MAX_KEY_BYTES))) for record in records] == [1] * 4
    assert decode_one(records[1], b"k" * (MAX_KEY_BYTES + 1)).dead_letters[0].reason == "too_large"


def test_a_record_of_the_labels_topic_is_a_label_whatever_else_it_holds():
    messages = messages_of([{"id": 1, "label": 0, "features": [1]}, {"id": 2, "features": [1]}, None])
    messages.sources[:] = LABELS
    decoded = Decoder().decode(messages)
    assert (rows_of(decoded), decoded.tombstones) == ([(1, None, 0, 0)], 1)
    assert decoded.dead_letters[0].detail == "the record has no label at 'label'"


def test_keys_that_never_recur_cannot_make_a_table_of_rows_by_rows():
    decoded = Decoder().decode(messages_of([{"features": {f"k{row}": 1}} for row in range(2000)]))
    assert [features for _, features, *_ in rows_of(decoded)] == [{f"k{row}": 1} for row in range(2000)]
    assert sum(batch.features.numbers.size for _, batch in decoded.parts) < 2000 * 2000 / 10


@pytest.mark.parametrize(
    ("selection", "names"),
    [
        ({"include": ("a", "n")}, {"a", "n.k", "n.w"}),
        ({"exclude": ("a*", "n.k")}, {"n.w", "x[0]"}),
        ({"include": ("n", "x[0]"), "exclude": ("*.w",)}, {"n.k", "x[0]"}),
        ({"include": ("absent",)}, set()),
    ],
)
def test_include_and_exclude_choose_features_by_name_parent_or_pattern(selection, names):
    read = {"a": 1, "ab": "word", "n.k": 2, "n.w": "other", "x[0]": 3}
    decoder = Decoder(FeaturesConfig(**selection))
    for features in ({"a": 1, "ab": "word", "n": {"k": 2, "w": "other"}, "x[0]": 3}, read):
        ((_, found, *_),) = rows_of(decoder.decode(messages_of([{"features": features}])))
        assert found == {name: read[name] for name in names}


def test_time_falls_back_on_the_kafka_timestamp_also_where_it_is_unreadable():
    values = messages_of([{"features": [1], "time": 2}, {"features": [1]}, {"features": [1], "time": "soon"}]).values
    messages = replace(Messages.of_events([None] * 3, values), timestamps_ms=np.array([7, 8, 9]))
    assert Decoder().times_ms(messages).tolist() == [2000, 8, 9]
    assert [row[3] for row in rows_of(Decoder().decode(messages))] == [2000, 8, 9]


def test_a_record_waits_by_a_time_not_far_past_its_timestamp_or_the_present_and_keeps_its_own_as_a_feature():
    now_ms, far_ms = time.time_ns() // 1_000_000, 4 * 10**12
    values = messages_of([{"features": [1], "time": own} for own in (now_ms + 5000, far_ms, far_ms, far_ms)])
    messages = replace(values, timestamps_ms=np.array([now_ms, now_ms, far_ms, 0]))
    ((_, batch),) = Decoder().decode(messages).parts
    assert batch.times_ms.tolist() == [now_ms + 5000, far_ms, far_ms, far_ms]
    for capped_ms in (batch.capped_times_ms, Decoder().times_ms(messages)):
        minutes = (capped_ms - now_ms) // 60_000
        assert minutes[[0, 1, 3]].tolist() == [0, 1, (far_ms - now_ms) // 60_000]
        assert 61 <= minutes[2] < 70


@pytest.mark.parametrize(
    "records", [RecordsConfig(), RecordsConfig(events=EventLayout(id="key"))], ids=["scanned", "parsed"]
)
def test_the_time_orders_records_and_rejects_none(records):
    times = [1_704_067_200_001, "2024-01-01T00:00:00Z", 1_704_067_200.5, 1_704_067_200_000_000_000, "soon", None]
    values = [{"features": {"time": 1, "n": {"a": [1]}}, "time": own} for own in times]
    decoder = Decoder(records=records)
    messages = decoder.parse(
        replace(messages_of([*values, None, b"{oops"]), timestamps_ms=1_704_067_200_000 + np.arange(8))
    )
    assert (decoder.times_ms(messages) % 1_704_067_200_000).tolist() == [1, 0, 500, 0, 4, 5, 6, 7]
    assert len(rows_of(decoder.decode(messages))) == len(times)


@pytest.mark.parametrize(
    "value",
    [
        *(1_704_067_200 * 1000**power for power in range(4)),
        "1704067200.0",
        "2024-01-01",
        " 2024-01-01 00:00:00 ",
        "2024-01-01T00:00:00.000Z",
        "2024-01-01T01:00:00+01:00",
    ],
)
def test_times_are_read_in_any_epoch_unit_or_iso_8601(value):
    assert parse_time_ms(value) == 1_704_067_200_000


@pytest.mark.parametrize("value", [True, "", "nan", float("inf"), 10**400, [1]])
def test_what_is_not_a_time_is_refused(value):
    with pytest.raises(InputError, match="is not an epoch time or a date"):
        parse_time_ms(value)
