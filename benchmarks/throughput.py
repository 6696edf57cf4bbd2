"""How fast a worker catches up on a backlog, against another commit's worker or against itself on one partition."""

import contextlib
import itertools
from functools import partial

import numpy as np
from confluent_kafka import Producer

from benchmarks.bench import AUTO, open_bench
from benchmarks.contenders import Worker, catch_up, tree_of
from benchmarks.measuring import in_turns, ratio, spreads
from benchmarks.streams import CHECKOUT, FIRST_MS, encoded, id_events, number_events
from streamlearn.kafka.sender import PRODUCER_DEFAULTS

# Each gives the events for a backlog of some length, and has its `features` section.
STREAMS = {
    "numbers": (lambda _: number_events(), {}),
    "ids": (id_events, {"entities": ["customer"]}),
}
# Each partition's share of the events, and the predictions' partitions.
ONE_PARTITION = np.ones(1), 1
PARTITIONINGS = {
    "even": (np.ones(64), 1),
    "skewed": (1 / np.arange(1, 65), 1),
    "wide": (np.ones(64), 64),
}


def throughput(against=None, streams=STREAMS, learner="auto", records=1_500_000, rounds=5):
    """A worker's throughput on numbers and on ids. With --against COMMIT, that commit's worker takes turns with it.

    Both use the packages that are installed here. A ratio is this tree's figure over the commit's.
    """
    trees = {"this": CHECKOUT}
    if against:
        trees["against"] = tree_of(against)
    figures = {}
    with open_bench() as bench:
        for name, (make, features) in streams.items():
            sections = {"model": AUTO | {"learner": learner}, "features": features}
            workers = {side: Worker(sections, tree) for side, tree in trees.items()}
            with bench.backlog(encoded(make(records)), records) as source:
                runs = in_turns(partial(catch_up, bench, backlog=records, events=source.topics.events), workers, rounds)
            figures[name] = spreads(runs)
            if against:
                figures[name]["ratio"] = {figure: ratio(runs, figure, "this", "against") for figure in runs["this"]}
    return figures


def send_in_time_order(source, weights, count):
    """Events of ten numbers, with distinct times. Each goes to a partition that is drawn by its weight."""
    partitions = np.random.default_rng(0).choice(len(weights), count, p=weights / weights.sum()).tolist()
    producer = Producer({"bootstrap.servers": source.address, **PRODUCER_DEFAULTS})
    for number, (event, partition) in enumerate(zip(itertools.cycle(number_events(10)), partitions)):
        (value,) = encoded([event | {"id": number, "time": FIRST_MS + number}])
        producer.produce(source.topics.events, value, str(number), partition)
        if number % 50_000 == 0:
            producer.flush(120)
    if producer.flush(120):
        raise TimeoutError("the broker didn't take the events")


def partitions(cases=PARTITIONINGS, records=1_000_000, rounds=3):
    """One shard's throughput on 64 partitions, against that on one.

    In `skewed` a partition's share of the events falls with its rank. In `wide` the predictions have 64 partitions too.
    """
    worker = Worker({"model": AUTO | {"shards": 1}})
    with open_bench() as bench, contextlib.ExitStack() as stack:
        topics = {}
        for name, (weights, outputs) in ({"one": ONE_PARTITION} | cases).items():
            source = stack.enter_context(bench.deployment(topics={"partitions": len(weights)}))
            sink = stack.enter_context(bench.deployment(model=AUTO | {"shards": outputs}))
            send_in_time_order(source, weights, records)
            topics[name] = {"events": source.topics.events, "predictions": sink.topics.predictions}
        runs = in_turns(lambda shared: catch_up(bench, worker, records, **shared), topics, rounds)
    return spreads(runs) | {"against_one": {name: ratio(runs, "records_per_s", name, "one") for name in cases}}
