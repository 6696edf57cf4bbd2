"""How soon a worker is ready with a warm Numba cache, and what it costs while nothing arrives. Linux only.

    python -m benchmarks.idle [--seconds N] [--starts N]

A start is timed from launching the process to its log line about joining the group. An idle worker has
learned some records in each partition first.
"""

import argparse
import json
import statistics
import time
from datetime import datetime

from benchmarks import harness
from benchmarks.harness import note, print_table, spread
from benchmarks.scaling import LEARNERS, made_up_events

READY_TARGET_S = 3
IDLE_TARGET = 0.02
PARTITIONS = (1, 64)
RECORDS = 5000
SETTLE_S = 2


def joining_at_s(worker):
    """When the worker logged that it joins its group, or None until it has."""
    for line in worker.output().splitlines(keepends=True):
        if "joining group" in line and line.endswith("\n"):
            return datetime.fromisoformat(json.loads(line)["time"]).timestamp()
    return None


def start_s(bench, learner):
    """Seconds until the worker joins its group, and until /readyz says yes."""
    with bench.deployment(model={"task": "binary", "learner": learner}) as deployment:
        launched_s = time.time()
        worker = deployment.start_worker()
        joining_s = worker.wait_until(lambda: joining_at_s(worker), "the worker joining", timeout_s=300)
        worker.wait_ready()
        return joining_s - launched_s, time.time() - launched_s


def print_starts(bench, starts):
    rows = []
    for learner in LEARNERS:
        note(f"Starting {learner}")
        start_s(bench, learner)  # Fills the cache.
        joining_s, ready_s = zip(*(start_s(bench, learner) for _ in range(starts)), strict=True)
        met = "yes" if statistics.median(joining_s) < READY_TARGET_S else "**no**"
        rows.append([f"`{learner}`", spread(ready_s, ".2f"), spread(joining_s, ".2f"), f"< {READY_TARGET_S}", met])
    header = ["Learner", "Ready", "Ready, the group join aside", "Target", "Met"]
    print_table(f"Seconds from launch with a warm Numba cache: the median and range of {starts}.", header, rows)


def idle_share(bench, partitions, seconds):
    with bench.deployment(model={"task": "binary", "shards": partitions}) as deployment:
        harness.fill(deployment, *made_up_events(), RECORDS)
        worker = deployment.start_worker().wait_for("predictions_total", RECORDS)
        time.sleep(SETTLE_S)
        started_s, before_s = time.monotonic(), harness.cpu_s(worker)
        time.sleep(seconds)
        share = (harness.cpu_s(worker) - before_s) / (time.monotonic() - started_s)
        if worker.get("/readyz")[0] != 200:
            raise RuntimeError(f"the worker didn't stay ready:\n{worker.output()[-4000:]}")
        return share


def print_idle_shares(bench, seconds):
    rows = []
    for partitions in PARTITIONS:
        note(f"Idling on {partitions} partition(s)")
        share = idle_share(bench, partitions, seconds)
        rows.append([partitions, f"{share:.1%}", f"< {IDLE_TARGET:.0%}", "yes" if share < IDLE_TARGET else "**no**"])
    print_table(f"An idle `auto` worker over {seconds:g} s.", ["Partitions", "Share of a core", "Target", "Met"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=15, help="how long to watch an idle worker (%(default)s)")
    parser.add_argument("--starts", type=int, default=3, help="timed starts of each learner (%(default)s)")
    harness.add_broker_option(parser)
    arguments = parser.parse_args()
    with harness.open_bench(arguments.broker) as bench:
        print(harness.hardware(), bench.description)
        print_starts(bench, arguments.starts)
        print_idle_shares(bench, arguments.seconds)


if __name__ == "__main__":
    main()
