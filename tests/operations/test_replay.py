"""`streamlearn replay` on real Kafka."""

import json
import subprocess
import sys

import pytest
from confluent_kafka.admin import NewTopic

from streamlearn.config.load import load_config
from tests.support.command_line import run_command
from tests.support.events import ring_events
from tests.support.worker_thread import worker_thread

# The command, in transactions of ten letters. Its third has reached the broker, or is committed, when it dies.
DYING = """
import os, sys
from streamlearn.cli import main
from streamlearn.commands import replay
from streamlearn.kafka.transactions import TransactionalProducer

replay.LETTERS_AT_ONCE, commit, commits, moment = 10, TransactionalProducer.commit_alone, [], sys.argv.pop()

def commit_or_die(producer):
    commits.append(producer.flush())
    if len(commits) < 3 or moment == "after":
        commit(producer)
    if len(commits) == 3:
        os.kill(os.getpid(), 9)

TransactionalProducer.commit_alone = commit_or_die
main()
"""


def replay(deployment, *options):
    done = run_command("replay", "--config", deployment.config_path, *options)
    assert done.status == 0, done.stderr
    return done.stdout


def contents(messages):
    return sorted((m.partition(), m.key() or b"", m.value(), m.headers() or []) for m in messages)


def test_each_letter_goes_back_once_however_the_command_is_killed_or_repeated(deploy):
    deployment = deploy(
        model={"task": "multiclass", "learner": "dualsgd", "shards": 1},
        topics={"partitions": 3},
        records={"predictions": {"copy_headers": ["reason"]}},
    )
    # The cause: the producer writes `feature`, so nothing can be used until the layout says so.
    events = [{"id": event["id"], "feature": event["features"]} for event in ring_events(100)]
    deployment.send(events, headers=[("reason", b"the user's own")])
    deployment.send([(None, b"{bad"), (b"huge", b"x" * 999_000)], partition=2)
    with worker_thread(deployment.config) as wait_for:
        wait_for("dead_letters_total", 102)
    originals = deployment.read(deployment.topics.events)

    assert "Would send 101 records in all" in replay(deployment, "--dry-run")
    assert len(deployment.read(deployment.topics.events)) == 102
    said = replay(deployment, "--reason", "invalid_json")
    assert "Sent 1 record in all. Sent before: 0. Left: 1." in said
    assert "it was truncated from 999,004 bytes. The original was at partition 2, offset" in said
    for moment in ("before", "after"):
        command = [sys.executable, "-c", DYING, "replay", "--config", deployment.config_path, moment]
        assert subprocess.run(command, capture_output=True, timeout=120).returncode == -9
    assert "Sent 50 records in all. Sent before: 51. Left: 1." in replay(deployment)
    assert "Sent 0 records in all. Sent before: 101. Left: 1." in replay(deployment)

    whole = [message for message in originals if message.key() != b"huge"]
    assert contents(deployment.read_at_least(deployment.topics.events, 203)) == contents(originals + whole)
    with worker_thread(load_config(deployment.write_config(records={"events": {"features": "feature"}}))) as wait_for:
        wait_for("predictions_total", 100)
        wait_for("dead_letters_total", 1)
    assert sorted(int(p["id"]) for p in deployment.predictions(100)) == list(range(100))
    # What failed again is a new dead letter.
    deployment.dead_letters(103)
    assert "Would send 1 record in all" in replay(deployment, "--dry-run")


def test_a_label_goes_back_to_its_own_topic_and_a_strangers_record_is_left(deploy):
    name = deploy().name
    deployment = deploy(name=name, topics={"labels": f"{name}.labels"})
    compacted = NewTopic(deployment.topics.dead_letters, 1, config={"cleanup.policy": "compact"})
    deployment.admin.create_topics([compacted])[compacted.topic].result(60)
    deployment.send([(None, json.dumps({"label": 1}))], topic=deployment.topics.labels[0])
    deployment.send([(b"k", b"no headers")], topic=deployment.topics.dead_letters)
    with worker_thread(deployment.config) as wait_for:
        wait_for("dead_letters_total", 1)
    deployment.dead_letters(2)

    without_labels = run_command("replay", "--config", deployment.write_config(topics={"labels": None})).stdout
    assert "which is no input of this configuration" in without_labels
    said = replay(deployment)
    assert f"Sent 1 record back to {name}.labels, with the reason missing_id" in said
    assert "it lacks a dead letter's headers" in said
    labels = deployment.read_at_least(deployment.topics.labels[0], 2)
    assert [(message.key(), message.value()) for message in labels] == [(None, b'{"label": 1}')] * 2


def test_an_unknown_reason_is_refused_with_the_known_ones(tmp_path):
    done = run_command("replay", "--config", tmp_path / "unread.yaml", "--reason", "json")
    assert (done.status, "is none of invalid_json" in done.stderr) == (2, True)


@pytest.mark.parametrize("late", [False, True])
def test_an_event_with_an_unusable_label_or_time_is_predicted_once_however_often_it_is_replayed(deploy, late):
    model = {"task": "multiclass", "learner": "dualsgd", "classes": [0, 1]}
    deployment, events = deploy(model=model, late_labels={"enabled": late}), ring_events(40)
    odd = [{"label": "pending"}, {"label": ""}, {"label": [1]}, {"time": "soon"}]
    deployment.send(event | odd[at % 4] if at < 8 else event for at, event in enumerate(events[:30]))
    with worker_thread(deployment.config) as wait_for:
        wait_for("dead_letters_total", 6)
        assert "Sent 6 records in all" in replay(deployment)
        wait_for("dead_letters_total", 12)
    assert "Sent 6 records in all" in replay(deployment)
    deployment.send(events[30:])
    mended = load_config(deployment.write_config(model={"classes": [0, 1, "pending"]}))
    with worker_thread(mended) as wait_for:
        wait_for("learned_total", 12)
    served = deployment.predictions(40)
    assert ([own["id"] for own in served], served[-1]["step"]) == ([event["id"] for event in events], 35)
