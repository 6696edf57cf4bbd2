"""JSON records in a company's own layout."""

import base64
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.codecs.record import MAX_COPIED_BYTES
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.records import LABELS
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import frozen_state
from tests.support.events import messages_of, ring_events, unbroken_run
from tests.support.foreign import config_with, decode, flat, parsed, rows_of

FLAT = {"features": "."}
NESTED = {"id": "meta.id", "label": "meta.truth.0", "time": "meta.at", "features": "body.values"}
DEBEZIUM = {"envelope": "debezium"}


def layout(events, **more):
    return config_with(records={"events": events, **more})


def nested(event):
    return {"meta": {"id": event["id"], "truth": [event["label"]]}, "body": {"values": event["features"], "other": 1}}


def change(row, op="c", before=None):
    return {"before": before, "after": row, "op": op, "source": {"ts_ms": 1_704_067_200_000}, "ts_ms": 1}


def wrapped(payload, schema=None):
    return {"schema": schema or {"type": "struct", "fields": []}, "payload": payload}


def processed(config, records, **options):
    formats = RecordFormats(config)
    return Pipeline(Shard(config.shard_settings), formats=formats).process(parsed(formats, records, **options))


@pytest.mark.parametrize(
    ("events", "rewrite"),
    [
        (FLAT, flat),
        (NESTED, nested),
        (DEBEZIUM, lambda event: change(flat(event))),
        (DEBEZIUM, lambda event: wrapped(change(flat(event), "r"))),
        (FLAT | {"envelope": "connect"}, lambda event: wrapped(flat(event))),
    ],
    ids=["flat", "nested", "debezium", "debezium-with-schema", "connect"],
)
def test_each_layout_gives_the_predictions_of_the_default_one(events, rewrite):
    config, originals = layout(events), ring_events(200)
    values = processed(config, list(map(rewrite, originals))).values
    assert list(map(json.loads, values)) == unbroken_run(config.shard_settings, originals)


def test_the_default_layout_is_not_touched():
    messages = messages_of(ring_events(3))
    assert RecordFormats(config_with()).parse(messages) is messages


@pytest.mark.parametrize(
    ("events", "record", "features"),
    [
        (FLAT | {"label": "out.y"}, {"id": 1, "time": 0, "x": 2, "out": {"y": 1, "z": 3}}, {"x": 2, "out.z": 3}),
        (FLAT | {"label": "out.y"}, {"id": 1, "x": 2, "out.y": 1, "out": {"y": 1}}, {"x": 2}),
        ({"features": "row", "label": "row.y"}, {"id": 1, "row": {"y": 1, "id": 5}}, {"id": 5}),
        (FLAT | {"id": "0", "label": "2"}, [1, 7, 1, 8], {"1": 7, "3": 8}),
    ],
)
def test_the_id_label_and_time_are_never_features(events, record, features):
    assert rows_of(decode(layout(events), [record])) == [(1, features, 1, 0)]


def test_a_flat_record_of_only_an_id_and_a_label_is_a_label():
    assert rows_of(decode(layout(FLAT), [{"id": 1, "label": 0, "time": 5}])) == [(1, None, 0, 5000)]


def test_labels_have_a_layout_of_their_own_and_the_merge_sees_its_time():
    records = {"events": NESTED, "labels": {"label": "verdict"}}
    config = config_with(records=records, topics={"labels": "labels"})
    labels = [{"meta": {"id": "a", "at": "1970-01-01T00:00:09Z"}, "verdict": "fraud"}, {"meta": {"id": "b"}}]
    decoded = decode(config, labels, LABELS)
    assert rows_of(decoded) == [("a", None, "fraud", 9000)]
    assert json.loads(decoded.parts[0][1].originals[0].value) == labels[0]
    assert decoded.dead_letters[0].detail == "the record has no label at 'verdict'"
    formats = RecordFormats(config)
    assert formats.decoder.times_ms(parsed(formats, labels, LABELS)).tolist() == [9000, 0]


def test_debezium_rows_are_read_after_the_change_and_deletes_are_skipped():
    row = {"id": 1, "x": 2, "label": None}
    gone = [change(None, "d", row), wrapped(change(None, "d", row)), None, wrapped(None), {"op": "t"}, {"op": "m"}]
    decoded = decode(layout(DEBEZIUM), [change(row), change(row | {"label": 1}, "u", row), *gone, row])
    assert rows_of(decoded) == [(1, {"x": 2}, label, 1_704_067_200_000) for label in (None, 1)]
    assert decoded.tombstones == len(gone)
    assert "not a Debezium change event" in decoded.dead_letters[0].detail


