"""Input that Kafka no longer has is skipped on request, and nothing else is skipped or repeated."""

import re
import uuid
from contextlib import closing

import pytest

from streamlearn.commands.installing import install
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.topics import prepare_topics
from streamlearn.worker.durable import with_offsets
from streamlearn.worker.recovery import Recovery
from tests.cluster.test_shards import send_labels, unlabelled
from tests.failures.test_refusals import delete, empty
from tests.support.command_line import run_command
from tests.support.events import ring_events
from tests.support.servers import wait_until
from tests.support.worker_thread import worker_thread

EVENTS = ring_events(120)


@pytest.fixture
def stopped(deploy):
    """It has predicted 100 events, of which 60 wait for their labels. Twenty more are unread."""
    deployment = deploy(topics={"labels": f"labels-{uuid.uuid4().hex}"})
    deployment.send(unlabelled(EVENTS[:100]))
    send_labels(deployment, EVENTS[:40])
    with worker_thread(deployment.config) as wait_for:
        wait_for("learned_total", 40)
        wait_for("predictions_total", 100)
    deployment.send(unlabelled(EVENTS[100:]))
    return deployment


def command(deployment, *arguments):
    return run_command(*arguments, "--config", deployment.config_path)


def follow_the_advice(deployment, cause):
    status = command(deployment, "status")
    assert status.status == 1
    assert re.search(f"a worker can't start: .*{cause}", status.stdout)
    (advice,) = re.findall("`streamlearn (.*?) --config FILE`", status.stdout)
    done = command(deployment, *advice.split())
    assert done.status == 0, done.stderr
    return done.stdout


def go_on(deployment, labels):
    """Every event has been predicted once, by the same model, and has waited for its label."""
    with worker_thread(deployment.config) as wait_for:
        wait_for("learned_total", labels)
        wait_for("predictions_total", 20)
    assert [own["offset"] for own in deployment.predictions(120)] == list(range(120))
    (shard,) = command(deployment, "status", "--json").json()["shards"]
    assert (shard["learned"], shard["waiting_labels"], shard["generation"]) == (40 + labels, 0, 0)


def test_one_label_that_retention_took_is_all_that_is_skipped(stopped):
    send_labels(stopped, EVENTS[40:41])
    empty(stopped, stopped.topics.labels[0])
    send_labels(stopped, EVENTS[41:])
    said = follow_the_advice(stopped, "retention removed offsets 40 to 40")
    assert said.splitlines()[1:] == [f"  Skips 1 offset of {stopped.topics.labels[0]}: those records were never read."]
    go_on(stopped, 79)


def test_a_labels_topic_that_was_made_again_is_read_from_its_start_and_the_events_go_on(stopped):
    delete(stopped, stopped.topics.labels[0])
    stopped.create_topics()
    stopped._producer = None
    send_labels(stopped, EVENTS[40:])
    assert f"offset 100 of {stopped.topics.events} and offset 0 of" in follow_the_advice(stopped, "re-created")
    go_on(stopped, 80)


def test_what_is_skipped_and_what_is_repeated_are_reported_apart(stopped):
    send_labels(stopped, EVENTS[40:45])
    empty(stopped, stopped.topics.labels[0])
    wait_until(lambda: Cluster(stopped.config).span(stopped.topics.labels[0], 0).first == 45, "the deletion")
    said = command(stopped, "restore", "--from", "earliest").stdout
    assert f"Skips 5 offsets of {stopped.topics.labels[0]}" in said
    assert f"Repeats 100 offsets of {stopped.topics.events}" in said


def test_a_partition_that_lost_its_end_goes_on_from_there(stopped):
    """No client can truncate a log, so the stored offset is put past the end."""
    cluster = Cluster(stopped.config)
    with closing(Reader(cluster)) as reader:
        shard = Recovery(cluster, reader).load(0)
    shard.inputs = with_offsets(shard.inputs, [100, 47])
    install(cluster, prepare_topics(cluster), [shard], {}, [])
    said = follow_the_advice(stopped, "the broker has lost records")
    assert "ends 7 offsets before" in said
    assert "Repeats" not in said
    send_labels(stopped, EVENTS[40:])
    go_on(stopped, 80)
