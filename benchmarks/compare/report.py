"""The comparison's Markdown tables."""

from dataclasses import dataclass, field
from statistics import fmean, median

from benchmarks.compare.contenders import CONTENDERS
from benchmarks.compare.latency import READERS
from benchmarks.harness import STEADY_RECORDS_PER_S, print_table, ratios, spread

# A contender, the one that it is held against, and the least ratio of their throughputs.
THROUGHPUT_TARGETS = (
    ("dualsgd", "bare", 0.55),
    ("dualsgd", "logistic", 6),
    ("auto", "bare", 0.4),
    ("auto", "forest", 20),
    ("dualsgd", "dualsgd before", 1),
    ("auto", "auto before", 1),
)
LATENCY_TARGET = 1.5


@dataclass
class Results:
    """By contender. A list of figures has one for each round."""

    prefix: int
    file_records: int
    mistakes: dict[str, list[bool]] = field(default_factory=dict)
    throughputs: dict[str, list] = field(default_factory=dict)
    # By contender and reader.
    p50_ms: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    p99_ms: dict[tuple[str, str], list[float]] = field(default_factory=dict)

    def rates(self, name):
        return [run.records_per_s for run in self.throughputs[name]]

    def mistake_rate(self, name, records):
        """Over the first `records`, or None if the contender wasn't scored on so many."""
        wrong = self.mistakes.get(name, [])
        return fmean(wrong[:records]) if len(wrong) >= records else None


def print_accuracy(results):
    def cell(name, records):
        return "not run" if (rate := results.mistake_rate(name, records)) is None else f"{rate:.2%}"

    spans = sorted({results.prefix, results.file_records})
    print_table(
        "Mistake rate, each record predicted before it is learned, from the first one on.",
        ["", *(f"First {records:,} records" for records in spans)],
        [[CONTENDERS[name].title, *(cell(name, records) for records in spans)] for name in results.mistakes],
    )


def print_throughput(results):
    rows = [
        [
            CONTENDERS[name].title,
            spread(results.rates(name), ",.0f"),
            f"{median(run.cpu_us for run in runs):,.2f}",
            f"{max(run.peak_mib for run in runs):.0f}",
            f"{len(runs)} × {median(run.window_s for run in runs):.1f} s",
        ]
        for name, runs in results.throughputs.items()
    ]
    print_table(
        "Catching up on one partition with a new model, start-up aside: medians, with the range of the rounds.",
        ["", "Records/s", "CPU a record, µs", "Peak memory, MiB", "Timed"],
        rows,
    )


def print_latency(results):
    names = dict.fromkeys(name for name, _ in results.p99_ms)
    columns = [
        (reader, *quantile) for reader in READERS for quantile in (("p50", results.p50_ms), ("p99", results.p99_ms))
    ]
    print_table(
        f"From produce to prediction at {STEADY_RECORDS_PER_S:,} records/s, in ms: medians, with their range.",
        ["", *(f"{title}, {reader} reader" for reader, title, _ in columns)],
        [
            [CONTENDERS[name].title, *(spread(figures[name, reader], ".1f") for reader, _, figures in columns)]
            for name in names
        ],
    )


def print_targets(results):
    rows = []
    for name, other, least in THROUGHPUT_TARGETS:
        if {name, other} <= results.throughputs.keys():
            found = ratios(results.rates(name), results.rates(other))
            rows.append((f"`{name}` throughput", other, found, f"≥ {least}", median(found) >= least))
    for (name, reader), p99_ms in results.p99_ms.items():
        if name != "bare" and ("bare", reader) in results.p99_ms:
            found = ratios(p99_ms, results.p99_ms["bare", reader])
            met = median(found) <= LATENCY_TARGET
            rows.append((f"`{name}` p99, {reader} reader", "bare", found, f"≤ {LATENCY_TARGET}", met))
    if rows:
        print_table(
            "Ratios within each round: medians, with their range.",
            ["", "Against", "Ratio", "Target", "Met"],
            [
                [what, CONTENDERS[other].title, spread(found, ".2f"), target, "yes" if met else "**no**"]
                for what, other, found, target, met in rows
            ],
        )
