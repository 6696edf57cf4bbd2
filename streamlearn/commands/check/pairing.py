"""Whether a label lands in the partition of its event."""

from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.output.progress import counted
from streamlearn.config.settings import TopicsConfig
from streamlearn.errors import quoted
from streamlearn.kafka.partitioners import partitioner_of

# The partition and the key of each sampled id.
Places = dict[str, tuple[int, bytes | None]]

_MEND = "Give both the same keys and partitioner: for librdkafka, partitioner=murmur2_random matches Java's default."


def check_pairing(topics: TopicsConfig, partitions: int, events: Places, labels: Places, report: CheckReport) -> None:
    shared = [id_ for id_ in events if id_ in labels]
    apart = [id_ for id_ in shared if events[id_][0] != labels[id_][0]]
    ours, theirs = (
        partitioner_of({key: number for number, key in places.values() if key}, partitions)
        for places in (events, labels)
    )
    seen = (
        f"{topics.events} is partitioned by {ours or 'no known rule'}, {topics.labels} by {theirs or 'no known rule'}"
    )
    if apart:
        (at_event, event_key), (at_label, label_key) = events[apart[0]], labels[apart[0]]
        if event_key is None or label_key is None:
            cause = "Records without a key are spread by the partitioner at random"
        elif event_key != label_key:
            cause = f"The partitioner gets different keys, {quoted(event_key)} and {quoted(label_key)}"
        else:
            cause = f"The likely cause is the producers' partitioner: {seen}"
        report.fail(
            "pairing",
            f"{len(apart):,} of {counted(len(shared), 'id')} seen in both topics sit in different partitions, so those "
            f"labels never meet their events: {quoted(apart[0])} is in {at_event} and {at_label}\n{cause}.\n{_MEND}",
        )
    elif ours and theirs and ours != theirs:
        report.fail("pairing", f"the producers use different partitioners: {seen}\n{_MEND}")
    elif shared:
        report.ok("pairing", f"{counted(len(shared), 'id')} seen in both topics, each in the same partition of both")
    elif ours and theirs:
        report.ok("pairing", f"the samples share no id, but both topics are partitioned by {ours}")
    elif events and labels:
        report.warn("pairing", f"the samples share no id, so it is unchecked that labels meet their events: {seen}")
