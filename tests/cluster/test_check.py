"""`streamlearn check` on real Kafka. Its findings on TLS, logins and ACLs are in test_security.py."""

import json
import re
import socket
import uuid

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions, NewTopic

from streamlearn.config.load import load_config
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Reader
from tests.support.command_line import run_command
from tests.support.deployment import Deployment
from tests.support.events import ring_events
from tests.support.foreign import avro_writer, flat
from tests.support.registry import LoopbackRegistry
from tests.support.servers import wait_until
from tests.support.shop import shop_events
from tests.support.worker_thread import worker_thread


def check(deployment, *options, status, **changes):
    """The output, with runs of spaces made one."""
    finished = run_command("check", "--config", deployment.write_config(**changes), *options)
    assert finished.status == status, finished.stdout + finished.stderr
    return re.sub(" +", " ", finished.stdout)


def partitions(deployment):
    found = Cluster(deployment.config).topics(deployment.config.topics.names)
    return {name.removeprefix(f"{deployment.name}."): topic.partitions for name, topic in found.items()}


def administer(deployment, futures, then):
    for future in futures.values():
        future.result(60)
    wait_until(lambda: then(partitions(deployment)), "the change showing")


def test_missing_topics_are_no_failure_and_are_made_only_when_asked(deploy):
    deployment = deploy(topics={"partitions": 2})
    assert f"{deployment.topics.state} doesn't exist yet; the worker will create it with 1" in check(
        deployment, status=0
    )
    assert partitions(deployment) == {}
    assert "Ready for `streamlearn run`, with 1 warning." in check(deployment, "--create-topics", status=0)
    assert partitions(deployment) == {"events": 2, "predictions": 1, "dead-letters": 1, "state": 1}

    widened = deployment.admin.create_partitions([NewPartitions(deployment.topics.events, 3)])
    administer(deployment, widened, lambda counts: counts["events"] == 3)
    assert "1 model for 3 partitions" in check(deployment, status=0)
    assert "FAIL partitions" in check(deployment, status=1, model={"shards": 3})


def test_topic_settings_that_would_do_harm_are_named(deploy):
    deployment = deploy()
    compact = {"cleanup.policy": "compact", "max.message.bytes": "1000"}
    topics = [NewTopic(deployment.topics.state, 1), NewTopic(deployment.topics.predictions, 1, config=compact)]
    administer(deployment, deployment.admin.create_topics(topics), lambda counts: len(counts) == 2)
    output = check(deployment, status=1)
    assert "would delete parts of the model: set retention.ms=-1" in output
    assert "takes only small records" in output
    assert f"warn topic {deployment.topics.predictions} is compacted" in output


def test_an_address_where_nothing_listens_is_named(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        output = check(Deployment(address, tmp_path), status=1)
    assert f"FAIL address can't reach Kafka at '{address}'" in output
    assert "Check bootstrap.servers" in output


@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"loss": "l1"}},
        {"kafka": {"enable.auto.commit": True}},
        {"kafka": {"sasl.pasword": "x"}},
        {"kafka": {"group.protocol": "consumer", "session.timeout.ms": 9000}},
        {"kafka": {"max.in.flight.requests.per.connection": 9}},
    ],
    ids=str,
)
def test_a_configuration_that_a_worker_would_refuse_exits_with_2(deploy, changes):
    assert "Ready" not in check(deploy(), status=2, **changes)


def test_the_sample_shows_features_labels_and_bad_records_and_nothing_is_consumed(deploy):
    deployment = deploy(features={"categorical": ["zip", "zipp"], "exclude": ["note"]})
    features = [
        {"total": row, "zip": 10115, "who\x1b[2J": f"u{row}", "note": 1, "size": "large" if row else 3}
        | ({"rare": True} if row < 10 else {})
        for row in range(60)
    ]
    events = [{"id": row, "features": each, "label": row % 2} for row, each in enumerate(features)]
    deployment.send([*events, (b"k", b"{bad"), (b"k", None), {"features": {}, "label": 2}])
    output = check(deployment, status=0)
    for line in (
        "warn sample 60 of the newest 63 records",
        "1 would be dead-lettered as invalid_json, such as partition 0, offset 60",
        "1 would be dead-lettered as unknown_class",
        "0 (30), 1 (30)",
        "ok features 5 found",
        "total number 0 to 59",
        "zip category 1 value, such as 10115",
        "who\\x1b[2J category all different, like ids",
        "size mixed 3 to 3, and 59 words such as large",
        "rare number 1 to 1 missing in 51",
        "features.categorical names 'zipp', which no sampled event has",
    ):
        assert line in output
    reader = Reader(Cluster(deployment.config))
    assert reader.committed([(deployment.topics.events, 0)]) == [None]
    reader.close()


