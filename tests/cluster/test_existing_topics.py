"""Workers on real Kafka, with the producers, formats and topic settings that a company already has."""

import json
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import NewTopic
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamlearn.errors import BrokerError
from streamlearn.kafka.cluster import Cluster
from streamlearn.state.checkpoint import read_checkpoint
from tests.support.command_line import run_command
from tests.support.events import ring_events, unbroken_run
from tests.support.foreign import BY_TOPIC, POINT, avro_writer, client_of, flat
from tests.support.registry import LoopbackRegistry
from tests.support.servers import program
from tests.support.worker_thread import worker_thread

CODECS = ("gzip", "snappy", "lz4", "zstd")
FLAT_AVRO = {"format": "avro", "features": "."}


@pytest.fixture
def registry():
    with LoopbackRegistry() as running:
        yield running


def create(deployment, names, settings):
    for future in deployment.admin.create_topics([NewTopic(name, 1, config=settings) for name in names]).values():
        future.result(60)
    deployment.create_topics()


@pytest.mark.slow
def test_events_from_javas_producer_and_from_kcat_are_scored_under_every_codec(deploy, broker):
    deployment = deploy().create_topics()
    topic, kcat = deployment.topics.events, program("kcat", "kcat")

    def lines(source):
        # Repetitive, because librdkafka sends uncompressed what compression doesn't shrink.
        return "".join(f"{source}-{row}|{json.dumps({'features': [row] * 20})}\n" for row in range(50)).encode()

    def send(codec):
        subprocess.run(
            [kcat, "-P", "-b", broker.address, "-t", topic, "-K|", "-z", codec],
            input=lines(f"kcat-{codec}"),
            check=True,
        )
        options = (
            "--compression-codec",
            codec,
            "--reader-property",
            "parse.key=true",
            "--reader-property",
            "key.separator=|",
        )
        tool = "org.apache.kafka.tools.ConsoleProducer"
        broker.run_tool(
            tool, "--bootstrap-server", broker.address, "--topic", topic, *options, stdin=lines(f"java-{codec}")
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send, CODECS))
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 400)
    sent = [f"{source}-{codec}-{row}" for source in ("java", "kcat") for codec in CODECS for row in range(50)]
    assert sorted(p["id"] for p in deployment.predictions(400)) == sorted(sent)


def test_a_registry_outage_holds_records_back_while_the_worker_stays_live_and_can_be_stopped(deploy, registry):
    records = {"events": FLAT_AVRO, "predictions": {"format": "avro", "copy_headers": ["traceparent"]}}
    deployment = deploy(records=records, schema_registry={"url": registry.url, "timeout": 600})
    events, topic = ring_events(300), deployment.topics.predictions
    values = []
    for version in range(3):
        write = avro_writer(registry, POINT | {f"new{version}": ["null", "int"]})
        values.append([(e["id"], write(flat(e) | {f"new{version}": None})) for e in events[100 * version :][:100]])
    unknown = (b"lost", b"\0\0\0\x27\x0f\2a")
    headers = [("traceparent", b"00-4bf9-00f0-01"), ("other", b"x")]
    deployment.send(values[0][:50], headers=headers)
    worker = deployment.start_worker().wait_for("predictions_total", 50)

    registry.stop()
    deployment.send([*values[0][50:], *values[1], unknown], headers=headers)
    worker.wait_for("registry_errors_total", 3).wait_for("predictions_total", 100)
    assert (worker.metric("predictions_total"), worker.metric("dead_letters_total")) == (100, 0)
    assert worker.get("/healthz")[0] == worker.get("/readyz")[0] == 200
    assert f"the Schema Registry at {registry.url} failed in fetching schema" in worker.output()

    registry.start()
    worker.wait_for("predictions_total", 200).wait_for("dead_letters_total", 1, reason="unknown_schema")
    assert worker.metric("aborts_total") == 0

    registry.fault, asked = "hang", len(registry.requests)
    deployment.send(values[2], headers=headers)
    worker.wait_until(lambda: len(registry.requests) > asked, "a request that is never answered")
    assert worker.stop(timeout_s=60) == 0

    registry.fault = None
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 100)
    messages, read = deployment.read_at_least(topic, 300), AvroDeserializer(client_of(registry), conf=BY_TOPIC)
    found = [read(message.value(), SerializationContext(topic, MessageField.VALUE)) for message in messages]
    expected = unbroken_run(deployment.config.shard_settings, events)
    assert [(p["id"], p["score"]) for p in found] == [(p["id"], p["score"]) for p in expected]
    assert {tuple(message.headers()) for message in messages} == {(headers[0],)}
    (letter,) = deployment.dead_letters(1)
    assert ((letter.key(), letter.value()), letter.headers()[0]) == (unknown, headers[0])


