"""The clusters on which the guarantees can't hold. docs/clusters.md has the whole list."""

from streamlearn.config.settings import Config
from streamlearn.errors import BrokerError
from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import Cluster, Partition
from streamlearn.kafka.transactions import Aborted, TransactionalProducer

# In Azure's public, Chinese and US government clouds.
_EVENT_HUBS = (".servicebus.windows.net", ".servicebus.chinacloudapi.cn", ".servicebus.usgovcloudapi.net")
_COORDINATOR_TIMEOUT_S = 10.0


def refuse_by_name(config: Config) -> None:
    """Raises BrokerError for a service that its `bootstrap.servers` gives away. Connects to nothing."""
    servers = config.kafka["bootstrap.servers"].lower().split(",")
    hosts = (server.rpartition("//")[2].partition(":")[0].strip().rstrip(".") for server in servers)
    if any(host.endswith(_EVENT_HUBS) for host in hosts):
        raise BrokerError(
            "Azure Event Hubs isn't supported: it deletes records after 90 days at most, and with them the model in "
            "the state topic. Mirror the input to a Kafka cluster, and run the worker there"
        )


def require_fencing(cluster: Cluster, topic: str) -> None:
    """Try what a former owner would, in a transaction that is aborted. Raises BrokerError if the broker allows it."""
    producer = TransactionalProducer(cluster).prepared(_COORDINATOR_TIMEOUT_S)
    try:
        is_fenced = producer.is_fenced_by_group(Partition(topic, 0))
    except Aborted as error:
        raise Unavailable(f"trying a transaction failed: {error}") from None
    if not is_fenced:
        raise BrokerError(
            "these brokers take offsets from a worker that has lost its place in the group, as Apache Kafka before "
            "2.5 does, so predictions could be repeated. That isn't supported: upgrade the brokers"
        )
