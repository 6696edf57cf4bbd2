"""Clusters that differ from current Apache Kafka. Each difference is planted in a client of the real broker."""

import gc

import psutil
import pytest

from streamlearn.kafka import cluster as cluster_module
from streamlearn.kafka import topics
from streamlearn.kafka.clients import Clients, Unavailable
from streamlearn.kafka.cluster import Cluster, Topic, id_or_name
from streamlearn.kafka.group_metadata import GroupMetadata
from tests.cluster.test_check import check
from tests.failures.checker import check_promise
from tests.support.command_line import run_command
from tests.support.deployment import Deployment
from tests.support.events import ring_events
from tests.support.servers import free_port
from tests.support.worker_thread import worker_thread


def hide_topic_ids(patch):
    patch.setattr(cluster_module, "id_or_name", lambda _id, name: id_or_name("AAAAAAAAAAAAAAAAAAAAAA", name))


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("address", ["a.servicebus.windows.net:9093", "SASL_SSL://A.ServiceBus.ChinaCloudApi.cn:9093"])
def test_event_hubs_is_refused_by_name_before_any_client_is_made(tmp_path, monkeypatch, command, address):
    monkeypatch.setattr(Clients, "make", lambda *_: pytest.fail("a client was made"))
    finished = run_command(command, "--config", Deployment(address, tmp_path).config_path)
    assert finished.status == 1
    assert "Azure Event Hubs isn't supported" in finished.stdout + finished.stderr


def test_brokers_that_do_not_fence_by_group_are_refused_by_check_and_the_worker(deploy, monkeypatch):
    deployment, encode = deploy().create_topics(), GroupMetadata.encode
    assert "ok fencing" in check(deployment, status=0)
    # Before 2.5, the request has no place for the member or its generation.
    monkeypatch.setattr(GroupMetadata, "encode", lambda own: encode(own._replace(member="", generation=-1)))
    hide_topic_ids(monkeypatch)
    assert "as Apache Kafka before 2.5 does" in check(deployment, status=1)
    finished = run_command("run", "--config", deployment.config_path)
    assert (finished.status, "as Apache Kafka before 2.5 does" in finished.stderr) == (1, True)
    assert set(deployment.committed_offsets().values()) == {0}


def test_a_model_outlives_restarts_without_topic_ids_and_the_upgrade_that_brings_them(deploy, monkeypatch):
    deployment = deploy()
    for number, has_ids in enumerate([False, False, True, False]):
        deployment.send(ring_events(10, seed=number, first_id=10 * number))
        with monkeypatch.context() as patch:
            if not has_ids:
                hide_topic_ids(patch)
            with worker_thread(deployment.config) as wait_for:
                wait_for("predictions_total", 10)
            assert ("warn topic ids" in check(deployment, status=0)) != has_ids
    assert check_promise(deployment) == 40


def test_a_cluster_that_refuses_segment_bytes_gets_the_state_topic_without_it(deploy, monkeypatch):
    deployment = deploy()
    monkeypatch.setattr(topics, "_STATE_SEGMENT", {"segment.bytes": "1"})
    assert f"{deployment.topics.state} doesn't exist yet; the worker will create it" in check(deployment, status=0)
    settings = Cluster(deployment.create_topics().config).topic_settings(deployment.topics.state)
    assert (settings["retention.ms"], settings["segment.bytes"]) == ("-1", str(2**30))


@pytest.mark.parametrize(
    ("replicas", "in_sync", "settings", "cause"),
    [
        (1, 1, {}, "has one replica"),
        (3, 1, {"min.insync.replicas": "2"}, "only one replica in sync"),
        (3, 3, {"min.insync.replicas": "1"}, "min.insync.replicas=1"),
        (3, 3, {"min.insync.replicas": "2", "unclean.leader.election.enable": "true"}, "unclean"),
        (3, 2, {"min.insync.replicas": "2", "unclean.leader.election.enable": "false"}, None),
    ],
)
def test_each_way_in_which_one_broker_could_take_the_model_with_it_is_named(replicas, in_sync, settings, cause):
    risk = topics.replication_risk("fraud.state", Topic("id", 1, replicas=replicas, in_sync=in_sync), settings)
    assert cause in risk if cause else risk is None


def test_admin_clients_that_were_replaced_leave_no_threads_behind(tmp_path):
    cluster, process = Cluster(Deployment(f"127.0.0.1:{free_port()}", tmp_path).config), psutil.Process()
    before = process.num_threads()
    gc.disable()
    try:
        for _ in range(20):
            with pytest.raises(Unavailable):
                cluster.brokers(0.01)
        assert process.num_threads() < before + 20
    finally:
        gc.enable()
