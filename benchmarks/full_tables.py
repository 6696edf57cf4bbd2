"""What happens once ids have filled `auto`'s tables, at their default bound. Linux only.

    python -m benchmarks.full_tables flat [--ids N]
    python -m benchmarks.full_tables worker [--seconds N]

`flat` follows memory and the time per record as ids pile up, without Kafka. `worker` fills a worker's tables on real
Kafka, and then sends it 2,000 events a second with a checkpoint every 5 s. The pauses are the longest waits of a
`read_committed` reader, one for every 6 s. Last, a second worker restores the shard.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from benchmarks.harness import hardware, print_table, spread
from benchmarks.memory import peak_mib
from streamlearn.codecs.messages import Messages
from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.shard.shard import Shard
from streamlearn.worker.intake import MAX_BATCH_RECORDS
from streamlearn.worker.pipeline import Pipeline
from tests.support.broker import Broker
from tests.support.deployment import Deployment

FILLING_EVENTS, RATE, INTERVAL_S = 1_200_000, 2000, 5


def id_events(first, count):
    """Three events in four bring a new customer. The others have one of the last thousand, so that ids do recur."""
    numbers = np.arange(first, first + count)
    random = np.random.default_rng(first)
    customers = numbers - numbers // 4 - (numbers % 4 == 3) * random.integers(1, 1000, count)
    shops, amounts = random.zipf(1.3, count) % 5000, random.lognormal(3, 1, count)
    labels = random.random(count) < 0.05 + 0.3 * (shops % 7 == 0) + 0.3 * (customers % 5 == 0)
    columns = (numbers, customers, shops, amounts, 1_700_000_000_000 + 100 * numbers, labels)
    form = b'{"id":%d,"features":{"customer":"c%d","shop":"s%d","amount":%.2f},"time":%d,"label":%d}'
    return [form % row for row in zip(*(column.tolist() for column in columns), strict=True)]


def flat(arguments):
    settings = ShardSettings(model=ModelConfig(task="binary"), features=FeaturesConfig(entities=("customer",)))
    pipeline, rows, process = Pipeline(Shard(settings)), [], psutil.Process()
    stretch, done = arguments.ids * 4 // 3 // 10 // MAX_BATCH_RECORDS + 1, 0
    for _ in range(10):
        times_s = []
        for _ in range(stretch):
            messages = Messages.of_events([None] * MAX_BATCH_RECORDS, id_events(done, MAX_BATCH_RECORDS))
            started, done = time.perf_counter(), done + MAX_BATCH_RECORDS
            pipeline.process(messages)
            times_s.append(time.perf_counter() - started)
        full = sum(usage.keys == usage.most_keys for usage in pipeline.shard.report().tables.values())
        time_us, memory_mib = statistics.fmean(times_s) / MAX_BATCH_RECORDS * 1e6, process.memory_info().rss / 2**20
        rows.append([f"{done * 3 // 4:,}", full, f"{time_us:.1f}", f"{memory_mib:.0f}"])
    print_table("From JSON to JSON", ["Distinct ids", "Full tables", "µs a record", "Resident MiB"], rows)


def pauses_s(deployment, seconds):
    properties = {"bootstrap.servers": deployment.address}
    producer, events = Producer(properties), id_events(FILLING_EVENTS, RATE * seconds)
    with closing(Consumer(properties | {"group.id": "reader", "fetch.wait.max.ms": 20})) as reader:
        reader.assign([TopicPartition(deployment.topics.predictions, 0, OFFSET_END)])
        started_s, sent, arrivals_s = time.monotonic(), 0, []
        while sent < len(events):
            for value in events[sent : int(RATE * (time.monotonic() - started_s))]:
                producer.produce(deployment.topics.events, value)
                sent += 1
            producer.poll(0)
            if reader.consume(10_000, 0.005):
                arrivals_s.append(time.monotonic())
    producer.flush(60)
    return np.sort(np.diff(arrivals_s))[-(seconds // (INTERVAL_S + 1)) :].tolist()


def worker(arguments):
    sections = {"features": {"entities": ["customer"]}, "checkpoint": {"interval": f"{INTERVAL_S}s"}}
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder, "broker")) as broker,
        Deployment(broker.address, folder, model={"task": "binary"}, **sections) as deployment,
    ):
        deployment.send((None, value) for value in id_events(0, FILLING_EVENTS))
        first = deployment.start_worker()
        first.wait_until(lambda: first.metric("predictions_total") >= FILLING_EVENTS, "the backlog", timeout_s=1800)
        assert first.series("table_used_ratio") == [1] * 4
        pauses = pauses_s(deployment, arguments.seconds)
        print(f"A snapshot of {first.metric('snapshot_bytes') / 2**20:.0f} MiB pauses for {spread(pauses, '.2f')} s")
        print(f"Peak memory at work: {peak_mib(first):.0f} MiB")
        first.stop()
        second = deployment.start_worker().wait_ready()
        print(f"Restoring takes {second.metric('restore_seconds'):.1f} s, with a peak of {peak_mib(second):.0f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (flat, worker)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--ids", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    print(hardware())
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
