"""The two ways to run a model without Kafka. Keyword arguments are sections of the configuration."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.streams import CHECKOUT, write_csv, write_json_lines
from streamlearn.codecs.messages import Messages
from streamlearn.config.load import load_shard_settings
from streamlearn.shard.shard import Shard
from streamlearn.worker.intake import MAX_BATCH_RECORDS
from streamlearn.worker.pipeline import Pipeline


def evaluate(stream, rows, model=None, options=(), **sections):
    """Runs `streamlearn evaluate` on these rows of a public stream, and gives its report and its predictions.

    It is told the stream's task, categorical columns, entities and label delay.
    """
    sections["model"] = {"task": stream["task"], **(model or {})}
    sections["features"] = {"categorical": stream["categorical"], "entities": stream.get("entities", [])}
    options = [*options, "--config", "config.yaml", "--json", "--predictions", "served.jsonl"]
    if delay_s := stream.get("label_delay"):
        options += ["--event-time", "time", "--label-delay", str(delay_s)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(json.dumps(sections))
        write_csv(folder / "rows.csv", rows)
        command = [sys.executable, "-m", "streamlearn", "evaluate", "rows.csv", *options]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        served = [json.loads(line) for line in (folder / "served.jsonl").read_bytes().splitlines()]
    return json.loads(done.stdout), served


def run_command(*arguments, tree=CHECKOUT, **variables):
    """Runs `streamlearn` from the package in the folder `tree`, and ends the program if that fails."""
    # Without -P, the package in the working directory would come first.
    command = [sys.executable, "-P", "-m", "streamlearn", *arguments]
    environment = os.environ | {"PYTHONPATH": str(tree)} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def checkpoint_of(folder, rows, labels):
    """The path of a binary model that `streamlearn evaluate` has taught these rows."""
    given, saved = folder / "learned.jsonl", folder / "learned.checkpoint"
    write_json_lines(given, [row | {"label": int(label)} for row, label in zip(rows, labels, strict=True)])
    run_command("evaluate", given, "--task", "binary", "--save", saved)
    return saved


def new_pipeline(**sections):
    """The worker's own way from JSON to JSON, in this process."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.yaml")
        path.write_text(json.dumps(sections))
        return Pipeline(Shard(load_shard_settings(path, sections["model"]["task"])))


def batches_of(values, size=MAX_BATCH_RECORDS):
    messages = Messages.of_events([None] * len(values), values)
    return [messages[start : start + size] for start in range(0, len(values), size)]


def served_for(values, **sections):
    """Yields a new model's predictions for these messages."""
    pipeline = new_pipeline(**sections)
    for batch in batches_of(values):
        yield from map(msgspec.json.decode, pipeline.process(batch).values)


def column(records, key, kind=float):
    return np.array([record[key] for record in records], kind)


def after_first_fifth(records):
    return records[len(records) // 5 :]
