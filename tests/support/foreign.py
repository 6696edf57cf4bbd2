"""Records in other layouts and formats, written by Confluent's own serialisers, and what the decoder makes of them."""

import json
from dataclasses import replace

import numpy as np
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamlearn.codecs.events import EventDecoder
from streamlearn.codecs.messages import Extra
from streamlearn.config.load import config_from
from streamlearn.kafka.record_formats import RecordFormats
from tests.support.events import messages_of

BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}
POINT = {"id": "string", "x": "double", "y": "double", "label": ["null", "int"]}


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


def translated(config, records, source=0, headers=None):
    messages = replace(messages_of(records), sources=np.full(len(records), source, np.uint8))
    if headers:
        messages = replace(messages, extras=list(map(Extra, messages.values, headers)))
    return RecordFormats(config).translate_all(messages, patience_s=30)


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


def decode(config, records, source=0, headers=None):
    return EventDecoder(True, config.features).decode(translated(config, records, source, headers))
