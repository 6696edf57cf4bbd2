"""The time from handing an event to a producer until a reader holds its prediction, on one clock."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from confluent_kafka import Message

from benchmarks.bench import AUTO, STEADY_RECORDS_PER_S, cpu_s, open_bench, predictions_reader, send_steadily
from benchmarks.contenders import AUTO_WORKER, BARE_LOOP, PAPER_WORKER, Worker, catch_up, running
from benchmarks.measuring import in_turns, ratio, spreads
from benchmarks.streams import data_file, encoded, number_events, read_events
from streamlearn.kafka.fetching import CONSUMER_DEFAULTS

READERS = ("committed", "uncommitted")
UNCOUNTED_RECORDS = 2 * STEADY_RECORDS_PER_S
SILENCE_S = 30
FIRST_KEY = b"first"
WORKERS = {"dualsgd": PAPER_WORKER, "auto": AUTO_WORKER}
# Partitions and shards.
SHARDINGS = {"one": (1, 1), "merged": (64, 1), "sharded": (64, 64)}


def arrivals(deployment, reader, count):
    """The numbers of the `count` records after the first, and when each arrived."""
    keys, arrivals_s = [], []
    with predictions_reader(deployment, 0, CONSUMER_DEFAULTS | {"isolation.level": f"read_{reader}"}) as consumer:
        while len(keys) <= count:
            if (first := consumer.poll(SILENCE_S)) is None:
                raise TimeoutError(f"predictions stopped after {len(keys):,}:\n{deployment.workers[0].output()}")
            batch = [first, *consumer.consume(10_000, 0)]
            arrivals_s += [time.monotonic()] * len(batch)
            keys += map(Message.key, batch)
    return np.array([int(key) for key in keys[1:]]), np.array(arrivals_s[1:])


def source_sections(partitions):
    """One shard gives the predictions one partition."""
    return {"topics": {"partitions": partitions}, "model": AUTO | {"shards": 1}}


def at_steady_rate(bench, contender, values, seconds, partitions=1):
    """The contender's CPU time for a record, and each reader's delays after the first two seconds."""
    count = UNCOUNTED_RECORDS + int(seconds * STEADY_RECORDS_PER_S)
    with (
        bench.deployment(**source_sections(partitions)) as source,
        running(bench, contender, events=source.topics.events, predictions=source.topics.predictions) as started,
        ThreadPoolExecutor(len(READERS)) as threads,
    ):
        deployment, watch = started
        if isinstance(contender, Worker):
            deployment.workers[0].wait_ready()
        deployment.send([(FIRST_KEY, values[0])])
        before_s = watch.wait_for(1).cpu_s
        # A collection here would count as the contender's delay.
        gc.disable()
        readings = {reader: threads.submit(arrivals, deployment, reader, count) for reader in READERS}
        sent_s = np.array(send_steadily(bench.address, source.topics.events, values, count))
        arrived = {reader: reading.result() for reader, reading in readings.items()}
        gc.enable()
        figures = {"cpu_us": 1e6 * (cpu_s(deployment.workers[0]) - before_s) / count}
    for reader, (numbers, arrivals_s) in arrived.items():
        if sorted(numbers) != list(range(count)):
            raise RuntimeError("a record was lost or repeated, or a transaction was aborted")
        delays_ms = 1000 * (arrivals_s - sent_s[numbers])[numbers >= UNCOUNTED_RECORDS]
        figures[f"{reader}_p50_ms"] = np.percentile(delays_ms, 50)
        figures[f"{reader}_p99_ms"] = np.percentile(delays_ms, 99)
    return figures


def p99_against_bare(runs, name):
    return {f"{reader}_p99_against_bare": ratio(runs, f"{reader}_p99_ms", name, "bare") for reader in READERS}


def latency(workers=WORKERS, seconds=3.0, rounds=5):
    """The delay from produce to prediction at 10,000 cod-rna records a second, against a bare Kafka loop's."""
    values = read_events(data_file("paper/cod-rna.csv.gz"))
    with open_bench() as bench:
        contenders = {"bare": BARE_LOOP, **workers}
        runs = in_turns(lambda contender: at_steady_rate(bench, contender, values, seconds), contenders, rounds)
    figures = spreads(runs)
    for name in workers:
        figures[name] |= p99_against_bare(runs, name)
    return figures


def steady_against_backlog(bench, partitions, shards, records, seconds, rounds):
    values, worker = encoded(number_events()), Worker({"model": AUTO | {"shards": shards}})
    with bench.backlog(values, records, **source_sections(partitions)) as source:
        topics = {"events": source.topics.events, "predictions": source.topics.predictions}
        jobs = {
            "backlog": lambda: catch_up(bench, worker, records, seconds, **topics),
            "steady": lambda: at_steady_rate(bench, worker, values, seconds, partitions),
            "bare": lambda: at_steady_rate(bench, BARE_LOOP, values, seconds, partitions),
        }
        runs = in_turns(lambda job: job(), jobs, rounds)
    cost = {"cpu_against_backlog": ratio(runs, "cpu_us", "steady", "backlog")}
    return spreads(runs)["steady"] | cost | p99_against_bare(runs, "steady")


def steady(cases=SHARDINGS, records=1_500_000, seconds=6.0, rounds=3):
    """What a record costs at 10,000 a second against one in a backlog, and its delay, by partitions and shards.

    `one` is one partition. `merged` is 64 partitions with one shard, and `sharded` is 64 with a shard each.
    """
    with open_bench() as bench:
        return {name: steady_against_backlog(bench, *case, records, seconds, rounds) for name, case in cases.items()}
