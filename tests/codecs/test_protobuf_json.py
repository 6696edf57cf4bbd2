"""The compiled conversion of Protobuf gives what the general reader gives, or leaves the message to it."""

import base64
import json
import math
import random
from dataclasses import replace
from functools import cache

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.descriptor import FieldDescriptor

from streamlearn.codecs.protobuf import _add, protobuf_decoder
from streamlearn.kafka.record_formats import RecordFormats
from tests.support.foreign import config_with, everything_in, parsed, proto_class, proto_writer
from tests.support.registry import LoopbackRegistry

INT32, INT64 = [0, 1, -1, 300, 2**31 - 1, -(2**31)], [0, -1, 2**40 + 1, 2**63 - 1, -(2**63)]
VALUES = {
    **dict.fromkeys(["int32", "sint32", "sfixed32"], INT32),
    **dict.fromkeys(["int64", "sint64", "sfixed64"], INT64),
    **{name: [0, 7, 2**32 - 1] for name in ["uint32", "fixed32"]},
    **{name: [0, 7, 2**63, 2**64 - 1] for name in ["uint64", "fixed64"]},
    "double": [0.0, -0.0, 0.1, 7.0, -1e300, 5e-324],
    "float": [0.0, -0.0, 0.1, 3e38, 1e-45],
    "bool": [False, True],
    "string": ["", "Zürich 東京", 'a"\\\n\0\x1f,', "x" * 200],
}
BY_TYPE = {getattr(FieldDescriptor, f"TYPE_{name.upper()}"): values for name, values in VALUES.items()}
REPEATED = " label: LABEL_REPEATED"
SYNTAXES = ['syntax: "proto3"', 'syntax: "proto2"', 'syntax: "editions" edition: EDITION_2023']
PROTO3 = SYNTAXES[0]
IMPORTS = [f"google/protobuf/{name}.proto" for name in ("timestamp", "duration", "wrappers", "struct")]


def scalar(name):
    return f"type: TYPE_{name.upper()}"


def named(name):
    return f'type_name: ".{name}"'


USUAL = {
    **{f"one_{name}": scalar(name) for name in VALUES},
    **{f"many_{name}": scalar(name) + REPEATED for name in VALUES},
    "kind": named("Kind"),
    "kinds": named("Kind") + REPEATED,
    "home": named("Place"),
    "visits": named("Place") + REPEATED,
    "time": named("google.protobuf.Timestamp"),
    "waits": named("google.protobuf.Duration") + REPEATED,
    "tip": named("google.protobuf.FloatValue"),
    "note": named("google.protobuf.StringValue"),
    "card": scalar("int32") + " oneof_index: 0",
    "shop": named("Place") + " oneof_index: 0",
    "label": scalar("int32") + " oneof_index: 1",
}
UNUSUAL = {
    "raw": scalar("bytes"),
    "tags": named("Row.TagsEntry") + REPEATED,
    "extra": named("google.protobuf.Struct"),
    "price": named("google.type.Decimal"),
    "inner": named("Row"),
}


def fields_text(fields, numbers=range(1, 99)):
    pairs = zip(fields.items(), numbers, strict=False)
    return " ".join(f'field {{ name: "{name}" number: {number} {kind} }}' for (name, kind), number in pairs)


def file_of(text):
    return text_format.Parse(f'name: "row.proto" {text}', descriptor_pb2.FileDescriptorProto())


def rows_file(syntax):
    """The fields aren't declared in the order of their numbers."""
    return file_of(f"""{syntax} dependency: {[*IMPORTS, "google/type/decimal.proto"]}
        enum_type {{ name: "Kind" options {{ allow_alias: true }} value {{ name: "WEB" number: 0 }}
            value {{ name: "SHOP" number: 5 }} value {{ name: "STORE" number: 5 }} value {{ name: "NO" number: -1 }} }}
        message_type {{ name: "Row" {fields_text(USUAL | UNUSUAL, random.Random(0).sample(range(1, 60), 59))}
            oneof_decl {{ name: "paid" }} oneof_decl {{ name: "judged" }}
            nested_type {{ name: "TagsEntry" options {{ map_entry: true }}
                {fields_text({"key": scalar("string"), "value": scalar("int32")})} }} }}
        message_type {{ name: "Place" {fields_text({"city": scalar("string"), "codes": scalar("int32") + REPEATED})}
            nested_type {{ name: "Empty" }} }}""")


