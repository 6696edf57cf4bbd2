"""Taking turns, and summing up rounds. A shared machine's speed drifts, so speeds are compared within a round."""

import os
import platform
import statistics
import sys
import time
from importlib.metadata import version

import psutil
from llvmlite.binding import get_host_cpu_name

from tests.support.broker_runtimes import KAFKA_VERSION


def note(text):
    print(text, file=sys.stderr, flush=True)


def machine():
    return {
        "cpu": get_host_cpu_name(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        "numba": version("numba"),
        "confluent_kafka": version("confluent-kafka"),
        "test_broker": KAFKA_VERSION,
    }


def seconds_of(function, *arguments):
    started_s = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started_s


def in_turns(measure, cases, rounds, warm_up=True):
    """Calls `measure` with each value of `cases` in each round. It returns a dict of figures.

    Gives `runs[case][figure]`, a list with a value for each round. A round that only compiles and warms up comes
    first, if `warm_up`. Every other round runs backwards, so that drift favours no case.
    """
    runs = {name: {} for name in cases}
    for number in range(0 if warm_up else 1, rounds + 1):
        for name in reversed(cases) if number % 2 else cases:
            figures = measure(cases[name])
            shown = ", ".join(f"{figure} {value:.6g}" for figure, value in figures.items())
            note(f"Round {number} of {rounds}, {name}: {shown}")
            if number > 0:
                for figure, value in figures.items():
                    runs[name].setdefault(figure, []).append(value)
    return runs


def spread(values):
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def spreads(runs):
    """What `in_turns` gave, with the median and range in place of each list."""
    return {name: {figure: spread(values) for figure, values in figures.items()} for name, figures in runs.items()}


def ratio(runs, figure, case, other):
    """The median and range of one case's figure over the other's, taken round by round."""
    pairs = zip(runs[case][figure], runs[other][figure], strict=True)
    return spread([ours / theirs for ours, theirs in pairs])
