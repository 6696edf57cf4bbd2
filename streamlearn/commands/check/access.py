"""Whether the worker can reach Kafka and the registry, join its group and use transactions."""

from typing import TYPE_CHECKING

from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.output.plain_text import counted
from streamlearn.config.settings import Config
from streamlearn.errors import BrokerError
from streamlearn.kafka.advice import connection_advice, is_hopeless
from streamlearn.kafka.clients import Unavailable, retrying
from streamlearn.kafka.cluster import CONNECT_TIMEOUT_S, Cluster, Held
from streamlearn.kafka.fetching import check_consumer_properties
from streamlearn.kafka.record_formats import prediction_subject
from streamlearn.kafka.transactions import TransactionalProducer

if TYPE_CHECKING:
    from streamlearn.kafka.registry_client import RegistryClient

# A new cluster makes its coordinators' topics when they are first asked for.
_COORDINATOR_TIMEOUT_S = 10.0


def check_connection(cluster: Cluster, report: CheckReport) -> bool:
    clients, kafka = cluster.clients, cluster.config.kafka
    try:
        brokers = cluster.connect(CONNECT_TIMEOUT_S, lambda: not is_hopeless(clients))
    except BrokerError as error:
        subject, advice = connection_advice(clients)
        report.fail(subject, f"{error}\n{advice}.")
        return False
    report.ok("address", f"{counted(brokers, 'broker')} at {clients.address}")
    protocol = kafka.get("security.protocol", "plaintext").lower()
    mechanism = kafka.get("sasl.mechanism") or kafka.get("sasl.mechanisms") or "GSSAPI"
    if not protocol.endswith("ssl"):
        report.ok("TLS", "not used")
    elif kafka.get("enable.ssl.certificate.verification", "").lower() in ("false", "f", "0"):
        report.warn("TLS", "the broker's certificate isn't verified: remove enable.ssl.certificate.verification")
    else:
        report.ok("TLS", "the broker's certificate is trusted")
    if protocol == "sasl_plaintext" and mechanism in ("PLAIN", "OAUTHBEARER"):
        report.warn("login", f"SASL {mechanism} is accepted, but without TLS anyone on the path can read the secret")
    elif protocol.startswith("sasl"):
        report.ok("login", f"SASL {mechanism} is accepted")
    return True


def check_registry(config: Config, registry: "RegistryClient", report: CheckReport) -> bool:
    try:
        registry.ping()
        report.ok("registry", f"answers at {registry.address}")
        if config.records.predictions.format == "avro":
            subject = prediction_subject(config)
            if registry.prediction_schema_id(subject, register=False):
                report.ok("registry", f"{subject} has the predictions' schema")
            else:
                report.ok("registry", f"the worker will register the predictions' schema as {subject}")
    except BrokerError as error:
        report.fail("registry", f"{error}\nCheck url, basic.auth.user.info and ssl.ca.location under schema_registry.")
        return False
    return True


def check_group(cluster: Cluster, report: CheckReport) -> bool:
    check_consumer_properties(cluster.clients)
    name, held = cluster.config.name, _held_on_group(cluster)
    if held is not None and "Read" not in held:
        report.fail("group", f"this login may not join {name}: allow it Read on that group")
        return False
    members = len(cluster.group().members)
    report.ok("group", f"{name} has {counted(members, 'member') if members else 'no members'} now")
    return True


def _held_on_group(cluster: Cluster) -> Held:
    try:
        return retrying(cluster.rights_on_group, _COORDINATOR_TIMEOUT_S)
    except Unavailable as error:
        advice = "With fewer than three brokers, lower their offsets.topic.replication.factor."
        raise BrokerError(f"{error}\n{advice}") from None


def check_transactions(cluster: Cluster, report: CheckReport) -> None:
    """Takes a transactional id as a worker does, and writes nothing."""
    try:
        TransactionalProducer(cluster).prepared(_COORDINATOR_TIMEOUT_S)
    except BrokerError as error:
        is_refused = "authoriz" in str(error).lower()
        advice = f"\nAllow this login Write on the transactional ids with the prefix {cluster.config.name}-"
        raise BrokerError(f"{error}{advice if is_refused else ''}") from None
    report.ok("transactions", "can be started")
