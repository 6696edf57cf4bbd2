"""The comparison and the fields' shifts in sentences, for reports, the page and the log."""

from datetime import UTC, datetime
from typing import Any

from streamlearn.errors import quoted
from streamlearn.quality.shifts import Shift

# By a difference's lead.
LEADERS = {1: "streamlearn", 0: None, -1: "incumbent"}
MEASURE_NAMES = {"log_loss": "log loss", "mistake_rate": "mistake rate", "mean_squared_error": "mean squared error"}
_OPENINGS = {
    "streamlearn": "streamlearn is ahead of the incumbent",
    "incumbent": "The incumbent is ahead of streamlearn",
    None: "It is too early to tell who is ahead",
}
_MOST_ANSWERED = 0.98
_LAST_SECOND = 253_402_300_799


def verdict(figures: dict[str, Any], ranking_lead: int) -> str:
    """`figures` are a comparison's."""
    if figures["fault"]:
        return f"There is no verdict: {figures['fault']}."
    opening, ranking = _OPENINGS[figures["leader"]], _ranking(figures)
    if figures["ours"] is None and not ranking:
        return f"{opening}."
    sentences = [f"{opening}: over {figures['labels']:,} labels, streamlearn's {_loss(figures) or ranking}."]
    if figures["answers"] == "scores":
        sentences.append("Only the ranking is compared, since both models would have to give probabilities for more.")
    if figures["measure"] and ranking and LEADERS[ranking_lead] not in (None, figures["leader"]):
        better = "streamlearn" if ranking_lead > 0 else "the incumbent"
        sentences.append(f"But {better} ranks better: streamlearn's {ranking}.")
    if figures["coverage"] < _MOST_ANSWERED:
        sentences.append(
            f"The other {1 - figures['coverage']:.0%} of the labels had no usable answer from the incumbent."
        )
    return " ".join(sentences)


def _loss(figures: dict[str, Any]) -> str:
    if (ours := figures["ours"]) is None:
        return ""
    theirs = figures["theirs"]
    share = f", which is {abs(ours / theirs - 1):.1%} {'lower' if ours < theirs else 'higher'}" if theirs else ""
    return f"{MEASURE_NAMES[figures['measure']]} is {ours:.4g} against {theirs:.4g}{share}"


def _ranking(figures: dict[str, Any]) -> str:
    if figures.get("roc_auc", {}).get("ours") is None:
        return ""
    if figures["answers"] != "flags":
        return "ROC AUC is {ours:.4f} against {theirs:.4f}".format(**figures["roc_auc"])
    recalls = "recall is {ours:.1%} against {theirs:.1%}".format(**figures["recall"])
    return f"{recalls}, when it flags the same {100 * figures['flag_rate']:.3g}% of the events"


def shift_sentence(shift: Shift) -> str:
    where = f" where {quoted(shift.segment[0])} is {quoted(shift.segment[1])}" if shift.segment else ""
    when = f"from about {_moment(shift.first_event, shift.first_ms)}"
    if shift.is_usual:
        when += ", and so lastingly that this now counts as usual"
    else:
        when += f" to {_moment(shift.last_event, shift.last_ms)}" if shift.is_over else " until now"
    if shift.is_missing:
        how = "it was missing more often than ever"
    elif shift.before is None or shift.after is None:
        how = "values that were new or rare took over"
    else:
        how = f"values such as {shift.after:,.12g} became common, where {shift.before:,.12g} was usual"
    reliance = f"The model's scores owe {shift.reliance:.0%} to it."
    return f"The field {quoted(shift.field)} changed{where}, {when}: {how}. {reliance}"


def _moment(event: int, time_ms: int | None) -> str:
    if time_ms and 0 < time_ms // 1000 < _LAST_SECOND:
        return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y-%m-%d %H:%M} UTC"
    return f"event {event:,}"
