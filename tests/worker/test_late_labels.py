"""Labels on a topic of their own, on real Kafka."""

import json
import uuid

import numpy as np
import pytest

from streamlearn.state.checkpoint import read_checkpoint
from tests.failures.checker import wait_until_consumed
from tests.support.events import ring_events


def with_labels_topic(deploy, **sections):
    name = f"test-{uuid.uuid4().hex[:10]}"
    return deploy(name=name, topics={"labels": f"{name}.labels"}, **sections)


@pytest.mark.slow
def test_a_backlog_of_flights_is_predicted_as_evaluate_does_and_every_label_learned_once(deploy, data_dir, tmp_path):
    deployment = with_labels_topic(deploy, model={"task": "binary"})
    replay = (data_dir / "flights-late-labels.csv.gz", "--event-time", "event_time", "--label-time", "label_time")
    assert deployment.command("produce", *replay).returncode == 0
    first = deployment.start_worker().wait_for("predictions_total", 100_000)
    assert first.stop() == 0
    deployment.start_worker()
    evaluated = deployment.command("evaluate", *replay, "--json", "--predictions", tmp_path / "expected.jsonl")
    assert json.loads(evaluated.stdout)["mistake_rate"] < 0.237

    wait_until_consumed(deployment)
    served = [message.value() for message in deployment.read_at_least(deployment.topics.predictions, 327_346)]
    assert served == (tmp_path / "expected.jsonl").read_bytes().splitlines()
    assert deployment.workers[-1].stop() == 0
    totals = read_checkpoint((first.checkpoints() + deployment.workers[-1].checkpoints())[-1]).shard.report().totals
    assert (totals.learned, totals.duplicate_labels, deployment.dead_letters()) == (327_346, 0, [])


def test_waiting_events_far_larger_than_a_transaction_survive_a_hand_over_while_the_labels_topic_is_idle(deploy):
    deployment = with_labels_topic(deploy)
    values = np.random.default_rng(0).random((12_000, 200)).round(3).tolist()
    deployment.send({"id": row, "features": features} for row, features in enumerate(values))
    first = deployment.start_worker().wait_for("waiting_events", 12_000)
    assert first.stop() == 0
    assert first.checkpoints()[-1].stat().st_size > 16 * 2**20

    deployment.send(({"id": str(row), "label": row % 2} for row in range(12_000)), deployment.topics.labels[0])
    second = deployment.start_worker().wait_for("learned_total", 12_000)
    assert (second.metric("waiting_events"), second.metric("predictions_total")) == (0, 0)


def test_a_label_without_an_event_waits_through_a_restart_and_is_dead_lettered_when_it_expires(deploy):
    deployment = with_labels_topic(deploy, late_labels={"ttl": "100s"})
    stray = json.dumps({"id": "stray", "label": 1, "time": 1_700_000_000}).encode()
    deployment.send([(b"stray", stray)], deployment.topics.labels[0])
    assert deployment.start_worker().wait_for("waiting_labels", 1).stop() == 0

    deployment.send({**event, "time": 1_700_000_000 + 5 * row} for row, event in enumerate(ring_events(40)))
    deployment.start_worker().wait_for("expired_labels_total", 1)
    (letter,) = deployment.dead_letters(1)
    assert (letter.key(), letter.value()) == (b"stray", stray)
    assert {("reason", b"unmatched_label"), ("topic", deployment.topics.labels[0].encode())} < set(letter.headers())
