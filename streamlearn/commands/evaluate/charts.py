"""The page's line charts, as points in percent of a chart's size."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from streamlearn.commands.evaluate import history as of
from streamlearn.commands.evaluate.history import BLOCK_LABELS, HOUR_MS, History, summed
from streamlearn.compiled.array_types import Doubles
from streamlearn.quality import sample
from streamlearn.quality.evidence import Evidence
from streamlearn.quality.sample import ranked

OURS, THEIRS, CONSTANT, IDEAL = "streamlearn", "Incumbent", "A constant guess", "Perfect calibration"
# The periods to choose from, in hours. The shortest is taken that gives few enough points, of enough labels each.
_PERIODS = {"hour": 1, "day": 24, "week": 168, "four weeks": 672, "year": 8766}
_MOST_HOURS, _MOST_POINTS, _LEAST_LABELS, _POINTS_WITHOUT_TIMES = 72, 400, 50, 30
_TICKS, _CALIBRATION_POINTS = 4, 12


class Chart(NamedTuple):
    title: str
    caption: str
    # By name, its points. Ticks are positions with their texts.
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def by_period(history: History, title: str, evidence: Evidence) -> Iterator[Chart]:
    """The loss, and in a binary task the ROC AUC. Each has the incumbent's too, if its answers give one."""
    name, key, size, text_of = _periods(history)
    keys, rows = (history.by_hour, history.by_block)[key].sums()
    periods, sums = summed(keys // size, rows)
    places = np.unique(np.linspace(0, len(periods) - 1, _TICKS).round())
    ticks = [(place, text_of(periods[int(place)] * size)) for place in places.tolist()]
    with np.errstate(invalid="ignore"):
        lines = {OURS: sums[:, of.OURS] / sums[:, of.JUDGED], CONSTANT: sums[:, of.CONSTANT] / sums[:, of.JUDGED]}
        if evidence.has_losses:
            lines = {OURS: sums[:, of.OURS_COMPARED], THEIRS: sums[:, of.THEIRS]}
            lines = {model: losses / sums[:, of.COMPARED] for model, losses in lines.items()}
    lines = {model: losses**0.5 if title == "RMSE" else losses for model, losses in lines.items()}
    yield _over_periods(f"{title} by {name}", "Lower is better.", lines, ticks, sign=-1)
    rows = history.sample.rows()
    is_compared = ~np.isnan(rows[:, sample.THEIRS]) & (evidence.answers != "flags")
    rows, columns = (rows[is_compared], (sample.OURS, sample.THEIRS)) if is_compared.any() else (rows, (sample.OURS,))
    parts = [rows[rows[:, sample.FIRST_KEY + key] // size == period] for period in periods]
    areas = [[getattr(ranked(part, column), "roc_auc", math.nan) for part in parts] for column in columns]
    if not np.isnan(areas).all():
        lines = dict(zip((OURS, THEIRS), np.array(areas), strict=False))
        yield _over_periods(f"ROC AUC by {name}", "Higher is better, and guessing gives 0.5.", lines, ticks, sign=1)


def calibration(history: History, *, has_losses: bool) -> Chart:
    """The mean label against the mean prediction, in groups of like predictions."""
    lines = {}
    for model, grouped in zip((OURS, THEIRS)[: 1 + has_losses], history.calibration, strict=False):
        rows = grouped.sums()[1]
        # Where positives are rare, the few high predictions get groups of their own.
        mass = sum(np.abs(column).cumsum() / (np.abs(column).sum() or 1) for column in rows.T[:2])
        weights, predicted, labels = summed(np.ceil(mass / 2.001 * _CALIBRATION_POINTS), rows)[1].T
        lines[model] = predicted / weights, labels / weights
    ticks = _ticks(np.concatenate([np.concatenate(line) for line in lines.values()]))
    ends = np.array([ticks[0][0], ticks[-1][0]])
    caption = "The closer to the diagonal, the better."
    return _chart("What came true, by what was predicted", caption, lines | {IDEAL: (ends, ends)}, ticks, ticks)


def _periods(history: History) -> tuple[str, int, int, Callable[[float], str]]:
    """A period's name, the history's key that it groups, how many of those it has, and how its start is written."""
    hours, rows = history.by_hour.sums()
    for name, size in _PERIODS.items():
        count, unit = len(np.unique(hours // size)), "m" if size == 1 else "D"
        most = min(_MOST_HOURS if size == 1 else _MOST_POINTS, rows[:, of.LABELS].sum() / _LEAST_LABELS)
        if 3 <= count <= most:
            return name, 0, size, partial(_moment, unit=unit)
    size = len(history.by_block.sums()[0]) // _POINTS_WITHOUT_TIMES + 1
    return f"run of {size * BLOCK_LABELS:,} labels", 1, size, lambda block: f"{block * BLOCK_LABELS:,.0f}"


def _moment(hour: float, unit: str) -> str:
    return str(np.datetime64(int(hour) * HOUR_MS, "ms").astype(f"datetime64[{unit}]")).replace("T", " ")


def _over_periods(
    title: str, caption: str, lines: dict[str, Doubles], ticks: list[tuple[float, str]], sign: int
) -> Chart:
    """`sign` is that of a better figure."""
    if THEIRS in lines:
        gains = sign * (lines[OURS] - lines[THEIRS])
        caption += f" streamlearn did better in {np.sum(gains > 0):,} of {np.sum(gains == gains):,}."
    values = np.concatenate([*lines.values(), [0.0] * (sign < 0)])
    return _chart(
        title, caption, {name: (np.arange(float(len(y))), y) for name, y in lines.items()}, ticks, _ticks(values)
    )


def _ticks(values: Doubles) -> list[tuple[float, str]]:
    """Round numbers that span the values."""
    low, high = np.nanmin(values), np.nanmax(values)
    least = (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1) / (_TICKS + 1)
    power = 10 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    first = math.floor(low / step)
    return [(at * step, f"{at * step:,.10g}") for at in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _chart(
    title: str,
    caption: str,
    lines: dict[str, tuple[Doubles, Doubles]],
    x_ticks: list[tuple[float, str]],
    y_ticks: list[tuple[float, str]],
) -> Chart:
    def percent(value: float, ticks: list[tuple[float, str]]) -> float:
        return round(float(100 * (value - ticks[0][0]) / (ticks[-1][0] - ticks[0][0] or 1)), 2)

    points = {
        name: [(percent(x, x_ticks), percent(y, y_ticks)) for x, y in zip(*line, strict=True) if y == y]
        for name, line in lines.items()
    }
    x_axis, y_axis = ([(percent(value, ticks), text) for value, text in ticks] for ticks in (x_ticks, y_ticks))
    return Chart(title, caption, points, x_axis, y_axis)
