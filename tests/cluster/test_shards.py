"""`model.shards` on real Kafka: any partitions into one model, and moving to another number of them."""

import json
import uuid

import pytest
from confluent_kafka.admin import NewPartitions, NewTopic

from streamlearn.config.load import load_config
from streamlearn.datafiles import FileOptions, open_events
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.topics import prepare_topics
from streamlearn.state.checkpoint import read_checkpoint
from tests.cluster.test_check import check
from tests.failures.checker import check_promise, wait_until_consumed
from tests.failures.test_refusals import create_with_one_partition, delete
from tests.support.batches import frozen_state
from tests.support.command_line import run_command
from tests.support.deployment import PAPER_MODEL
from tests.support.events import ring_events
from tests.support.servers import wait_until
from tests.support.worker_thread import worker_thread

ONE_MODEL = PAPER_MODEL | {"shards": 1}
START_MS = 1_700_000_000_000


def two_topics(deploy, events, labels, **sections):
    deployment = deploy(topics={"labels": f"labels-{uuid.uuid4().hex}"}, **sections)
    topics = [NewTopic(name, count) for name, count in zip(deployment.topics.inputs, (events, labels), strict=True)]
    for creation in deployment.admin.create_topics(topics).values():
        creation.result(60)
    wait_until(lambda: len(Cluster(deployment.config).topics(list(deployment.topics.inputs))) == 2, "the topics")
    return deployment


def widen(deployment, counts):
    """Returns once the deployment's producer knows."""
    for widening in deployment.admin.create_partitions([NewPartitions(*pair) for pair in counts.items()]).values():
        widening.result(60)

    def known():
        return {topic: len(deployment._producer.list_topics(topic, 60).topics[topic].partitions) for topic in counts}

    wait_until(lambda: known() == counts, "the partitions showing")


def send_labels(deployment, events, key="{}"):
    labels = ((key.format(e["id"]), json.dumps({"id": e["id"], "label": e["label"]})) for e in events)
    deployment.send(labels, deployment.topics.labels[0])


def unlabelled(events):
    return [{"id": event["id"], "features": event["features"]} for event in events]


def test_a_backlog_on_twelve_partitions_gets_the_predictions_of_evaluate(deploy, data_dir, tmp_path):
    path, out = tmp_path / "events.jsonl", tmp_path / "predictions.jsonl"
    with open_events(data_dir / "streams" / "elec2.csv.gz", FileOptions()) as file:
        events = [json.loads(value) for chunk in file for value in chunk.values]
    values = [event | {"time": START_MS + row} for row, event in enumerate(events)]
    path.write_text("".join(json.dumps(event) + "\n" for event in values))
    assert run_command("evaluate", path, "--predictions", out).status == 0
    expected = list(map(json.loads, out.read_text().splitlines()))
    deployment = deploy(topics={"partitions": 12}, model={"task": "binary", "classes": ["DOWN", "UP"]})
    deployment.send(values)
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", len(values))
    served = sorted(deployment.predictions(len(values)), key=lambda prediction: prediction["step"])
    elsewhere = {"partition": None, "offset": None}
    for own, wanted in zip(served, expected, strict=True):
        assert own | elsewhere == wanted | elsewhere
    places = {m.key().decode(): (m.partition(), m.offset()) for m in deployment.read(deployment.topics.events)}
    assert {str(own["id"]): (own["partition"], own["offset"]) for own in served} == places
    assert len({partition for partition, _ in places.values()}) == 12


