"""The chart of error against speed."""

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

TITLES = {
    "logistic": "Quix + River\nlogistic regression",
    "forest": "Quix + River\nadaptive random forest",
    "dualsgd": "streamlearn dualsgd",
    "auto": "streamlearn auto",
}
OURS, THEIRS = "#0b62c4", "#666666"
# Text stays text in an SVG, which keeps it small, and the same figures give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "streamlearn", "font.size": 10}


def draw_chart(figures, prefix, path):
    """Every learner's mistakes on the same records, against its throughput. The suffix picks SVG or PNG."""
    rates = {name: contender["records_per_s"]["median"] for name, contender in figures.items()}
    errors = {name: figures[name]["mistakes_in_prefix"] for name in figures if name in TITLES}
    with rc_context(STYLE):
        figure = Figure(figsize=(7.5, 4), layout="constrained")
        axes = figure.subplots()
        low, high = min(errors.values()), max(errors.values())
        margin = max(0.3 * (high - low), 0.002)
        axes.set(
            title="cod-rna through Kafka, with transactions",
            xscale="log",
            xlim=(min(rates.values()) / 3, max(rates.values()) * 2),
            ylim=(max(0, low - margin), high + margin),
            xlabel="records a second (further right is faster)",
            ylabel=f"mistakes on the first {prefix:,} records",
        )
        _style(axes)
        if "bare" in rates:
            _mark_ceiling(axes, rates["bare"])
        for name, error in errors.items():
            _mark(axes, name, rates[name], error)
        figure.savefig(path, dpi=110, metadata={"Date": None} if path.endswith(".svg") else None)


def _style(axes):
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=(1, 2, 5, 10)))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)


def _mark_ceiling(axes, rate):
    axes.axvline(rate, color=THEIRS, linestyle=":", linewidth=1)
    place = {"xycoords": axes.get_xaxis_transform(), "xytext": (5, 0), "textcoords": "offset points"}
    text = f"Bare loop, no decoding: {rate:,.0f}/s"
    axes.annotate(text, (rate, 0.5), rotation=90, va="center", color=THEIRS, **place)


def _mark(axes, name, rate, error):
    """streamlearn's two points lie close in speed, so their labels go to the left, clear of the ceiling."""
    text = f"{TITLES[name]}\n{error:.2%}, {rate:,.0f}/s"
    if text.startswith("streamlearn"):
        colour, place = OURS, {"xytext": (-9, 0), "ha": "right", "va": "center"}
    else:
        colour, place = THEIRS, {"xytext": (0, -9), "ha": "center", "va": "top"}
    axes.plot(rate, error, "o", color=colour, markersize=8)
    axes.annotate(text, (rate, error), textcoords="offset points", color=colour, fontsize=9, **place)
