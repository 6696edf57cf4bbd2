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
from streamlearn.quality.confidence import LEAST_LABELS, Difference, difference_of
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
# The incumbent's scores are one-sided if one class's labels have them so many times as often as the other's.
_ONE_SIDED = 5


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
        return bool(are_probabilities and self.whole.difference(TO_INCUMBENT, MAIN_MEASURES[task][0]))

    @property
    def judged_by(self) -> int:
        return own_measure(self.settings.model.task, self.whole.mean(LOG_LOSS) is not None)

    def figures(self) -> Figures:
        """As `evaluate --json` has them. A field's values come commonest first, and the rest last."""
        segments: dict[str, Figures] = {field: {} for field in self.settings.quality.segments}
        in_order = sorted(self.segments.items(), key=lambda item: -item[1].sums.counts[of.LABELS])
        for (field, value), part in sorted(in_order, key=lambda item: item[0][1] == OTHER_NAME):
            if part.sums.counts[of.LABELS]:
                segments[field][value] = self._scores(part) | {"comparison": self._comparison(part)}
        return {"comparison": self._comparison(self.whole), "segments": segments}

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

    def _comparison(self, part: Part) -> Figures | None:
        if not self.settings.compare:
            return None
        (measure, name), counts = MAIN_MEASURES[self.settings.model.task], part.sums.counts
        losses = part.difference(TO_INCUMBENT, measure) if self.has_losses else None
        order = part.difference(TO_INCUMBENT, RANKING)
        figures: Figures = {"measure": name if self.has_losses else None, **_bounded(losses)}
        figures["labels"] = int(counts[of.COMPARED_LABELS])
        if self.settings.model.task == "binary":
            figures |= self._ranking(part) | {"misordered": _bounded(order)}
        elif errors := part.difference(TO_INCUMBENT, ABSOLUTE_ERROR):
            figures["mae"] = {"ours": errors.ours, "theirs": errors.theirs}
        fault, deciding = self._fault(), losses if self.has_losses else order
        figures["leader"] = LEADERS[deciding.lead] if deciding and not fault else None
        return figures | {"fault": fault, "verdict": verdict(figures, fault, order.lead if order else 0)}

    def _ranking(self, part: Part) -> Figures:
        """Recalls are at the configured flag rate, or else at the share of positives."""
        rows, counts = part.rows[~np.isnan(part.rows[:, sample.THEIRS])], part.sums.counts
        rate = self.settings.model.flag_rate or ratio(counts.item(of.COMPARED_POSITIVES), counts.item(of.COMPARED))
        chances = (probabilities_of(rows[:, sample.OURS]), rows[:, sample.THEIRS]) if self.has_losses else (None, None)
        ours = ranked(rows, sample.OURS, rate or 0, chances[0])
        theirs = ranked(rows, sample.THEIRS, rate or 0, chances[1])
        pairs = {
            key: {"ours": getattr(ours, key, None), "theirs": getattr(theirs, key, None)} for key in Ranked._fields
        }
        return {"flag_rate": rate, **pairs}

    def _fault(self) -> str | None:
        """Why the incumbent's numbers allow no verdict."""
        counts, task = self.whole.sums.counts.tolist(), self.settings.model.task
        if not counts[of.COMPARED_LABELS]:
            return "no labelled event has had a usable number from the incumbent" if counts[of.JUDGED] else None
        if counts[of.COMPARED_LABELS] < LEAST_LABELS:
            return None
        mistakes = self.whole.difference(TO_INCUMBENT, MISTAKES)
        if mistakes and mistakes.theirs == 1:
            return (
                "the incumbent never names the right class, so it may be giving scores, or spelling classes otherwise"
            )
        if task != "binary":
            return None
        of_positives = ratio(counts[of.COMPARED_POSITIVES], counts[of.POSITIVES])
        of_negatives = ratio(
            counts[of.COMPARED] - counts[of.COMPARED_POSITIVES], counts[of.JUDGED] - counts[of.POSITIVES]
        )
        if of_positives is None or of_negatives is None:
            return None
        least, most = sorted((of_positives, of_negatives))
        if least * _ONE_SIDED < most and most * counts[of.POSITIVE_LABELS] > _ONE_SIDED:
            return (
                f"the incumbent's score came for {of_positives:.0%} of the positive labels and {of_negatives:.0%} of "
                "the negative ones, which is no fair sample. Send it with the event"
            )
        order = self.whole.difference(TO_INCUMBENT, RANKING)
        # An order is right or wrong by half a pair at most, which bounds its noise.
        if order and (order.theirs - 0.5) * sqrt(order.labels) > 2.5:
            return "the incumbent ranks worse than chance, so its score may be that of the negative class"
        return None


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
