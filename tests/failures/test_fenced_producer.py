"""A producer that another has fenced."""

import pytest

from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.transactions import Aborted, Receipt, TransactionalProducer


def test_a_producer_that_is_fenced_with_a_record_in_flight_aborts_and_writes_again(deploy):
    """A longer flush than FLUSH_S would have the client call the receipt with its fatal error still raised."""
    deployment = deploy()
    cluster, topic = Cluster(deployment.create_topics().config), deployment.topics.events
    producer = TransactionalProducer(cluster, role="same").prepared(60)
    TransactionalProducer(cluster, role="same").prepared(60)
    producer.begin()
    producer.write(topic, None, b"lost", partition=0, on_delivery=Receipt())
    with pytest.raises(Aborted, match="fenced"):
        producer.flush()
    producer.abort()
    producer.prepared(60).begin()
    producer.write(topic, None, b"kept", partition=0)
    producer.commit_alone()
    with Reader(cluster) as reader:
        assert [own for part in reader.read(topic, 0, *cluster.span(topic, 0)) for own in part.values] == [b"kept"]
