"""Memory, restore time and throughput of one shard while a million events wait for their labels.

    python benchmarks/waiting.py [--waiting N] [--learner auto|dualsgd] [--memory-only]

Events have UUIDs for ids, 16 numeric fields and 4 categorical ones. Each batch brings as many labels as
events. With events waiting, the labels are for a random choice of them, which is the worst order for the
processor's cache. With none waiting, they are for the batch's own events. Throughput is that of
`Shard.apply` alone, without Kafka and JSON, whose cost would hide the difference.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from streamlearn.config.settings import LateLabelsConfig, ModelConfig, ShardSettings
from streamlearn.records import LEARN, SCORE, Batch, Table
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint, read_checkpoint
from streamlearn.state.files import replacing

NUMERIC, CATEGORICAL, EVENTS_PER_BATCH = 16, 4, 1000
NAMES = tuple(f"field{number}" for number in range(NUMERIC + CATEGORICAL))
WORDS = np.array(["amber", "blue", "crimson", "dun", "emerald"], object)


class Traffic:
    """Feeds a shard, and keeps so many of its events waiting."""

    def __init__(self, learner, waiting):
        late = LateLabelsConfig(enabled=True, max_waiting=waiting + EVENTS_PER_BATCH)
        self.shard = Shard(ShardSettings(model=ModelConfig(task="binary", learner=learner), late_labels=late))
        self.rng = np.random.default_rng(0)
        self.waiting = np.arange(waiting)
        self.sent = 0
        while self.sent < waiting:
            self.shard.apply(self.batch(self.waiting[:0]))

    def step(self):
        """Apply a batch of events and labels, and return the seconds that the shard took."""
        labelled = new = self.sent + np.arange(EVENTS_PER_BATCH)
        if len(self.waiting):
            places = self.rng.choice(len(self.waiting), EVENTS_PER_BATCH, replace=False)
            labelled, self.waiting[places] = self.waiting[places], new
        batch = self.batch(labelled)
        start = time.perf_counter()
        self.shard.apply(batch)
        return time.perf_counter() - start

    def batch(self, labelled):
        events = self.sent + np.arange(EVENTS_PER_BATCH)
        self.sent += EVENTS_PER_BATCH
        count = len(events) + len(labelled)
        numbers = np.full((count, len(NAMES)), np.nan)
        numbers[: len(events), :NUMERIC] = self.rng.normal(size=(len(events), NUMERIC))
        numbers[: len(events), 0] += events % 2
        words = {
            column: self.rng.choice(WORDS, len(events)).tolist() + [None] * len(labelled)
            for column in range(NUMERIC, len(NAMES))
        }
        return Batch(
            ids=[f"{number:08x}-9b1d-4c2e-a7f3-5d08c6e41b97" for number in [*events.tolist(), *labelled.tolist()]],
            times_ms=np.full(count, self.sent),
            kinds=np.repeat(np.array([SCORE, LEARN], np.uint8), [len(events), len(labelled)]),
            features=Table(NAMES, numbers, words),
            labels=[None] * len(events) + (labelled % 2).tolist(),
            sources=np.zeros(count, np.uint8),
            partitions=np.zeros(count, np.int32),
            offsets=np.arange(count),
        )


def resident_mb():
    return psutil.Process().memory_info().rss / 1e6


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--waiting", type=int, default=1_000_000, help="a multiple of 1,000")
    parser.add_argument("--learner", choices=["auto", "dualsgd"], default="auto")
    parser.add_argument("--memory-only", action="store_true", help="print no timings")
    options = parser.parse_args()

    idle = Traffic(options.learner, 0)
    for _ in range(20):
        idle.step()
    idle.shard.to_state()
    base_mb = resident_mb()
    print(f"process with nothing waiting: {base_mb:.0f} MB; the sizes below come on top of that")
    busy = Traffic(options.learner, options.waiting)
    print(f"{options.waiting:,} events waiting: {resident_mb() - base_mb:.0f} MB")

    # Long enough to fill the memory of completed ids, and to compact several times.
    steps = 3 * options.waiting // (2 * EVENTS_PER_BATCH)
    idle_s, busy_s = np.sum([(idle.step(), busy.step()) for _ in range(steps)], axis=0)
    assert busy.shard.report().waiting_events == options.waiting
    assert idle.shard.report().waiting_events == 0
    print(f"peak while labels come, completed ids included: {peak_mb() - base_mb:.0f} MB")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "waiting.checkpoint")
        with replacing(path) as file:
            file.writelines(encode_checkpoint(Checkpoint(Header(), busy.shard)))
        print(f"peak after writing a {path.stat().st_size / 1e6:.0f} MB checkpoint: {peak_mb() - base_mb:.0f} MB")
        del busy
        start = time.perf_counter()
        restored = read_checkpoint(path).shard
        restore_s = time.perf_counter() - start
    assert restored.report().waiting_events == options.waiting
    print(f"restored: {resident_mb() - base_mb:.0f} MB, with a peak of {peak_mb() - base_mb:.0f} MB")

    if not options.memory_only:
        records = 2 * steps * EVENTS_PER_BATCH
        print(f"restore: {restore_s:.2f} s")
        print(f"records a second: {records / idle_s:,.0f} with none waiting, {records / busy_s:,.0f} with all")
        print(f"throughput ratio: {idle_s / busy_s:.2f}")


if __name__ == "__main__":
    main()