def serialized(file):
    return base64.b64encode(file.SerializeToString()).decode()


def decoder_of(syntax=PROTO3, **topic):
    return protobuf_decoder(serialized(rows_file(syntax)), {}, **topic)


@cache
def row_class(syntax=PROTO3):
    _add(pool := descriptor_pool.DescriptorPool(), rows_file(syntax), set())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Row"))


def made_up(draw, kind, share):
    def value(field):
        if field.message_type:
            return made_up(draw, field.message_type, 0.7)
        return draw.choice(field.enum_type.values).number if field.enum_type else draw.choice(BY_TYPE[field.type])

    return {
        field.name: [value(field) for _ in range(draw.randrange(4))] if field.is_repeated else value(field)
        for field in kind.fields
        if field.name not in UNUSUAL and draw.random() < share
    }


def payload_of(syntax=PROTO3, **fields):
    return b"\0" + row_class(syntax)(**fields).SerializeToString()


def made_up_payload(draw, syntax=PROTO3):
    return payload_of(syntax, **made_up(draw, row_class(syntax).DESCRIPTOR, draw.choice([0.05, 0.2, 0.9])))


def converted(decoder, payloads):
    """Whether each was converted. They are compared as text, so that types and the order of keys count."""
    texts = decoder.to_json([b"frame" + payload for payload in payloads], 5)
    for text, payload in zip(texts, payloads, strict=True):
        assert text is None or repr(json.loads(text)) == repr(decoder.read(payload)), payload
    return [text is not None for text in texts]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_every_usual_type_is_converted(syntax):
    draw = random.Random(0)
    assert all(converted(decoder_of(syntax), [made_up_payload(draw, syntax) for _ in range(400)]))
    assert all(converted(decoder_of(syntax), [b"\0"] * 100))


def damaged(draw, payload, other):
    at = draw.randrange(len(payload) + 1)
    noise = draw.choice([draw.randbytes(1), draw.randbytes(3), b"\xff" * 9, b"\x80", b"\x80\0", b"\1", b"", other[1:]])
    return payload[:at] + noise + payload[at + draw.choice([0, 1, 1, 9999]) :]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_damaged_message_reads_as_the_general_reader_reads_it_or_not_at_all(syntax):
    draw = random.Random(1)
    whole = [made_up_payload(draw, syntax) for _ in range(200)]
    payloads = [damaged(draw, *draw.sample(whole, 2)) for _ in range(6000)]
    assert 600 < sum(converted(decoder_of(syntax), payloads)) < 4000


@pytest.mark.parametrize(
    "fields",
    [
        {"raw": b"x"},
        {"tags": {"a": 1}},
        {"extra": {"a": 1}},
        {"price": {"value": "1.5"}},
        {"inner": {}},
        {"kind": 9},
        {"one_double": math.nan},
        {"many_float": [1, -math.inf]},
    ],
    ids=str,
)
def test_only_a_message_with_an_unusual_value_is_left_out(fields):
    assert converted(decoder_of(), [payload_of(**fields), payload_of(label=0)]) == [False, True]


def test_fields_may_be_unknown_out_of_order_or_partly_packed_but_not_set_twice():
    place = b"\x02\x02"
    usual = [b"\x10\x01\x12\x02\x02\x03\x10\x04\x0a\x01a", b"\x18\x01\x21aaaaaaaa\x2a\x01\xff\x35aaaa"]
    assert all(converted(decoder_of(), [place + fields for fields in usual]))
    unusual = [b"\x0a\x01a\x0a\x01b", b"\x10\x01\x0a\x00\x10\x02", b"\x0a\x01\xff", b"\x1b\x1c", b"\x08\x01"]
    both_of_a_oneof = payload_of(card=1) + payload_of(shop={})[1:]
    assert not any(converted(decoder_of(), [both_of_a_oneof, *(place + fields for fields in unusual)]))


