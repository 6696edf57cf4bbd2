"""Every layout is scanned in compiled code, with the results of decoding record by record."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from streamlearn.codecs.decoder import Decoder
from tests.support.events import messages_of
from tests.support.foreign import config_with, everything_in

CAPTURED = Path(__file__).parents[1] / "debezium" / "captured"
PLACEHOLDER = "__debezium_unavailable_value"
LAYOUTS = {
    "nested": {},
    "flat": {"features": "."},
    "paths": {"id": "a.id", "label": "b", "time": "a.b.time", "features": "a"},
    "deep features": {"features": "a.b", "time": "é"},
    "compared": {"compare": "a.b", "features": "a"},
    "compared, flat": {"compare": "b", "features": "."},
    "connect": {"envelope": "connect", "features": "."},
    "debezium": {"envelope": "debezium"},
    "debezium, before": {"envelope": "debezium", "label": "before.label", "time": "after.time", "id": "op"},
}
KEYS = ["a", "b", "a.b", "a.id", "id", "label", "time", "features", "", "0", "é", ".", "x" * 300]
ODD_KEYS = ["schema", "payload", "patch", "\\u0061", "\\ud800", "y" * 600]
SCALARS = [
    "1",
    "0",
    "-2.5",
    "1700000000123",
    "1700000000123456",
    "true",
    "null",
    '"w"',
    '"AV+Q"',
    '"2024-01-02"',
    '"é"',
]
ODD_SCALARS = [
    *("NaN", "1e999", "9" * 20, "tru", '"\\x"', '"\\u00e9"', '"\t"', '"{\\"label\\":1,\\"x\\":2}"', "{}", "[]"),
    *map(json.dumps, (PLACEHOLDER, [PLACEHOLDER], {PLACEHOLDER: PLACEHOLDER}, list(PLACEHOLDER.encode()))),
]
DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}, "field": "a"}
SCHEMAS = [None, {"fields": []}, {"fields": [DECIMAL]}, {"fields": [{"field": "after", "fields": [DECIMAL]}]}, 7]


def made_up_value(draw, depth, is_object=False):
    """Keys are few, so that they often meet the layouts' paths and each other."""
    if not is_object and (depth == 0 or draw.random() < 0.7):
        return draw.choice(ODD_SCALARS if draw.random() < 0.04 else SCALARS)
    if not is_object and draw.random() < 0.25:
        return "[" + ",".join(made_up_value(draw, depth - 1) for _ in range(draw.randrange(3))) + "]"
    keys = draw.sample(KEYS, draw.randrange(5)) + draw.sample(KEYS + ODD_KEYS, draw.choice([0] * 20 + [1, 2]))
    holders = [key for key in keys if key in ("a", "features") and depth and draw.random() < 0.8]
    return "{" + ",".join(f'"{key}":{made_up_value(draw, depth - 1, key in holders)}' for key in keys) + "}"


def made_up_record(draw, envelope):
    text = made_up_value(draw, 3, draw.random() < 0.97)
    if envelope == "debezium":
        before, source = made_up_value(draw, 1, draw.random() < 0.5), made_up_value(draw, 1).replace("time", "ts_ms")
        text = f'{{"before":{before},"after":{text},"source":{source},"op":"{draw.choice("cccuuurrrdx")}"}}'
    if envelope and draw.random() < 0.3:
        rest = draw.choice([""] * 20 + [',"more":1', ',"payload":null'])
        text = f'{{"schema":{json.dumps(draw.choice(SCHEMAS))},"payload":{text}{rest}}}'
    return draw.choice([text.encode()] * 50 + [None, text.encode()[:-1], text.encode("latin-1")])


def decoder_for(layout, copied=()):
    records = {"events": layout, "predictions": {"copy_fields": list(copied)}}
    config = config_with(records=records, topics={"labels": "labels"})
    return Decoder(records=config.records)


