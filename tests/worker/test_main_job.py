"""The worker as a user meets it, on real Kafka."""

import gzip
import json
import random
import signal
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
from confluent_kafka.admin import NewTopic

import streamlearn
from streamlearn.kafka.cluster import Cluster, Partition
from streamlearn.kafka.fetcher import Fetcher
from streamlearn.state.checkpoint import read_checkpoint
from tests.support.events import ring_events, unbroken_run
from tests.support.foreign import config_with
from tests.support.servers import wait_until

PAPER = {"loss": "logistic", "gamma": 1.0, "lam": 3.36e-5, "budget": 100, "merge": 20, "frequencies": 200}


@pytest.mark.slow
def test_cod_rna_stopped_half_way_gets_the_librarys_prediction_for_every_record(deploy, data_dir, tmp_path):
    lines = gzip.decompress((data_dir / "paper" / "cod-rna.csv.gz").read_bytes()).decode().splitlines()
    rows = [f"{number},{line}" for number, line in enumerate(lines[1:])]
    deployment = deploy(model={"task": "binary", "learner": "dualsgd", **PAPER}, features={"scale": "none"})
    for half in (rows[:165_576], rows[165_576:]):
        (tmp_path / "half.csv").write_text("\n".join([f"id,{lines[0]}", *half]))
        assert deployment.command("produce", tmp_path / "half.csv").returncode == 0
        worker = deployment.start_worker().wait_for("predictions_total", len(half))
        assert worker.metric("learned_total") == worker.metric("latency_seconds_count") == len(half)
        assert 0.02 < worker.metric("mistake_rate") < 0.07
        assert worker.stop() == 0

    table = np.loadtxt(lines[1:], delimiter=",")
    expected = streamlearn.DualSGD(**PAPER).predict_then_learn(table[:, :-1], table[:, -1])
    predictions = deployment.predictions(331_152)
    assert [str(p["id"]) for p in predictions] == [str(number) for number in range(331_152)]
    assert [p["score"] for p in predictions] == expected.tolist()
    assert np.mean([p["prediction"] != y for p, y in zip(predictions, table[:, -1], strict=True)]) < 0.05
    assert read_checkpoint(worker.checkpoints()[-1]).shard.report().totals.learned == 331_152


def test_unusable_records_are_dead_lettered_with_their_bytes_and_the_stream_goes_on(deploy):
    deployment = deploy()
    good = ring_events(20)
    huge = b"x" * 1_040_000
    bad = [(b"k", b"{not json"), (None, b"\xff\xfe"), (b"t", None), (b"h", huge)]
    third = {"id": "third", "features": {"x": 1}, "label": 2}
    deployment.send([*good[:10], *bad, third, *good[10:], {"id": "unlabelled", "features": [1.5, 2]}])
    worker = deployment.start_worker().wait_for("predictions_total", 22)

    letters = {int(dict(m.headers())["offset"]): m for m in deployment.dead_letters(4)}
    reasons = {offset: dict(letter.headers())["reason"] for offset, letter in letters.items()}
    assert reasons == {10: b"invalid_json", 11: b"invalid_json", 13: b"invalid_json", 14: b"unknown_class"}
    assert (letters[10].key(), letters[10].value(), letters[11].value()) == (b"k", b"{not json", b"\xff\xfe")
    assert {("topic", deployment.topics.events.encode()), ("partition", b"0")} < set(letters[10].headers())
    assert json.loads(letters[14].value()) == third
    assert huge.startswith(letters[13].value())
    assert dict(letters[13].headers())["truncated_from"] == b"1040001"
    ids = [event["id"] for event in (*good[:10], third, *good[10:])]
    assert [p["id"] for p in deployment.predictions(22)] == [*ids, "unlabelled"]
    assert deployment.read(deployment.topics.predictions)[0].key() == b"0"
    assert (worker.metric("tombstones_total"), worker.metric("learned_total")) == (1, 20)
    assert worker.metric("dead_letters_total", reason="invalid_json") == 3
    assert worker.output().count("as invalid_json") == worker.output().count("as unknown_class") == 1


def test_missing_topics_are_created_and_ctrl_c_leaves_a_checkpoint(deploy):
    deployment = deploy(topics={"partitions": 3})
    worker = deployment.start_worker().wait_ready()
    cluster = Cluster(deployment.config)
    assert cluster.topics([deployment.topics.state])[deployment.topics.state].partitions == 1
    assert cluster.topic_settings(deployment.topics.state)["retention.ms"] == "-1"

    deployment.send(ring_events(300))
    worker.wait_for("predictions_total", 300).process.send_signal(signal.SIGINT)
    assert worker.wait_exit() == 0
    assert sum(read_checkpoint(path).shard.report().totals.learned for path in worker.checkpoints()) == 300
    (risk,) = (line["message"] for line in map(json.loads, worker.output().splitlines()) if line["level"] != "info")
    assert "has one replica" in risk


