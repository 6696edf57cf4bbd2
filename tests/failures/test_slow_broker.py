"""The transactional producer while its broker is frozen."""

import threading
import weakref
from collections import Counter

import pytest
from confluent_kafka import Producer

from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.topics import prepare_topics
from streamlearn.kafka.transactions import Aborted, TransactionalProducer
from tests.support.deployment import Deployment
from tests.support.servers import wait_until


def test_a_slow_call_is_made_once_and_one_that_is_given_up_commits_no_part(start_broker, tmp_path, monkeypatch):
    broker, calls, clients = start_broker(), Counter(), []

    class Watched(Producer):
        def __init__(self, properties):
            super().__init__(properties)
            clients.append(weakref.ref(self))

        def init_transactions(self, timeout_s):
            calls["init"] += 1
            super().init_transactions(timeout_s)

        def commit_transaction(self, timeout_s):
            calls["commit"] += 1
            super().commit_transaction(timeout_s)

    monkeypatch.setattr("streamlearn.kafka.transactions.Producer", Watched)
    monkeypatch.setattr("streamlearn.kafka.transactions._REPLACE_UNPREPARED_AFTER_S", 120)
    with Deployment(broker.address, tmp_path) as deployment:
        cluster = Cluster(deployment.config)
        prepare_topics(cluster)
        producer, topic = TransactionalProducer(cluster), cluster.config.topics.predictions
        broker.freeze()
        assert not any(producer.prepare(0.1) for _ in range(3))
        broker.thaw()
        wait_until(producer.prepare, "a coordinator")

        producer.begin()
        producer.write(topic, None, b"slow", partition=0)
        broker.freeze()
        threading.Timer(1, broker.thaw).start()
        producer.commit_alone()
        assert calls == {"init": 1, "commit": 1}

        producer.begin()
        producer.write(topic, None, b"delivered", partition=0)
        producer.flush()
        broker.freeze()
        producer.write(topic, None, b"undelivered", partition=0)
        monkeypatch.setattr(producer, "_timeout_s", 0.5)
        with pytest.raises(Aborted, match="didn't commit in time"):
            producer.commit_alone()
        producer.abort()
        broker.thaw()
        # Until the next one is prepared, nothing fences it.
        wait_until(lambda: clients[0]() is None, "the replaced client's end")
        wait_until(producer.prepare, "a coordinator")
        assert [record.value() for record in deployment.read(topic)] == [b"slow"]
