"""Two workers under seeded sequences of polls, rebalances, evictions, crashes and aborts."""

import json

import pytest

from streamlearn.codecs.messages import Messages
from streamlearn.kafka.cluster import Partition
from streamlearn.shard.shard import Shard
from streamlearn.worker import commit, intake
from streamlearn.worker.inbox import LEAST_LOOK_AHEAD
from streamlearn.worker.pipeline import Pipeline
from tests.support.events import ring_events
from tests.worker.simulation import Member, buffered_bytes

PARTITIONS = 4
BUFFERED_BYTES = 30_000
RECORD_BYTES = 250
# A seed and the number of shards, or None for one for each partition.
RUNS = [(0, None), (4, 1), (6, 2)]
MORE_RUNS = [(1, None), (2, None), (3, None), (5, 1), (7, 2)]


def send_some(kafka, sent):
    topics, number = kafka.config.topics, kafka.random.randrange(PARTITIONS)
    events = ring_events(kafka.random.randint(0, 60), seed=len(sent), first_id=len(sent))
    sent += [number % kafka.sharding.count] * len(events)
    if topics.labels:
        other = kafka.random.randrange(number % kafka.sharding.count, PARTITIONS, kafka.sharding.count)
        kafka.send(Partition(topics.labels[0], other), [{"id": e["id"], "label": e.pop("label")} for e in events])
    kafka.send(Partition(topics.events, number), events)


def take_a_step(kafka, members, sent):
    draw, at = kafka.random, kafka.random.randrange(len(members))
    steps = {"turn": 40, "finish": 30, "wait": 15, "send": 6, "stall": 2, "rebalance": 2, "evict": 0.5, "crash": 0.5}
    match draw.choices(list(steps), steps.values())[0]:
        case "turn":
            members[at].turn()
        case "finish":
            members[at].finish(draw.choice(["restores", "checks", "commits"]))
        case "wait":
            kafka.now_s += draw.choice([0.03, 0.1, 0.5])
        case "send":
            send_some(kafka, sent)
        case "stall":
            # A partition that has no leader before it was ever read takes a new Worker, which isn't simulated.
            partition = Partition(draw.choice(kafka.config.topics.inputs), draw.randrange(2 * PARTITIONS))
            kafka.stalled = {partition} if kafka.offsets.get(partition, [0])[0] else set()
        case "rebalance":
            kafka.targets[draw.randrange(kafka.sharding.count)] = members[at].group
        case "evict":
            members[at].group.evict()
        case "crash":
            crashed, members[at] = members[at].group, Member(kafka)
            crashed.evict()
            kafka.targets |= {n: members[at].group for n, target in kafka.targets.items() if target is crashed}


@pytest.mark.parametrize("late", [False, True], ids=["inline", "late"])
@pytest.mark.parametrize("is_incremental", [False, True], ids=["classic", "kip-848"])
@pytest.mark.parametrize(
    ("seed", "shards"), [*RUNS, *(pytest.param(*run, marks=pytest.mark.slow) for run in MORE_RUNS)]
)
def test_each_event_is_predicted_once_and_each_label_learned_once(
    simulate, monkeypatch, seed, shards, is_incremental, late
):
    monkeypatch.setattr(intake, "MAX_BUFFERED_BYTES", BUFFERED_BYTES)
    # So that a snapshot spans transactions, and a transaction has several journal entries.
    for name, size in {
        "MAX_TRANSACTION_BYTES": 20_000,
        "_MIN_TRANSACTION_BYTES": 3000,
        "_JOURNAL_ENTRY_BYTES": 4000,
    }.items():
        monkeypatch.setattr(commit, name, size)
    kafka, sent = simulate(late, "2s", shards, seed=seed, partitions=PARTITIONS, is_incremental=is_incremental), []
    members = [Member(kafka), Member(kafka)]
    kafka.targets, kafka.fault_rate = dict.fromkeys(range(kafka.sharding.count), members[0].group), 0.03
    for _ in range(700):
        take_a_step(kafka, members, sent)
        for member in members:
            running = {shard.number for shard in member.assignment.running}
            assert running == member.group.owned if member.assignment.is_ready else running <= member.group.owned
            assert buffered_bytes(member.intake) <= BUFFERED_BYTES + 2 * PARTITIONS * LEAST_LOOK_AHEAD * RECORD_BYTES
    assert kafka.predictions(), "the faults left no room for work"

    kafka.fault_rate, kafka.stalled = 0.0, set()
    inputs = [Partition(topic, number) for topic in kafka.config.topics.inputs for number in range(PARTITIONS)]
    for _ in range(200):
        for member in members:
            member.run(5)
        if all(kafka.offsets.get(partition, [None])[0] == kafka.ends[partition] for partition in inputs):
            break
    else:
        pytest.fail("the workers never reached the end")

    assert sorted(int(json.loads(value)["id"]) for value in kafka.predictions()) == list(range(len(sent)))
    for number in range(kafka.sharding.count):
        totals = kafka.load(number).state.report().totals
        assert (totals.learned, totals.duplicate_labels, totals.repeated_events) == (sent.count(number), 0, 0)
        served = [
            value for value in kafka.predictions() if json.loads(value)["partition"] % kafka.sharding.count == number
        ]
        places = [(inputs[own["partition"]], own["offset"]) for own in map(json.loads, served)]
        for partition in inputs[:PARTITIONS]:
            offsets = [offset for own, offset in places if own == partition]
            assert offsets == sorted(offsets)
        if not late and places:
            messages = Messages.concat([kafka.fetch(*place, 1).messages for place in places])
            assert served == Pipeline(Shard(kafka.config.shard_settings)).process(messages).values
