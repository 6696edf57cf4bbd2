"""Each topic's partitions, settings and ACLs."""

from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.output.plain_text import counted
from streamlearn.errors import BrokerError
from streamlearn.kafka.cluster import Cluster, Topic, is_real
from streamlearn.kafka.sharding import pairing_problem, shard_count
from streamlearn.kafka.topics import is_compacted, new_topic, partition_problems, replication_risk, settings_problems


def check_topics(cluster: Cluster, report: CheckReport) -> tuple[dict[str, Topic], set[str]]:
    """Give the topics that exist, and the names of those that this login may read."""
    config, names = cluster.config, cluster.config.topics
    # Each of these implies Describe.
    needs = {
        **dict.fromkeys(names.inputs, ("Read",)),
        names.predictions: ("Write",),
        names.dead_letters: ("Write",),
        names.state: ("Read", "Write", "Delete"),
    }
    found: dict[str, Topic] = {}
    readable = set()
    missing = []
    for name, needed in needs.items():
        with report.checking("topic"):
            held = cluster.rights_on_topic(name)
            if held == frozenset():
                report.fail("ACLs", f"this login may not see topic {name}: allow it {', '.join(needed)} there")
            elif topic := cluster.topics([name]).get(name):
                found[name] = topic
                lacking = [right for right in needed if held is not None and right not in held]
                _check_existing(cluster, name, topic, lacking, report)
                if held is None or "Read" in held:
                    readable.add(name)
            else:
                missing.append(name)
    for name in missing:
        _check_missing(cluster, name, found, report)
    for problem in filter(None, [*partition_problems(config, found), pairing_problem(config, found)]):
        report.fail("partitions", problem)
    partitions = new_topic(config, config.topics.events, found)[0]
    report.ok("shards", f"{counted(shard_count(config), 'model')} for {counted(partitions, 'partition')} of events")
    return found, readable


def _check_missing(cluster: Cluster, name: str, found: dict[str, Topic], report: CheckReport) -> None:
    count, settings = new_topic(cluster.config, name, found)
    try:
        is_replicated = cluster.create_topic(name, count, settings, dry_run=True)
    except BrokerError as error:
        report.fail("topic", f"{name} doesn't exist, and the worker couldn't create it: {error}.")
        return
    report.ok("topic", f"{name} doesn't exist yet; the worker will create it with {counted(count, 'partition')}")
    if name == cluster.config.topics.state and not is_replicated:
        report.warn(
            "replicas", f"the state topic {name} will have one replica, so losing that broker destroys the model"
        )


def _check_existing(cluster: Cluster, name: str, topic: Topic, lacking: list[str], report: CheckReport) -> None:
    config, failures = cluster.config, report.failures
    if lacking:
        why = ", by which the worker trims old state" if lacking == ["Delete"] else ""
        report.fail("ACLs", f"on topic {name}, allow this login {', '.join(lacking)}{why}")
    settings = cluster.topic_settings(name)
    if name not in config.topics.inputs:
        for problem in settings_problems(config, name, settings or {}):
            report.fail("topic", problem)
    if report.failures == failures:
        report.ok("topic", f"{name} has {counted(topic.partitions, 'partition')}")
    if settings is None and name == config.topics.state:
        report.warn(
            "topic",
            f"the settings of {name} are unchecked, and retention or compaction there would lose the model: "
            "allow this login DescribeConfigs on it",
        )
    if name == config.topics.state and (risk := replication_risk(name, topic, settings or {})):
        report.warn("replicas", risk)
    if not is_real(topic.id) and name == config.topics.events:
        report.warn(
            "topic ids",
            "these brokers have none, as in Apache Kafka before 2.8 and Redpanda before 25.2, so a topic that is "
            "deleted and re-created can go unnoticed",
        )
    if is_compacted(settings or {}) and name != config.topics.state:
        report.warn("topic", f"{name} is compacted, so of records with one key a late reader sees only the last")
