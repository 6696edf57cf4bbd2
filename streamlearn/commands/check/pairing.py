"""Whether a label reaches the shard of its event."""

from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.output.plain_text import counted
from streamlearn.config.settings import Config
from streamlearn.errors import quoted
from streamlearn.kafka.cluster import Topic
from streamlearn.kafka.partitioners import partitioner_of
from streamlearn.kafka.sharding import shard_count

# The partition and the key of each sampled id.
Places = dict[str, tuple[int, bytes | None]]

_MEND = (
    "Set `model.shards: 1`, which needs nothing of the keys. Or give both topics the same keys and partitioner: "
    "for librdkafka, partitioner=murmur2_random matches Java's default."
)


def check_pairing(
    config: Config, topics: dict[str, Topic], labels_topic: str, events: Places, labels: Places, report: CheckReport
) -> None:
    names, shards = (config.topics.events, labels_topic), shard_count(config)
    shared = [id_ for id_ in events if id_ in labels]
    apart = [id_ for id_ in shared if (events[id_][0] - labels[id_][0]) % shards]
    ours, theirs = (
        partitioner_of({key: number for number, key in places.values() if key}, topics[name].partitions)
        for places, name in zip((events, labels), names, strict=True)
    )
    seen = f"{names[0]} is partitioned by {ours or 'no known rule'}, {names[1]} by {theirs or 'no known rule'}"
    if apart:
        (at_event, event_key), (at_label, label_key) = events[apart[0]], labels[apart[0]]
        if event_key is None or label_key is None:
            cause = "Records without a key are spread by the partitioner at random"
        elif event_key != label_key:
            cause = f"The partitioner gets different keys, {quoted(event_key)} and {quoted(label_key)}"
        elif ours and ours == theirs:
            cause = "The topics have different partition counts"
        else:
            cause = f"The likely cause is the producers' partitioner: {seen}"
        report.fail(
            "pairing",
            f"{len(apart):,} of {counted(len(shared), 'id')} seen in both topics sit in different shards, so those "
            f"labels never meet their events: {quoted(apart[0])} is in partitions {at_event} and {at_label}"
            f"\n{cause}.\n{_MEND}",
        )
    elif ours and theirs and ours != theirs:
        report.fail("pairing", f"the producers use different partitioners: {seen}\n{_MEND}")
    elif shared:
        report.ok("pairing", f"{counted(len(shared), 'id')} seen in both topics, each in the same shard of both")
    elif ours and theirs:
        report.ok("pairing", f"the samples share no id, but both topics are partitioned by {ours}")
    elif events and labels:
        report.warn("pairing", f"the samples share no id, so it is unchecked that labels meet their events: {seen}")
