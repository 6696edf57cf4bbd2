"""The DualSGD paper's experiments, on cod-rna and ijcnn1."""

import time

import numpy as np
from matplotlib.figure import Figure

from benchmarks.measuring import note
from benchmarks.streams import data_file
from streamlearn import FOGD, DualSGD

# λ is from the authors' demo, and FOGD's D from their table.
DATA_SETS = {
    "cod-rna": {"lam": 3.36e-5, "fogd_frequencies": 1600},
    "ijcnn1": {"lam": 5.71e-5, "fogd_frequencies": 4000},
}
DUAL_SIZES = {"budget": 100, "merge": 20}
PLOTTED_FREQUENCIES = (25, 50, 100, 200, 400, 800, 1600, 4000)


def read_set(name):
    note(name)
    return np.loadtxt(data_file(f"paper/{name}.csv.gz"), delimiter=",", skiprows=1)


def measure(data, shuffles, learner, **settings):
    """The mistake rate over the shuffles, and the least time for a record. A score of 0 is a mistake."""
    percents, times_s = [], []
    for seed in range(shuffles):
        shuffled = np.random.default_rng(seed).permutation(data)
        x, y = shuffled[:, :-1].astype(np.float32), shuffled[:, -1].copy()
        model = learner(gamma=1.0, seed=seed, **settings)
        model.predict_then_learn(x[:1], y[:1])  # Compiles, and draws the frequencies. Its score is 0.
        started_s = time.perf_counter()
        scores = model.predict_then_learn(x[1:], y[1:])
        times_s.append(time.perf_counter() - started_s)
        percents.append(100 * (1 + np.sum(scores * y[1:] <= 0)) / len(y))
    return {"percent": np.mean(percents), "deviation": np.std(percents), "us": 1e6 * min(times_s) / len(data)}


def table(sets=DATA_SETS, shuffles=10):
    """The paper's table of mistake rates, for DualSGD and FOGD."""
    figures = {}
    for name, published in sets.items():
        data = read_set(name)
        runs = {
            "DualSGD-logistic": (DualSGD, {"loss": "logistic", "frequencies": 200, **DUAL_SIZES}),
            "DualSGD-hinge": (DualSGD, {"loss": "hinge", "frequencies": 200, **DUAL_SIZES}),
            "FOGD-hinge, at the published D": (FOGD, {"loss": "hinge", "frequencies": published["fogd_frequencies"]}),
            "FOGD-logistic, at DualSGD's D": (FOGD, {"loss": "logistic", "frequencies": 200}),
        }
        figures[name] = {
            title: measure(data, shuffles, learner, lam=published["lam"], **settings)
            for title, (learner, settings) in runs.items()
        }
    return figures


def cost(sets=DATA_SETS, shuffles=3, plot=None):
    """Mistakes against time as D varies, for DualSGD and FOGD. --plot names an SVG or PNG file to draw."""
    figures = {}
    for name, published in sets.items():
        data = read_set(name)
        figures[name] = {}
        for learner, sizes in ((DualSGD, DUAL_SIZES), (FOGD, {})):
            figures[name][learner.__name__] = {
                count: measure(data, shuffles, learner, lam=published["lam"], frequencies=count, **sizes)
                for count in PLOTTED_FREQUENCIES
            }
    if plot:
        draw(figures, plot)
    return figures


def draw(figures, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    for place, (name, learners) in enumerate(figures.items(), 1):
        axes = figure.add_subplot(1, len(figures), place)
        for learner, runs in learners.items():
            points = {count: (run["us"], run["percent"]) for count, run in runs.items()}
            axes.plot(*zip(*points.values(), strict=True), marker="o", label=learner)
            for count, point in points.items():
                axes.annotate(str(count), point, xytext=(4, 4), textcoords="offset points", fontsize=7)
        axes.set(title=f"{name}, logistic loss, by D", xscale="log", xlabel="µs a record", ylabel="mistake rate, %")
        axes.legend()
    figure.savefig(path, dpi=120)
