"""streamlearn beside a bare Kafka loop and beside Quix Streams with River, on real Kafka. Linux only.

    python -m benchmarks.compare [--chart OUT.svg]
    python -m benchmarks.compare --contenders bare auto --parts throughput --rounds 1 --records 1500000
    python -m benchmarks.compare --contenders bare dualsgd auto --before ../earlier-checkout/.venv/bin/python

All read the same cod-rna JSON records and write in transactions, with the worker's commit interval and
client properties. Each run is a new process with a new model, and is watched only from outside. The forest
is scored on a prefix, and timed while its trees are still small and quick. The first use installs the
peers into the user's cache folder.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.compare import report
from benchmarks.compare.accuracy import mistakes
from benchmarks.compare.contenders import (
    CONTENDERS,
    peer_versions,
    peers_python,
    running,
    with_earlier_builds,
    worker_tuning,
)
from benchmarks.compare.latency import latencies_ms
from benchmarks.harness import (
    DATA_DIR,
    add_before_option,
    add_broker_option,
    fill,
    hardware,
    interleaved,
    note,
    open_bench,
)
from streamlearn.datafiles import FileOptions, open_events

PARTS = ("accuracy", "throughput", "latency")


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compare", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each contender (%(default)s)")
    parser.add_argument("--seconds", type=float, default=5, help="the length of a timed run (%(default)s)")
    parser.add_argument("--records", type=int, default=3_000_000, help="the backlog, repeating the file (%(default)s)")
    parser.add_argument("--prefix", type=int, default=50_000, help="records that all are scored on (%(default)s)")
    parser.add_argument("--data", type=Path, default=DATA_DIR / "paper" / "cod-rna.csv.gz", help="labels are -1 or 1")
    parser.add_argument("--chart", type=Path, metavar="OUT.svg", help="draw error against speed, as SVG or PNG")
    add_before_option(parser)
    add_broker_option(parser)
    arguments = parser.parse_args()
    arguments.contenders = [name for name in CONTENDERS if name in arguments.contenders]
    if arguments.before:
        arguments.contenders = list(with_earlier_builds(arguments.contenders, arguments.before))
    if min(arguments.rounds, arguments.seconds, arguments.records, arguments.prefix) <= 0:
        parser.error("--rounds, --seconds, --records and --prefix must be positive")
    if not arguments.data.is_file():
        parser.error(f"{arguments.data} is missing: set STREAMLEARN_DATA, or give --data")
    if chart := arguments.chart:
        if not {"accuracy", "throughput"} <= set(arguments.parts) or arguments.contenders == ["bare"]:
            parser.error("--chart needs a learner, and the parts accuracy and throughput")
        if arguments.before:
            parser.error("--chart draws one build, so it takes no --before")
        if chart.suffix not in (".svg", ".png") or not chart.parent.is_dir():
            parser.error("--chart needs an .svg or .png in a folder that exists")
    return arguments


def read_events(path, limit):
    """Keys and values, as `streamlearn produce` sends them."""
    keys, values = [], []
    with open_events(str(path), FileOptions()) as file:
        for chunk in file:
            keys += chunk.keys
            values += chunk.values
            if len(values) >= limit:
                break
    return keys[:limit], values[:limit]


def warm_up(bench, topic, arguments):
    """Has the broker's JIT see transactions at full speed, and fills Numba's cache."""
    for name in arguments.contenders:
        if CONTENDERS[name].sections or name == "bare":
            note(f"Warming up with {name}")
            with running(bench, name, topic) as (_, watch):
                watch.wait_for(arguments.records // (1 if name == "bare" else 10) or 1)


def measure_accuracy(bench, topic, values, arguments, results):
    for name in arguments.contenders:
        if name != "bare":
            note(f"Scoring {name}")
            results.mistakes[name] = mistakes(
                bench, name, topic, values[: results.prefix if name == "forest" else None]
            )
    report.print_accuracy(results)


def measure_throughput(bench, topic, arguments, results):
    for name in interleaved(arguments.contenders, arguments.rounds):
        with running(bench, name, topic) as (_, watch):
            run = watch.throughput(arguments.seconds, arguments.records)
        note(f"{name}: {run.records_per_s:,.0f} records/s")
        results.throughputs.setdefault(name, []).append(run)
    report.print_throughput(results)


def measure_latency(bench, values, arguments, results):
    names = [name for name in arguments.contenders if not CONTENDERS[name].peer_model]
    if not names:
        return
    # Many small requests take other paths through the broker than a backlog does.
    note("Warming up at a steady rate")
    latencies_ms(bench, "bare", values, arguments.seconds)
    for name in interleaved(names, arguments.rounds):
        for reader, delays_ms in latencies_ms(bench, name, values, arguments.seconds).items():
            p50_ms, p99_ms = np.percentile(delays_ms, [50, 99])
            note(f"{name}: p99 of {p99_ms:.1f} ms for the {reader} reader")
            results.p50_ms.setdefault((name, reader), []).append(p50_ms)
            results.p99_ms.setdefault((name, reader), []).append(p99_ms)
    report.print_latency(results)


def print_setting(bench, source, has_peers):
    tuning = worker_tuning(source.config)
    properties = ", ".join(f"`{key}={value}`" for key, value in (tuning["consumer"] | tuning["producer"]).items())
    print(hardware(), bench.description, *([peer_versions()] if has_peers else []))
    print(f"\nAll commit a transaction every {1000 * tuning['commit_interval_s']:.0f} ms, with {properties}.")


def main():
    arguments = parse_arguments()
    if has_peers := any(CONTENDERS[name].peer_model for name in arguments.contenders):
        peers_python()
    keys, values = read_events(arguments.data, arguments.records)
    results = report.Results(min(arguments.prefix, len(values)), len(values))
    with open_bench(arguments.broker) as bench, bench.deployment() as source:
        print_setting(bench, source, has_peers)
        topic = source.topics.events
        if {"accuracy", "throughput"} & set(arguments.parts):
            note(f"Producing {arguments.records:,} records")
            fill(source, keys, values, arguments.records)
        if "accuracy" in arguments.parts:
            measure_accuracy(bench, topic, values, arguments, results)
        if "throughput" in arguments.parts:
            warm_up(bench, topic, arguments)
            measure_throughput(bench, topic, arguments, results)
        if "latency" in arguments.parts:
            measure_latency(bench, values, arguments, results)
    report.print_targets(results)
    if arguments.chart:
        from benchmarks.compare.chart import draw_chart

        draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