def test_each_message_is_read_as_the_type_that_its_indexes_name():
    heads = [b"\0", b"\x02\x00", b"\x02\x02", b"\x04\x02\x00", b"\x02\x04", b"\x01", b"\x04\x02", b""]
    assert converted(decoder_of(), heads) == [True] * 4 + [False] * 4
    assert [converted(decoder_of(), [head])[0] for head in heads] == [True] * 4 + [False] * 4


def test_a_type_whose_label_is_refused_is_left_out():
    assert converted(decoder_of(label="one_int32"), [b"\0", b"\x02\x02"]) == [False, True]
    assert converted(decoder_of(label="one_int32", is_labels=True), [b"\0"]) == [True]


@pytest.mark.parametrize(
    ("syntax", "field", "rest"),
    [
        (SYNTAXES[1], scalar("int32") + " label: LABEL_REQUIRED", ""),
        (SYNTAXES[1], scalar("int32") + ' default_value: "7"', ""),
        (SYNTAXES[1], f"type: TYPE_GROUP {named('Part')}", ""),
        (SYNTAXES[1], named("Part"), "extension_range { start: 1 end: 9 }"),
        (SYNTAXES[2], named("Part") + " options { features { message_encoding: DELIMITED } }", ""),
        (SYNTAXES[2], scalar("int32") + " options { features { field_presence: IMPLICIT } }", ""),
    ],
    ids=["required", "default", "group", "extensions", "delimited", "implicit"],
)
def test_what_proto3_lacks_slows_no_message_that_leaves_it_out(syntax, field, rest):
    row = f'message_type {{ name: "Row" {fields_text({"x": field})} }}'
    decoder = protobuf_decoder(serialized(file_of(f'{syntax} {row} message_type {{ name: "Part" {rest} }}')), {})
    assert converted(decoder, [b"\0", b"\0\x08\x01", b"\0\x0a\x00", b"\0\x0b\x0c"])[0]


def test_a_schema_that_doubles_at_every_level_is_not_written_out():
    levels = [fields_text(dict.fromkeys("ab", named(f"L{level + 1}"))) for level in range(30)] + [""]
    types = " ".join(f'message_type {{ name: "L{level}" {fields} }}' for level, fields in enumerate(levels))
    decoder = protobuf_decoder(serialized(file_of(f"{PROTO3} {types}")), {})
    assert converted(decoder, [b"\0\x0a\x00", b"\0\x12\x00"]) == [True, False]


def test_json_that_outgrows_its_room_is_left_out():
    payloads = [payload_of(kinds=[0] * count) for count in (1, 2)]
    file = rows_file(PROTO3)
    file.enum_type[0].value[0].name = "W" * 500
    decoder = protobuf_decoder(serialized(file), {})
    assert converted(decoder, [payloads[0], payload_of(kinds=[0] * 1000), payloads[1]]) == [True, False, True]


def test_a_topics_records_take_the_batch_path_and_give_the_same_rows():
    order = proto_class("shop.Outer.Order")
    rows = [order(id=at, total=at / 3, label=at % 2, time={"seconds": 5, "nanos": at}, sizes=[at]) for at in range(9)]
    with LoopbackRegistry() as registry:
        values = list(map(proto_writer(registry, order), [*rows, order(tags={7: "x"})]))
        layout = {"events": {"format": "protobuf", "features": "."}}
        formats = RecordFormats(config_with(records=layout, schema_registry={"url": registry.url}))
        parsed(formats, values)
    messages = parsed(formats, values)
    assert [text is not None for text in messages.texts] == [True] * 9 + [False]
    one_by_one = formats.decoder.decode_each(replace(messages, texts=()))
    assert everything_in(formats.decoder.decode(messages)) == everything_in(one_by_one)
