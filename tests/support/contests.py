"""Two made-up models on one stream, whose true losses are known, judged by the product's own comparison."""

from functools import cache, partial

import numpy as np

from streamlearn.learners.rows import BINARY, REGRESSION
from streamlearn.model import served as kept
from streamlearn.quality import confidence
from streamlearn.quality.comparison import TO_INCUMBENT, Comparison, Judged
from streamlearn.quality.sample import probabilities_of
from streamlearn.quality.scores import INCUMBENT, LOG_LOSS, MEASURES, SQUARED_ERROR
from streamlearn.quality.segments import ALL, Membership


def log_losses(chances, log_odds):
    return chances * np.logaddexp(0, -log_odds) + (1 - chances) * np.logaddexp(0, log_odds)


def noisy_odds(random, count, worse, *, base):
    """Each model has the true log odds with noise of its own. Gives the expected labels, the labels, and both."""
    odds = base + 1.5 * random.normal(size=count)
    chances, noises = probabilities_of(odds), 0.5 * random.normal(size=(2, count))
    return chances, 1.0 * (random.random(count) < chances), odds + noises[0], odds + (1 + worse) * noises[1]


def opposite_biases(random, count, worse):
    """One in a hundred is positive. Ours says too little, and so wins on nearly every label, and theirs too much."""
    chances = np.full(count, 0.01)
    ours, theirs = (np.full(count, np.log(chance / (1 - chance))) for chance in (0.005, 0.01752670 * (1 + worse)))
    return chances, 1.0 * (random.random(count) < chances), ours, theirs


def noisy_amounts(random, count, worse, *, error):
    means, noises = random.normal(size=count), 0.5 * random.normal(size=(2, count))
    labels = means + error(random, count)
    return labels, labels, means + noises[0], means + (1 + worse) * noises[1]


CONTESTS = {
    "balanced": (BINARY, partial(noisy_odds, base=0)),
    "rare": (BINARY, partial(noisy_odds, base=-5.7)),
    "opposite-biases": (BINARY, opposite_biases),
    "regression": (REGRESSION, partial(noisy_amounts, error=lambda random, count: random.normal(size=count))),
    "heavy-tails": (
        REGRESSION,
        partial(noisy_amounts, error=lambda random, n: (random.lognormal(size=n) - 1.6487) / 2),
    ),
}


def losses_of(task, labels, predicted):
    return log_losses(labels, predicted) if task == BINARY else (predicted - labels) ** 2


@cache
def handicap(contest, gain):
    """How much worse their model must be for our expected loss to be lower by this share."""
    (task, draw), low, high = contest, 0.0, 4.0
    for _ in range(20 * bool(gain)):
        expected, _, ours, theirs = draw(np.random.default_rng(0), 400_000, middle := (low + high) / 2)
        is_enough = losses_of(task, expected, ours).mean() < (1 - gain) * losses_of(task, expected, theirs).mean()
        low, high = (low, middle) if is_enough else (middle, high)
    return low


def first_verdict(contest, seed, count, gain):
    """The first lead that is declared, looking after every label, and at how many labels. Or else 0 and the count."""
    task, draw = contest
    _, labels, ours, theirs = draw(np.random.default_rng(seed), count, handicap(contest, gain))
    measure = LOG_LOSS if task == BINARY else SQUARED_ERROR
    served, losses = np.ones((count, kept.VALUE + 1)), np.full((count, INCUMBENT + 1, len(MEASURES)), np.nan)
    served[:, kept.SCORE], losses[:, kept.MODEL, measure] = ours, losses_of(task, labels, ours)
    losses[:, [kept.MODEL, kept.BASELINE], 0] = 0
    judged = Judged(labels, served, probabilities_of(theirs) if task == BINARY else theirs, losses)
    differences = losses[:, kept.MODEL, measure] - losses_of(task, labels, theirs)
    # No boundary lies below that of one normal bet at the same level, so the other looks can find nothing.
    looks = np.flatnonzero(differences.cumsum() ** 2 > 2 * np.log(40) * (differences**2).cumsum()) + 1
    comparison, seen = Comparison(task, 1), 0
    for look in looks.tolist():
        nothing = Membership(np.empty((look - seen, 0), np.int64), np.empty((look - seen, 0), np.bool_))
        comparison.update(Judged(*(column[seen:look] for column in judged)), nothing)
        if lead := confidence.difference_of(comparison.sums.losses[ALL, TO_INCUMBENT, measure]).lead:
            return lead, look
        seen = look
    return 0, count
