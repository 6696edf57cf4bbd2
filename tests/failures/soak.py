"""Faults drawn at random under load, until enough faults and records have passed: `make soak`.

It runs six deployments in turn: with inline labels, late labels and a label window, under each group protocol. With
`--shards`, it runs six for each of those counts, on twelve partitions.
"""

import argparse
import itertools
import random
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

from streamlearn.kafka.cluster import Cluster
from tests.failures import faults
from tests.failures.checker import check_promise
from tests.failures.load import Load
from tests.support.broker import Broker
from tests.support.deployment import Deployment

PROTOCOLS = ("classic", "consumer")
LABELS = {
    "inline": {},
    "late": {"late": True},
    "window": {"late": True, "late_labels": {"window": "10s", "default": 0}},
}
# The broker's least, so that a killed member of a KIP-848 group is missed as soon as a classic one.
BROKER = {"group.consumer.session.timeout.ms": 2000, "group.consumer.heartbeat.interval.ms": 200}
# Two kept intervals and the current one, of a second each, take some 70 records and markers.
MAX_STATE_RECORDS = 300


def kill_broker(broker):
    broker.kill()
    broker.start()


def soak(deployment, broker, moments, least_faults, least_records, rate, only):
    done, load = Counter(), Load(deployment, rate)
    of_the_load = faults.load_deck(deployment, load)
    cards = [*of_the_load, *faults.worker_deck(deployment, moments), ("broker killed", lambda: kill_broker(broker))]
    cards = [card for card in cards if not only or card[0] in only]
    assert cards, f"no fault is called {only}"
    # A short run draws only a part of the deck, so each of the load's faults also comes first, after one other.
    drawn = faults.shuffled(cards, moments)
    opening = [card for own in of_the_load if not only for card in (next(drawn), own)]
    deck = itertools.chain(opening, drawn)
    with load:
        deployment.start_worker()
        while done.total() < least_faults or load.events < least_records:
            faults.wait_for_progress(deployment)
            faults.stop_all_but(deployment, faults.PARTITIONS - 1)
            name, strike = next(deck)
            print(f"  {done.total() + 1:3} {name}, {load.events:,} events in", flush=True)
            strike()
            done[name] += 1
        # The last outage's labels are read, and its windows close.
        time.sleep(deployment.config.late_labels.window_s or 0)
        # Undisturbed at the end, so that the state topic is seen at its usual size.
        faults.wait_for_checkpoints(deployment, 3)
    faults.require_no_exit(deployment)
    return done, check_promise(deployment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--records", type=int, default=5_000_000)
    parser.add_argument("--rate", type=int, default=6000, help="events a second")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    parser.add_argument("--shards", nargs="+", type=int, default=[None], help="default: three, on three partitions")
    parser.add_argument("--labels", nargs="+", choices=LABELS, default=list(LABELS))
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="these faults, by the names that are printed")
    options = parser.parse_args()
    moments, started = random.Random(options.seed), time.monotonic()
    rounds = list(itertools.product(options.shards, options.protocols, options.labels))
    all_faults, all_records = Counter(), 0
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder, "broker"), properties=BROKER) as broker:
        for shards, protocol, labels in rounds:
            name = f"soak-{uuid.uuid4().hex[:8]}"
            sections = faults.sections(name=name, protocol=protocol, shards=shards, **LABELS[labels])
            print(f"{protocol} protocol, {labels} labels, shards: {sections['model']['shards']}", flush=True)
            with Deployment(broker.address, folder, **sections) as deployment:
                shares = (-(-total // len(rounds)) for total in (options.faults, options.records))
                try:
                    done, records = soak(deployment, broker, moments, *shares, options.rate, options.only)
                except TimeoutError as error:
                    error.add_note(f"The broker said:\n{broker.output()[-8000:]}")
                    raise
                first, end = Cluster(deployment.config).span(deployment.topics.state, 0)
            assert end - first < MAX_STATE_RECORDS, f"the state topic holds offsets {first} to {end}"
            print(
                f"  held over {records:,} records; the state topic keeps {end - first:,} of {end:,} offsets", flush=True
            )
            all_faults, all_records = all_faults + done, all_records + records
    for name, count in sorted(all_faults.items()):
        print(f"{count:4} {name}")
    minutes = (time.monotonic() - started) / 60
    print(f"{all_faults.total()} faults over {all_records:,} records in {minutes:.0f} minutes: none lost or repeated")


if __name__ == "__main__":
    main()