def test_interval_checkpoints_are_pruned_and_the_state_topic_trimmed_yet_a_killed_worker_is_restored(deploy):
    short_session = {"session.timeout.ms": 3000}
    deployment = deploy(checkpoint={"interval": "100ms", "keep": 2}, kafka=short_session)
    events = ring_events(600)
    worker = deployment.start_worker()
    for round_ in range(1, 6):
        deployment.send(events[100 * round_ - 100 : 100 * round_])
        worker.wait_for("predictions_total", 100 * round_)
        worker.wait_until(lambda n=round_: worker.output().count(".ckpt") >= n, "a checkpoint")
    worker.wait_until(lambda: len(worker.checkpoints()) == 2, "pruning")
    worker.wait_until(lambda: Cluster(deployment.config).span(deployment.topics.state, 0).first > 0, "trimming")
    worker.kill()

    deployment.send(events[500:])
    successor = deployment.start_worker().wait_for("predictions_total", 100)
    assert deployment.predictions(600) == unbroken_run(deployment.config.shard_settings, events)
    successor.wait_until(lambda: successor.series("lag_records") == [0], "no lag")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_spare_replica_is_ready_and_the_partition_is_loaded_by_one_worker(deploy, protocol):
    deployment = deploy(kafka={"group.protocol": protocol})
    deployment.send(ring_events(50))
    workers = [deployment.start_worker().wait_for("predictions_total", 50), deployment.start_worker().wait_ready()]
    deployment.send(ring_events(50, first_id=50))
    assert len(deployment.predictions(100)) == 100
    assert sorted(worker.metric("partitions") for worker in workers) == [0, 1]
    assert workers[0].series("restores_total") == [0]
    spare = min(workers, key=lambda worker: worker.metric("partitions"))
    assert not [sample for sample in spare.samples() if "partition" in sample.labels]


def test_a_state_topic_that_kafka_would_compact_is_refused_by_name(deploy):
    deployment = deploy()
    topic = NewTopic(deployment.topics.state, 1, config={"cleanup.policy": "compact"})
    deployment.admin.create_topics([topic])[topic.topic].result()
    done = deployment.command("run")
    assert done.returncode == 1
    assert f"state topic {topic.topic} has cleanup.policy=compact" in done.stderr


@pytest.mark.parametrize(
    ("kafka", "partitions", "expected"),
    [
        ({}, 1, (0.01, 10, 2**15)),
        ({}, 256, (0.05, 50, 2**15)),
        ({"fetch.min.bytes": 1}, 1, (0, 100, "1")),
        ({"fetch.wait.max.ms": 500}, 64, (0, "500", None)),
    ],
)
def test_brokers_collect_a_steady_stream_into_batches_unless_the_user_sets_the_pace(
    monkeypatch, kafka, partitions, expected
):
    made = {}
    monkeypatch.setattr("streamlearn.kafka.fetching.Consumer", made.update)
    fetcher = Fetcher(Cluster(config_with(kafka={"bootstrap.servers": "127.0.0.1:1", **kafka})), partitions)
    assert (fetcher.linger_s, made["fetch.wait.max.ms"], made.get("fetch.min.bytes")) == expected


def test_a_poll_gives_each_partitions_records_in_order_and_then_its_end(deploy):
    deployment, read = deploy(topics={"partitions": 8}), defaultdict(list)
    deployment.send(ring_events(3000))
    with closing(Fetcher(Cluster(deployment.config), 8)) as fetcher:
        for number in range(8):
            fetcher.start(Partition(deployment.topics.events, number), 0)

        def has_all_ends():
            for messages, runs in fetcher.poll(700, 0.1):
                for (_, number), start, stop, next_offset, is_end in runs:
                    part = messages[start:stop]
                    assert set(part.partitions) <= {number}
                    read[number] += [*zip(part.offsets, part.keys, strict=True), *[next_offset] * is_end]
            return sum(isinstance(own[-1], int) for own in read.values()) == 8

        wait_until(has_all_ends, "the end of every partition")
    sent = deployment.read(deployment.topics.events)
    for number in range(8):
        own = [(message.offset(), message.key()) for message in sent if message.partition() == number]
        assert read[number] == [*own, len(own)]


def test_an_input_that_is_paused_and_resumed_gives_nothing_that_was_fetched_before(deploy):
    deployment, draw = deploy(), random.Random(0)
    deployment.send(ring_events(5000))
    partition = Partition(deployment.topics.events, 0)
    with closing(Fetcher(Cluster(deployment.config), 1)) as fetcher:
        for offset in draw.sample(range(4900), 20):
            fetcher.start(partition, offset)
            (fetched,) = wait_until(lambda: fetcher.poll(1, 0.1), "a record")
            assert fetched.messages.offsets.tolist() == [offset]
            fetcher.stop(partition)
        assert not fetcher.poll(10, 0)


def test_latest_skips_the_backlog_of_a_first_start_and_nothing_after_it(deploy):
    deployment = deploy(kafka={"auto.offset.reset": "latest"})
    deployment.send(ring_events(10))
    assert deployment.start_worker().wait_ready().stop() == 0
    deployment.send(ring_events(2, first_id=10))
    deployment.start_worker().wait_for("predictions_total", 2)
    assert [p["id"] for p in deployment.predictions(2)] == ["10", "11"]


def test_a_producer_queue_that_keeps_filling_loses_and_repeats_nothing(deploy):
    deployment = deploy(kafka={"queue.buffering.max.messages": 7})
    events = ring_events(300)
    deployment.send(events)
    deployment.start_worker().wait_for("predictions_total", 300)
    assert deployment.predictions(300) == unbroken_run(deployment.config.shard_settings, events)


def test_a_worker_collects_records_for_longer_the_more_shards_they_are_shared_among(monkeypatch):
    monkeypatch.setattr("streamlearn.kafka.fetching.Consumer", dict)
    fetcher, lingers_s = Fetcher(Cluster(config_with(kafka={"bootstrap.servers": "127.0.0.1:1"})), 1), []
    for shards in (0, 1, 3, 64):
        fetcher.serve(shards)
        lingers_s.append(fetcher.linger_s)
    assert lingers_s == [0.01, 0.01, 0.03, 0.045]