def test_the_sample_shows_how_auto_reads_each_field(deploy):
    deployment = deploy(model={"task": "binary"}, features={"entities": ["customer"], "text": ["title"]})
    deployment.send(shop_events("binary", 300))
    output = check(deployment, status=0)
    for line in (
        "customer entity 40 values",
        "merchant category 30 values",
        "note text such as",
        "tags tags such as",
        "joined time such as",
        "request category all different so far",
        "The record's time is read too",
        "features.text names 'title', which no sampled event has",
    ):
        assert line in output
    assert "looks like ids" not in output


def test_json_inside_a_string_and_times_that_would_be_ignored_are_named(deploy):
    deployment = deploy()
    events = ring_events(50)
    deployment.send(own | {"features": {"body": json.dumps(own["features"])}, "time": "01/02/2024"} for own in events)
    output = check(deployment, status=0)
    assert "warn features 'body' holds JSON" in output
    assert "50 records would get the Kafka timestamp in place of a time: '01/02/2024' is in a form" in output


def test_records_that_the_configuration_cannot_read_fail_until_it_describes_them(deploy):
    deployment = deploy()
    with LoopbackRegistry() as registry:
        deployment.send([(None, value) for value in map(avro_writer(registry), map(flat, ring_events(5)))])
        assert "looks like Avro or Protobuf" in check(deployment, status=1)
        avro = {"schema_registry": {"url": registry.url}, "records": {"events": {"format": "avro"}}}
        assert "say where their parts are under `records`" in check(deployment, status=1, **avro)
        avro["records"] = {
            "events": {"format": "avro", "features": ".", "label": "y.z"},
            "predictions": {"format": "avro"},
        }
        output = check(deployment, status=0, **avro)
        assert "warn labels none at 'y.z', so nothing would be learned" in output
        assert list(registry.subjects) == ["t-value"]
    assert f"FAIL registry the Schema Registry at {registry.url}" in check(deployment, status=1, **avro)


def test_words_need_their_classes_unless_a_stored_model_has_them(deploy):
    deployment = deploy()
    deployment.send({"features": [row], "label": "ok" if row % 5 else "fraud"} for row in range(20))
    assert re.search(r'FAIL classes .*classes: \["ok", "fraud"\]', check(deployment, status=1))
    with worker_thread(load_config(deployment.write_config(model={"classes": ["ok", "fraud"]}))) as wait_for:
        wait_for("predictions_total", 20)
    assert "20 of the newest 20 records" in check(deployment, status=0)


def test_flat_events_that_would_all_wait_as_labels_fail(deploy):
    deployment = deploy(topics={"labels": f"labels-{uuid.uuid4().hex}"})
    deployment.send(map(flat, ring_events(5)))
    assert "FAIL features none at 'features', so every record reads as a label" in check(deployment, status=1)


def test_stored_state_is_checked_against_the_configuration(deploy):
    deployment = deploy()
    deployment.send(ring_events(20))
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 20)
        output = check(deployment, status=0)
    assert "has 1 member now" in output
    assert "ok state the stored model of 1 shard is whole, and fits the configuration" in output
    assert "model.gamma was 1.0 and is now 2.0" in check(deployment, status=1, model={"gamma": 2})
    other = {"events": deployment.topics.events, "state": deployment.topics.state}
    assert "belongs to the deployment" in check(deployment, status=1, name=f"{deployment.name}-2", topics=other)

    administer(
        deployment, deployment.admin.delete_topics([deployment.topics.state]), lambda counts: "state" not in counts
    )
    assert f"the state topic {deployment.topics.state} has no snapshot" in check(deployment, status=1)


@pytest.mark.parametrize(
    ("partitioner", "ids", "key", "status", "finding"),
    [
        ("murmur2_random", range(60), "order-{}", 0, "ok pairing 60 ids seen in both topics"),
        ("consistent_random", range(60), "order-{}", 1, r"the producers' partitioner: .*events .* murmur2 .* by CRC32"),
        ("fnv1a_random", range(60, 120), "order-{}", 1, r"different partitioners: .* murmur2 .* by FNV-1a"),
        ("murmur2_random", range(60), "label-{}", 1, "The partitioner gets different keys"),
    ],
    ids=["paired", "other-partitioner", "no-shared-id", "other-keys"],
)
def test_ids_in_different_partitions_are_found_and_the_cause_named(deploy, partitioner, ids, key, status, finding):
    deployment = deploy(
        topics={"partitions": 3, "labels": f"labels-{uuid.uuid4().hex}"}, model={"task": "binary", "shards": 3}
    )
    deployment.send([(f"order-{id_}", json.dumps({"id": id_, "features": [1]})) for id_ in range(60)])
    producer = Producer({"bootstrap.servers": deployment.address, "partitioner": partitioner})
    for id_ in ids:
        producer.produce(deployment.topics.labels[0], json.dumps({"id": str(id_), "label": 1}), key.format(id_))
    assert producer.flush(60) == 0
    assert re.search(finding, check(deployment, status=status))