@pytest.mark.slow
def test_every_flights_label_is_learned_once_from_other_partitions_and_keys(deploy, data_dir):
    deployment, options = (
        two_topics(deploy, 6, 4, model=ONE_MODEL),
        FileOptions(event_time="event_time", label_time="label_time"),
    )
    with open_events(data_dir / "flights-late-labels.csv.gz", options) as file:
        chunks = [*file, *file.last_labels()]
        records = [record for chunk in chunks for record in zip(chunk.keys, chunk.values, chunk.sources, strict=True)]
    deployment.send((key, value) for key, value, is_label in records if not is_label)
    deployment.send(
        ((b"landing-" + key, value) for key, value, is_label in records if is_label), deployment.topics.labels[0]
    )
    worker = deployment.start_worker().wait_for("learned_total", 327_346)
    assert check_promise(deployment) == worker.metric("learned_total") == 327_346
    worker.wait_until(lambda: worker.series("lag_records") == [0, 0], "a lag of nothing in both topics")


def test_partitions_that_are_added_are_read_by_the_running_worker_and_its_standby(deploy):
    deployment, events = two_topics(deploy, 1, 1, model=ONE_MODEL), ring_events(300)
    deployment.send(unlabelled(events[:100]))
    # A static member stays in the group when it leaves, and nobody must wait for that.
    first = deployment.start_worker(kafka={"group.instance.id": "first"}).wait_for("predictions_total", 100)
    workers = [first, deployment.start_worker().wait_ready()]
    wait_until(lambda: sorted(worker.metric("partitions") for worker in workers) == [0, 1], "one standing by")
    widen(deployment, {deployment.topics.events: 5, deployment.topics.labels[0]: 3})
    deployment.send(unlabelled(events[100:]))
    deployment.send([(None, b"{oops")], partition=4)
    send_labels(deployment, events, key="other-{}")
    assert check_promise(deployment) == 301
    assert {own["partition"] for own in deployment.predictions(300)} == set(range(5))
    assert dict(deployment.dead_letters(1)[0].headers())["partition"] == b"4"
    assert [worker.stop() for worker in workers] == [0, 0]
    assert not any("standing by" in worker.output() for worker in workers)


def test_a_shard_for_each_partition_moves_to_fewer_shards_and_then_to_more(deploy):
    deployment, events = two_topics(deploy, 4, 4), ring_events(900)
    prepare_topics(Cluster(deployment.config).with_shards(4))

    def reshard(shards):
        return run_command("reshard", "--config", deployment.write_config(model={"shards": shards}))

    def work(worker, start, labelled):
        deployment.send(unlabelled(events[start : start + 300]))
        send_labels(deployment, events[labelled])
        wait_until_consumed(deployment)
        worker.wait_for("learned_total", labelled.stop - labelled.start)
        return worker

    first = work(deployment.start_worker(model={"shards": 4}), 0, slice(0, 100))
    assert "are running" in reshard(1).stderr
    refused = deployment.start_worker(model={"shards": 1})
    assert refused.wait_exit() == 1
    assert "streamlearn reshard" in refused.output()
    assert first.stop() == 0
    assert "200 events and 0 labels waiting" in reshard(1).stdout
    assert "nothing was changed" in reshard(1).stdout
    assert "was stored with 1 shard(s)" in check(deployment, status=1, model={"shards": 4})

    one = work(deployment.start_worker(), 300, slice(100, 400))
    assert "restored a model of" in one.output()
    assert (one.metric("waiting_events"), one.stop()) == (200, 0)
    assert "has only 4 partition(s)" in reshard(5).stderr
    assert reshard(2).stdout.count("the model of shard 0 of 1") == 2

    pair = [deployment.start_worker(model={"shards": shards}) for shards in (2, None)]
    wait_until(lambda: [worker.metric("partitions") for worker in pair] == [1, 1], "a shard each", 120)
    deployment.send(unlabelled(events[600:]))
    send_labels(deployment, events[400:])
    wait_until(lambda: sum(worker.metric("learned_total") for worker in pair) == 500, "the rest of the labels")
    assert [worker.metric(name) for worker in pair for name in ("waiting_events", "waiting_labels")] == [0] * 4
    assert sorted(int(own["id"]) for own in deployment.predictions(900)) == list(range(900))


