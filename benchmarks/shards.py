"""One shard on many partitions, against one partition, on real Kafka. Linux only.

    python -m benchmarks.shards [--partitions 1 64 256] [--learners auto dualsgd] [--layouts even skewed large wide]
    python -m benchmarks.shards --live FILE [--rates 2000 20000]

The first catches up on a backlog of events with ten features and distinct times. In `even` they are keyed by id. In
`skewed` a partition's share falls with its rank, and in `large` the producer fills batches of a megabyte. `wide` is
`even` with as many partitions in the predictions topic as in the events topic.

The second sends a file's rows, with their order in `time`, to a running worker, and counts its mistakes.
"""

import argparse
import contextlib
import itertools
import json
import time
from collections import defaultdict

import numpy as np
from confluent_kafka import Producer

from benchmarks.harness import Watch, add_broker_option, hardware, note, open_bench, print_table, spread
from benchmarks.memory import peak_mib
from streamlearn.datafiles import FileOptions, open_events
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.sender import PRODUCER_DEFAULTS

LAYOUTS = ("even", "skewed", "large", "wide")
FIRST_MS = 1_700_000_000_000


def fill(deployment, layout, partitions, count):
    draw = np.random.default_rng(0)
    points = draw.normal(size=(50_000, 10)).round(4)
    rests = [
        json.dumps({"features": {f"f{at}": x for at, x in enumerate(point)}, "label": point[0] * point[1] > 0})[1:]
        for point in points.tolist()
    ]
    weights = 1 / np.arange(1, partitions + 1) if layout == "skewed" else np.ones(partitions)
    places = draw.choice(partitions, count, p=weights / weights.sum()).tolist()
    batching = {"linger.ms": 2000, "queue.buffering.max.messages": 0} if layout == "large" else {}
    producer = Producer({"bootstrap.servers": deployment.address, **PRODUCER_DEFAULTS, **batching})
    for row, (rest, place) in enumerate(zip(itertools.cycle(rests), places)):
        value = f'{{"id": {row}, "time": {FIRST_MS + row}, {rest}'
        producer.produce(deployment.topics.events, value, str(row), place)
        if row % (400_000 if layout == "large" else 50_000) == 0:
            producer.flush(120)
    if producer.flush(120):
        raise TimeoutError("the broker didn't take the events")


def catch_up(bench, source, learner, count, is_wide):
    """Records a second over the middle four fifths of the backlog, and the peak memory."""
    topics, model = {"events": source.topics.events}, {"task": "binary", "learner": learner, "shards": 1}
    with bench.deployment(topics=topics, model=model) as deployment:
        if is_wide and (wanted := Cluster(source.config).topics([topics["events"]])[topics["events"]].partitions) > 1:
            Cluster(deployment.config).add_partitions(deployment.topics.predictions, wanted)
        worker = deployment.start_worker()
        # Each look costs more with more partitions, and takes that from the same cores.
        with Watch(deployment, worker, look_every_s=0.1) as watch:
            first, last = watch.wait_for(count // 10), watch.wait_for(count * 9 // 10)
        return (last.records - first.records) / (last.seen_s - first.seen_s), peak_mib(worker)


def backlogs(bench, arguments):
    rows = []
    for layout in arguments.layouts:
        results = defaultdict(list)
        with contextlib.ExitStack() as stack:
            sources = {
                count: stack.enter_context(bench.deployment(topics={"partitions": count}))
                for count in sorted({1, *arguments.partitions})
            }
            for partitions, source in sources.items():
                fill(source, layout, partitions, arguments.records)
            for _, learner, partitions in itertools.product(range(arguments.repeats), arguments.learners, sources):
                results[learner, partitions].append(
                    catch_up(bench, sources[partitions], learner, arguments.records, layout == "wide")
                )
                note(f"{layout}, {learner}, {partitions}: {results[learner, partitions][-1][0]:,.0f} a second")
        for (learner, partitions), runs in results.items():
            rates, peaks = zip(*runs, strict=True)
            ratios = [rate / alone for rate, (alone, _) in zip(rates, results[learner, 1], strict=True)]
            rows.append(
                [layout, learner, partitions, spread(rates, ",.0f"), spread(ratios, ".2f"), f"{max(peaks):.0f}"]
            )
    header = ["Backlog", "Learner", "Partitions", "Records a second", "Against one partition", "Peak memory, MiB"]
    print_table(f"One shard, {arguments.records:,} records. The median and range of {arguments.repeats}.", header, rows)


def live_mistakes(bench, events, partitions, rate):
    with bench.deployment(topics={"partitions": partitions}, model={"task": "binary", "shards": 1}) as deployment:
        worker = deployment.start_worker().wait_ready()
        producer = Producer({"bootstrap.servers": deployment.address, **PRODUCER_DEFAULTS})
        producer.list_topics(deployment.topics.events, 60)
        started_s = time.monotonic()
        for row, event in enumerate(events):
            if (ahead_s := row / rate - (time.monotonic() - started_s)) > 0.001:
                time.sleep(ahead_s)
            producer.produce(deployment.topics.events, json.dumps(event | {"time": FIRST_MS + row}), str(row))
        producer.flush(60)
        return worker.wait_for("labels_total", len(events)).metric("mistakes_total") / len(events)


def live(bench, arguments):
    with open_events(arguments.live, FileOptions()) as file:
        events = [json.loads(value) for chunk in file for value in chunk.values]
    counts = sorted({1, *arguments.partitions})
    rows = [
        [f"{rate:,}", *(f"{live_mistakes(bench, events, count, rate):.2%}" for count in counts)]
        for rate in arguments.rates
    ]
    print_table("Mistakes of one shard with `auto`, by partitions.", ["Events sent a second", *counts], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--partitions", nargs="+", type=int, default=[64, 256])
    parser.add_argument("--learners", nargs="+", default=["auto"])
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--records", type=int, default=1_500_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--live", metavar="FILE", help="a file with a binary label")
    parser.add_argument("--rates", nargs="+", type=int, default=[2000, 20_000, 100_000])
    add_broker_option(parser)
    arguments = parser.parse_args()
    with open_bench(arguments.broker) as bench:
        print(hardware(), bench.description)
        (live if arguments.live else backlogs)(bench, arguments)


if __name__ == "__main__":
    main()
