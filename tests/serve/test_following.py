"""`serve` beside workers, on real Kafka."""

from itertools import chain

import pytest

from streamlearn.config.load import load_config
from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.partitioners import default_partition
from tests.support.command_line import run_command
from tests.support.deployment import Deployment
from tests.support.events import ring_events
from tests.support.serve_thread import serve_thread
from tests.support.shop import shop_events, with_late_labels
from tests.support.worker_thread import worker_thread


def same_as_the_workers(deployment, server, event):
    """Asks `serve`, and then sends the same event to the idle workers. Gives the prediction."""
    event = {key: value for key, value in event.items() if key != "label"}
    (answer,) = server.wait_current().predict([event])
    deployment.send([event])
    (published,) = server.wait_until(lambda: [p for p in deployment.predictions() if p["id"] == event["id"]], "it")
    assert answer == published | {"offset": None}
    return answer


def test_it_gives_the_workers_score_through_snapshots_and_a_restart_and_joins_no_group(deploy):
    features = {"categorical": ["zip"], "entities": ["customer"]}
    deployment = deploy(
        model={"task": "binary"},
        features=features,
        late_labels={"enabled": True},
        checkpoint={"interval": "300ms", "keep": 1},
    )
    events = shop_events("binary", 3000)
    records, probes = with_late_labels(events, 40), iter(shop_events("binary", 9, seed=1, first_id=3000))
    # It may start before there is a state topic.
    server, sent, steps = deployment.start_serve(), 0, []
    for stops in ((1500, 3000), (4500, len(records))):
        with worker_thread(deployment.config) as wait_for:
            first = sent
            for stop in stops:
                deployment.send(records[sent:stop])
                sent = stop
                wait_for("received_labels_total", sum("label" in record for record in records[first:stop]))
                probe = next(probes) | {"time": records[stop - 1]["time"]}
                wait_for("predictions_total", sum("features" in own for own in records[first:stop]) + len(steps) % 2)
                steps.append(same_as_the_workers(deployment, server, probe)["step"])
            assert len(Cluster(deployment.config).group().members) == 1
    assert steps == sorted(set(steps))
    assert steps[-1] == sum("label" in record for record in records)
    assert server.stop() == 0
    assert '"warning"' not in server.output().partition("serving generation")[2]


def test_with_several_shards_each_event_is_scored_by_its_own_also_after_resharding(deploy):
    deployment = deploy(model={"task": "binary", "learner": "dualsgd", "shards": 3}, topics={"partitions": 4})
    deployment.send(ring_events(600))
    # Their ids are of each partition in turn.
    pools = [
        [own for own in ring_events(99, 1, 600) if default_partition(own["id"].encode(), 4) == at] for at in range(4)
    ]
    probes = chain.from_iterable(zip(*pools, strict=False))
    with serve_thread(deployment) as server:
        with worker_thread(deployment.config) as wait_for:
            wait_for("learned_total", 600)
            answers = [same_as_the_workers(deployment, server, next(probes)) for _ in range(4)]
        assert len({answer["step"] for answer in answers}) == 3
        path = deployment.write_config(model={"shards": 1})
        assert run_command("reshard", "--config", path).status == 0
        with worker_thread(load_config(path)):
            assert len({same_as_the_workers(deployment, server, next(probes))["step"] for _ in range(3)}) == 1
        assert len(server.model()["shards"]) == 1


def test_it_refuses_another_deployments_state_topic_and_a_damaged_one(deploy):
    owner = deploy()
    owner.send(ring_events(1))
    with worker_thread(owner.config) as wait_for:
        wait_for("learned_total", 1)
    stranger = deploy(topics={"state": owner.topics.state})
    with pytest.raises(StateError, match="belongs to the deployment"), serve_thread(stranger) as server:
        server.wait_ready()
    owner.send([(owner.name, b"junk")], topic=owner.topics.state)
    with pytest.raises(StateError, match="is cut short"), serve_thread(owner) as server:
        server.wait_ready()


@pytest.mark.slow
def test_while_kafka_is_away_it_answers_and_tells_its_age_and_then_catches_up(start_broker, tmp_path):
    broker, events = start_broker(), ring_events(200)
    with Deployment(broker.address, tmp_path) as deployment, serve_thread(deployment) as server:
        deployment.send(events[:100])
        with worker_thread(deployment.config) as wait_for:
            wait_for("learned_total", 100)
        before = server.wait_current().predict(events[-1:])
        broker.kill()
        server.wait_for("serve_model_age_seconds", 2)
        assert (server.predict(events[-1:]), server.get("/readyz")[0]) == (before, 200)
        broker.start()
        deployment.send(events[100:])
        worker = deployment.start_worker().wait_for("learned_total", 100)
        assert server.wait_current().predict(events[-1:])[0]["step"] == 200
        worker.kill()
