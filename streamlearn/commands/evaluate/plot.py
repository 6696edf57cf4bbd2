"""The learning curve."""

import warnings
from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from streamlearn.shard.report import Totals

_MODEL_COLOUR = "#1f5fbf"
_WINDOWS = 40
_MIN_WINDOW_LABELS = 200


def draw_curve(points: list[Totals], regression: bool, title: str, out: BinaryIO, image_format: str) -> None:
    """Draw the error so far beside the baselines', and the error over a moving window."""
    points = [Totals(), *{point.labels: point for point in points if point.labels}.values()]
    labels = np.array([point.labels for point in points])
    window = max(int(labels[-1]) // _WINDOWS, _MIN_WINDOW_LABELS)
    window_starts = np.maximum(np.searchsorted(labels, labels[1:] - window, side="right") - 1, 0)

    def error(prefix: str, starts: NDArray[np.intp] | int = 0) -> NDArray[np.float64]:
        sums = np.array([getattr(p, prefix + ("squared_error" if regression else "mistakes")) for p in points])
        mean: NDArray[np.float64] = (sums[1:] - sums[starts]) / (labels[1:] - labels[starts])
        return np.sqrt(mean) if regression else mean

    figure = Figure(figsize=(9, 5), dpi=130, layout="constrained")
    axes = figure.subplots()
    usual = "mean so far" if regression else "majority class"
    curves = [error(""), error("", window_starts), error("baseline_"), error("last_label_")]
    x = labels[1:]
    axes.plot(x, curves[0], color=_MODEL_COLOUR, linewidth=2.2, label="streamlearn, so far", zorder=3)
    axes.plot(x, curves[1], color=_MODEL_COLOUR, alpha=0.4, label=f"streamlearn, last {window:,} labels")
    axes.plot(x, curves[2], color="#555555", linestyle="--", label=f"always the {usual}")
    axes.plot(x, curves[3], color="#d9822b", linestyle=":", label="always the last label")
    # The first few labels give wild errors, which would flatten the rest of the picture.
    top = max(curve[len(x) // 20 :].max(initial=0) for curve in curves)
    axes.set(xlim=(0, max(labels[-1], 1)), ylim=(0, 1.1 * top or 1), xlabel="Labels seen")
    axes.set_ylabel("RMSE" if regression else "Mistake rate")
    axes.set_title(f"{title}: each row predicted, then learned", parse_math=False, loc="left")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if not regression:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(out, format=image_format)
