"""The learning curve, and for a binary task what each threshold would have given."""

import warnings
from typing import BinaryIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from streamlearn.commands.output.scores import Scores, is_rare
from streamlearn.quality.ranking import Curve
from streamlearn.quality.report import Totals

_MODEL_COLOUR, _BASELINE_COLOUR, _OTHER_COLOUR = "#1f5fbf", "#555555", "#d9822b"
_WINDOWS = 40
_MIN_WINDOW_LABELS = 200
# By the total that is drawn: the axis, and the constant guess.
_MEASURES = {
    "squared_error": ("RMSE", "the mean so far"),
    "mistakes": ("Mistake rate", "the majority class"),
    "log_loss": ("Log loss", "the share of positives so far"),
}


def draw_curves(
    points: list[Totals], scores: Scores, ranking: Curve | None, title: str, out: BinaryIO, image_format: str
) -> None:
    """Where positives are rare the thresholds come first, and the error is the log loss."""
    figure = Figure(figsize=(9 if ranking is None else 13, 5.5), dpi=130, layout="constrained")
    figure.suptitle(f"{title}: each row predicted, then learned", parse_math=False, x=0.01, ha="left")
    panels = [figure.add_subplot(1, 2 if ranking else 1, place) for place in ((1, 2) if ranking else (1,))]
    measure = "squared_error" if "rmse" in scores else "mistakes"
    if is_rare(scores):
        measure, panels = measure if scores["log_loss"] is None else "log_loss", panels[::-1]
    _draw_errors(panels[0], points, measure)
    if ranking:
        _draw_thresholds(panels[1], ranking, scores)
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2, frameon=False, fontsize="small")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(out, format=image_format)


def _draw_errors(axes: Axes, points: list[Totals], measure: str) -> None:
    """The error so far beside the baselines', and the error over a moving window."""
    points = [Totals(), *{point.judged_labels: point for point in points if point.judged_labels}.values()]
    labels = np.array([point.judged_labels for point in points])
    weights = np.array([point.judged_weight for point in points])
    window = max(int(labels[-1]) // _WINDOWS, _MIN_WINDOW_LABELS)
    window_starts = np.maximum(np.searchsorted(labels, labels[1:] - window, side="right") - 1, 0)

    def error(prefix: str, starts: NDArray[np.intp] | int = 0) -> NDArray[np.float64]:
        sums = np.array([getattr(point, prefix + measure) for point in points])
        mean: NDArray[np.float64] = (sums[1:] - sums[starts]) / (weights[1:] - weights[starts])
        return np.sqrt(mean) if measure == "squared_error" else mean

    (name, constant), x = _MEASURES[measure], labels[1:]
    curves = [error(""), error("", window_starts), error("baseline_")]
    axes.plot(x, curves[0], color=_MODEL_COLOUR, linewidth=2.2, label="streamlearn, so far", zorder=3)
    axes.plot(x, curves[1], color=_MODEL_COLOUR, alpha=0.4, label=f"streamlearn, last {window:,} labels")
    axes.plot(x, curves[2], color=_BASELINE_COLOUR, linestyle="--", label=f"always {constant}")
    if measure != "log_loss":
        curves.append(error("last_label_"))
        axes.plot(x, curves[3], color=_OTHER_COLOUR, linestyle=":", label="always the last label")
    # The first few labels give wild errors, which would flatten the rest of the picture.
    top = max(curve[len(x) // 20 :].max(initial=0) for curve in curves)
    axes.set(xlim=(0, max(labels[-1], 1)), ylim=(0, 1.1 * top or 1), xlabel="Labels seen", ylabel=name)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if measure == "mistakes":
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_thresholds(axes: Axes, ranking: Curve, scores: Scores) -> None:
    areas = f"ROC AUC {scores['roc_auc']:.3f}, average precision {scores['average_precision']:.3f}"
    axes.step(
        ranking.recalls, ranking.precisions, color=_MODEL_COLOUR, linewidth=2.2, label="streamlearn, at each threshold"
    )
    axes.axhline(scores["positive_rate"], color=_BASELINE_COLOUR, linestyle="--", label="flagging at random")
    if scores["precision"] is not None:
        served = f"as served: precision {scores['precision']:.1%}, recall {scores['recall']:.1%}"
        axes.plot(scores["recall"], scores["precision"], "o", color=_OTHER_COLOUR, label=served, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
    axes.set_title(areas, loc="left", fontsize="medium")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
