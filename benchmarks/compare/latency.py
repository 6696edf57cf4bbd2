"""Time from handing an event to a producer until a reader holds its prediction, on one clock."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
from confluent_kafka import Consumer, Message, TopicPartition

from benchmarks.compare.contenders import running
from benchmarks.harness import STEADY_RECORDS_PER_S, cpu_s, send_steadily
from streamlearn.kafka.fetching import CONSUMER_DEFAULTS

READERS = ("committed", "uncommitted")
_UNCOUNTED_RECORDS = 2 * STEADY_RECORDS_PER_S
_SILENCE_S = 30
_FIRST_KEY = b"first"


def latencies_ms(bench, name, values, seconds):
    """By reader, each record's delay at the steady rate."""
    with running(bench, name) as (deployment, watch):
        return steady_run(deployment, watch, values, seconds)[0]


def steady_run(deployment, watch, values, seconds):
    """For a process on an empty topic: by reader each record's delay in ms, and the process's CPU µs a record.

    The first two seconds are left out of the delays. The predictions must be in one partition.
    """
    count = _UNCOUNTED_RECORDS + int(seconds * STEADY_RECORDS_PER_S)
    with ThreadPoolExecutor(len(READERS)) as threads:
        deployment.send([(_FIRST_KEY, values[0])])
        before_s = watch.wait_for(1).cpu_s
        # A collection here would count as the contender's delay.
        gc.disable()
        try:
            readings = {reader: threads.submit(_read, deployment, reader, count) for reader in READERS}
            sent_s = np.array(send_steadily(deployment, values, count))
            read = {reader: reading.result() for reader, reading in readings.items()}
            used_s = cpu_s(deployment.workers[0]) - before_s
        finally:
            gc.enable()
    delays_ms = {}
    for reader, (keys, times_s) in read.items():
        numbers = np.array(list(map(int, keys[1:])))
        if keys[0] != _FIRST_KEY or sorted(numbers) != list(range(count)):
            raise RuntimeError("a record was lost or repeated, or a transaction was aborted")
        delays_ms[reader] = 1000 * (times_s[1:] - sent_s[numbers])[numbers >= _UNCOUNTED_RECORDS]
    return delays_ms, 1e6 * used_s / count


def _read(deployment, reader, count):
    """The keys of the first record and `count` more, and when each arrived."""
    properties = {"group.id": f"{deployment.name}-reader", "enable.auto.commit": False}
    properties |= {"bootstrap.servers": deployment.address, "isolation.level": f"read_{reader}"}
    keys, arrivals_s = [], []
    with closing(Consumer(CONSUMER_DEFAULTS | properties)) as consumer:
        consumer.assign([TopicPartition(deployment.topics.predictions, 0, 0)])
        while len(keys) <= count:
            if (first := consumer.poll(_SILENCE_S)) is None:
                raise TimeoutError(f"predictions stopped after {len(keys):,}:\n{deployment.workers[0].output()}")
            batch = [first, *consumer.consume(10_000, 0)]
            arrivals_s += [time.monotonic()] * len(batch)
            keys += map(Message.key, batch)
    return keys, arrivals_s
