"""How true the outputs are that people act on, on real streams and through `streamlearn evaluate`.

    python -m benchmarks.decisions windows|ranking|intervals

`windows` takes fraud-handbook's negative labels away. `ranking` compares ROC AUC and average precision with
scikit-learn's on every binary stream, and counts what a flag rate of 1% flags. `intervals` counts the labels within
90% intervals on every regression stream. STREAMLEARN_DATA holds streams/ and company/.
"""

import argparse
import csv
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from benchmarks.harness import DATA_DIR, print_table

DAY_S = 86_400
LEVEL = 0.9


def streams(task):
    for folder in ("streams", "company"):
        for name, about in json.loads((DATA_DIR / folder / "index.json").read_text()).items():
            if about["task"] == task:
                with gzip.open(DATA_DIR / folder / f"{name}.csv.gz", "rt", newline="", encoding="utf-8") as file:
                    yield name, about, list(csv.DictReader(file))


def column(rows, key, kind=float):
    return np.array([kind(row[key]) for row in rows])


def evaluate(rows, about, delay_s=None, **sections):
    """The report and the predictions. Labels come after the stream's own delay, unless another is given."""
    features = {"categorical": about["categorical"], "entities": about.get("entities", [])}
    config = sections | {"model": {"task": about["task"], **sections.get("model", {})}, "features": features}
    options = ["--config", "config.yaml", "--json", "--predictions", "served.jsonl"]
    if delay_s := delay_s or about.get("label_delay"):
        options += ["--event-time", "time", "--label-delay", str(delay_s)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(json.dumps(config))
        with Path(folder, "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        command = [sys.executable, "-m", "streamlearn", "evaluate", "rows.csv", *options]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr)
        return json.loads(done.stdout), list(map(json.loads, Path(folder, "served.jsonl").read_text().splitlines()))


def windows():
    ((about, rows),) = [(about, rows) for name, about, rows in streams("binary") if name == "fraud-handbook"]
    positives = [row | {"label": ""} if row["label"] == "0" else row for row in rows]
    room, window = round(len(rows) * 7 * DAY_S / np.ptp(column(rows, "time")) / 5), {"window": "7d", "default": 0}
    runs = {
        "All labels, after 7 days": (rows, 7, {}),
        "Positives after 6 days, a window of 7": (positives, 6, window),
        "The same with room for a fifth": (positives, 6, window | {"max_waiting": room}),
    }
    first, table, losses = len(rows) // 5, [], []
    for name, (own, days, late) in runs.items():
        report, served = evaluate(own, about, days * DAY_S, late_labels=late)
        labels, chances = column(rows[first:], "label"), column(served[first:], "probability")
        losses.append(log_loss(labels, chances))
        ratios = losses[-1] / losses[0], chances.mean() / labels.mean()
        table.append([name, f"{report['learned']:,}", f"{losses[-1]:.5f}", *(f"{own:.3f}" for own in ratios)])
    header = ["Run", "Learned", "Log loss", "Against the first", "Mean probability over the true rate"]
    print_table(f"Over the last four fifths of the rows. A fifth of the room is {room:,} events", header, table)


def ranking():
    table = []
    for name, about, rows in streams("binary"):
        labels = column(rows, "label", str)
        classes = sorted(set(labels.tolist()))
        report, served = evaluate(rows, about, model={"classes": classes, "flag_rate": 0.01})
        is_trained = column(served, "step") > 0
        judged = labels[is_trained] == classes[1], column(served, "score")[is_trained]
        auc, precision = roc_auc_score(*judged), average_precision_score(*judged)
        figures = auc, report["roc_auc"] - auc, precision, report["average_precision"] - precision
        flagged = column(served[len(rows) // 5 :], "prediction", str) == classes[1]
        table.append([name, *(f"{own:.5f}" for own in figures), f"{flagged.mean():.3%}"])
    header = ["Stream", "ROC AUC", "Ours less that", "Average precision", "Ours less that", "Flagged"]
    print_table("Against scikit-learn, and the share flagged after the first fifth", header, table)


def interval_score(labels, lower, upper):
    """Winkler's: the width, and a penalty for each label outside. Lower is better."""
    outside = np.maximum(lower - labels, 0) + np.maximum(labels - upper, 0)
    return (upper - lower + 2 / (1 - LEVEL) * outside).mean()


def intervals():
    table = []
    for name, about, rows in streams("regression"):
        _, served = evaluate(rows, about, records={"predictions": {"interval": LEVEL}})
        # An interval that is still null counts as a miss.
        ends = [[own[key] for own in served] for key in ("lower", "prediction", "upper")]
        figures = np.array([column(rows, "label"), *ends], float)
        holds = (figures[1] <= figures[0]) & (figures[0] <= figures[3])
        fifths = [part.mean() for part in np.array_split(holds, 5)]
        labels, lower, predicted, upper = figures[:, len(rows) // 5 :]
        reach = np.quantile(abs(labels - predicted), LEVEL)
        ratio = interval_score(labels, lower, upper) / interval_score(labels, predicted - reach, predicted + reach)
        table.append([name, f"{holds.mean():.1%}", f"{min(fifths):.1%} to {max(fifths):.1%}", f"{ratio:.2f}"])
    caption = "The interval score is over the last four fifths, against the one width that covers 90% in hindsight"
    print_table(caption, ["Stream", "Coverage", "In each fifth", "Interval score"], table)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (windows, ranking, intervals)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
