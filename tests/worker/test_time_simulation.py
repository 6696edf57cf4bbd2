"""The merge and the join through outages, backfills, wrong clocks and duplicates, which a seed decides.

The plain model knows nothing of watermarks: every label is on time in the real world, so every one must be learned, and
only events without one may get the default.
"""

import copy
import json
import random
from collections import Counter, defaultdict
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from streamlearn.codecs.messages import Messages
from streamlearn.kafka.cluster import Partition
from streamlearn.kafka.fetching import Polled, Run
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.shard.late.watermarks import NEIGHBOURS
from streamlearn.shard.shard import Shard
from streamlearn.worker import intake as intake_module
from streamlearn.worker.intake import Intake
from streamlearn.worker.pipeline import Pipeline
from tests.support.foreign import config_with

START, MINUTE, HOUR, DAY = 1_700_000_000_000, 60_000, 3_600_000, 86_400_000
WINDOW, LENGTH = 30 * MINUTE, 8 * HOUR
LATE_LABELS = {
    "window": {"window": "30m", "default": "none"},
    "ttl": {"enabled": True, "ttl": "30m"},
    "no limit": {"enabled": True},
}


class World:
    """What happened, and when each record of it was sent. `expected` counts the labels that must be learned."""

    def __init__(self, seed, kind):
        self.random = draw = random.Random(seed)
        self.has_default, self.has_labels_topic = kind == "window", draw.random() < 0.7
        self.partitions, self.labels_are_dated = draw.choice([1, 2, 3]), draw.random() < 0.6
        self.expected, self.events, self.sent = Counter(), 0, []
        # One trouble at a time for each of these stretches, which leaves the stream an hour to recover.
        starts = [START + hours * HOUR + draw.randrange(20 * MINUTE) for hours in (1, 4)]
        troubles = ["events down", "labels down", "transaction", "worker down", "backfill", "kafka down"]
        troubles += ["some events down"] * (kind != "ttl")
        self.troubles = [(draw.choice(troubles), at, at + draw.randrange(40 * MINUTE, 2 * HOUR)) for at in starts]
        self.blocked = Partition(draw.choice(["n.events", self._topic_of("labels")]), 0)
        self._wrong = {"events": (0, 0), "labels": (0, 0)}
        time = START
        while time < START + LENGTH:
            time += int(draw.expovariate(1 / 10_000))
            label = "click" if draw.random() < 0.2 else "none"
            self._happen(time, time, "tail" if time > START + LENGTH - 90 * MINUTE else label)
        for trouble, at, _ in self.troubles:
            for row in range(1100 * (trouble == "backfill")):
                self._happen(START - 30 * DAY + 1000 * row, at, draw.choice(["old", "none"]))
        self.sent.sort(key=lambda row: row[0])

    def _topic_of(self, feed):
        return "labels" if feed == "labels" and self.has_labels_topic else "n.events"

    def _happen(self, time, sent, label):
        draw, self.events = self.random, self.events + 1
        self.expected[label] += 1
        self._send("events", {"id": self.events, "features": {"x": draw.random()}}, time, sent)
        if label != "none" or not self.has_default:
            delay = draw.randrange(int(0.8 * WINDOW))
            self._send("labels", {"id": self.events, "label": label}, time + delay, sent + delay * (sent == time))

    def _send(self, feed, record, time, sent):
        draw, (run, shift) = self.random, self._wrong[feed]
        if not run and draw.random() < 0.002:
            run, shift = draw.randrange(1, 20), draw.choice([3650 * DAY, 2 * HOUR, -3650 * DAY])
        self._wrong[feed] = max(run - 1, 0), shift
        # A stream's very first records count as history if they are dated in the past.
        shift *= shift > 0 or self.events > NEIGHBOURS
        if feed == "events" or self.labels_are_dated:
            record["time"] = time + shift * (run > 0)
        for trouble, start, stop in self.troubles:
            is_down = trouble == f"{feed} down" or (trouble == f"some {feed} down" and record["id"] % 3 == 0)
            sent = stop if is_down and start <= sent < stop else sent
        partition = Partition(self._topic_of(feed), record["id"] % self.partitions)
        self.sent += [(sent, partition, json.dumps(record).encode())] * (1 + (draw.random() < 0.02))

    def has(self, name, now, longer=0):
        return any(trouble == name and start <= now < stop + longer for trouble, start, stop in self.troubles)


