"""What is fetched, held back and given out, for shards of any number of inputs."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from streamlearn.kafka.cluster import Partition
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.worker import intake as intake_module
from streamlearn.worker.inbox import LEAST_LOOK_AHEAD
from streamlearn.worker.intake import MAX_BATCH_RECORDS, Intake
from tests.worker.simulation import Fetcher, buffered_bytes

BUFFERED_BYTES = 200_000
RECORD_BYTES = 2000


class Consumer:
    """An Intake whose shards read these partitions, and the records that it has given out for each."""

    def __init__(self, kafka, *inputs):
        self.kafka, self.fetcher = kafka, Fetcher(kafka)
        self.intake, self.taken = Intake(self.fetcher, RecordFormats(kafka.config)), [[] for _ in inputs]
        self.read_until_ms = []
        self.shards = [
            SimpleNamespace(number=n, partitions=own, offsets=[0] * len(own)) for n, own in enumerate(inputs)
        ]
        for shard in self.shards:
            self.intake.start(shard)

    def turn(self, cost_s=lambda records: 0.0):
        self.kafka.now_s += 0.011
        self.intake.resume()
        self.intake.receive(self.fetcher.poll(self.intake.poll_limit, 0))
        peak_bytes = buffered_bytes(self.intake)
        for shard, taken in zip(self.shards, self.taken, strict=True):
            messages, shard.offsets, read_until_ms = self.intake.take(shard, 1)
            if messages:
                self.read_until_ms.append(read_until_ms)
                taken.append([json.loads(value)["time"] for value in messages.values])
                self.intake.pace(shard, len(messages), cost_s(len(messages)))
        return peak_bytes

    def times(self, number):
        return [time for batch in self.taken[number] for time in batch]


def send(kafka, partition, times, size=0):
    kafka.send(partition, [{"time": time, "pad": "x" * size} for time in times])


@pytest.mark.parametrize("seed", range(6))
def test_backlogs_come_out_whole_and_in_time_order_within_the_bound_whatever_happens(simulate, monkeypatch, seed):
    monkeypatch.setattr(intake_module, "MAX_BUFFERED_BYTES", BUFFERED_BYTES)
    kafka = simulate(late=True, seed=seed)
    draw, partitions = kafka.random, [Partition("n.events", number) for number in range(9)]
    inputs = [partitions[:1], partitions[1:3], partitions[3:]]
    for own in inputs:
        places = [draw.choice(own) for _ in range(600)]
        for partition in own:
            send(kafka, partition, [time for time in range(600) if places[time] == partition], RECORD_BYTES - 200)
    consumer, peaks = Consumer(kafka, *inputs), []
    for _ in range(1500):
        if draw.random() < 0.05:
            kafka.stalled = set(draw.sample(partitions, draw.randrange(3)))
        if draw.random() < 0.02:
            shard = draw.choice(consumer.shards)
            consumer.intake.stop(shard)
            consumer.intake.start(shard)
        peaks.append(consumer.turn())
    assert [consumer.times(number) for number in range(3)] == [list(range(600))] * 3
    assert BUFFERED_BYTES / 4 < max(peaks) <= BUFFERED_BYTES + len(partitions) * LEAST_LOOK_AHEAD * RECORD_BYTES
    pool = consumer.intake._pool
    assert sorted(pool._free[: pool._free_count]) == list(range(len(pool._free)))


def test_a_quiet_partition_neither_shrinks_a_busy_ones_batches_nor_piles_it_up(simulate):
    kafka = simulate(late=True)
    busy, quiet = (Partition("n.events", number) for number in range(2))
    send(kafka, busy, range(200_000))
    kafka.random.randint = lambda _, most: most
    consumer = Consumer(kafka, [busy], [quiet])
    for turn in range(25):
        send(kafka, quiet, [turn])
        consumer.turn(cost_s=lambda records: 0.001 + records * 2e-6)
        assert consumer.intake._inputs[busy].buffer.count < MAX_BATCH_RECORDS
    assert len(consumer.taken[1]) > 5
    assert min(map(len, consumer.taken[0][-15:])) > MAX_BATCH_RECORDS * 0.9


def test_a_slow_model_gets_small_batches_and_its_backlog_stays_with_the_client(simulate):
    kafka, partition = simulate(late=True), Partition("n.events", 0)
    send(kafka, partition, range(5000))
    consumer = Consumer(kafka, [partition])
    for _ in range(40):
        consumer.turn(cost_s=lambda records: records * 0.0005)
    assert max(map(len, consumer.taken[0])) <= 50
    assert consumer.fetcher.positions[partition] - len(consumer.times(0)) <= 50


def test_shards_that_wait_for_a_leaderless_input_starve_no_other_and_go_on_in_the_end(simulate, monkeypatch):
    monkeypatch.setattr(intake_module, "MAX_BUFFERED_BYTES", BUFFERED_BYTES)
    kafka = simulate(late=True)
    waiting, leaderless, other = Partition("n.events", 0), Partition("labels", 0), Partition("n.events", 1)
    for partition in (waiting, leaderless, other):
        send(kafka, partition, range(500), RECORD_BYTES)
    kafka.stalled, consumer = {leaderless}, Consumer(kafka, [waiting, leaderless], [other])
    for _ in range(100):
        consumer.turn()
    assert (len(consumer.times(0)), len(consumer.times(1))) == (0, 500)
    kafka.now_s += 11
    for _ in range(100):
        consumer.turn()
    assert len(consumer.times(0)) == 500


def test_records_that_wait_for_a_schema_are_fetched_again_once_the_registry_has_answered(simulate):
    kafka, partitions = simulate(late=True), [Partition("n.events", 0), Partition("n.events", 1)]
    for partition in partitions:
        send(kafka, partition, range(100))
    consumer = Consumer(kafka, partitions[:1], partitions[1:])
    formats = consumer.intake._formats = SimpleNamespace(answers=0, decoder=consumer.intake._formats.decoder)

    def parse(messages):
        pending = np.flatnonzero((messages.offsets >= 41) & (messages.partitions == 0))
        return messages[: pending[0]] if len(pending) and not formats.answers else messages

    formats.parse = parse
    for _ in range(100):
        consumer.turn()
    assert (consumer.times(0), consumer.shards[0].offsets) == (list(range(41)), [41])
    assert (consumer.times(1), list(consumer.fetcher.positions)) == (list(range(100)), partitions[1:])
    formats.answers = 1
    for _ in range(50):
        consumer.turn()
    assert consumer.times(0) == list(range(100))


def test_an_input_that_is_read_to_its_end_holds_nothing_back_although_it_never_reports_the_end(simulate):
    kafka, partitions = simulate(late=True), [Partition("n.events", 0), Partition("labels", 0)]
    consumer = Consumer(kafka, partitions)
    for time, partition in enumerate(partitions):
        send(kafka, partition, [time])
        # Without the marker, the record is the partition's last offset.
        kafka.ends[partition] -= 1
    consumer.turn()
    assert consumer.times(0) == [0, 1]


def test_the_partitions_of_a_dead_broker_hold_up_the_others_for_ten_seconds_in_all(simulate, monkeypatch):
    monkeypatch.setattr(intake_module, "MAX_BUFFERED_BYTES", BUFFERED_BYTES)
    kafka, partitions = simulate(), [Partition("n.events", number) for number in range(12)]
    for partition in partitions:
        send(kafka, partition, range(partition.number, 2400, 12), RECORD_BYTES)
    consumer = Consumer(kafka, partitions)
    while len(consumer.times(0)) < 300:
        consumer.turn()
    # Their buffers run dry one after another, and some are paused by now.
    kafka.stalled, waited_s = set(partitions[:8]), 0.0
    assert any(partition not in consumer.fetcher.positions for partition in kafka.stalled)
    while not set(range(2388 + 8, 2400)) <= set(consumer.times(0)):
        before = len(consumer.taken[0])
        consumer.turn()
        if len(consumer.taken[0]) == before:
            kafka.now_s, waited_s = kafka.now_s + 0.02, waited_s + 0.031
    assert 10 < waited_s < 13
    kafka.stalled = set()
    for _ in range(2000):
        consumer.turn()
    assert sorted(consumer.times(0)) == list(range(2400))


@pytest.mark.parametrize("is_own", [True, False], ids=["its own labels", "another shard's events"])
def test_an_input_that_is_only_far_back_in_the_clients_queue_is_waited_for(simulate, is_own):
    kafka, events, labels = simulate(late=True), Partition("n.events", 0), Partition("labels", 0)
    ahead = labels if is_own else Partition("n.events", 1)
    send(kafka, events, range(0, 2000, 2))
    send(kafka, labels, range(1, 2000, 2))
    if not is_own:
        send(kafka, ahead, range(1000))
    kafka.random.randint = lambda _, most: most
    consumer = Consumer(kafka, [events, labels], *([] if is_own else [[ahead]]))
    for _ in range(400):
        # The client hands over all that it has fetched of one partition first, and the model takes its time.
        kafka.stalled = {events} if consumer.fetcher.positions.get(ahead, 0) < 1000 else set()
        consumer.turn(cost_s=lambda records: 1.0)
        kafka.now_s += 0.5
    assert consumer.times(0) == list(range(2000))


def test_a_live_record_waits_a_moment_for_an_earlier_one_on_an_idle_partition(simulate):
    kafka, partitions = simulate(), [Partition("n.events", number) for number in range(3)]
    consumer = Consumer(kafka, partitions)
    for partition, times in ((None, []), (partitions[1], [2, 3]), (None, []), (partitions[0], [1])):
        if partition:
            send(kafka, partition, times)
        consumer.turn()
    assert (consumer.times(0), consumer.intake.time_left_s) == ([], 0.015)
    for _ in range(5):
        consumer.turn()
    assert consumer.times(0) == [1, 2, 3]


def test_a_topics_lag_is_summed_over_the_shards_partitions(simulate):
    kafka = simulate(late=True)
    partitions = [Partition("n.events", 0), Partition("n.events", 2), Partition("labels", 0)]
    for count, partition in zip((9, 19, 4), partitions, strict=True):
        send(kafka, partition, range(count))
    consumer, values = Consumer(kafka, partitions), {}
    series = SimpleNamespace(
        offsets=[1, 2, 3], set=lambda name, value, *labels: values.update({(name, *labels): value})
    )
    consumer.intake.report_lag(consumer.shards[0], series)
    assert (values["lag_records", "n.events"], values["lag_records", "labels"]) == (27, 2)


def labels_seen_until(consumer, turns):
    """What goes with each batch that the next turns give out."""
    consumer.read_until_ms.clear()
    for _ in range(turns):
        consumer.turn()
    return set(consumer.read_until_ms)


def test_events_that_go_on_without_a_leaderless_labels_partition_say_how_far_it_was_read(simulate):
    kafka, (events, labels) = simulate(late=True), (partitions := [Partition("n.events", 0), Partition("labels", 0)])
    send(kafka, labels, [5, 7])
    send(kafka, events, range(10))
    consumer = Consumer(kafka, partitions)
    assert labels_seen_until(consumer, 20) == {None}

    kafka.stalled = {labels}
    send(kafka, labels, [15])
    send(kafka, events, range(10, 3000))
    assert labels_seen_until(consumer, 2000) == {7000}
    assert consumer.times(0)[-1] == 2999

    kafka.stalled = set()
    labels_seen_until(consumer, 20)
    send(kafka, events, [3000])
    assert labels_seen_until(consumer, 20) == {None}


def test_a_quiet_labels_partition_is_read_up_to_five_minutes_ago_and_after_an_outage_up_to_its_last_record(simulate):
    kafka, events = simulate(late=True), Partition("n.events", 0)
    busy, quiet, never_written = (Partition("labels", number) for number in range(3))
    consumer = Consumer(kafka, [events, busy, quiet, never_written])

    def read_until_s(now_s):
        kafka.now_s = now_s
        labels_seen_until(consumer, 20)
        send(kafka, events, [now_s])
        (until_ms,) = labels_seen_until(consumer, 20)
        return until_ms // 1000

    send(kafka, busy, [5, 90])
    send(kafka, quiet, [6, 7])
    assert [read_until_s(now_s) for now_s in (100, 350, 1000)] == [7, 50, 700]
    consumer.intake.note_outage()
    assert [read_until_s(now_s) for now_s in (1010, 1290, 1310)] == [7, 7, 1010]


def test_a_live_record_waits_for_an_earlier_one_that_lingers_at_its_broker(simulate):
    kafka, partitions = simulate(late=True), [Partition("n.events", number) for number in range(3)]
    consumer = Consumer(kafka, partitions)
    consumer.fetcher.linger_s = 0.05
    for _ in range(5):
        consumer.turn()
    send(kafka, partitions[0], [2])
    # Each turn is 11 ms.
    for _ in range(8):
        consumer.turn()
    send(kafka, partitions[1], [1])
    for _ in range(30):
        consumer.turn()
    assert consumer.times(0) == [1, 2]
    assert consumer.intake.waited_s(consumer.shards[0]) == pytest.approx(0.15)
