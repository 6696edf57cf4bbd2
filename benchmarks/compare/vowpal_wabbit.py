"""Vowpal Wabbit with all pairs, through its Python package. It runs in the peers' environment.

It takes a file of examples without labels and a file of labels. For each line on standard input it predicts and
then learns every example with a new model, and prints the seconds that this took.
"""

import sys
import time
from pathlib import Path

import vowpalwabbit

if __name__ == "__main__":
    examples, labels = (Path(name).read_text().splitlines() for name in sys.argv[1:])
    pairs = [(example, f"{label} {example}") for example, label in zip(examples, labels, strict=True)]
    for _ in sys.stdin:
        model = vowpalwabbit.Workspace("--quiet -b 22 --loss_function logistic --link logistic -q ff")
        started = time.perf_counter()
        for example, labelled in pairs:
            model.predict(example)
            model.learn(labelled)
        print(time.perf_counter() - started, flush=True)
