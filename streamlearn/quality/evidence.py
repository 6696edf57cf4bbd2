"""The figures of the comparison and of the segments, from the sums and samples of one shard or of several."""

from collections.abc import Sequence
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.config.settings import ShardSettings, TaskName
from streamlearn.quality import comparison as of
from streamlearn.quality import confidence, sample
from streamlearn.quality.comparison import RANKING, TO_BASELINE, TO_INCUMBENT, Sums
from streamlearn.quality.confidence import Difference, difference_of
from streamlearn.quality.faults import fault_of
from streamlearn.quality.report import ratio
from streamlearn.quality.sample import Ranked, probabilities_of, ranked
from streamlearn.quality.scores import ABSOLUTE_ERROR, LOG_LOSS, MISTAKES, SQUARED_ERROR
from streamlearn.quality.segments import OTHER_NAME
from streamlearn.quality.verdict import LEADERS, verdict

Figures = dict[str, Any]

# The measure that decides, by task: its place, and its name.
MAIN_MEASURES = {
    "binary": (LOG_LOSS, "log_loss"),
    "multiclass": (MISTAKES, "mistake_rate"),
    "regression": (SQUARED_ERROR, "mean_squared_error"),
}


class Part(NamedTuple):
    """Of all labels, or of one segment's."""

    sums: Sums
    # As a `Sample` gives them, without keys.
    rows: Doubles

    def difference(self, rival: int, measure: int) -> Difference | None:
        return difference_of(self.sums.losses[rival, measure])

    def mean(self, measure: int) -> float | None:
        """Of the model's loss."""
        sums = self.sums.losses[TO_BASELINE, measure]
        return ratio(sums.item(confidence.OURS), sums.item(confidence.WEIGHT))


