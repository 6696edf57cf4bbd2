"""Faults of three brokers and of workers, drawn at random under load: `make cluster-soak`.

Four deployments have, between them, both group protocols, shards, weights, label windows and two labels topics. They
run two at a time, since four leave two cores no time for a failover. In each round the brokers have one fault, and then
each deployment's workers have one. Meanwhile each load has troubles of its own, such as outages and backfills, which
don't count as faults. The workers' settings for Kafka are the defaults, and so are the times in which Kafka misses a
broker and ends a dead transaction.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from itertools import compress
from pathlib import Path

from tests.failures import broker_faults, faults
from tests.failures.checker import check_promise
from tests.failures.load import Load
from tests.failures.pauses import Pauses
from tests.support.deployment import Deployment
from tests.support.replicated import KAFKAS_OWN_TIMES, ReplicatedCluster
from tests.support.servers import wait_until

# A killed member of a KIP-848 group is missed as soon as a classic one.
BROKERS = KAFKAS_OWN_TIMES | {"group.consumer.session.timeout.ms": 10_000}
WEIGHTS = {"records": {"events": {"weight": "weight"}}}
# A shard remembers up to `max_waiting` learned ids. The default would make each round's checkpoints larger than the
# last's for an hour, until writing them every 3 s takes the cores that a failover needs.
WINDOW = {"late_labels": {"window": "30s", "default": 0, "max_waiting": 150_000}, **WEIGHTS}
TWO_FEEDS = {"topics": {"partitions": faults.PARTITIONS, "labels": ["chargebacks", "verdicts"]}}
DEPLOYMENTS = {
    "classic-inline": {"protocol": "classic"},
    "classic-windows-1-shard": {"protocol": "classic", "late": True, "shards": 1, **WINDOW},
    "kip848-inline-3-shards": {"protocol": "consumer", "shards": 3, **WEIGHTS},
    "kip848-windows-2-feeds": {"protocol": "consumer", **TWO_FEEDS, **WINDOW},
}
# Rounds without trouble, so that a deployment has events in nearly every fault.
CALM = [("no trouble", lambda: None)] * 4
KILLED = ("leader killed", "group coordinator killed", "transaction coordinator killed")
FROZEN = "broker frozen"
LONGEST_PAUSE_S = 20
# A coordinator waits this long for a frozen broker to take a commit's marker, and no reader gets past it meanwhile.
KAFKAS_REQUEST_TIMEOUT_MS = 30_000


def broker_deck(cluster, deployments, moments):
    """`deployments` has those with events, and may change between faults."""

    def kill(find):
        return lambda: broker_faults.kill(cluster, deployments, find(moments.choice(deployments)))

    def any_broker():
        return moments.choice(list(cluster.brokers))

    one_lost = (
        kill(lambda own: cluster.leader(own.topics.state)),
        kill(lambda own: cluster.group_coordinator(own.name)),
        kill(lambda own: broker_faults.transaction_coordinator(cluster, own)),
        lambda: broker_faults.freeze(cluster, deployments, any_broker()),
    )
    return [
        *zip((*KILLED, FROZEN), one_lost, strict=True),
        ("brokers restarted in turn", lambda: broker_faults.restart_in_turn(cluster)),
        ("workers cut off from a broker", lambda: broker_faults.cut_off(cluster, any_broker())),
        ("all brokers killed", lambda: broker_faults.kill_all(cluster)),
        (
            "restore without a leader",
            lambda: broker_faults.restore_without_a_leader(cluster, moments.choice(deployments)),
        ),
    ]


class Subject:
    """A deployment under load, with a reader of its predictions and decks of its workers' and its load's faults."""

    def __init__(self, stack, cluster, folder, name, seed, rate):
        sections = faults.sections(name=name, **DEPLOYMENTS[name], checkpoint={"interval": "3s", "keep": 2})
        sections["kafka"] = {"group.protocol": DEPLOYMENTS[name]["protocol"]}
        self.deployment = deployment = stack.enter_context(Deployment(cluster.address, folder, **sections))
        deployment.sections["kafka"]["bootstrap.servers"] = cluster.relayed_address
        moments = random.Random(f"{seed} {name}")
        self.deck = faults.shuffled(faults.worker_deck(deployment, moments), moments)
        self.load = Load(deployment, rate, round_s=0.4)
        self.pauses = stack.enter_context(Pauses(deployment))
        self._load_deck = faults.shuffled(faults.load_deck(deployment, self.load, self._begin_outage) + CALM, moments)
        self._outage, self._silent_topic, self._silent_until_s = ExitStack(), None, 0.0
        self.troubles = Counter()

    def trouble_the_load(self):
        """Draws its next trouble, unless an outage still lasts. That goes on beside the faults, so none waits."""
        if time.monotonic() >= self._silent_until_s:
            self.end_outage()
            name, strike = next(self._load_deck)
            self.troubles[name] += 1
            strike()

    def _begin_outage(self, topic):
        self._outage.enter_context(self.load.outage(topic))
        self._silent_topic, self._silent_until_s = topic, time.monotonic() + faults.outage_s(self.deployment)

    def end_outage(self):
        self._outage.close()
        self._silent_topic = None

    def has_events(self):
        """Ends an outage of the events that has lasted long enough, and forgets the pause that it made."""
        if self._silent_topic == self.deployment.topics.events:
            if time.monotonic() < self._silent_until_s:
                return False
            self.end_outage()
        self.pauses.take_longest_s()
        return True

    def strike(self):
        """Gives None while there are no events, since the workers would never come to their fault."""
        if not self.has_events():
            return None
        (name, strike), before = next(self.deck), self.aborts()
        strike()
        faults.wait_for_progress(self.deployment)
        faults.stop_all_but(self.deployment, 2)
        return name, self.pauses.take_longest_s(), self.aborts() - before, f"in {self.deployment.name}"

    def aborts(self):
        return sum(worker.output().count("going back to the last commit") for worker in self.deployment.workers)


def soak(cluster, subjects, moments, least_faults, only):
    """By kind of fault: the longest pause that each brought, and how many transactions were aborted."""
    pauses, aborts, started_s = defaultdict(list), Counter(), time.monotonic()
    deployments = [subject.deployment for subject in subjects]
    cards = [card for card in broker_deck(cluster, deployments, moments) if not only or card[0] in only]
    assert cards, f"no fault of the brokers is called {only}"
    deck = faults.shuffled(cards, moments)

    def note(name, pause_s, aborted, where):
        pauses[name].append(pause_s)
        aborts[name] += aborted
        count, minutes = sum(map(len, pauses.values())), (time.monotonic() - started_s) / 60
        print(f"{count:3} at {minutes:4.1f} min: {name}, {pause_s:.1f} s, {aborted} aborts {where}", flush=True)

    for deployment in deployments:
        deployment.start_worker()
    broker_faults.wait_for_progress(deployments)
    with ThreadPoolExecutor() as pool:
        while sum(map(len, pauses.values())) < least_faults:
            for subject in subjects:
                subject.trouble_the_load()
            fed = wait_until(lambda: list(compress(subjects, pool.map(Subject.has_events, subjects))), "events", 120)
            deployments[:] = [subject.deployment for subject in fed]
            (name, strike), before = next(deck), sum(map(Subject.aborts, subjects))
            strike()
            broker_faults.wait_for_progress(deployments)
            each_s = [subject.pauses.take_longest_s() for subject in fed]
            note(name, max(each_s), sum(map(Subject.aborts, subjects)) - before, [round(own) for own in each_s])
            for struck in () if only else filter(None, pool.map(Subject.strike, subjects)):
                note(*struck)
            for subject in subjects:
                faults.require_no_exit(subject.deployment)
    for subject in subjects:
        subject.end_outage()
    return pauses, aborts


def soak_and_check(folder, names, moments, least_faults, options):
    """Soaks these deployments side by side on a new cluster, and has the checker judge each."""
    with ExitStack() as stack:
        properties = BROKERS | {"request.timeout.ms": options.request_timeout_ms}
        cluster = stack.enter_context(ReplicatedCluster(folder, properties))
        subjects = [Subject(stack, cluster, folder, name, options.seed, options.rate) for name in names]
        with ExitStack() as loads:
            for subject in subjects:
                loads.enter_context(subject.load)
            outcome = soak(cluster, subjects, moments, least_faults, options.only)
        for subject in subjects:
            records = check_promise(subject.deployment)
            faults.require_no_exit(subject.deployment)
            troubles = ", ".join(f"{name} ({times})" for name, times in sorted(subject.troubles.items()))
            print(f"{subject.deployment.name}: {records:,} records, none lost or repeated, with {troubles}", flush=True)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--rate", type=int, default=300, help="events a second, for each deployment")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--deployments", nargs="+", choices=DEPLOYMENTS, default=list(DEPLOYMENTS))
    parser.add_argument("--at-once", type=int, choices=(1, 2, 4), default=2, help="deployments side by side")
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="these faults of the brokers, and none of workers")
    parser.add_argument("--request-timeout-ms", type=int, default=KAFKAS_REQUEST_TIMEOUT_MS, help="the brokers' own")
    parser.add_argument("--keep", metavar="FOLDER", help="a new folder in which to leave the logs and the data")
    options = parser.parse_args()
    firsts = range(0, len(options.deployments), options.at_once)
    turns = [options.deployments[first : first + options.at_once] for first in firsts]
    pauses, aborts, moments = defaultdict(list), Counter(), random.Random(options.seed)
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        for names in turns:
            own_folder = Path(folder, names[0])
            own_pauses, own_aborts = soak_and_check(own_folder, names, moments, options.faults / len(turns), options)
            aborts.update(own_aborts)
            for name, own in own_pauses.items():
                pauses[name] += own
    print("\n| Fault | Times | Median pause | Longest | Aborts |\n|---|---|---|---|---|")
    for name, own in sorted(pauses.items()):
        print(f"| {name} | {len(own)} | {statistics.median(own):.1f} s | {max(own):.1f} s | {aborts[name]} |")
    frozen_s = max(LONGEST_PAUSE_S, options.request_timeout_ms / 1000 + 10)
    for name, limit_s in (dict.fromkeys(KILLED, LONGEST_PAUSE_S) | {FROZEN: frozen_s}).items():
        assert max(pauses.get(name, [0])) < limit_s, f"{name}: a pause reached {limit_s} s"
    print(f"{sum(map(len, pauses.values()))} faults, and no worker ended by itself")


if __name__ == "__main__":
    main()
