"""A worker's rate and memory on backlogs that make it hold fetched records back, on real Kafka. Linux only.

    python -m benchmarks.buffering [--before PYTHON] [CASE...]

`busy` is 300,000 records of 2 KB on one partition, and `quiet` adds 45 records a second on a second one. `merged` is
a million events and their labels on two topics of 16 partitions. Every worker has a new model and a filled Numba cache.
"""

import argparse
import contextlib
import itertools
import json
import threading
import time

import numpy as np

from benchmarks.harness import add_before_option, add_broker_option, command_of, hardware, note, open_bench, print_table
from benchmarks.memory import peak_mib

CASES = ("busy", "quiet", "merged")
WIDE_RECORDS, QUIET_PER_S, MERGED_EVENTS = 300_000, 45, 1_000_000


def wide_records():
    points = np.random.default_rng(0).normal(size=(1000, 110)).round(6).tolist()
    events = ({"features": {f"f{at:03}": x for at, x in enumerate(point)}, "label": point[0] > 0} for point in points)
    return itertools.cycle([(None, json.dumps(event)) for event in events])


def fill(source, case):
    """Gives the number of labels in the backlog."""
    if case != "merged":
        source.send(itertools.islice(wide_records(), WIDE_RECORDS), partition=1)
        return WIDE_RECORDS
    points, first_ms = np.random.default_rng(0).normal(size=(MERGED_EVENTS, 8)).round(5).tolist(), 1_700_000_000_000
    source.send({"id": at, "time": first_ms + at, "features": point} for at, point in enumerate(points))
    labels = ({"id": at, "time": first_ms + at + 5000, "label": point[0] > 0} for at, point in enumerate(points))
    source.send(labels, source.topics.labels)
    return MERGED_EVENTS


@contextlib.contextmanager
def trickling(source):
    done = threading.Event()

    def send():
        records = wide_records()
        while not done.wait(1 / QUIET_PER_S):
            source.send([next(records)], partition=0)

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def measure(bench, case, command):
    topics = {"partitions": 16, "labels": f"labels-{time.time_ns()}"} if case == "merged" else {"partitions": 2}
    with bench.deployment(topics=topics, model={"task": "binary", "shards": topics["partitions"]}) as deployment:
        labels = fill(deployment, case)
        with trickling(deployment) if case == "quiet" else contextlib.nullcontext():
            worker = deployment.start_worker(command).wait_for("learned_total", 1)
            started_s, first = time.monotonic(), worker.metric("learned_total")
            while worker.running and (learned := worker.metric("learned_total")) < labels:
                time.sleep(0.2)
            return (learned - first) / (time.monotonic() - started_s), peak_mib(worker)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    add_before_option(parser)
    add_broker_option(parser)
    arguments, rows = parser.parse_args(), []
    builds = {"this": command_of()} | ({"before": command_of(arguments.before)} if arguments.before else {})
    with open_bench(arguments.broker) as bench:
        print(hardware(), bench.description)
        for case, (build, command) in itertools.product(arguments.cases or CASES, builds.items()):
            note(f"{case}, {build}")
            rate, peak = measure(bench, case, command)
            rows.append([case, build, f"{rate:,.0f}", f"{peak:.0f}"])
    print_table("Catching up with `auto`.", ["Case", "Build", "Labels learned a second", "Peak memory, MiB"], rows)


if __name__ == "__main__":
    main()
