"""What ids and text cost: against Vowpal Wabbit, and on plain numbers against an earlier build.

    python -m benchmarks.tokens peer [--rounds N]
    python -m benchmarks.tokens plain --before ../earlier-checkout/.venv/bin/python

Neither uses Kafka. The two sides of a comparison take turns, each round with a new model, and the ratio is the median
of the rounds' ratios.
"""

import argparse
import csv
import gzip
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.compare.contenders import HERE, peers_python
from benchmarks.harness import DATA_DIR, add_before_option, hardware, print_table, spread
from streamlearn.codecs.messages import Messages
from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.datafiles import open_events
from streamlearn.shard.shard import Shard
from streamlearn.worker.intake import MAX_BATCH_RECORDS
from streamlearn.worker.pipeline import Pipeline

# It runs in the earlier build too, and the release of format 1 has these classes in other places.
PLAIN_STEP = """
import sys, time, numpy as np
from streamlearn.records import Table
try:
    from streamlearn.config.settings import ModelConfig, ShardSettings
    from streamlearn.model.model import Model
except ImportError:
    from streamlearn.config import ModelConfig, TaskSettings as ShardSettings
    from streamlearn.task.model import Model
x = np.random.default_rng(0).normal(size=(20, 2048, int(sys.argv[1])))
labels = (x[..., 0] * x[..., 1] + x[..., 2] + np.random.default_rng(1).normal(size=x.shape[:2]) > 0).tolist()
names = tuple(f"x{column}" for column in range(x.shape[2]))
for _ in sys.stdin:
    model, started = Model(ShardSettings(model=ModelConfig(task="binary"))), time.perf_counter()
    for rows, own in zip(x, labels):
        model.predict_then_learn(Table(names, rows), own)
    print((time.perf_counter() - started) / x[..., 0].size, flush=True)
"""


@contextmanager
def on_request(*command):
    """A function that has a process run its job once, and returns the figure that it prints."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run():
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield run


def in_turns(ours, theirs, rounds):
    """Both medians in µs, and the ratios. A first round compiles and warms."""
    times = np.array([(ours(), theirs()) for _ in range(rounds + 1)])[1:] * 1e6
    return [*(f"{statistics.median(own):.1f}" for own in times.T), spread(list(times[:, 0] / times[:, 1]), ".2f")]


def pipeline_for(**features):
    return Pipeline(Shard(ShardSettings(model=ModelConfig(task="binary"), features=FeaturesConfig(**features))))


def vowpal_wabbit_files(path, about, folder):
    """Categories are crossed, and words are not. Making these lines is left out of its time."""
    with gzip.open(path, "rt", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    categories = [" ".join(f"{name}={row[name]}" for name in about["categorical"]) for row in rows]
    words = [" ".join(re.findall(r"\w+", " ".join(row[name] for name in about["text"]).lower())) for row in rows]
    (folder / "examples").write_text("".join(f"|f {f} |t {t}\n" for f, t in zip(categories, words, strict=True)))
    (folder / "labels").write_text("".join(f"{2 * int(row['label']) - 1}\n" for row in rows))
    return folder / "examples", folder / "labels"


def against_peer(name, about, entities, rounds):
    path = DATA_DIR / "company" / f"{name}.csv.gz"
    with open_events(path) as file:
        values = [value for chunk in file for value in chunk.values]
    messages = Messages.of_events([None] * len(values), values)

    def ours():
        pipeline = pipeline_for(categorical=tuple(about["categorical"]), entities=entities)
        started = time.perf_counter()
        for start in range(0, len(values), MAX_BATCH_RECORDS):
            pipeline.process(messages[start : start + MAX_BATCH_RECORDS])
        return (time.perf_counter() - started) / len(values)

    with tempfile.TemporaryDirectory() as folder:
        files = vowpal_wabbit_files(path, about, Path(folder))
        with on_request(peers_python(), "-P", HERE / "vowpal_wabbit.py", *files) as theirs:
            title = name + ", with entities" * bool(entities)
            return [title, *in_turns(ours, lambda: theirs() / len(values), rounds)]


def peer(arguments):
    index = json.loads((DATA_DIR / "company" / "index.json").read_text())
    cases = [("amazon-access", ()), ("amazon-access", tuple(index["amazon-access"]["entities"])), ("sms-spam", ())]
    rows = [against_peer(name, index[name], entities, arguments.rounds) for name, entities in cases]
    print_table(
        "From JSON to JSON, against lines to numbers", ["Stream", "`auto`, µs", "Vowpal Wabbit, µs", "Ratio"], rows
    )


def plain(arguments):
    rows = []
    for features in ("8", "22"):
        command = "-P", "-c", PLAIN_STEP, features
        with on_request(sys.executable, *command) as ours, on_request(arguments.before, *command) as theirs:
            rows.append([features, *in_turns(ours, theirs, arguments.rounds)])
    print_table("From raw numbers to a prediction", ["Features", "Now, µs", "Before, µs", "Ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (peer, plain)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rounds", type=int, default=9)
    add_before_option(parser)
    arguments = parser.parse_args()
    if arguments.part == "plain" and not arguments.before:
        parser.error("plain needs --before")
    if arguments.part == "peer" and not (DATA_DIR / "company").is_dir():
        parser.error(f"{DATA_DIR} has no company/: set STREAMLEARN_DATA")
    print(hardware())
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
