"""The same events in each layout and format."""

import base64
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from benchmarks.bench import AUTO, open_bench
from benchmarks.contenders import Worker, catch_up
from benchmarks.measuring import in_turns, ratio, spreads
from benchmarks.streams import FIRST_MS, number_events
from tests.support.foreign import avro_writer, proto_writer
from tests.support.registry import LoopbackRegistry

CONNECT_TYPES = {str: "string", int: "int64", float: "double", type(None): "string"}
encode = msgspec.json.encode


def flat(event):
    return {"id": event["id"], **event["features"], "label": event["label"]}


def nested(event):
    items = list(event["features"].items())
    return event | {"features": {"order": dict(items[::2]), "customer": {"usual": dict(items[1::2])}}}


def time_of(event):
    return FIRST_MS + int(event["id"])


def change(event, row=flat):
    """A change event as Debezium 3's Postgres connector writes it."""
    ms, lsn = time_of(event), 22_982_544 + 168 * int(event["id"])
    times = {"ts_ms": ms, "ts_us": ms * 1000 + 933, "ts_ns": ms * 10**6 + 933_000}
    source = {"version": "3.7.1.Final", "connector": "postgresql", "name": "shop", "snapshot": "false", "db": "shop"}
    source |= {"sequence": f'["{lsn - 168}","{lsn}"]', **times, "schema": "public", "table": "orders"}
    source |= {"txId": lsn // 168, "lsn": lsn, "xmin": None, "origin": None, "origin_lsn": None}
    return {"before": None, "after": row(event), "source": source, "transaction": None, "op": "c", **times}


def connect_schema(value, name=None):
    field = {"optional": True, "field": name}
    if name == "price":
        return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "6"}} | field
    if not isinstance(value, dict):
        return {"type": CONNECT_TYPES[type(value)]} | field
    return {"type": "struct", "fields": [connect_schema(part, key) for key, part in value.items()]} | field


def with_schema(payload):
    return {"schema": connect_schema(payload | {"before": payload["after"]}), "payload": payload}


def with_decimal(event):
    row = flat(event)
    return row | {"price": base64.b64encode(round(row.pop("f0") * 10**6).to_bytes(4, signed=True)).decode()}


def one_in_a_hundred(odd):
    return lambda event: odd if int(event["id"]) % 100 == 50 else encode(event)


def with_time(event):
    return encode(event | {"time": time_of(event)})


def avro_rows(registry, features):
    fields = {"id": "string", **dict.fromkeys(features, "double"), "label": ["null", "int"]}
    return avro_writer(registry, fields, "events")


def protobuf_rows(registry, features):
    file = descriptor_pb2.FileDescriptorProto(name="row.proto", syntax="proto3")
    message = file.message_type.add(name="Row", oneof_decl=[{"name": "_label"}])
    for number, (name, kind) in enumerate({"id": "TYPE_STRING", **dict.fromkeys(features, "TYPE_DOUBLE")}.items(), 1):
        message.field.add(name=name, number=number, type=kind)
    message.field.add(name="label", number=number + 1, type="TYPE_INT32", proto3_optional=True, oneof_index=0)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    row_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Row"))
    write = proto_writer(registry, row_class)
    return lambda row: write(row_class(**row))


WRITERS = {"avro": avro_rows, "protobuf": protobuf_rows}


class Layout(NamedTuple):
    """How an event is written, or None for `WRITERS`; the `records` section; and how the default's is written."""

    write: Callable | None
    records: dict
    write_default: Callable = encode


DEBEZIUM = {"events": {"envelope": "debezium"}}
LAYOUTS = {
    "flat": Layout(lambda event: encode(flat(event)), {"events": {"features": "."}}),
    "nested": Layout(lambda event: encode(nested(event)), {}),
    "avro": Layout(None, {"events": {"features": ".", "format": "avro"}}),
    "protobuf": Layout(None, {"events": {"features": ".", "format": "protobuf"}}),
    "debezium": Layout(lambda event: encode(change(event)), DEBEZIUM, with_time),
    "schema": Layout(lambda event: encode(with_schema(change(event))), DEBEZIUM, with_time),
    "decimal": Layout(lambda event: encode(with_schema(change(event, with_decimal))), DEBEZIUM, with_time),
    "copied": Layout(encode, {"predictions": {"copy_fields": ["id", "features.f0"]}}),
    "bad": Layout(one_in_a_hundred(b'{"id": "1", "features": {"f0": 1.5, oops'), {}),
    "tombstones": Layout(one_in_a_hundred(None), {}),
}


def against_default(bench, registry, layout, records, seconds, rounds):
    events, sections = number_events(), {"model": AUTO, "records": layout.records}
    if layout.write:
        values = [layout.write(event) for event in events]
    else:
        write = WRITERS[layout.records["events"]["format"]](registry, events[0]["features"])
        values = [write(flat(event)) for event in events]
        sections["schema_registry"] = {"url": registry.url}
    default_values = [layout.write_default(event) for event in events]
    with bench.backlog(values, records) as source, bench.backlog(default_values, records) as default_source:

        def measure(side):
            worker, topic = side
            return catch_up(bench, worker, records, seconds, events=topic)

        sides = {
            "layout": (Worker(sections), source.topics.events),
            "default": (Worker({"model": AUTO}), default_source.topics.events),
        }
        runs = in_turns(measure, sides, rounds)
    return spreads(runs)["layout"] | {"against_default": ratio(runs, "records_per_s", "layout", "default")}


def layouts(cases=LAYOUTS, records=1_000_000, seconds=2.0, rounds=4):
    """A worker's throughput on each layout and format, against the default layout with the same features.

    Debezium's records have a time, so the default that they are held against has the same one.
    """
    with open_bench() as bench, LoopbackRegistry() as registry:
        return {name: against_default(bench, registry, case, records, seconds, rounds) for name, case in cases.items()}
