"""A few of the faults that `make cluster-soak` draws, and a start on a cluster that isn't whole."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import NewTopic

from streamlearn.kafka.clients import retrying
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.topics import STATE_SETTINGS, prepare_topics
from tests.failures import broker_faults, faults
from tests.failures.checker import check_promise
from tests.failures.load import Load
from tests.support.broker_runtimes import NoKafkaError
from tests.support.command_line import run_command
from tests.support.deployment import Deployment
from tests.support.events import ring_events
from tests.support.replicated import ReplicatedCluster
from tests.support.servers import unavailable, wait_until


@pytest.fixture(scope="module")
def shared_cluster(kafka_runtime, tmp_path_factory):
    try:
        cluster = ReplicatedCluster(tmp_path_factory.mktemp("cluster"))
    except NoKafkaError:
        unavailable("needs Java 17+ and Maven, since three brokers don't run in Docker")
    with cluster:
        yield cluster
    for broker in cluster.brokers.values():
        shutil.rmtree(broker.directory / "data", ignore_errors=True)


@pytest.fixture
def cluster(shared_cluster):
    """Whole, whatever the test before left of it."""
    shared_cluster.start()
    return shared_cluster


def checked(deployment):
    finished = run_command("check", "--config", deployment.config_path)
    assert finished.status == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.mark.parametrize("role", ["transaction", pytest.param("group", marks=pytest.mark.slow)])
def test_a_worker_rides_out_a_killed_coordinator_and_a_frozen_leader(cluster, tmp_path, role):
    sections = faults.sections(name=f"riding-{role}", late=True, shards=1)
    # The transaction's time-out is the default.
    sections["kafka"] = {"session.timeout.ms": 45_000}
    with Deployment(cluster.address, tmp_path, **sections) as deployment:
        with Load(deployment, 500, round_s=0.2) as load:
            worker = deployment.start_worker()
            faults.wait_for_progress(deployment)
            coordinators = {
                "transaction": broker_faults.transaction_coordinator(cluster, deployment),
                "group": cluster.group_coordinator(deployment.name),
            }
            broker_faults.kill(cluster, [deployment], coordinators[role])
            broker_faults.freeze(cluster, [deployment], cluster.leader(deployment.topics.state))
        assert check_promise(deployment) > load.events > 0
        assert worker.stop() == 0, worker.output()
        assert " in time" not in worker.output(), "no commit waits for its time-out"
        assert "destroy the model" not in worker.output() + checked(deployment)


def test_with_a_broker_down_new_topics_get_three_replicas_and_a_state_without_a_leader_is_waited_for(cluster, tmp_path):
    with Deployment(cluster.address, tmp_path) as frail, Deployment(cluster.address, tmp_path) as new:
        alone = NewTopic(frail.topics.state, 1, replica_assignment=[[1]], config=STATE_SETTINGS)
        frail.admin.create_topics([alone])[alone.topic].result(60)
        frail.send(ring_events(100))
        assert f"the state topic {alone.topic} has one replica" in checked(frail)
        assert frail.start_worker().wait_for("predictions_total", 100).stop() == 0
        # Each takes a broker at random for the controller, so some of them will take the dead one.
        clients = [Cluster(frail.config) for _ in range(12)]
        assert {own.connect(30) for own in clients} == {3}

        cluster.brokers[1].kill()
        cluster.wait_for(lambda metadata: len(metadata.brokers) == 2, "the broker being missed")
        worker = frail.start_worker()
        with ThreadPoolExecutor(len(clients)) as pool:
            found = pool.map(lambda own: retrying(lambda: own.topics([alone.topic]), 60), clients)
            assert {own[alone.topic].leaderless for own in found} == {frozenset([0])}
        layout = retrying(lambda: prepare_topics(Cluster(new.config)), 60)
        assert ({topic.replicas for topic in layout.topics.values()}, layout.risk) == ({3}, None)
        worker.wait_until(lambda: "waiting " in worker.output(), "the worker saying that it waits", 120)
        assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)

        cluster.start()
        frail.send(ring_events(100, first_id=100))
        assert check_promise(frail) == 200
        assert "has one replica" in worker.wait_ready().output()


def test_a_shard_goes_on_without_an_input_partition_that_has_no_leader(cluster, tmp_path):
    with Deployment(cluster.address, tmp_path) as deployment:
        events = NewTopic(deployment.topics.events, 2, replica_assignment=[[2], [1]])
        deployment.admin.create_topics([events])[events.topic].result(60)
        cluster.wait_until_whole()
        deployment.send(ring_events(100), partition=1)
        deployment.send(ring_events(100, first_id=100), partition=0)
        cluster.brokers[1].kill()
        cluster.wait_for(lambda metadata: len(metadata.brokers) == 2, "the broker being missed")
        deployment.start_worker().wait_for("predictions_total", 100)
        assert {prediction["partition"] for prediction in deployment.predictions(100)} == {0}

        cluster.start()
        assert check_promise(deployment) == 200


@pytest.mark.slow
def test_requests_follow_a_leader_and_a_coordinator_to_another_broker(cluster, tmp_path):
    with Deployment(cluster.address, tmp_path) as deployment:
        topic = deployment.topics.state
        # Each has its own client, since one request's answer can mend what the client remembers for another.
        reading, trimming, describing = (Cluster(deployment.config) for _ in range(3))

        def ask_all():
            retrying(lambda: trimming.trim(topic, 0, 0), 60)
            return retrying(lambda: reading.span(topic, 0), 60), retrying(describing.group, 60).members

        retrying(Cluster(deployment.config).group, 60)
        home = cluster.group_coordinator(deployment.name)
        new = NewTopic(topic, 1, replica_assignment=[[home, *(cluster.brokers.keys() - {home})]])
        deployment.admin.create_topics([new])[topic].result(60)
        cluster.wait_until_whole()
        cluster.brokers[home].stop()
        assert ask_all() == ((0, 0), ())

        # The broker that the clients remember stays up, so nothing times out.
        cluster.start()
        wait_until(
            lambda: cluster.leader(topic) == cluster.group_coordinator(deployment.name) == home, "both back", 180
        )
        assert ask_all() == ((0, 0), ())