class Fetcher:
    """Gives each partition's records in pieces of any size, up to the first of an open transaction."""

    linger_s = 0.0

    def __init__(self, draw):
        self.draw, self.logs, self.positions = draw, defaultdict(list), {}
        self.ends, self.stable = Counter(), Counter()
        self.start, self.stop = self.positions.__setitem__, self.positions.pop

    def end_offset(self, partition):
        return self.ends[partition]

    def poll(self):
        polled = []
        for partition, start in self.positions.items():
            stop = self.positions[partition] = min(start + self.draw.choice([7, 90, 400]), self.stable[partition])
            rows, source = self.logs[partition][start:stop], partition.topic == "labels"
            columns = np.arange(start, stop), np.array([sent for sent, _ in rows], np.int64)
            origins = np.full(len(rows), source, np.uint8), np.full(len(rows), partition.number, np.int32)
            messages = Messages([None] * len(rows), [value for _, value in rows], *columns, *origins)
            polled.append(Polled(messages, [Run(partition, 0, len(rows), stop, stop == self.stable[partition])]))
        return polled


class Worker:
    def __init__(self, world, kind, monkeypatch):
        model = {"task": "multiclass", "classes": ["none", "click", "old", "tail"], "learner": "fogd", "frequencies": 4}
        topics = {"labels": "labels"} if world.has_labels_topic else {}
        config = config_with(model=model, topics=topics, late_labels=dict(LATE_LABELS[kind]))
        self.now_s, self.wall_s, self.predictions, self.dead_letters = 0.0, 0.0, 0, []
        clock = SimpleNamespace(monotonic=lambda: self.now_s, time=lambda: self.wall_s, time_ns=lambda: 0)
        monkeypatch.setattr(intake_module, "time", clock)
        partitions = [Partition(topic, at) for topic in config.topics.inputs for at in range(world.partitions)]
        self.inputs = SimpleNamespace(number=0, partitions=partitions, offsets=[0] * len(partitions))
        self.formats, self.fetcher = RecordFormats(config), Fetcher(world.random)
        self.shard, self.intake = Shard(config.shard_settings), Intake(self.fetcher, self.formats)
        self.intake.start(self.inputs)

    def restart(self):
        self.shard = Shard.from_state(copy.deepcopy(self.shard.to_state()))
        self.intake.stop(self.inputs)
        self.intake.start(self.inputs)

    def catch_up(self):
        while self.inputs.offsets != [self.fetcher.stable[partition] for partition in self.inputs.partitions]:
            self.now_s += 0.06
            self.intake.resume()
            self.intake.receive(self.fetcher.poll())
            messages, self.inputs.offsets, read_until_ms = self.intake.take(self.inputs, 1)
            if messages:
                processed = Pipeline(self.shard, self.formats).process(messages, read_until_ms)
                self.intake.pace(self.inputs, len(messages), 0.001)
                self.predictions += len(processed.values)
                self.dead_letters += [(letter.reason, letter.original.value) for letter in processed.dead_letters]


def run(seed, kind, monkeypatch):
    world = World(seed, kind)
    worker, sent = Worker(world, kind, monkeypatch), world.sent[::-1]
    fetcher = worker.fetcher
    for _, now in pairwise(range(START, START + LENGTH + HOUR, 4 * MINUTE)):
        while sent and sent[-1][0] <= now:
            at, partition, value = sent.pop()
            fetcher.logs[partition].append((at, value))
        for partition, log in fetcher.logs.items():
            # After an outage, the producers reach one partition's broker later than the others.
            if not world.has("kafka down", now, longer=4 * MINUTE * (partition == world.blocked)):
                fetcher.ends[partition] = len(log)
            if not (partition == world.blocked and world.has("transaction", now)):
                fetcher.stable[partition] = fetcher.ends[partition]
        worker.wall_s = now / 1000
        if world.has("kafka down", now):
            worker.intake.note_outage()
        if world.random.random() < 0.03:
            worker.restart()
        if not world.has("worker down", now):
            worker.catch_up()
    return world, worker


@pytest.mark.parametrize("kind", LATE_LABELS)
@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 12))])
def test_every_label_that_is_on_time_is_learned_and_no_other(seed, kind, monkeypatch):
    world, worker = run(seed, kind, monkeypatch)
    report = worker.shard.report()
    assert (worker.dead_letters, report.waiting_labels) == ([], 0), world.troubles
    for label in ("click", "none", "old"):
        assert report.classes[label].labels == world.expected[label], (label, world.troubles)
    assert worker.predictions == world.events + report.totals.repeated_events
