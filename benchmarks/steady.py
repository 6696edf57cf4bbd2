"""What a record costs at 10,000 a second, against one in a backlog, and how long it takes. Linux only.

    python -m benchmarks.steady [--layouts one merged sharded] [--rounds N] [--seconds N]

`one` is one partition. `merged` is 64 partitions with one shard, and `sharded` is 64 with a shard each. In each round
an `auto` worker catches up on a backlog, and then a new worker and the bare loop each take the steady rate, all on so
many partitions. CPU is that of all the process's threads. Predictions go to one partition.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks import harness
from benchmarks.compare.contenders import CONTENDERS, Contender, running
from benchmarks.compare.latency import READERS, steady_run
from benchmarks.harness import STEADY_RECORDS_PER_S, note, print_table, ratios, spread
from benchmarks.scaling import made_up_events

# The partitions and the model's settings.
LAYOUTS = {"one": (1, {}), "merged": (64, {"shards": 1}), "sharded": (64, {"shards": 64})}
# Each look at the offsets costs more with more partitions, and takes that from the same cores.
LOOK_EVERY_S = 0.1


def topics_of(bench, partitions):
    """With one partition for the predictions."""
    return bench.deployment(topics={"partitions": partitions}, model={"task": "binary", "shards": 1})


def at_steady_rate(bench, contender, partitions, values, seconds):
    """Its CPU µs a record, and by reader its p99 in ms."""
    with (
        topics_of(bench, partitions) as source,
        running(bench, contender, source.topics.events, source.topics.predictions) as (deployment, watch),
    ):
        if contender.sections:
            deployment.workers[0].wait_ready()
        delays_ms, cpu_us = steady_run(deployment, watch, values, seconds)
    return cpu_us, {reader: np.percentile(own, 99) for reader, own in delays_ms.items()}


def measure(bench, name, arguments):
    (partitions, model), (keys, values), found = LAYOUTS[name], made_up_events(), defaultdict(list)
    worker = Contender("auto", {"model": {"task": "binary", **model}})
    with topics_of(bench, partitions) as backlog:
        harness.fill(backlog, keys, values, arguments.records)
        topics = backlog.topics.events, backlog.topics.predictions
        # The first round only warms the broker up.
        for counts in [False] + [True] * arguments.rounds:
            with running(bench, worker, *topics, look_every_s=LOOK_EVERY_S) as (deployment, watch):
                deployment.workers[0].wait_ready()
                run = watch.throughput(3, arguments.records)
            cpu_us, p99_ms = at_steady_rate(bench, worker, partitions, values, arguments.seconds)
            _, bare_ms = at_steady_rate(bench, CONTENDERS["bare"], partitions, values, arguments.seconds)
            figures = {"rate": run.records_per_s, "backlog": run.cpu_us, "steady": cpu_us, **p99_ms}
            figures |= {f"bare {reader}": own for reader, own in bare_ms.items()}
            note(f"{name}: " + ", ".join(f"{key} {value:,.1f}" for key, value in figures.items()))
            for key, value in figures.items() if counts else ():
                found[key].append(value)
    return [
        f"`{name}`",
        f"{np.median(found['rate']):,.0f}",
        *(f"{np.median(found[key]):.1f}" for key in ("backlog", "steady")),
        spread(ratios(found["steady"], found["backlog"]), ".2f"),
        *(
            f"{np.median(found[own]):.0f} ms, {spread(ratios(found[own], found[f'bare {own}']), '.2f')}"
            for own in READERS
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=6, help="at the steady rate, after two more (%(default)s)")
    parser.add_argument("--records", type=int, default=1_500_000, help="the backlog (%(default)s)")
    harness.add_broker_option(parser)
    arguments = parser.parse_args()
    with harness.open_bench(arguments.broker) as bench:
        print(harness.hardware(), bench.description)
        rows = [measure(bench, name, arguments) for name in arguments.layouts]
    costs = ["CPU a record in a backlog, µs", f"At {STEADY_RECORDS_PER_S:,}/s, µs", "Ratio"]
    delays = [f"p99 for the {reader} reader, and times the bare loop's" for reader in READERS]
    print_table("Medians, with the range of the rounds.", ["", "Records/s in a backlog", *costs, *delays], rows)


if __name__ == "__main__":
    main()
