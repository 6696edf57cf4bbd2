"""The topics and the group's offsets that a killed worker left: taken from one broker, and put on another."""

import tempfile
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition

from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.topics import prepare_topics
from streamlearn.state.migrations import current_version
from tests.support.broker import Broker
from tests.support.deployment import Deployment
from tests.support.events import ring_events

# The samples of all versions are put on one broker.
NAME = f"released-{current_version()}"
SECTIONS = {
    "model": {"task": "binary", "shards": 2},
    "topics": {"partitions": 2, "labels": f"{NAME}.labels"},
    "checkpoint": {"interval": "1h"},
}
EVENTS = ring_events(120)
# By Kafka's timestamps, the stored events would stop waiting a week after the sample was taken.
TIME = "2026-01-01"


def send(deployment, wait_for, events=(), labels=(), learned=0, predicted=0):
    """Sends one topic's records at a time, so that the worker can meet them in one order only."""
    deployment.send({"id": event["id"], "time": TIME, "features": event["features"]} for event in events)
    wait_for("predictions_total", predicted + len(events))
    labels = [{"id": event["id"], "time": TIME, "label": event["label"]} for event in labels]
    deployment.send(labels, deployment.topics.labels[0])
    wait_for("learned_total", learned + len(labels))


def go_on_from(deployment, wait_for):
    """Labels the events that wait, in the snapshot and in the journal, and gives the predictions that follow."""
    earlier = len(deployment.predictions())
    send(deployment, wait_for, labels=EVENTS[30:50] + EVENTS[80:100])
    send(deployment, wait_for, events=EVENTS[100:])
    return [found for found in deployment.predictions(earlier + 20) if int(found["id"]) >= 100]


def topics_sample():
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder, "broker")) as broker,
        Deployment(broker.address, folder, name=NAME, **SECTIONS) as deployment,
    ):
        first = deployment.start_worker()
        send(deployment, first.wait_for, EVENTS[:50], EVENTS[:30])
        assert first.stop() == 0
        second = deployment.start_worker()
        send(deployment, second.wait_for, EVENTS[50:100], EVENTS[50:80])
        second.kill()
        sample = _taken_from(deployment)
        return sample | {"predictions": go_on_from(deployment, deployment.start_worker().wait_for)}


def _taken_from(deployment):
    names, cluster = [*deployment.topics.inputs, deployment.topics.state], Cluster(deployment.config)
    with closing(Consumer({"bootstrap.servers": deployment.address, "group.id": deployment.name})) as consumer:
        offsets = consumer.committed([TopicPartition(name, n) for name in names[:-1] for n in range(2)], 60)
    return {
        "sections": {"name": deployment.name, **SECTIONS},
        "topic_ids": {name: topic.id for name, topic in cluster.topics(names).items()},
        "offsets": [(place.topic, place.partition, place.offset, place.metadata) for place in offsets],
        "records": [
            (name, m.partition(), m.offset(), m.key(), m.value())
            for name in names
            for m in sorted(deployment.read(name), key=lambda m: (m.partition(), m.offset()))
        ],
    }


def load_topics(deployment, sample):
    """Writes every record at the offset that it had. Gives a Cluster that reports the ids that the topics had."""
    prepare_topics(Cluster(deployment.config).with_shards(2))
    producer = Producer({"bootstrap.servers": deployment.address, "transactional.id": deployment.name, "log_level": 0})
    producer.init_transactions(60)
    plain = Producer({"bootstrap.servers": deployment.address, "enable.idempotence": True, "log_level": 0})
    records, written = sample["records"], []
    state = deployment.topics.state
    for number in range(2):
        trimmed = min(offset for topic, at, offset, *_ in records if (topic, at) == (state, number))
        deployment.send([(None, b"")] * trimmed, state, partition=number)
        Cluster(deployment.config).trim(state, number, trimmed)
    producer.begin_transaction()
    for (topic, number, offset, key, value), following in zip(records, [*records[1:], ()], strict=True):
        writer = producer if topic == state else plain
        writer.produce(topic, value, key, number, lambda _, m: written.append(m))
        # A transaction's marker takes the offset that no record has.
        if writer is producer and list(following[:3]) != [topic, number, offset + 1]:
            producer.commit_transaction(60)
            producer.begin_transaction()
    with closing(Consumer({"bootstrap.servers": deployment.address, "group.id": deployment.name})) as consumer:
        offsets = [TopicPartition(*place) for place in sample["offsets"]]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), 60)
        producer.commit_transaction(60)
    assert plain.flush(60) == 0
    assert sorted([m.topic(), m.partition(), m.offset()] for m in written) == sorted(r[:3] for r in records)

    class Original(Cluster):
        def topics(self, names):
            found = super().topics(names).items()
            return {name: topic._replace(id=sample["topic_ids"].get(name, topic.id)) for name, topic in found}

    return Original(deployment.config)
