"""`auto` against the best peer on streams of ids, text and times, each with its label delay.

    python -m benchmarks.company [--no-entities] [--seed N] [NAME...]

STREAMLEARN_DATA holds company/, with each stream as NAME.csv.gz, index.json and peers.json. A stream goes through
`streamlearn evaluate`, which is told the task, the categorical columns and the entities. The error is the log loss or
the RMSE of what was served for the last four fifths of the rows.
"""

import argparse
import csv
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA_DIR, print_table

FOLDER = DATA_DIR / "company"
LEAST_PROBABILITY = 1e-6


def served_for(path, about, arguments):
    config = {
        "model": {"task": about["task"], "seed": arguments.seed},
        "features": {"categorical": about["categorical"], "entities": about["entities"] * arguments.entities},
    }
    if about["task"] == "binary":
        config["model"]["classes"] = [0, 1]
    with tempfile.TemporaryDirectory() as folder:
        options = ["--config", "config.yaml", "--predictions", "served.jsonl"]
        if delay_s := about["label_delay"]:
            config["late_labels"] = {"enabled": True, "ttl": "90d"}
            options += ["--event-time", "time", "--label-delay", str(delay_s)]
        Path(folder, "config.yaml").write_text(json.dumps(config))
        command = [sys.executable, "-m", "streamlearn", "evaluate", path.resolve(), *options]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr)
        return list(map(json.loads, Path(folder, "served.jsonl").read_text().splitlines()))


def error_on(name, about, arguments):
    path = FOLDER / f"{name}.csv.gz"
    with gzip.open(path, "rt", newline="", encoding="utf-8") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    pairs = list(zip(served_for(path, about, arguments), labels, strict=True))[len(labels) // 5 :]
    if about["task"] == "regression":
        return np.sqrt(np.mean([(served["prediction"] - float(label)) ** 2 for served, label in pairs]))
    if about["task"] == "binary":
        chances = [abs(served["probability"] - (label == "0")) for served, label in pairs]
    else:
        chances = [served["probabilities"].get(label, 0) for served, label in pairs]
    return -np.log(np.clip(chances, LEAST_PROBABILITY, None)).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--entities", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not FOLDER.is_dir():
        parser.error(f"{DATA_DIR} has no company/: set STREAMLEARN_DATA")
    index, peers = (json.loads((FOLDER / file).read_text()) for file in ("index.json", "peers.json"))
    rows, ratios = [], []
    for name in arguments.names or index:
        best, error = min(peers[name], key=peers[name].get), error_on(name, index[name], arguments)
        ratios.append(error / peers[name][best])
        rows.append([name, best, f"{peers[name][best]:g}", f"{float(f'{error:.4g}'):g}", f"{ratios[-1]:.3f}"])
    title = f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.3f}"
    print_table(title, ["Stream", "Best peer", "Its error", "`auto`", "Ratio"], rows)


if __name__ == "__main__":
    main()