def test_a_shard_is_rolled_back_and_relearned_over_all_its_partitions(deploy, tmp_path):
    deployment = deploy(topics={"partitions": 5}, model=ONE_MODEL)
    events = [event | {"time": START_MS + row} for row, event in enumerate(ring_events(3000))]

    def newest_export():
        return run_command("export", "--config", deployment.config_path, "--out", tmp_path).stdout.split()[-1]

    def restore(path, *options):
        assert run_command("restore", path, "--config", deployment.config_path, *options).status == 0
        return read_checkpoint(tmp_path / newest_export())

    paths = []
    for part in (events[:1000], events[1000:]):
        deployment.send(part)
        with worker_thread(deployment.config) as wait_for:
            wait_for("predictions_total", len(part))
        paths.append(newest_export())
    lost, rolled_back, relearned = (
        read_checkpoint(tmp_path / paths[1]),
        restore(paths[0]),
        restore(paths[0], "--relearn"),
    )
    assert (rolled_back.shard.model.learned, rolled_back.header.inputs) == (1000, lost.header.inputs)
    assert [own.shard.generation for own in (lost, rolled_back, relearned)] == [0, 1, 2]
    lost.shard.generation = 2
    assert frozen_state(relearned.shard) == frozen_state(lost.shard)


def test_check_says_what_the_partitions_become_and_whether_labels_reach_their_shard(deploy):
    deployment, events = two_topics(deploy, 6, 4, model=ONE_MODEL), ring_events(60)
    assert "1 model for 6 partitions" in check(deployment, status=0, model={"shards": None})
    assert "both multiples of 3" in check(deployment, status=1, model={"shards": 3})
    deployment.sections["model"] = PAPER_MODEL | {"shards": 2}
    deployment.config = load_config(deployment.write_config())
    deployment.send(unlabelled(events))
    send_labels(deployment, events[:30])
    assert "30 ids seen in both topics, each in the same shard" in check(deployment, status=0)
    send_labels(deployment, events[30:], key="other-{}")
    assert "sit in different shards" in check(deployment, status=1)
    assert "labels may have any keys" in check(deployment, status=0, model={"shards": 1})


def test_a_checkpoint_from_before_the_topic_was_widened_is_relearned_into_one_shard(deploy, tmp_path):
    deployment, events = deploy(), ring_events(60)
    deployment.send(events[:30])
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 30)
    path = run_command("export", "--config", deployment.config_path, "--out", tmp_path).stdout.split()[-1]
    widen(deployment, {deployment.topics.events: 3})
    deployment.send(events[30:])
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 30)
    assert (
        "a model of 60 labels" in run_command("restore", path, "--config", deployment.config_path, "--relearn").stdout
    )


def test_neither_a_labels_topic_that_comes_back_nor_a_smaller_events_topic_is_a_dead_end(deploy, tmp_path):
    deployment = two_topics(deploy, 4, 2, model=PAPER_MODEL | {"shards": 2}, late_labels={"enabled": True})
    deployment.send(ring_events(30))
    with worker_thread(deployment.config) as wait_for:
        wait_for("predictions_total", 30)

    def command(*arguments, shards, **changes):
        return run_command(*arguments, "--config", deployment.write_config(model={"shards": shards}, **changes))

    assert "both multiples of 4" in command("reshard", shards=4).stderr
    assert command("reshard", shards=1, topics={"labels": None}).status == 0
    assert "the stored model of 1 shard is whole" in check(deployment, status=0, model={"shards": 1})
    assert command("reshard", shards=2).status == 0

    first = [
        path
        for path in command("export", "--out", tmp_path, shards=2).stdout.split()
        if f"{deployment.name}-0-" in path
    ]
    delete(deployment, deployment.topics.events)
    create_with_one_partition(deployment, deployment.topics.events)
    assert command("restore", first[-1], "--from", "earliest", shards=1).status == 0
    check(deployment, status=0, model={"shards": 1})
