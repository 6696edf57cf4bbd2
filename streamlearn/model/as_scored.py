"""What was derived for events when they were scored, from which their late labels are learned."""

from dataclasses import dataclass

import numpy as np

from streamlearn.compiled.array_types import Flags, Singles
from streamlearn.compiled.hashing import Integers


@dataclass(slots=True)
class AsScored:
    """A row for each of a model's steps, with NaN for what is absent.

    The join fills in the rows of events from earlier batches, and the model those that it scores.
    """

    # For each step, the row that holds its event's values. None without late labels, where only `features` is filled.
    sources: Integers | None
    features: Singles
    # The blend's inputs: each member's score for the first output, then for the second, and so on.
    scores: Singles

    def recall_features(self, span: slice, events: Flags, fresh: Singles) -> Singles:
        """Keep the fresh values of the span's events, and return for each step those of its event."""
        self.features = _widened(self.features, fresh)
        if self.sources is None:
            self.features[span] = fresh
            return fresh
        self.features[span][events] = fresh[events]
        return self.features[self.sources[span]]

    def recall_scores(self, span: slice, events: Flags, fresh: Singles) -> Singles:
        assert self.sources is not None
        self.scores = _widened(self.scores, fresh)
        self.scores[span][events] = fresh[events]
        return self.scores[self.sources[span]]


def _widened(kept: Singles, fresh: Singles) -> Singles:
    missing = fresh.shape[1] - kept.shape[1]
    return np.hstack([kept, np.full((len(kept), missing), np.nan, np.float32)]) if missing else kept
