"""`streamlearn reshard`: the stored shards become as many as the configuration says."""

from pathlib import Path

from msgspec.structs import replace

from streamlearn.commands.installing import install, refuse_if_running
from streamlearn.commands.output.plain_text import counted, show
from streamlearn.errors import BrokerError, StateError
from streamlearn.kafka.cluster import Cluster, Partition, connect_to
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import Sharding, pairing_problem, stored_shards
from streamlearn.kafka.topics import Layout, prepare_topics, widen_state
from streamlearn.shard.reshard import inherit
from streamlearn.shard.shard import Shard
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.recovery import Recovery, unread_inputs


def reshard_state(path: Path) -> None:
    """Print what each shard has taken over. A second run changes nothing. Raises StreamlearnError."""
    cluster = connect_to(path)
    stored = stored_shards(cluster)
    cluster = cluster.with_shards(cluster.config.model.shards or stored or 1)
    config = cluster.config
    topics = cluster.topics([*config.topics.inputs, config.topics.state])
    if missing := [name for name in (*config.topics.inputs, config.topics.state) if name not in topics]:
        raise StateError(f"topic {missing[0]} doesn't exist, so there is nothing to move")
    if problem := pairing_problem(config, topics):
        raise BrokerError(problem)
    refuse_if_running(cluster)
    sharding = Sharding(config, topics)
    if stored == sharding.count <= topics[config.topics.state].partitions:
        show(f"The state already has {counted(stored, 'shard')}, so nothing was changed. model.shards sets another.")
        return
    partitions = [Partition(name, number) for name in config.topics.inputs for number in range(topics[name].partitions)]
    count = stored or 1
    before = Cluster(replace(config, model=replace(config.model, shards=count, start_from=None)))
    with Reader(cluster) as reader:
        seen = reader.offsets_of(partitions)
        old = [Recovery(before, reader).load(number) for number in range(count)]
    heirs = [inherit([shard.state for shard in old], number, sharding.count) for number in range(sharding.count)]
    widen_state(cluster)
    layout = prepare_topics(cluster)
    if all(shard.is_new for shard in old):
        show("No worker has stored anything yet, so there is nothing to move.")
        return
    shards = _placed(cluster, layout, old, [heir.shard for heir in heirs])
    install(cluster, layout, shards, seen, [letter for heir in heirs for letter in heir.dead_letters])
    for number, heir in enumerate(heirs):
        report = heir.shard.report()
        show(
            f"shard {number} of {len(heirs)}: the model of shard {heir.origin} of {count}, with "
            f"{report.totals.learned:,} labels learned; {counted(report.waiting_events, 'event')} and "
            f"{counted(report.waiting_labels, 'label')} waiting"
        )


def _placed(cluster: Cluster, layout: Layout, old: list[DurableShard], states: list[Shard]) -> list[DurableShard]:
    """Each new shard, with its inputs where the old ones left them.

    An old shard without a successor gets an empty one with no inputs, which a worker with the old setting refuses.
    """
    config, sharding = cluster.config, Sharding(cluster.config, layout.topics)
    inputs = {place: source for shard in old for place, source in zip(shard.partitions, shard.inputs, strict=True)}
    unread = [place for number in range(len(states)) for place in sharding.inputs(number) if place not in inputs]
    inputs |= unread_inputs(layout.topics, cluster.spans(unread))
    empty = Shard(config.shard_settings)
    return [
        DurableShard(
            number=number,
            shards=sharding.count,
            spread=sharding.spread,
            state=states[number] if number < len(states) else empty,
            inputs=tuple(inputs[place] for place in sharding.inputs(number)) if number < len(states) else (),
            sequence=max(shard.sequence for shard in old),
            started_from=tuple(dict.fromkeys(value for shard in old for value in shard.started_from)),
        )
        for number in range(max(len(old), len(states)))
    ]