def test_a_debezium_label_row_that_has_no_label_yet_is_skipped():
    config = config_with(records={"labels": DEBEZIUM}, topics={"labels": "labels"})
    decoded = decode(config, [change({"id": 1, "label": None}), change({"id": 1, "label": 0}, "u")], LABELS)
    assert ([row[:3] for row in rows_of(decoded)], decoded.tombstones) == ([(1, None, 0)], 1)


def test_connects_base64_decimals_are_read_as_numbers_by_the_wrappers_schema():
    def unscaled(number):
        return base64.b64encode(number.to_bytes(2, signed=True)).decode()

    def decimal(name, scale):
        return {"field": name, "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}

    columns = [
        decimal("id", 0),
        decimal("total", 2),
        {"field": "rate", "name": "io.debezium.data.VariableScaleDecimal"},
    ]
    schema = {"fields": [{"field": side, "fields": columns} for side in ("before", "after")]}
    row = {"id": unscaled(7), "total": unscaled(-1250), "rate": {"scale": 3, "value": unscaled(125)}}
    rows = [row, {"id": 8, "total": 1.5, "rate": None}, {"total": "no Base64"}]
    decoded = decode(layout(DEBEZIUM), [wrapped(change(each), schema) for each in rows])
    assert [found[:2] for found in rows_of(decoded)] == [(7, {"total": -12.5, "rate": 0.125}), (8, {"total": 1.5})]
    assert decoded.dead_letters[0].detail == "the record's `payload` doesn't fit its `schema`"


def test_dead_letters_keep_the_original_bytes_whichever_stage_refuses_them():
    good = [nested(event) for event in ring_events(20)]
    bad = {
        b"{cut": ("invalid_json", "malformed"),
        b"5": ("invalid_record", "a single value"),
        b'{"x": 1}': ("invalid_record", "no features at 'body.values' and no label at 'meta.truth.0'"),
        b'{"body": {"values": [1]}, "meta": {"truth": [{}]}}': ("invalid_label", "{} is no string"),
        b'{"body": {"values": [1]}, "meta": {"truth": [2]}}': ("unknown_class", "2"),
    }
    result = processed(layout(NESTED), [*good, *bad])
    assert len(result.values) == 22
    assert [bool(letter.headers) for letter in result.dead_letters] == [False, False, False, True, True]
    for letter, (value, (reason, detail)) in zip(result.dead_letters, bad.items(), strict=True):
        assert (letter.original.value, letter.reason) == (value, reason)
        assert detail in letter.detail


@pytest.mark.parametrize("events", [{}, FLAT])
def test_chosen_fields_and_headers_go_to_the_right_prediction(events):
    config = layout(events, predictions={"copy_fields": ["who.name", "label", "gone"], "copy_headers": ["traceparent"]})
    records = [
        {"features": [1], "who": {"name": name}, "label": label} for name, label in [("a", 0), ("b", []), ("é", 1)]
    ]
    headers = [[("other", b"x"), ("traceparent", b"%d" % row)] for row in range(3)]
    result = processed(config, records, headers=headers)
    assert [json.loads(value)["fields"] for value in result.values] == [
        {"who.name": "a", "label": 0, "gone": None},
        {"who.name": "b", "label": [], "gone": None},
        {"who.name": "é", "label": 1, "gone": None},
    ]
    assert result.headers == [[("traceparent", b"%d" % row)] for row in range(3)]
    assert result.dead_letters[0].headers == (("traceparent", b"1"), ("streamlearn-predicted", b"true"))


def test_copies_too_large_for_a_prediction_make_a_dead_letter():
    config = layout({}, predictions={"copy_fields": ["note"], "copy_headers": ["h"]})
    records = [{"features": [1], "note": "n" * MAX_COPIED_BYTES}, {"features": [1]}]
    letters = decode(config, records, headers=[(), [("h", b"h" * MAX_COPIED_BYTES)]]).dead_letters
    assert [(letter.reason, letter.headers) for letter in letters] == [("too_large", ())] * 2


KEYS = st.sampled_from(
    [
        "schema",
        "payload",
        "op",
        "after",
        "source",
        "ts_ms",
        "id",
        "label",
        "meta",
        "truth",
        "body",
        "values",
        "fields",
        "field",
        "name",
    ]
)
JSON = st.recursive(
    st.sampled_from([None, "c", 1, 2**70, 1e999, True, "org.apache.kafka.connect.data.Decimal", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(JSON, JSON)
def test_any_json_under_any_layout_is_one_row_dead_letter_or_skip(one, other):
    records = [json.dumps(record).encode() for record in (one, change(one), wrapped(change(one), other), wrapped(one))]
    for events in (FLAT, NESTED, DEBEZIUM):
        decoded = decode(layout(events), records)
        without_row = [letter for letter in decoded.dead_letters if not letter.headers]
        assert len(rows_of(decoded)) + len(without_row) + decoded.tombstones == len(records)


UNAVAILABLE = "__debezium_unavailable_value"


def test_only_a_whole_placeholder_in_a_connectors_row_is_absent():
    kept = {"text": f"{UNAVAILABLE}!", "texts": [UNAVAILABLE, "a"], "ints": [95], "empty": []}
    row = {"id": 1, "label": UNAVAILABLE, "gone": UNAVAILABLE} | kept
    features = {"text": f"{UNAVAILABLE}!", "texts.0": UNAVAILABLE, "texts.1": "a", "ints.0": 95}
    # A change of the primary key comes as a delete and a create, and that create can hold placeholders.
    assert [found[:3] for found in rows_of(decode(layout(DEBEZIUM), [change(row, "c")]))] == [(1, features, None)]
    assert rows_of(decode(layout(FLAT), [row]))[0][1]["gone"] == UNAVAILABLE


def applied(config, records, keys=None):
    shard, messages = Shard(config.shard_settings), messages_of(records)
    formats = RecordFormats(config)
    processed = Pipeline(shard, formats).process(formats.parse(replace(messages, keys=keys or messages.keys)))
    return shard, processed


@pytest.mark.parametrize("layout", [{"envelope": "debezium"}, {"envelope": "connect", "features": "."}])
def test_the_label_that_an_update_brings_is_learned_from_the_row_as_it_was(layout):
    inserted = [{"id": at, "x": at % 7, "status": "open", "label": None} for at in range(50)]
    updated = [row | {"status": ("kept", "refunded")[row["id"] % 2], "label": row["id"] % 2} for row in inserted]
    rows = [own for first, second in zip(inserted, updated, strict=True) for own in (("c", first), ("u", second))]
    model = {"task": "binary", "learner": "dualsgd"}
    records = [change(row, operation) if layout["envelope"] == "debezium" else row for operation, row in rows]
    shard, processed = applied(config_with(model=model, records={"events": layout}), records)
    plain = [{"features": {"x": row["x"], "status": "open"}, "label": row["label"]} for row in updated]
    assert (len(processed.values), processed.dead_letters) == (100, [])
    assert frozen_state(shard.model) == frozen_state(applied(config_with(model=model), plain)[0].model)


@pytest.mark.parametrize("id_path", ["after.id", "after.ids.0"], ids=["scanned", "parsed and keyed"])
def test_a_labelled_update_is_learned_only_if_its_row_was_seen_before(id_path):
    config = config_with(records={"events": {"envelope": "debezium", "id": id_path}})
    rows = [("u", 1, 1), ("r", 2, 0), ("c", 3, None), ("u", 3, 1), ("u", 3, 1)]
    records = [change({"id": key, "x": 1, "label": label}, operation) for operation, key, label in rows]
    shard, processed = applied(config, records, [b"%d" % key for _, key, _ in rows])
    totals = shard.report().totals
    assert (len(processed.values), totals.learned, totals.expired_labels, totals.duplicate_labels) == (5, 2, 1, 1)


@pytest.mark.parametrize("late", [{"enabled": True}, {"window": "10s"}])
def test_a_key_is_no_id_for_an_event_that_carries_its_label(late):
    records = [{"features": {"x": 1}, "label": at % 2, "time": 1_700_000_000 + at} for at in range(200)]
    records += [{"features": {"x": 1}, "time": 1_700_000_200}, {"label": 1, "time": 1_700_000_201}]
    shard, processed = applied(config_with(late_labels=late), records, [b"customer"] * 202)
    report = shard.report()
    assert (report.totals.learned + report.waiting_events, report.waiting_labels) == (201, 0)
    assert (report.totals.repeated_events, processed.dead_letters) == (0, [])
    assert {json.loads(value)["id"] for value in processed.values} == {"customer"}


def test_unlabelled_events_keyed_by_customer_are_each_learned_as_the_default():
    records = [{"features": {"x": 1}, "label": 1 if at % 10 == 0 else None, "time": 1e9 + at} for at in range(1011)]
    config = config_with(late_labels={"window": "9.5s", "default": 0})
    report = applied(config, records, [b"customer-%d" % (at % 3) for at in range(1011)])[0].report()
    assert {name: own.labels for name, own in report.classes.items()} == {"0": 891, "1": 100}


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(("change", "labels"), [(0, {"0": 50, "1": 50}), (0.5, {"0": 100, "1": 50})])
def test_an_event_that_is_sent_again_under_its_key_brings_its_label_if_nothing_else_differs(timed, change, labels):
    events = [{"features": {"x": at, "kind": "a"}} | ({"time": 1e9 + at} if timed else {}) for at in range(100)]
    again = [own | {"features": {"x": at + change, "kind": "a"}, "label": 1} for at, own in enumerate(events)][::2]
    later = [{"features": {"x": 0}, "label": 0, "time": 1e9 + 1000 + at} for at in range(110)]
    keys = [b"%d" % at for at in (*range(100), *range(0, 100, 2), *range(100, 210))]
    config, records = config_with(late_labels={"window": "500s", "default": 0}), events + again + later
    shard, formats = Shard(config.shard_settings), RecordFormats(config)
    timestamps_ms = np.array([10**12 + 100_000] * 150 + [10**12 + 2_000_000] * 110)
    messages = replace(messages_of(records), keys=keys, timestamps_ms=timestamps_ms)
    assert len(Pipeline(shard, formats).process(formats.parse(messages)).values) == len(records)
    assert {name: own.labels for name, own in shard.report().classes.items()} == labels


def test_under_connect_a_key_leads_an_update_to_its_row_and_makes_no_labelled_event_a_repeat():
    config = config_with(records={"events": {"envelope": "connect", "features": "."}})
    rows = [{"x": 1, "status": "open"}, *[{"x": 1, "status": "refunded", "label": 1}] * 2, *[{"x": 2, "label": 0}] * 5]
    shard, _ = applied(config, rows, [b"loan"] * 3 + [b"customer"] * 5)
    plain = [{"features": {"x": 1, "status": "open"}, "label": 1}, *[{"features": {"x": 2}, "label": 0}] * 5]
    assert (shard.report().totals.learned, shard.report().totals.duplicate_labels) == (6, 1)
    assert frozen_state(shard.model.encoder) == frozen_state(applied(config_with(), plain)[0].model.encoder)


@pytest.mark.parametrize("again", ["resent", "updated", "replayed"])
def test_an_event_that_comes_again_long_after_its_window_is_not_learned_as_the_default(again):
    """A short `ttl` has its id forgotten, which an update or a replayed dead letter doesn't need."""
    late = {"window": "10s", "default": 0} | ({} if again == "resent" else {"ttl": "10s"})
    config = config_with(records={"events": {"envelope": "debezium"}}, late_labels=late)

    def at(second, row, operation="c"):
        return change(row, operation) | {"source": {"ts_ms": 1_700_000_000_000 + 1000 * second}}

    labelled = [at(second, {"id": second, "x": 1, "label": 1}) for second in range(600)]
    repeats = [at(300, {"id": key, "x": 1}, "u" if again == "updated" else "c") for key in range(40)]
    headers = [[("streamlearn-predicted", b"true")] * (again == "replayed" and 300 <= row < 340) for row in range(640)]
    shard = Shard(config.shard_settings)
    formats = RecordFormats(config)
    result = Pipeline(shard, formats).process(
        parsed(formats, labelled[:300] + repeats + labelled[300:], headers=headers)
    )
    assert (shard.report().totals.default_labels, shard.report().totals.learned) == (0, 589)
    assert len(result.values) == (600 if again == "replayed" else 640)
