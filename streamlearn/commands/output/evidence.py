"""The comparison, the segments and the fields' shifts as rows, for the terminal and for the page."""

from collections.abc import Iterable

from streamlearn.commands.output.plain_text import name_of, table
from streamlearn.commands.output.titles import TITLES, Rows, shown
from streamlearn.quality.evidence import Figures
from streamlearn.quality.shifts import Shift
from streamlearn.quality.verdict import shift_sentence

_VALUES_SHOWN = 12
_OF_A_SEGMENT = ("rmse", "mae", "mistake_rate", "log_loss", "roc_auc", "recall", "value_recall")


def evidence_tables(figures: Figures) -> list[str]:
    """The verdict, its figures, and each field's commonest segments."""
    tables = []
    if comparison := figures["comparison"]:
        tables += [comparison["verdict"], *[table(rows) for rows in [comparison_rows(comparison)] if rows[1:]]]
    for field, by_value in figures["segments"].items():
        more = len(by_value) - _VALUES_SHOWN
        rest = f"\nand {more} more, which --json lists" * (more > 0)
        tables += [table(segment_rows(field, by_value)[: 1 + _VALUES_SHOWN]) + rest] if by_value else []
    return tables


def shift_lines(shifts: Iterable[Shift]) -> list[str]:
    lines = "\n".join(map(shift_sentence, shifts))
    return [lines] if lines else []


def comparison_rows(comparison: Figures) -> Rows:
    rows, rate = [["On the same labels", "streamlearn", "Incumbent", "Difference, 95% interval"]], ""
    if comparison.get("flag_rate"):
        rate = f", flagging {100 * comparison['flag_rate']:.3g}%"
    for key in (comparison["measure"], "mae", "roc_auc", "average_precision", "recall", "value_recall", "misordered"):
        pair = comparison if key == comparison["measure"] else comparison.get(key, {})
        if pair.get("ours") is not None:
            title = TITLES[key] + rate * key.endswith("recall")
            rows.append([title, shown(key, pair["ours"]), shown(key, pair["theirs"]), _interval(key, pair)])
    return rows


def segment_rows(field: str, by_value: dict[str, Figures]) -> Rows:
    """Without the figures that no segment has."""
    keys = [key for key in _OF_A_SEGMENT if any(scores.get(key) is not None for scores in by_value.values())]
    rows = [[name_of(field), "Labels", *map(TITLES.__getitem__, keys)]]
    for value, scores in by_value.items():
        rows.append([name_of(value), f"{scores['labels']:,}", *(shown(key, scores[key]) for key in keys)])
        if comparison := scores["comparison"]:
            key, theirs = _theirs(comparison)
            rows[0][2 + len(keys) :] = f"{TITLES[key]}, incumbent", "Ahead"
            rows[-1] += [shown(key, theirs), comparison["leader"] or "-"]
    return rows


def _theirs(comparison: Figures) -> tuple[str, float | None]:
    """The incumbent's figure that a segment shows beside its own."""
    key, theirs = comparison["measure"], comparison["theirs"]
    if key == "mean_squared_error":
        return "rmse", theirs and theirs**0.5
    return (key, theirs) if key else ("roc_auc", comparison.get("roc_auc", {}).get("theirs"))


def _interval(key: str, pair: Figures) -> str:
    if pair.get("low") is None:
        return ""
    return " to ".join("+" * (bound > 0) + shown(key, bound) for bound in (pair["low"], pair["high"]))
