"""Records in other layouts and formats, written by Confluent's own serialisers, and what the decoder makes of them."""

import json
from dataclasses import replace

import numpy as np
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2, wrappers_pb2

from streamlearn.codecs.record import encode_copied
from streamlearn.config.load import config_from
from streamlearn.kafka.record_formats import RecordFormats
from tests.support.events import messages_of

BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}
POINT = {"id": "string", "x": "double", "y": "double", "label": ["null", "int"]}
ROW = {"id": "a", "x": 1.5, "y": 2.0, "label": 1}
PROTO_FILES = (
    'name: "place.proto" package: "shop" syntax: "proto3" '
    'message_type { name: "Place" field { name: "country" number: 1 type: TYPE_STRING } }',
    """name: "order.proto" package: "shop" syntax: "proto3"
    dependency: ["place.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
    enum_type { name: "Kind" value { name: "WEB" number: 0 } value { name: "SHOP" number: 1 } }
    message_type { name: "Ping" field { name: "count" number: 1 type: TYPE_INT32 } }
    message_type { name: "Outer" nested_type { name: "Order"
      field { name: "id" number: 1 type: TYPE_INT64 }
      field { name: "total" number: 2 type: TYPE_DOUBLE }
      field { name: "label" number: 3 type: TYPE_INT64 proto3_optional: true oneof_index: 0 }
      field { name: "kind" number: 4 type_name: ".shop.Kind" }
      field { name: "place" number: 5 type_name: ".shop.Place" }
      field { name: "time" number: 6 type_name: ".google.protobuf.Timestamp" }
      field { name: "tip" number: 7 type_name: ".google.protobuf.DoubleValue" }
      field { name: "sizes" number: 8 type: TYPE_INT32 label: LABEL_REPEATED }
      field { name: "tags" number: 9 type_name: ".shop.Outer.Order.TagsEntry" label: LABEL_REPEATED }
      nested_type { name: "TagsEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_INT32 } field { name: "value" number: 2 type: TYPE_STRING } }
      oneof_decl { name: "_label" } } }""",
)


def config_with(**sections):
    """A configuration that no test connects with."""
    model = {"task": "binary", "learner": "dualsgd"}
    return config_from({"name": "n", "kafka": {"bootstrap.servers": "unused:1"}, "model": model, **sections})


def flat(event):
    return {"id": event["id"], **event["features"], "label": event.get("label")}


def client_of(registry):
    return SchemaRegistryClient(
        {"url": registry.url} | ({"basic.auth.user.info": registry.login} if registry.login else {})
    )


def avro_record(name, fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def writer(serializer, topic="t"):
    return lambda record: serializer(record, SerializationContext(topic, MessageField.VALUE))


def avro_writer(registry, fields=POINT, topic="t"):
    return writer(AvroSerializer(client_of(registry), json.dumps(avro_record("Row", fields)), conf=BY_TOPIC), topic)


def proto_class(name):
    """From a pool of its own, so that the worker can't know the files but from the registry."""
    pool = descriptor_pool.DescriptorPool()
    for module in (timestamp_pb2, wrappers_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for text in PROTO_FILES:
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def proto_writer(registry, kind):
    return writer(ProtobufSerializer(kind, client_of(registry), BY_TOPIC), "proto")


def json_schema_value(registry):
    schema = json.dumps({"title": "Row", "type": "object", "properties": {"x": {"type": "number"}}})
    return writer(JSONSerializer(schema, client_of(registry), conf=BY_TOPIC), "json")(ROW)


def parsed(formats, records, source=0, headers=()):
    messages = replace(messages_of(records), sources=np.full(len(records), source, np.uint8), headers=headers)
    return formats.parse_all(messages, patience_s=30)


def rows_of(decoded):
    """Each row as (id, features, label, time), the features being None for a label on its own."""
    rows = []
    for _, batch in decoded.parts:
        table = batch.features
        for row, (id_, label) in enumerate(zip(batch.ids, batch.labels, strict=True)):
            cells = {name: table.numbers[row, at].item() for at, name in enumerate(table.names)}
            features = {name: value for name, value in cells.items() if value == value}
            features |= {table.names[at]: words[row] for at, words in table.words.items() if words[row] is not None}
            rows.append((id_, None if row in batch.originals else features, label, int(batch.times_ms[row])))
    return rows


def decode(config, records, source=0, headers=()):
    formats = RecordFormats(config)
    return formats.decoder.decode(parsed(formats, records, source, headers))


def everything_in(decoded):
    """As text, so that 1, 1.0, True and -0.0 all differ."""
    rows = [(id_, features and sorted(features.items()), *rest) for id_, features, *rest in rows_of(decoded)]
    rest = [
        (
            batch.kinds[row].item(),
            batch.offsets[row].item(),
            batch.timed is not None and batch.timed[row].item(),
            batch.originals.get(row),
            batch.compared and batch.compared[row],
            messages.keys[row],
            encode_copied(messages.records[row].copied if messages.records and messages.records[row] else None),
        )
        for messages, batch in decoded.parts
        for row in range(len(batch))
    ]
    return repr((rows, rest, decoded.dead_letters, decoded.tombstones))
