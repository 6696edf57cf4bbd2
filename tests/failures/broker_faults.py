"""What goes wrong with a ReplicatedCluster under these deployments. Each fault returns once it is whole again."""

import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, TopicPartition

from streamlearn.kafka.group_metadata import writer_of
from streamlearn.kafka.reader import Committed
from tests.failures import faults
from tests.support.broker import Broker
from tests.support.deployment import RECONNECTING

# Longer than a worker's session and its clients' time-outs.
CUT_OFF_S = 15


def wait_for_progress(deployments):
    with ThreadPoolExecutor() as pool:
        list(pool.map(faults.wait_for_progress, deployments))


def transaction_coordinator(cluster, deployment):
    """That of the first shard's owner."""
    properties = {"bootstrap.servers": cluster.address, "group.id": deployment.name, **RECONNECTING}
    reader = Consumer(properties | {"isolation.level": "read_uncommitted"})
    (place,) = reader.committed([TopicPartition(deployment.topics.events, 0)], 60)
    reader.close()
    writer = writer_of(Committed(place.offset, place.metadata))
    return cluster.transaction_coordinator(f"{deployment.name}-{writer.producer}")


def kill(cluster, deployments, node):
    """It stays down until the workers have gone on without it."""
    cluster.brokers[node].kill()
    wait_for_progress(deployments)
    cluster.start()


def freeze(cluster, deployments, node):
    """It wakes once the workers have gone on without it, and still takes itself for a leader."""
    cluster.brokers[node].freeze()
    wait_for_progress(deployments)
    cluster.brokers[node].thaw()
    cluster.wait_until_whole()


def restart_in_turn(cluster):
    for broker in cluster.brokers.values():
        broker.restart()
        cluster.wait_until_whole()


def cut_off(cluster, node):
    """The workers can't reach a broker that the rest of the cluster can, and that therefore stays a leader."""
    with cluster.relays[node].silence():
        # The wait is the fault's length, and nothing depends on how long it is.
        time.sleep(CUT_OFF_S)


def kill_all(cluster):
    with ThreadPoolExecutor() as pool:
        list(pool.map(Broker.kill, cluster.brokers.values()))
    cluster.start()


def restore_without_a_leader(cluster, deployment):
    """The only worker is a new one, which has to wait until a replica of the state is back.

    A partition with three replicas has no leader only while the controllers have no majority either. So the state's
    leader and another broker die, and the one that is left answers without being able to elect anyone.
    """
    leader = cluster.leader(deployment.topics.state)
    for worker in faults.running(deployment):
        worker.kill()
    for node in (leader, leader % 3 + 1):
        cluster.brokers[node].kill()
    worker = deployment.start_worker()
    worker.wait_until(lambda: "waiting " in worker.output(), "the worker saying that it waits", 180)
    cluster.start()