class Evidence(NamedTuple):
    settings: ShardSettings
    whole: Part
    # By field and value.
    segments: dict[tuple[str, str], Part]

    @property
    def has_losses(self) -> bool:
        """Whether both models' numbers can be judged by the task's loss. A score or a yes or no only ranks."""
        counts, task = self.whole.sums.counts, self.settings.model.task
        are_probabilities = task != "binary" or (counts[of.FRACTIONS] and not counts[of.NO_PROBABILITIES])
        return bool(
            are_probabilities and self.whole.sums.losses[TO_INCUMBENT, MAIN_MEASURES[task][0], confidence.WEIGHT]
        )

    @property
    def answers(self) -> str:
        """What the incumbent gives. Two values that are no probabilities are a yes and a no."""
        if self.settings.model.task != "binary":
            return "predictions"
        return "probabilities" if self.has_losses else "scores" if self.whole.sums.counts[of.THIRD_VALUES] else "flags"

    @property
    def judged_by(self) -> int:
        return own_measure(self.settings.model.task, self.whole.mean(LOG_LOSS) is not None)

    def figures(self) -> Figures:
        """As `evaluate --json` has them. A field's values come commonest first, and the rest last."""
        segments: dict[str, Figures] = {field: {} for field in self.settings.quality.segments}
        fault = fault_of(self.settings.model.task, self.whole.sums, self.whole.rows) if self.settings.compare else None
        in_order = sorted(self.segments.items(), key=lambda item: -item[1].sums.counts[of.LABELS])
        for (field, value), part in sorted(in_order, key=lambda item: item[0][1] == OTHER_NAME):
            if part.sums.counts[of.LABELS]:
                segments[field][value] = self._scores(part) | {"comparison": self._comparison(part, fault)}
        return {"comparison": self._comparison(self.whole, fault), "segments": segments}

    def _scores(self, part: Part) -> Figures:
        counts, task = part.sums.counts.tolist(), self.settings.model.task
        scores: Figures = {"labels": int(counts[of.LABELS])}
        if task == "regression":
            squared = part.mean(SQUARED_ERROR)
            return scores | {"rmse": squared and sqrt(squared), "mae": part.mean(ABSOLUTE_ERROR)}
        scores |= {"mistake_rate": part.mean(MISTAKES), "log_loss": part.mean(LOG_LOSS)}
        if task == "multiclass":
            return scores
        ranking = ranked(part.rows, sample.OURS)
        return scores | {
            "roc_auc": ranking and ranking.roc_auc,
            "average_precision": ranking and ranking.average_precision,
            "precision": ratio(counts[of.HITS], counts[of.FLAGGED]),
            "recall": ratio(counts[of.HITS], counts[of.POSITIVES]),
            "value_recall": ratio(counts[of.HIT_VALUE], counts[of.POSITIVE_VALUE]),
            "positive_rate": ratio(counts[of.POSITIVES], counts[of.JUDGED]),
        }

    def _comparison(self, part: Part, fault: str | None) -> Figures | None:
        if not self.settings.compare:
            return None
        (measure, name), counts = MAIN_MEASURES[self.settings.model.task], part.sums.counts
        losses = part.difference(TO_INCUMBENT, measure) if self.has_losses else None
        order = part.difference(TO_INCUMBENT, RANKING)
        figures: Figures = {"measure": name if self.has_losses else None, **_bounded(losses)}
        figures |= {"labels": int(counts[of.COMPARED_LABELS]), "answers": self.answers}
        figures["coverage"] = ratio(counts.item(of.COMPARED), counts.item(of.JUDGED))
        if self.settings.model.task == "binary":
            figures |= self._ranking(part) | {"misordered": _bounded(order)}
        elif errors := part.difference(TO_INCUMBENT, ABSOLUTE_ERROR):
            figures["mae"] = {"ours": errors.ours, "theirs": errors.theirs}
        # Until both classes have come, the lower probability always wins.
        deciding = order if not self.has_losses or ("misordered" in figures and not order) else losses
        figures["leader"] = LEADERS[deciding.lead] if deciding and not fault else None
        figures["fault"] = fault
        return figures | {"verdict": verdict(figures, order.lead if order else 0)}

    def _ranking(self, part: Part) -> Figures:
        """Recalls are at the incumbent's own flag rate, or the configured one, or else at the share of positives."""
        rows, counts = part.rows[~np.isnan(part.rows[:, sample.THEIRS])], part.sums.counts
        rate = self.settings.model.flag_rate or ratio(counts.item(of.COMPARED_POSITIVES), counts.item(of.COMPARED))
        if self.answers == "flags" and len(rows):
            rate = float(
                np.average(rows[:, sample.THEIRS] > rows[:, sample.THEIRS].min(), weights=rows[:, sample.WEIGHT])
            )
        chances = (probabilities_of(rows[:, sample.OURS]), rows[:, sample.THEIRS]) if self.has_losses else (None, None)
        ours = ranked(rows, sample.OURS, rate or 0, chances[0])
        theirs = ranked(rows, sample.THEIRS, rate or 0, chances[1])
        pairs = {
            key: {"ours": getattr(ours, key, None), "theirs": getattr(theirs, key, None)} for key in Ranked._fields
        }
        return {"flag_rate": rate, **pairs}


def own_measure(task: TaskName, gives_probabilities: bool) -> int:
    """The measure of a model's error by itself."""
    return MAIN_MEASURES[task][0] if gives_probabilities or task != "binary" else MISTAKES


def pooled(shards: Sequence[Evidence]) -> Evidence:
    """During a rollout, a shard that still compares or segments otherwise than the first is left out."""
    first = shards[0].settings
    shards = [
        each for each in shards if (each.settings.compare, each.settings.quality) == (first.compare, first.quality)
    ]

    def together(parts: list[Part]) -> Part:
        return Part(of.pooled([part.sums for part in parts]), np.concatenate([part.rows for part in parts]))

    names = dict.fromkeys(name for shard in shards for name in shard.segments)
    segments = {name: together([shard.segments[name] for shard in shards if name in shard.segments]) for name in names}
    return Evidence(first, together([shard.whole for shard in shards]), segments)


def _bounded(difference: Difference | None) -> Figures:
    return difference._asdict() if difference else dict.fromkeys(Difference._fields)
