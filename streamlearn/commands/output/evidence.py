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
    # A yes or no has no order within it.
    areas = () if comparison["answers"] == "flags" else ("roc_auc", "average_precision")
    for key in (comparison["measure"], "mae", *areas, "recall", "value_recall", "misordered"):
        pair = comparison if key == comparison["measure"] else comparison.get(key, {})
        if pair.get("ours") is not None:
            title = TITLES[key] + rate * key.endswith("recall")
            rows.append([title, shown(key, pair["ours"]), shown(key, pair["theirs"]), _interval(key, pair)])
    return rows


def segment_rows(field: str, by_value: dict[str, Figures]) -> Rows:
    """The comparison comes first. Figures that no segment has are left out."""
    cells = {value: _compared(scores["comparison"]) for value, scores in by_value.items()}
    for key in _OF_A_SEGMENT:
        for value, scores in by_value.items() if any(s.get(key) is not None for s in by_value.values()) else ():
            cells[value].setdefault(TITLES[key], shown(key, scores[key]))
    rows = [[name_of(value), f"{by_value[value]['labels']:,}", *row.values()] for value, row in cells.items()]
    return [[name_of(field), "Labels", *next(iter(cells.values()))], *rows]


def _compared(comparison: Figures | None) -> dict[str, str]:
    if not comparison or not (comparison["measure"] or "roc_auc" in comparison):
        return {}
    key = comparison["measure"] or ("recall" if comparison["answers"] == "flags" else "roc_auc")
    figures = [comparison.get(key, comparison)[side] for side in ("ours", "theirs")]
    if key == "mean_squared_error":
        key, figures = "rmse", [squared and squared**0.5 for squared in figures]
    ours, theirs = (shown(key, score) for score in figures)
    return {
        TITLES[key] + ", flagging alike" * (key == "recall"): ours,
        "Incumbent's": theirs,
        "Ahead": comparison["leader"] or "-",
    }


def _interval(key: str, pair: Figures) -> str:
    if pair.get("low") is None:
        return ""
    return " to ".join("+" * (bound > 0) + shown(key, bound) for bound in (pair["low"], pair["high"]))