@pytest.mark.parametrize("prediction_format", ["json", "avro"])
def test_two_avro_topics_are_merged_by_their_own_times_live_and_when_relearned(
    deploy, registry, tmp_path, prediction_format
):
    records = {"events": FLAT_AVRO | {"time": "at"}, "labels": {"label": "truth"}}
    records["predictions"] = {"format": prediction_format}
    deployment = deploy(
        topics={"labels": f"labels-{uuid.uuid4().hex}"}, records=records, schema_registry={"url": registry.url}
    )
    with worker_thread(deployment.config) as wait_for:
        wait_for("partitions", 1)
    assert run_command("export", "--config", deployment.config_path, "--out", tmp_path / "start").status == 0
    events = ring_events(100)
    event = avro_writer(registry, {"id": "string", "x": "double", "y": "double", "at": "long"})
    label = avro_writer(registry, {"id": "string", "truth": "int", "at": "long"})
    deployment.send([(None, event(flat(e) | {"at": 10 * row})) for row, e in enumerate(events)])
    labels = [(None, label({"id": e["id"], "truth": e["label"], "at": 10 * row + 25})) for row, e in enumerate(events)]
    deployment.send(labels, deployment.topics.labels[0])
    with worker_thread(deployment.config) as wait_for:
        wait_for("learned_total", 100)
    if prediction_format == "json":
        assert [p["step"] for p in deployment.predictions(100)] == [max(0, row - 2) for row in range(100)]

    def live_report(folder):
        exported = run_command("export", "--config", deployment.config_path, "--out", tmp_path / folder)
        return read_checkpoint(tmp_path / exported.stdout.split()[-1]).shard.report()

    before = live_report("before")
    start = min((tmp_path / "start").iterdir())
    assert run_command("restore", start, "--config", deployment.config_path, "--relearn").status == 0
    before.generation += 1
    assert live_report("after") == before
    assert before.totals.learned == 100


def test_restoring_needs_no_registry_and_unreadable_labels_do_not_hold_up_events(deploy, registry, monkeypatch):
    monkeypatch.setattr("streamlearn.worker.intake._PATIENCE_S", 0.2)
    records = {"labels": {"format": "avro"}}
    deployment = deploy(
        topics={"labels": f"labels-{uuid.uuid4().hex}"}, records=records, schema_registry={"url": registry.url}
    )
    labels = [
        avro_writer(registry, {"id": "int", "label": kind})({"id": row, "label": 1})
        for row, kind in enumerate(("int", "long"))
    ]
    deployment.send([{"id": 0, "features": [1]}])
    deployment.send([(None, labels[0])], deployment.topics.labels[0])
    with worker_thread(deployment.config) as wait_for:
        wait_for("learned_total", 1)

    registry.stop()
    deployment.send([(None, labels[1])], deployment.topics.labels[0])
    deployment.send([{"id": 1, "features": [2]}])
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 1)
        registry.start()
        wait_for("learned_total", 1)
    assert [p["step"] for p in deployment.predictions(2)] == [0, 1]


KEYLESS = [
    (None, b'{"id": 7, "features": [1]}'),
    (None, b'{"features": [1]}'),
    (None, b"{bad"),
    (b"k", b'{"features": [1]}'),
]


def test_keyless_records_get_keys_on_compacted_topics(deploy):
    deployment = deploy()
    topics = deployment.topics
    create(deployment, [topics.predictions, topics.dead_letters], {"cleanup.policy": "compact"})
    deployment.send(KEYLESS)
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 3)
    assert [message.key() for message in deployment.read_at_least(topics.predictions, 3)] == [b"7", b"0:1", b"k"]
    assert deployment.dead_letters(1)[0].key() == f"{topics.events}:0:2".encode()


def test_compaction_that_the_worker_could_not_see_stops_it_with_the_cause(deploy, monkeypatch):
    deployment = deploy()
    create(deployment, [deployment.topics.predictions], {"cleanup.policy": "compact"})
    deployment.send(KEYLESS)
    monkeypatch.setattr(Cluster, "topic_settings", lambda self, name: None)
    with (
        pytest.raises(BrokerError, match="A compacted topic refuses records without a key"),
        worker_thread(deployment.config) as wait_for,
    ):
        wait_for("aborts_total", 3)


def test_a_header_whose_name_is_not_utf_8_does_not_stop_the_worker(deploy, broker):
    deployment = deploy(records={"predictions": {"copy_headers": ["traceparent"]}}).create_topics()
    command = [program("kcat", "kcat"), "-P", "-b", broker.address, "-t", deployment.topics.events, "-H", b"\xff=1"]
    subprocess.run(command, input=b'{"id": 1, "features": [1]}\n', check=True)
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 1)
    assert [p["id"] for p in deployment.predictions(1)] == [1]


def test_under_another_layout_produce_refuses_and_evaluate_says_what_it_reads(deploy, tmp_path):
    deployment = deploy(records={"events": {"features": "."}}, features={"exclude": ["leak"]})
    data = tmp_path / "data.csv"
    data.write_text("x,leak,label\n" + "".join(f"{row},{row % 2},{row % 2}\n" for row in range(20)))
    produced = run_command("produce", data, "--config", deployment.config_path)
    assert (produced.status, Cluster(deployment.config).topics([deployment.topics.events])) == (2, {})
    assert "sends JSON in the default layout" in produced.stderr
    evaluated = run_command("evaluate", data, "--config", deployment.config_path, "--save", tmp_path / "m.ckpt")
    assert "describes the topic, not data files" in evaluated.stderr
    assert read_checkpoint(tmp_path / "m.ckpt").shard.report().features == 1
