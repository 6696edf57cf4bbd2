"""Positive labels alone, on real Kafka."""

import csv
import gzip
import json
import uuid
from itertools import islice

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from streamlearn.state.checkpoint import read_checkpoint
from tests.failures import faults
from tests.failures.checker import wait_until_consumed
from tests.support.command_line import run_command
from tests.support.events import ring_events

START_S = 1_700_000_000


def with_window(deploy, window, **sections):
    name = f"test-{uuid.uuid4().hex[:10]}"
    own = {"topics": {"labels": f"{name}.labels"}, "late_labels": {"window": window, "default": 0}, **sections}
    return deploy(**faults.sections(name=name, **own))


def checked(config_path):
    return " ".join(run_command("check", "--config", config_path).stdout.split())


@pytest.mark.parametrize("count", [60_000, pytest.param(288_370, marks=pytest.mark.slow)])
def test_a_worker_that_is_killed_twice_predicts_chargebacks_as_evaluate_does(deploy, data_dir, tmp_path, count):
    with gzip.open(data_dir / "company" / "fraud-handbook.csv.gz", "rt") as file:
        rows = [[*row[:-1], row[-1].replace("0", "")] for row in islice(csv.reader(file), 1 + count)]
    with (tmp_path / "positives.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    ids = ["customer", "terminal"]
    model, features = {"task": "binary", "shards": 1, "flag_rate": 0.01}, {"categorical": ids, "entities": ids}
    deployment = with_window(deploy, "7d", model=model, features=features, checkpoint={"interval": "5s"})
    replay = (tmp_path / "positives.csv", "--event-time", "time", "--label-delay", "6d", "--config")
    assert run_command("produce", *replay, deployment.config_path).status == 0
    # Each commits some predictions. The second then dies with its next transaction open.
    for stage in ("after-commit", "after-offsets"):
        faults.die_at(deployment, stage)
    assert 0 < deployment.committed_offsets()[deployment.topics.events, 0] < count
    worker = deployment.start_worker()
    outputs = ("--json", "--predictions", tmp_path / "expected.jsonl")
    report = run_command("evaluate", *replay, deployment.config_path, *outputs).json()
    assert report["recent"]["roc_auc"] > 0.8
    assert report["default_labels"] > count // 2

    wait_until_consumed(deployment)
    served = [message.value() for message in deployment.read_at_least(deployment.topics.predictions, count)]
    assert served == (tmp_path / "expected.jsonl").read_bytes().splitlines()
    assert worker.stop() == 0
    totals = read_checkpoint(worker.checkpoints()[-1]).shard.report().totals
    assert (totals.learned, totals.default_labels) == (report["learned"], report["default_labels"])
    assert deployment.dead_letters() == []


def test_labels_that_cannot_be_read_yet_hold_windows_open_and_one_that_is_too_late_is_a_dead_letter(deploy):
    deployment = with_window(deploy, "100s")

    def send_events(start, stop):
        deployment.send({"id": at, "features": {"x": at % 10}, "time": START_S + at} for at in range(start, stop))

    def chargeback(at, delay_s=50):
        return str(at), json.dumps({"id": at, "label": 1, "time": START_S + at + delay_s})

    send_events(0, 300)
    assert f"until the labels topic {deployment.topics.labels[0]} has had a record" in checked(deployment.config_path)
    worker = deployment.start_worker().wait_for("predictions_total", 300)
    worker.wait_until(lambda: "windows are held open" in worker.output(), "a warning of the empty labels topic")
    assert worker.metric("learned_total") == 0

    producer = Producer({"bootstrap.servers": deployment.address, "transactional.id": f"labels-{deployment.name}"})
    producer.init_transactions(60)
    for first, last in ((0, 250), (250, 550)):
        producer.begin_transaction()
        for key, value in map(chargeback, range(first, last, 10)):
            producer.produce(deployment.topics.labels[0], value, key)
        assert producer.flush(60) == 0
        if not first:
            producer.commit_transaction(60)
    worker.wait_for("received_labels_total", 25).wait_for("lag_records", 30, topic=deployment.topics.labels[0])
    send_events(300, 600)
    worker.wait_for("predictions_total", 600)
    assert worker.metric("learned_total") == 190

    producer.commit_transaction(60)
    worker.wait_until(lambda: not worker.metric("lag_records"), "the labels being read")
    send_events(600, 612)
    worker.wait_for("learned_total", 490)
    assert (worker.metric("class_labels_total", **{"class": "1"}), worker.metric("default_labels_total")) == (49, 441)
    deployment.send([chargeback(481, 118)], deployment.topics.labels[0])
    worker.wait_for("too_late_labels_total", 1)
    (letter,) = deployment.dead_letters(1)
    assert (letter.key(), dict(letter.headers())["reason"]) == (b"481", b"late_label")


def test_a_transaction_that_stays_open_on_one_events_partition_costs_no_label(deploy):
    deployment = with_window(deploy, "100s", late_labels={"window": "100s", "ttl": "100s", "default": 0})
    admin = deployment.create_topics().admin
    admin.create_partitions([NewPartitions(deployment.topics.events, 2)])[deployment.topics.events].result(60)
    producer = Producer({"bootstrap.servers": deployment.address, "transactional.id": f"events-{deployment.name}"})
    producer.init_transactions(60)
    producer.begin_transaction()
    events = [{"id": at, "features": {"x": at % 3}, "time": START_S + at} for at in range(1200)]
    for event in events[1:1000:2]:
        producer.produce(deployment.topics.events, json.dumps(event), partition=1)
    assert producer.flush(60) == 0
    deployment.send(events[:1000:2], partition=0)
    labels = [{"id": at, "label": 1, "time": START_S + at + 50} for at in range(0, 1200, 3)]
    deployment.send(labels[:300], deployment.topics.labels[0])
    worker = deployment.start_worker().wait_for("predictions_total", 500).wait_for("received_labels_total", 300)
    producer.commit_transaction(60)
    worker.wait_for("predictions_total", 1000)
    deployment.send(labels[300:], deployment.topics.labels[0])
    deployment.send(events[1000:], partition=0)
    worker.wait_for("predictions_total", 1200).wait_for("received_labels_total", 400)
    assert deployment.dead_letters() == []
    assert worker.metric("expired_labels_total") == worker.metric("waiting_labels") == 0
    assert worker.metric("class_labels_total", **{"class": "1"}) >= 150


def test_check_and_the_log_say_so_when_only_one_class_comes_and_there_is_no_default(deploy):
    deployment = deploy(late_labels={"enabled": True})
    deployment.send({"id": at, "features": {"x": at}} for at in range(300))
    deployment.send({"id": at, "label": 1} for at in range(0, 300, 10))
    worker = deployment.start_worker()
    warning = "All 30 labels are of one class"
    assert warning in checked(deployment.config_path)
    mended = deployment.write_config(late_labels={"window": "1d", "default": 0})
    assert "one class" not in checked(mended)
    upside_down = {"late_labels": {"window": "1d", "default": 0}, "model": {"classes": [1, 0], "flag_rate": 0.01}}
    assert "the usual one" in checked(deployment.write_config(**upside_down))
    worker.wait_until(lambda: "labels are of one class" in worker.output(), "the warning")


def test_words_are_dead_lettered_until_model_classes_lists_them_and_a_default_word_needs_that_at_once(deploy):
    deployment = deploy()
    events = [own | {"label": ["ok", "fraud"][own["label"]]} for own in ring_events(600)]
    deployment.send(events[:500])
    refused = deployment.start_worker(late_labels={"window": "1d", "default": "ok"})
    assert (refused.wait_exit(), "model.classes" in refused.output()) == (2, True)
    assert deployment.start_worker().wait_for("dead_letters_total", 500).stop() == 0
    worker = deployment.start_worker(model={"classes": ["ok", "fraud"]})
    assert deployment.command("replay").returncode == 0
    worker.wait_for("learned_total", 500)
    deployment.send(events[500:])
    after = deployment.predictions(600)[500:]
    assert {own["prediction"] for own in after if own["score"] > 0} == {"fraud"}
    assert sum(own["prediction"] == event["label"] for own, event in zip(after, events[500:], strict=True)) > 85