@pytest.fixture
def one_by_one(monkeypatch):
    """The offsets of the records that are decoded one by one."""
    offsets, decode = [], Decoder._record

    def noted(decoder, messages, row):
        offsets.append(messages.offsets.item(row))
        return decode(decoder, messages, row)

    monkeypatch.setattr(Decoder, "_record", noted)
    return offsets


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_batch_decodes_as_its_records_do_one_by_one(layout, one_by_one):
    draw, envelope, scanned = random.Random(0), layout.get("envelope"), 0
    copies = ("after.a", "after.id", "after") if envelope == "debezium" else ("a.b", "id", ".")
    decoders = [decoder_for(layout, copies[:count]) for count in (0, 1, 3)]
    for _ in range(600):
        records, decoder = [made_up_record(draw, envelope) for _ in range(draw.randint(1, 8))], draw.choice(decoders)
        sources = np.array([draw.random() < 0.2 for _ in records], np.uint8)
        messages = decoder.parse(replace(messages_of(records), sources=sources))
        one_by_one.clear()
        decoded = decoder.decode(messages)
        scanned += len(records) - len(one_by_one)
        assert everything_in(decoded) == everything_in(decoder.decode_each(messages)), records
    assert scanned > 150


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_records_are_merged_by_the_time_that_they_are_decoded_with(layout):
    draw, decoder = random.Random(1), decoder_for(layout)
    records = [made_up_record(draw, layout.get("envelope")) for _ in range(3000)]
    # A repeated key, a path with two meanings, or a payload that isn't last may be read either way.
    ambiguous = (b'"a.b"', b"\\u0061", b'"more"')
    records = [own for own in records if own and not any(map(own.__contains__, ambiguous)) and not repeats_a_key(own)]
    messages = decoder.parse(messages_of(records))
    merged_by = decoder.times_ms(messages)
    for _, batch in decoder.decode_each(messages).parts:
        assert merged_by[batch.offsets - messages.offsets[0]].tolist() == batch.times_ms.tolist()


def repeats_a_key(record):
    found = []
    try:
        json.loads(record, object_pairs_hook=lambda pairs: found.append(len(dict(pairs)) < len(pairs)))
    except ValueError:
        return False
    return any(found)


@pytest.mark.parametrize("topic", ["bank.public.loans", "bare.public.loans"])
def test_what_debezium_really_sends_is_scanned(topic, one_by_one):
    lines = (CAPTURED / f"{topic}.jsonl").read_bytes().splitlines()
    rows = [line for line in lines if b'"op":"d"' not in line and b'"op"' in line and PLACEHOLDER.encode() not in line]
    decoder = decoder_for({"envelope": "debezium", "id": "after.loan_id"}, ["after.purpose"])
    messages = decoder.parse(messages_of(rows))
    times_ms, ((_, batch),) = decoder.times_ms(messages), decoder.decode(messages).parts
    assert (one_by_one, len(batch), times_ms.tolist()) == ([], len(rows), batch.times_ms.tolist())
    assert batch.features.numbers[0, batch.features.names.index("amount")] == 900


@pytest.mark.parametrize(
    "odd",
    [
        None,
        b"{oops",
        b'{"features":{"x":"\xff"}}',
        b'{"features":{"\xff":1}}',
        b'{"id":1.5,"features":{"x":1}}',
        b'{"features":{"x":1},"label":[1]}',
        b'{"features":{"x":1,"x":2,"y":"new"}}',
        b"{}",
    ],
)
def test_an_odd_record_alone_goes_the_slow_way(odd, one_by_one):
    good = {"id": "a", "features": {"x": 1, "n": {"y": "w"}}, "label": 1}
    messages, decoder = messages_of([odd if row % 100 == 7 else good for row in range(500)]), decoder_for({})
    decoded = decoder.decode(messages)
    assert (one_by_one, len(decoded.parts)) == (messages.offsets[7::100].tolist(), 1)
    assert everything_in(decoded) == everything_in(decoder.decode_each(messages))


def test_a_few_records_of_another_kind_go_the_slow_way_alone(one_by_one):
    other, good = {f"k{key}": 1 for key in range(3000)}, {"features": {"x": 1}}
    decoded = decoder_for({}).decode(messages_of([other if row == 7 else good for row in range(500)]))
    assert (len(one_by_one), len(decoded.dead_letters), len(decoded.parts)) == (1, 1, 1)


@pytest.mark.parametrize("holder", ["features", "ignored"])
def test_keys_that_never_recur_are_given_no_roles(holder, monkeypatch):
    monkeypatch.delattr("streamlearn.codecs.json.roles.LayoutRoles.of_nodes")
    records = [{"label": 1, holder: {f"k{row}-{key}": 1 for key in range(20)}} for row in range(500)]
    assert sum(len(batch) for _, batch in decoder_for({}).decode(messages_of(records)).parts) == 500
